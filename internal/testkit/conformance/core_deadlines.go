package conformance

// This file stalls the device in each way that could keep a caller waiting, and has the
// caller leave in each way that it can. A call that does wait outlasts the plug.

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func deadlineChecks() []check {
	checks := slices.Concat(servingChecks(), queueChecks(), spoilChecks(), []check{
		{name: "DeadlineOfAnOversizeOpCopiesEachByteOnce", run: deadlineOfAnOversizeOpCopiesEachByteOnce, once: true},
	})
	for _, stall := range []struct {
		name  string
		run   func(*env, exit)
		needs devctx.Feature
	}{
		{"TwoStepsBehindASession", twoStepsBehind(stallBySession), devctx.Sessions},
		{"TwoStepsBehindAnOversizeCopy", twoStepsBehind(stallByOversizeCopy), 0},
		{"OfAThousandFillsAndLaunches", behindAKernel(fillsAndLaunches), 0},
		{"OfAHundredThousandLaunches", behindAKernel(func(e *env, l *ledger) voidOp { return l.steps(e.many(100_000)) }), 0},
		{"OfACopyBetweenHostBuffers", copyBetweenHostBuffers, devctx.HostBuffers},
		{"OfALaunchThatGrowsTheStack", launchThatGrowsTheStack, devctx.NativeModules},
	} {
		for how, name := range []string{byRun: "Run", bySubmit: "Submit", byTrySubmit: "TrySubmit"} {
			checks = append(checks, check{
				name: "Deadline" + stall.name + "," + name, needs: stall.needs, once: true,
				run: func(e *env) { stall.run(e, exit(how)) },
			})
		}
	}
	return checks
}

type voidOp = ops.Op[ops.Void]

// An exit is how a caller gets away from an op that cannot end.
type exit int

const (
	byRun exit = iota
	bySubmit
	byTrySubmit
)

// leave submits an op that cannot end yet, and reports whether it will run. With a deadline
// it will: the deadline doubles until the op has got past where it could be dropped.
func (e *env) leave(how exit, op voidOp, on devctx.Target) (runs bool) {
	e.Helper()
	if how == byTrySubmit {
		err := e.endOf(e.startCall(func() error { return testdev.ErrOf(op.TrySubmit(e.Context(), on).Result()) }))
		if runs = errors.Is(err, future.ErrPending); !runs {
			e.fails(err, devctx.ErrBusy)
			e.fails(err, ops.ErrNotStarted)
		}
		return runs
	}
	for deadline := time.Millisecond; deadline < plugLimit/4; deadline *= 2 {
		ctx, cancel := context.WithTimeout(e.Context(), deadline)
		err := e.endOf(e.startCall(eitherWay(ctx, int(how), op, on)))
		cancel()
		if e.failsWith(context.DeadlineExceeded, op.Name(), err); !errors.Is(err, ops.ErrNotStarted) {
			return true
		}
	}
	e.Fatalf("%s never started", op.Name())
	return false
}

// holding submits a plug and then steps, which must not take long to issue. The result
// checks that the plug has held, and pulls it.
func (e *env) holding(on devctx.Target, p plug, steps ...ops.Step) (pull func()) {
	f := ops.Seq(p, ops.Seq(steps...)).Submit(e.Context(), on)
	return func() {
		e.Helper()
		if !unresolved(f) {
			e.Error("the plug did not outlast the calls")
		}
		p.pull()
		e.allSucceed(f)
	}
}

// A stall readies an op that fills x with 5, and that cannot be issued until it is released.
type stall func(e *env, x *ops.Buffer[uint32]) (begin func() (release func()))

func stallBySession(e *env, x *ops.Buffer[uint32]) func() func() {
	stream, entered, released := e.newStream(), make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	e.Cleanup(release)
	slow := ops.Raw("slow", func(*ops.Session) (ops.Void, error) { close(entered); <-released; return ops.Void{}, nil }, ops.Out(x))
	return func() func() {
		call := e.startCall(runner(e.Context(), ops.Seq(slow, x.Fill(5)), stream))
		<-entered
		return func() { release(); e.allSucceed(call) }
	}
}

const (
	slabWords = 1 << 20
	// An oversize op takes 16 slabs of staging, so this leaves one for others.
	stagingSlabs = 17
)

func uploads(to *ops.Buffer[uint32], data []uint32, times int) voidOp {
	return ops.Seq(slices.Repeat([]ops.Step{to.Upload(data)}, times)...)
}

func stallByOversizeCopy(e *env, x *ops.Buffer[uint32]) func() func() {
	slab, data := zeros[uint32](e, slabWords), make([]uint32, slabWords)
	e.perform(uploads(slab, data, stagingSlabs)) // pins all the staging
	p, plugged, stream := e.newPlug(e.dev), e.newStream(), e.newStream()
	return func() func() {
		pull := e.holding(plugged, p, slab.Fill(1))
		e.leave(byRun, ops.Seq(uploads(slab, data, stagingSlabs+1), x.Fill(5)), stream)
		return pull
	}
}

func twoStepsBehind(stallBy stall) func(*env, exit) {
	return func(e *env, how exit) {
		const words = 2 << 20 / 4
		e.reopen(devctx.WithStagingBytes(stagingSlabs*4*slabWords), devctx.WithLanes(1))
		x, y, z := bufferWith(e, noise(words, 1)), bufferWith(e, noise(words, 2)), bufferWith(e, noise(words, 3))
		second, third, fourth := e.newStream(), e.newStream(), e.newStream()
		release := stallBy(e, x)()

		e.leave(byRun, ops.Seq(ops.Copy(y, x), ops.Copy(z, x)), second)
		wantY, wantZ, data := repeated[uint32](5, words), repeated[uint32](5, words), noise(words, 4)
		if e.leave(how, y.Fill(7), third) {
			wantY = repeated[uint32](7, words)
		}
		if e.leave(how, z.Upload(data), fourth) {
			wantZ = slices.Clone(data)
		}
		clear(data)
		release()
		wantContents(e, y, wantY)
		wantContents(e, z, wantZ)
	}
}

func fillsAndLaunches(e *env, l *ledger) voidOp {
	var steps []ops.Step
	scratch := bufferWith(e, []uint32{0})
	for i := range 1000 {
		steps = append(steps, scratch.Fill(uint32(i)), l.step(i))
	}
	return ops.Seq(steps...)
}

// behindAKernel has an op of more commands than the driver queues wait for a plug on another stream.
func behindAKernel(long func(*env, *ledger) voidOp) func(*env, exit) {
	return func(e *env, how exit) {
		l, after := e.newLedger(e.dev, 1), e.newLedger(e.dev, 0)
		p, plugged, stream, third := e.newPlug(e.dev), e.newStream(), e.newStream(), e.newStream()
		first := l.step(1)
		op := long(e, l)
		pull := e.holding(plugged, p, first)
		if !e.leave(how, op, stream) {
			e.Fatal("an idle stream was busy")
		}
		if e.leave(how, ops.Copy(after.buf, l.buf), third) {
			after.want = l.want
		}
		pull()
		e.succeeds(l.audit(e.patiently(), e.dev), after.audit(e.patiently(), e.dev))
	}
}

func copyBetweenHostBuffers(e *env, how exit) {
	data := noise(300*blockWords, 1)
	src, dst := hostWith(e, data), hostWith(e, make([]uint32, len(data)))
	p, stream := e.newPlug(e.dev), e.newStream()
	pull := e.holding(stream, p)
	runs := e.leave(how, ops.Copy(dst, src), stream)
	if pull(); !runs {
		clear(data)
	}
	wantHostContents(e, dst, data)
}

func deadlineOfAnOversizeOpCopiesEachByteOnce(e *env) {
	e.reopen(devctx.WithStagingBytes(8 * slabWords))
	x, data := zeros[uint32](e, slabWords), noise(slabWords, 1)
	e.perform(uploads(x, data, 2)) // pins all the staging
	p, plugged, stream := e.newPlug(e.dev), e.newStream(), e.newStream()
	pull := e.holding(plugged, p, x.Fill(1))

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	e.leave(byRun, uploads(x, data, 150), stream)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 2*4*slabWords {
		e.Errorf("leaving 150 uploads of one 4 MiB slice allocated %d MiB", allocated>>20)
	}
	clear(data)
	pull()
	wantContents(e, x, noise(slabWords, 1))
}
