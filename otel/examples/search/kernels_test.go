package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

func TestKernelsMatchBruteForce(t *testing.T) {
	dev := testdev.Open(t, testdev.Name())
	for _, dim := range []int{1, 31, 33, 200} {
		var matrices [][]float32
		for _, rows := range []int{1, 7, 513, 5000} {
			matrices = append(matrices, randomValues(uint64(rows), rows*dim))
		}
		o := newOracle(dim, []searchRequest{
			{randomValues(2, dim), 1}, {randomValues(3, dim), maxK}, {matrices[3][4999*dim:], 5},
		}, matrices)

		x := testdev.Must(newIndex(t.Context(), dev, dim, matrices[0]))(t)
		for _, next := range append(matrices[1:], matrices[0]) {
			for i, query := range o.queries {
				if err := o.check(i, testdev.Must(x.search(t.Context(), query.Vector, query.K))(t)); err != nil {
					t.Errorf("dim %d, version %d, query %d: %v", dim, x.version, i, err)
				}
			}
			testdev.Must(x.swap(t.Context(), next))(t)
		}
		x.close()
	}
}

func TestSearchesBesideSwapsAndHangUps(t *testing.T) {
	const dim, clients, searches = 8, 16, 100
	var queries []searchRequest
	for i := range clients {
		queries = append(queries, searchRequest{randomValues(uint64(10+i), dim), 1 + i})
	}
	o := newOracle(dim, queries, [][]float32{randomValues(1, 300*dim), randomValues(2, 200*dim), randomValues(3, 100*dim)})
	x := testdev.Must(newIndex(t.Context(), testdev.Open(t, testdev.Name()), dim, o.matrix(1)))(t)
	defer x.close()

	var crowd sync.WaitGroup
	defer crowd.Wait()
	for i, query := range queries {
		crowd.Go(func() {
			for n := range searches {
				ctx, hangUp := context.WithCancel(t.Context())
				hangsUp := n%5 == 0
				if hangsUp {
					go hangUp()
				}
				got, err := x.search(ctx, query.Vector, query.K)
				hangUp()
				if err == nil {
					err = o.check(i, got)
				}
				if err != nil && (!hangsUp || !errors.Is(err, context.Canceled)) {
					t.Errorf("client %d: %v", i, err)
				}
			}
		})
	}
	for version := 2; version < searches; version++ {
		testdev.Must(x.swap(t.Context(), o.matrix(version)))(t)
	}
}

func TestTiesGoToTheLowerRow(t *testing.T) {
	values := slices.Repeat([]float32{2}, 2000)
	values[1999], values[600] = 1, -1
	x := testdev.Must(newIndex(t.Context(), testdev.Open(t, testdev.Name()), 1, values))(t)
	defer x.close()
	got := testdev.Must(x.search(t.Context(), []float32{0}, 4))(t).Neighbours
	if want := []neighbour{{600, 1}, {1999, 1}, {0, 4}, {1, 4}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
