package graph_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func TestGraphsThatShareAWorkspaceTakeTurns(t *testing.T) {
	for _, onlyRead := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dev, _ := gputest.Open(t)
			pool, workspace := testdev.Must(graph.NewPool(dev))(t), testdev.Must(ops.Alloc[byte](dev, 8))(t)
			defer pool.Close()
			testdev.Must(workspace.Fill(1).Run(t.Context(), dev))(t)
			var held ops.Memory = workspace
			if onlyRead {
				held = ops.In(workspace)
			}
			if err := pool.Hold(held); err != nil {
				t.Fatal(err)
			}
			workspace.Free()
			replay := func(work func()) *future.Future[ops.Void] {
				g := testdev.Must(pool.Capture(ops.Raw("library", func(*ops.Session) (ops.Void, error) { work(); return ops.Void{}, nil })))(t)
				defer g.Close()
				return g.Replay().Submit(t.Context(), testdev.Must(dev.NewStream(0))(t))
			}
			letGo := make(chan struct{})
			first, second := replay(func() { <-letGo }), replay(func() {})
			synctest.Wait()
			if waits := errors.Is(testdev.ErrOf(second.Result()), future.ErrPending); waits == onlyRead {
				t.Errorf("only read: %t, and the second replay waits: %t", onlyRead, waits)
			}
			close(letGo)
			testdev.Must(future.All(first, second).Await(t.Context()))(t)
		})
	}
}
