package conformance

import (
	"math"
	"slices"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func streamsKeepOrder(e *env) {
	ctx, l := e.patiently(), e.newLedger(e.dev, 1)
	empty, p := e.kernel(e.dev, "empty").Launch(oneBlock), e.plugsOrFills(e.dev)()
	stream := testdev.Must(e.dev.NewStream(0))(e)
	handle := stream.Handle()
	if stream.Device() != e.dev || (handle != 0) != e.dev.Supports(devctx.RawStream) {
		e.Errorf("the stream has device %v and handle %#x", stream.Device(), handle)
	}

	// The empty kernel shares no buffer with the plug, so only the stream holds it back.
	fs := []*voidFuture{p.Submit(ctx, stream), empty.Submit(ctx, stream)}
	for i := range 20 { // a lane in callback mode holds no more
		e.allSucceed(e.startCall(func() error {
			fs = append(fs, l.step(i).Submit(ctx, stream))
			return nil
		}))
	}
	if stream.Handle() != handle {
		e.Errorf("the handle went from %#x to %#x", handle, stream.Handle())
	}
	e.succeeds(stream.Close(), stream.Close())
	e.failsWith(devctx.ErrClosed, "Run after Close", testdev.ErrOf(l.stray(1).Run(ctx, stream)))
	if stream.Handle() != 0 {
		e.Error("a closed stream has a handle")
	}
	if i := slices.IndexFunc(fs, func(f *voidFuture) bool { return !unresolved(f) }); i >= 0 && e.hasKernel(e.dev, "gate") {
		e.Errorf("op %d ended ahead of the plug", i)
	}
	p.pull()
	e.allSucceed(fs...)
	e.succeeds(l.audit(ctx, e.dev))
}

func streamPriorities(e *env) {
	ctx, l := e.patiently(), e.newLedger(e.dev, 1)
	// A closed stream's lane must not come back under another priority.
	e.succeeds(testdev.Must(e.dev.NewStream(0))(e).Close())
	var handles []uintptr
	var fs []*voidFuture
	for i, priority := range []int{math.MaxInt, 1, 0, math.MinInt} {
		stream := testdev.Must(e.dev.NewStream(priority))(e)
		handles, fs = append(handles, stream.Handle()), append(fs, l.step(i).Submit(ctx, stream))
	}
	e.allSucceed(fs...)
	e.succeeds(l.audit(ctx, e.dev))
	if !e.onCUDA() {
		return
	}

	var getPriority func(stream uintptr, priority *int32) cudaffi.Code
	purego.RegisterFunc(&getPriority, testdev.Must(testdev.Must(cudaffi.Load())(e).Symbol("cuStreamGetPriority"))(e))
	defer testdev.Must(e.dev.Pin())(e).Close()
	got := make([]int32, len(handles))
	for i, handle := range handles {
		if code := getPriority(handle, &got[i]); code != 0 {
			e.Fatal(code)
		}
	}
	// To the driver, lower runs sooner.
	if !slices.IsSorted(got) || got[1] != -1 || got[2] != 0 {
		e.Errorf("the driver has priorities %v for the highest, 1, 0 and the lowest", got)
	}
}

// openLanes opens a device with n lanes that reports to j, and skips the check if it gets fewer.
func (e *env) openLanes(n int, j *journal) *devctx.Device {
	e.Helper()
	dev := e.open(devctx.WithLanes(n), j.option())
	if dev.Info().Lanes < n {
		e.Skipf("%s has %d queues", dev, dev.Info().Queues)
	}
	return dev
}

// lanesOf closes dev, and lists the lanes that ops of one name ran on, as submitted.
func (e *env) lanesOf(dev *devctx.Device, j *journal, name string) (lanes []int) {
	e.Helper()
	e.succeeds(dev.Close())
	events := j.named(name)
	slices.SortStableFunc(events, func(a, b devctx.Event) int { return a.Submitted.Compare(b.Submitted) })
	for _, event := range events {
		lanes = append(lanes, event.Lane)
	}
	return lanes
}

func policySingle(e *env) {
	var j journal
	ctx, dev := e.patiently(), e.open(devctx.WithPolicy(devctx.Single), j.option())
	empty, p := e.kernel(dev, "empty").Launch(oneBlock), e.plugsOrFills(dev)()
	fs := []*voidFuture{p.Submit(ctx, dev)}
	for range 10 {
		fs = append(fs, empty.Submit(ctx, dev))
	}
	p.pull()
	e.allSucceed(fs...)
	if got := e.lanesOf(dev, &j, "empty"); dev.Info().Lanes != 1 || !slices.Equal(got, make([]int, 10)) {
		e.Errorf("of %d lanes, ops took %v", dev.Info().Lanes, got)
	}
}

func policyRoundRobin(e *env) {
	var j journal
	ctx, dev := e.patiently(), e.open(devctx.WithPolicy(devctx.RoundRobin), devctx.WithLanes(3), j.option())
	empty := e.kernel(dev, "empty").Launch(oneBlock)
	var want []int
	for i := range 10 {
		e.succeeds(testdev.ErrOf(empty.Run(ctx, dev)))
		want = append(want, i%min(3, dev.Info().Queues))
	}
	if got := e.lanesOf(dev, &j, "empty"); !slices.Equal(got, want) {
		e.Errorf("ops took lanes %v, want %v", got, want)
	}
}

func policyLeastLoaded(e *env) {
	var j journal
	ctx, dev := e.patiently(), e.openLanes(3, &j)
	l, p := e.newLedger(dev, 1), e.newPlug(dev)
	probe := func(steps ...ops.Step) ops.Op[ops.Void] { return ops.Seq(steps...).Named("probe") }
	for range 2 {
		e.succeeds(testdev.ErrOf(probe(l.step(1)).Run(ctx, dev)))
	}
	// The second and third steps follow the first, and the rest even out the load.
	fs := []*voidFuture{
		probe(p, l.step(2)).Submit(ctx, dev), probe(l.step(3)).Submit(ctx, dev), probe(l.step(4)).Submit(ctx, dev),
	}
	for range 7 {
		fs = append(fs, probe(p).Submit(ctx, dev))
	}
	p.pull()
	e.allSucceed(fs...)
	e.succeeds(l.audit(ctx, dev))
	got := e.lanesOf(dev, &j, "probe")
	slices.Sort(got[7:10]) // each lane has one plug, and they came moments apart
	if want := []int{0, 0, 0, 0, 0, 1, 2, 0, 1, 2}; !slices.Equal(got[:10], want) || got[10] == got[11] {
		e.Errorf("ops took lanes %v, want %v and two others", got, want)
	}
}

func writersReturnToTheirLane(e *env) {
	var j journal
	ctx, dev := e.patiently(), e.openLanes(2, &j)
	l, p := e.newLedger(dev, 1), e.newPlug(dev)
	probe := func(step ops.Step) { e.succeeds(testdev.ErrOf(ops.Seq(step).Named("probe").Run(ctx, dev))) }

	plugged := p.Submit(ctx, dev)
	probe(l.step(1))
	p.pull()
	e.allSucceed(plugged)
	// Both lanes are idle now, and a reader takes the first.
	probe(l.step(2))
	probe(l.buf.Download())
	probe(l.step(3))
	e.succeeds(l.audit(ctx, dev))
	if got, want := e.lanesOf(dev, &j, "probe"), []int{1, 1, 0, 1}; !slices.Equal(got, want) {
		e.Errorf("ops took lanes %v, want %v", got, want)
	}
}
