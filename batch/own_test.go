package batch_test

// These tests check that each caller gets its own result, and keeps it.

import (
	"context"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

func TestAFunctionMayAppendItsInputs(t *testing.T) {
	const leavesFirst, leavesMidway, bad, leavesLast = 0, 2, 4, 5
	for _, asksFirst := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var futures []*future.Future[int]
			gate := make(chan struct{})
			b := start(t, config{MaxSize: 7, MaxDelay: time.Hour}, func(_ context.Context, b *ints) error {
				<-gate
				futures[leavesFirst].Cancel()
				wantLen := 4
				if asksFirst {
					wantLen = 6
					b.Len()
				}
				var inputs []int
				b.Read(func(i, in int) error {
					futures[leavesMidway].Cancel()
					if i != len(inputs) || b.Context(i).Value(callerKey{}) != in {
						t.Errorf("after %v, item %d has number %d and the context of %v", inputs, in, i, b.Context(i).Value(callerKey{}))
					}
					if in == bad {
						return errMine
					}
					inputs = append(inputs, in)
					return nil
				})
				futures[leavesLast].Cancel()
				if b.Len() != wantLen {
					t.Errorf("Len is %d, want %d", b.Len(), wantLen)
				}
				b.Answer(func(i, _ int) (int, error) { return 2 * inputs[i], nil })
				return nil
			})
			for in := range 7 {
				futures = append(futures, b.Submit(context.WithValue(t.Context(), callerKey{}, in), in))
			}
			close(gate)
			for _, in := range []int{1, 3, 6} {
				wantResult(t, futures[in], 2*in)
			}
			wantStarted(t, errOf(futures[bad]), errMine)
			wantStats(t, b, batch.Stats{Batches: 1, Items: 7, Failed: 1, Abandoned: 3})
		})
	}
}

func TestAResultOutlastsTheWorkersMemory(t *testing.T) {
	type result struct {
		Row    []int
		nested [1][][]int
		none   []int
		shared *int
	}
	row, shared := make([]int, 1), new(int)
	b := testdev.Must(batch.New(config{MaxSize: 1}, func(_ context.Context, b *batch.Batch[int, result]) error {
		b.Answer(func(_, in int) (result, error) {
			row[0] = in
			return result{Row: row, nested: [1][][]int{{row}}, shared: shared}, nil
		})
		return nil
	}))(t)
	defer b.Close()
	first := testdev.Must(b.Run(t.Context(), 1))(t)
	testdev.Must(b.Run(t.Context(), 2))(t)
	if want := (result{Row: []int{1}, nested: [1][][]int{{{1}}}, shared: shared}); !reflect.DeepEqual(first, want) || first.shared != shared || first.none != nil {
		t.Errorf("the first result has become %+v", first)
	}
}

type callerKey struct{}

func TestOnlyAnItemsContextHasItsValues(t *testing.T) {
	for _, inline := range []bool{false, true} {
		b := start(t, config{MaxSize: 1, Inline: inline}, func(ctx context.Context, b *ints) error {
			if ctx.Value(callerKey{}) != nil || b.Context(1).Value(callerKey{}) != nil {
				t.Errorf("with Inline %t, another context has the caller's value", inline)
			}
			b.Answer(func(int, int) (int, error) { return 0, nil })
			if got := b.Context(0).Value(callerKey{}); got != "mine" {
				t.Errorf("with Inline %t, the item's context has %v", inline, got)
			}
			return nil
		})
		testdev.Must(b.Run(context.WithValue(t.Context(), callerKey{}, "mine"), 1))(t)
	}
}
