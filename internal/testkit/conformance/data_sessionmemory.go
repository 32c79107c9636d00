package conformance

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func scratchAndOutputLifetimes(e *env) {
	lib, tools, mine := e.library(), e.toolbox(), errors.New("mine")
	// The output's first half comes from scratch memory, and its second is left alone.
	produce := func(outcome error) ops.Op[*ops.Buffer[uint32]] {
		return ops.Raw("produce", func(s *ops.Session) (*ops.Buffer[uint32], error) {
			scratch, scratchErr := ops.Scratch[uint32](s, blockWords)
			out, outErr := ops.Output[uint32](s, 2*blockWords)
			corner, cornerErr := scratch.Slice(0, 1)
			defer corner.Free()
			return out, errors.Join(scratchErr, outErr, cornerErr, lib.fill(s, corner, 7), lib.copy(s, out, scratch), outcome)
		})
	}
	e.churn(blockWords)
	e.churn(2 * blockWords)
	out := resultOf(e, produce(nil))
	e.wantBuffers(1)
	e.churn(2 * blockWords)
	wantContents(e, out, slices.Concat([]uint32{7}, make([]uint32, 2*blockWords-1)))
	out.Free()

	e.fails(testdev.ErrOf(produce(mine).Run(e.Context(), e.dev)), mine, "produce")
	e.wantBuffers(0)
	e.perform(produce(nil))
	e.wantBuffers(0)

	f := ops.Then(tools.lag(5*time.Millisecond), produce(nil)).Submit(e.Context(), e.dev)
	f.Cancel()
	if out, err := f.Result(); !errors.Is(err, context.Canceled) {
		e.succeeds(err)
		out.Free()
	}
	e.wantBuffers(0)
}

type (
	libraryHandle    int
	libraryWorkspace int
)

func cachedIsPerLaneUntilClose(e *env) {
	witness, mine := e.contextWitness(), errors.New("mine")
	made := 0
	var destroyed []int
	destroy := func(id int) {
		if err := witness("in a destructor", true); err != nil {
			e.Error(err)
		}
		destroyed = append(destroyed, id)
	}
	lookUp := ops.Raw("look up", func(s *ops.Session) ([]int, error) {
		handle, handleErr := ops.Cached(s,
			func() (libraryHandle, error) { made++; return libraryHandle(made), nil },
			func(h libraryHandle) { destroy(int(h)) })
		workspace, workspaceErr := ops.Cached(s,
			func() (libraryWorkspace, error) { made++; return libraryWorkspace(made), nil },
			func(w libraryWorkspace) { destroy(int(w)) })
		return []int{int(handle), int(workspace)}, errors.Join(handleErr, workspaceErr)
	})
	on := func(target devctx.Target) []int { return testdev.Must(lookUp.Run(e.Context(), target))(e) }

	first, second := e.newStream(), e.newStream()
	e.fails(testdev.ErrOf(sessionOp(func(s *ops.Session) error {
		return testdev.ErrOf(ops.Cached(s, func() (libraryHandle, error) { return -1, mine }, func(h libraryHandle) { destroy(int(h)) }))
	}).Run(e.Context(), first)), mine)
	for _, err := range []error{cachedAs[uintptr](e), cachedAs[*int32](e), cachedAs[any](e), cachedAs[*ops.Buffer[libraryHandle]](e)} {
		e.fails(err, devctx.ErrInvalid, "a type of your own")
	}
	e.succeeds(cachedAs[*libraryHandle](e))
	wantElements(e, "the cached values", slices.Concat(on(first), on(second), on(first), on(second)), []int{1, 2, 3, 4, 1, 2, 3, 4})
	e.idleStats()
	wantElements(e, "the list destroyed before Close", destroyed, nil)
	e.succeeds(e.dev.Close())
	// Within a lane the newest goes first, as it may depend on the older.
	wantElements(e, "the list destroyed at Close", destroyed, []int{2, 1, 4, 3})
}

func cachedAs[R any](e *env) error {
	return e.attempt(sessionOp(func(s *ops.Session) error {
		return testdev.ErrOf(ops.Cached(s, func() (value R, _ error) { return value, nil }, nil))
	}))
}
