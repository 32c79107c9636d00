package flow_test

import (
	"context"
	"errors"
	"log"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/flow"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

var errBroken = errors.New("broken")

func TestAFailureStopsTheRestAndNamesTheStep(t *testing.T) {
	failingOp := ops.Raw("failing op", func(*ops.Session) (ops.Void, error) { return ops.Void{}, errBroken })
	for name, test := range map[string]struct {
		fail func(ctx context.Context, c *flow.Call) error
		want error
		text string
	}{
		"error": {func(context.Context, *flow.Call) error { return errBroken }, errBroken, ""},
		"panic": {func(context.Context, *flow.Call) error { panic("oops") }, future.ErrPanic, "failure_test.go"},
		"goexit": {func(context.Context, *flow.Call) error {
			runtime.Goexit()
			return nil
		}, future.ErrPanic, "exited"},
		"op": {func(ctx context.Context, c *flow.Call) error {
			_ = c.Submit(failingOp)
			<-ctx.Done()
			return nil
		}, errBroken, "failing op"},
		"refused op": {func(_ context.Context, c *flow.Call) error {
			wantError(t, c.Submit(new(ops.Buffer[uint32]).Fill(1)), devctx.ErrInvalid)
			return nil
		}, devctx.ErrInvalid, "fill"},
		"out of memory": {func(_ context.Context, c *flow.Call) error {
			return testdev.ErrOf(flow.Alloc[uint32](c, 1<<20))
		}, devctx.ErrOutOfMemory, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, devctx.WithMemoryLimit(1<<20))
			hold, _ := r.gate()
			held, blocked := make(chan struct{}), make(chan struct{})

			root := r.add("root", r.x, 1)
			r.tap("finished", r.add("held", root, 1, hold), func() { close(held) })
			r.step("blocked", root, func(ctx context.Context, _ *flow.Call, _ words) (words, error) {
				close(blocked)
				<-ctx.Done()
				return nil, ctx.Err()
			})
			culprit := r.step("culprit", root, func(ctx context.Context, c *flow.Call, x words) (words, error) {
				r.receive(held)
				r.receive(blocked)
				y, err := r.plus(c, x, 1)
				return y, errors.Join(err, test.fail(ctx, c))
			})
			r.join("never joined", root, r.tap("never", culprit, func() { t.Error("a step ran after the failure") }))

			x := r.tensor(5)
			outputs, err := r.start(x).Await(r.ctx)
			wantError(t, err, test.want, `step "culprit"`, test.text)
			if outputs != nil {
				t.Errorf("a failed run returned %v", outputs)
			}
			testdev.Must(x.Retain())(t).Free()
		})
	}
}

func TestAStepThatExitsAfterTheRunStoppedIsLogged(t *testing.T) {
	defer log.SetOutput(log.Writer())
	for _, want := range []error{errBroken, context.Canceled} {
		synctest.Test(t, func(t *testing.T) {
			var logged strings.Builder
			log.SetOutput(&logged)
			var b flow.Builder
			outcome := make(chan error)
			b.Step("first").Do(func(context.Context, *flow.Call) error { return <-outcome })
			b.Step("late").Do(func(ctx context.Context, _ *flow.Call) error {
				<-ctx.Done()
				runtime.Goexit()
				return nil
			})
			f := testdev.Must(b.Build())(t).Start(t.Context(), flow.OnHost())
			synctest.Wait()
			if errors.Is(want, errBroken) {
				outcome <- errBroken
			} else {
				f.Cancel()
				close(outcome)
			}
			synctest.Wait()
			wantError(t, testdev.ErrOf(f.Result()), want)
			if text := logged.String(); strings.Count(text, "the goroutine exited") != 1 || !strings.Contains(text, "late") {
				t.Errorf("after %v, logged %q", want, text)
			}
		})
	}
}

func TestEndingTheContextNamesTheUnfinishedStep(t *testing.T) {
	r := newRig(t)
	hold, _ := r.gate()
	reached := make(chan struct{})
	r.tap("last", r.add("held", r.x, 1, hold), func() { close(reached) })
	g, x := r.graph(), r.tensor(5)

	ctx, cancel := context.WithCancelCause(r.ctx)
	f := g.Start(ctx, flow.OnDevice(r.dev), r.x.Is(x))
	r.receive(reached)
	cancel(errBroken)
	_, err := f.Await(r.ctx)
	wantError(t, err, context.Canceled, `step "held"`)
	wantError(t, err, errBroken)

	submitted := r.dev.Stats().Submitted
	wantError(t, testdev.ErrOf(g.Start(ctx, flow.OnDevice(r.dev), r.x.Is(x)).Await(r.ctx)), errBroken, `step "held"`)
	if r.dev.Stats().Submitted != submitted {
		t.Error("a run whose context had ended submitted work")
	}
}

// settle waits for cancelled runs, whose futures resolve before they let go.
func (r *rig) settle(buffers int) {
	for r.idle().Buffers > buffers {
		if r.ctx.Err() != nil {
			r.Fatalf("%d buffers are alive, want %d", r.dev.Stats().Buffers, buffers)
		}
		runtime.Gosched()
	}
}

func TestCancellingTheFutureStopsTheRun(t *testing.T) {
	r := newRig(t)
	running, cancelled, stopped := make(chan struct{}), make(chan struct{}), make(chan struct{})
	root := r.add("root", r.x, 1)
	r.step("blocked", root, func(ctx context.Context, _ *flow.Call, x words) (words, error) {
		running <- struct{}{}
		<-ctx.Done()
		close(stopped)
		return x, nil
	})
	unaware := r.tap("unaware", root, func() { running <- struct{}{}; r.receive(cancelled) })
	r.tap("never", unaware, func() { t.Error("a step ran after Cancel") })

	f := r.start(r.tensor(5))
	r.receive(running)
	r.receive(running)
	f.Cancel()
	close(cancelled)
	wantError(t, testdev.ErrOf(f.Result()), context.Canceled)
	r.receive(stopped)
	r.settle(1)
}

func TestOutputsAreFreedWhenCancelBeatsCompletion(t *testing.T) {
	r := newRig(t)
	own := make(chan *future.Future[flow.Outputs], 1)
	r.step("last", r.x, func(_ context.Context, c *flow.Call, _ words) (words, error) {
		y, err := flow.Alloc[uint32](c, length)
		(<-own).Cancel()
		return y, err // so every step succeeds
	})
	f := r.start(r.tensor(5))
	own <- f
	wantError(t, testdev.ErrOf(f.Await(r.ctx)), context.Canceled)
	r.settle(1)
}

func TestOutputsThatADerivedFutureDropsAreFreed(t *testing.T) {
	r := newRig(t)
	r.add("add", r.x, 1)
	run := r.start(r.tensor(5))
	r.receive(run.Done())
	if buffers := r.idle().Buffers; buffers != 2 {
		t.Fatalf("%d buffers, want the input and the output", buffers)
	}
	endless, _ := future.New[flow.Outputs]()
	future.All(run, endless).Cancel()
	r.settle(1)
}

func TestCancelRacesWithCompletion(t *testing.T) {
	r := newRig(t)
	reached := make(chan struct{}, 1)
	out := r.tap("last", r.add("second", r.add("first", r.x, 1), 10), func() { reached <- struct{}{} })
	g, x := r.graph(), r.tensor(5)

	delivered := 0
	const rounds = 400
	for round := range rounds {
		ctx, cancel := context.WithCancel(r.ctx)
		f := g.Start(ctx, flow.OnDevice(r.dev), r.x.Is(x))
		r.receive(reached)
		for range round % 200 {
			runtime.Gosched()
		}
		if round%2 == 0 {
			f.Cancel()
		}
		cancel()
		if outputs, err := f.Await(r.ctx); err != nil {
			wantError(t, err, context.Canceled)
		} else {
			r.wantOutput(outputs, out, 16)
			outputs.Free()
			delivered++
		}
	}
	t.Logf("%d of %d runs beat their cancellation", delivered, rounds)
	r.settle(1)
}

func TestAStepThatNeedsADeviceFailsInProcess(t *testing.T) {
	for name, need := range map[string]func(*flow.Call) error{
		"device": func(c *flow.Call) error { return testdev.ErrOf(c.Device()) },
		"alloc":  func(c *flow.Call) error { return testdev.ErrOf(flow.Alloc[float32](c, 1)) },
		"submit": func(c *flow.Call) error { _ = c.Submit(ops.Seq()); return nil },
	} {
		var b flow.Builder
		b.Step(name).Do(func(_ context.Context, c *flow.Call) error { return need(c) })
		f := testdev.Must(b.Build())(t).Start(t.Context(), flow.OnHost())
		wantError(t, testdev.ErrOf(f.Await(t.Context())), flow.ErrNoDevice, `step "`+name+`"`)
	}
}

func TestATensorOfAnotherDeviceIsRefused(t *testing.T) {
	r, other := newRig(t), newRig(t)
	r.add("add", r.x, 1)
	wantError(t, testdev.ErrOf(r.start(other.tensor(5)).Await(r.ctx)), ops.ErrForeign, `step "add"`)
}

func TestClosingTheDeviceFailsTheRun(t *testing.T) {
	dev := testdev.Open(t, testdev.Name())
	var b flow.Builder
	s := b.Step("late")
	out := flow.Out[words](s, "out")
	s.Do(func(_ context.Context, c *flow.Call) error {
		y, err := flow.Alloc[uint32](c, length)
		return errors.Join(err, dev.Close(), out.Set(c, y))
	})
	f := testdev.Must(b.Build())(t).Start(t.Context(), flow.OnDevice(dev))
	wantError(t, testdev.ErrOf(f.Await(t.Context())), devctx.ErrClosed, `step "late"`)
}
