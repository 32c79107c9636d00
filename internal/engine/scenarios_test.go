package engine_test

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/staging"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

var nothing = ops.Seq()

// gives runs op, whose result must be want if it succeeds.
func (r *rig) gives(op ops.Op[[]uint32], want ...uint32) error {
	r.Helper()
	got, err := op.Run(r.ctx, r.dev)
	if err == nil && !slices.Equal(got, want) {
		r.Errorf("got %v, want %v", got, want)
	}
	return err
}

func affine(k *ops.Kernel, x *ops.Buffer[uint32], mul, add uint32) ops.Op[ops.Void] {
	return k.Launch(ops.Grid1D(x.Len(), 32), x, mul, add, int32(x.Len()))
}

// lifecycle leaves everything for Close to free.
var lifecycle = scenario{
	name: "lifecycle", lifecycle: true, forgives: "Device.NewEvent Stream.Record",
	reaches: "Provider.Open Device.NewStream Device.Load Device.Alloc Device.AllocHost Device.Free Device.Trim " +
		"Module.Function Module.Unload Stream.Destroy Event.Destroy Device.Close",
	prepare: func(r *rig) (func() error, func()) {
		var kept []*ops.Buffer[uint32]
		return func() error {
			x, err1 := ops.Alloc[uint32](r.dev, 2)
			h, err2 := ops.AllocHost[uint32](r.dev, 2)
			k, err3 := r.module.Kernel("affine")
			pinned, err4 := r.dev.Pin()
			if err4 == nil {
				defer pinned.Close()
			}
			if err := errors.Join(err1, err2, err3, err4); err != nil {
				return err
			}
			kept = append(kept, x)
			_, err := ops.Seq(affine(k, x, 1, 7), ops.Copy(h, x)).Submit(r.ctx, pinned).Await(r.ctx)
			h.Free()
			if err != nil {
				return err
			}
			_, err = k.Occupancy(0)
			return errors.Join(err, r.gives(x.Download(), 7, 7), r.dev.Trim())
		}, func() {}
	},
}

var composed = scenario{
	name: "composed", reaches: "Device.AllocHost Device.Alloc Stream.Copy Stream.Fill Stream.Launch Stream.Signal Stream.Record",
	forgives: "Device.NewEvent Stream.Record",
	prepare: func(r *rig) (func() error, func()) {
		x, y, k := r.words(2), r.words(2), r.kernel("affine")
		h := testdev.Must(ops.AllocHost[uint32](r.dev, 2))(r)
		return func() error {
			dst := []uint32{99, 99}
			steps := []ops.Step{x.Upload([]uint32{1, 2}), y.Fill(5)}
			for range 6 {
				steps = append(steps, affine(k, x, 2, 1))
			}
			steps = append(steps, ops.Copy(h, x), ops.Copy(y, h), y.DownloadTo(dst))
			clone, err := ops.Then(ops.Seq(steps...), y.Clone()).Submit(r.ctx, r.dev).Await(r.ctx)
			if err != nil {
				if !slices.Equal(dst, []uint32{99, 99}) {
					r.Errorf("a failed op wrote %v", dst)
				}
				return err
			}
			defer clone.Free()
			if !slices.Equal(dst, []uint32{127, 191}) {
				r.Errorf("downloaded %v", dst)
			}
			return r.gives(clone.Download(), 127, 191)
		}, func() { x.Free(); y.Free(); h.Free() }
	},
}

// contended queues short ops behind a full lane, so that they go as one run.
var contended = scenario{
	name: "contended", reaches: "Stream.Launch Stream.Signal", forgives: "Device.NewEvent Stream.Record",
	prepare: func(r *rig) (func() error, func()) {
		const count = 6
		total, lane := testdev.Must(ops.Alloc[uint64](r.dev, 1))(r), r.stream()
		tally := r.kernel("tally").Short()
		var adds []ops.Op[ops.Void]
		for i := range count {
			adds = append(adds, tally.Launch(oneThread, total, uint64(1)<<i))
		}
		return func() error {
			r.arm(false)
			r.ok(r.dev.WaitIdle(r.ctx))
			release := r.hold()
			ops.Seq(slices.Repeat([]ops.Step{total.Fill(0)}, r.cfg.QueueDepth)...).Submit(r.ctx, lane)
			results := make([]chan error, count)
			for i, add := range adds {
				results[i] = make(chan error, 1)
				go func() {
					var err error
					if i%2 == 0 {
						_, err = add.Run(r.ctx, lane)
					} else {
						_, err = add.Submit(r.ctx, lane).Await(r.ctx)
					}
					results[i] <- err
				}()
				r.awaitInFlight(i + 2)
			}
			r.arm(true)
			release()

			var errs []error
			var succeeded uint64
			for i, result := range results {
				if err := <-result; err != nil {
					errs = append(errs, err)
				} else {
					succeeded |= 1 << i
				}
			}
			got, err := total.Download().Run(r.ctx, r.dev)
			switch {
			case err != nil:
			case got[0]&succeeded != succeeded:
				r.Errorf("ops %b succeeded, but only %b ran", succeeded, got[0])
			case r.planned.call == "Stream.Launch" && bits.TrailingZeros64(^got[0]) != bits.TrailingZeros64(^succeeded):
				// The ops after a failed one may fail too, as they add to what it has spoiled. Those before it may not.
				r.Errorf("one launch failed: ops %b succeeded and %b ran", succeeded, got[0])
			}
			return errors.Join(append(errs, err)...)
		}, total.Free
	},
}

// crossLane appends a digit to one word from each of a row of ops on three lanes.
// An op that overlaps the one before it loses a digit.
var crossLane = scenario{
	name: "cross-lane", reaches: "Stream.Wait Stream.Record Device.NewEvent", forgives: "Device.NewEvent Stream.Record",
	prepare: func(r *rig) (func() error, func()) {
		const pause = uint64(200_000)
		x, slow := r.words(1), r.kernel("slow_affine")
		a, b, c := r.stream(), r.stream(), r.stream()
		lanes := []*devctx.Stream{a, b, b, c, a, a, b}
		var digits []ops.Op[ops.Void]
		for i := range lanes {
			digits = append(digits, slow.Launch(oneThread, x, uint32(10), uint32(i+1), int32(1), pause))
		}
		return func() error {
			if err := run(r, x.Fill(0)); err != nil {
				return err
			}
			var futures []*future.Future[ops.Void]
			for i, lane := range lanes {
				futures = append(futures, digits[i].Submit(r.ctx, lane))
			}
			got, err := x.Download().Run(r.ctx, c)
			errs, possible := []error{err}, []uint32{0}
			for i, f := range futures {
				_, err := f.Await(r.ctx)
				var next []uint32
				for _, before := range possible {
					next = append(next, before*10+uint32(i+1))
				}
				if err != nil { // it may have run or not
					errs, next = append(errs, err), append(next, possible...)
				}
				possible = next
			}
			if err == nil && !slices.Contains(possible, got[0]) {
				r.Errorf("got %d, want one of %d", got[0], possible)
			}
			return errors.Join(errs...)
		}, x.Free
	},
}

// oversizeWords fills the smallest staging pool more than once when it goes both ways.
const oversizeWords = (staging.MinBytes/2 + 4096) / 4

var oversizeData = func() []uint32 {
	data := make([]uint32, oversizeWords)
	for i := range data {
		data[i] = uint32(i)
	}
	return data
}()

var oversize = scenario{
	name: "oversize", reaches: "Device.AllocHost Stream.Copy Stream.Signal",
	prepare: func(r *rig) (func() error, func()) {
		x := r.words(oversizeWords)
		return func() error {
			got, err := ops.Then(x.Upload(oversizeData), x.Download()).Run(r.ctx, r.dev)
			if err == nil && !sameWords(got, oversizeData) {
				r.Error("the data came back changed")
			}
			return err
		}, x.Free
	},
}

var timed = scenario{
	name: "timed", reaches: "Device.NewEvent Stream.Record Event.Since Event.Destroy",
	prepare: func(r *rig) (func() error, func()) {
		x := r.words(1)
		return func() error { return run(r, ops.Timed(ops.Timed(x.Fill(3)))) }, x.Free
	},
}

var goSession = scenario{
	name: "session", reaches: "Stream.RunHost Device.Alloc Device.Free",
	prepare: func(r *rig) (func() error, func()) {
		x := r.words(1)
		double := ops.Raw("double", func(s *ops.Session) (*ops.Buffer[uint32], error) {
			_, err1 := ops.Scratch[uint32](s, 1)
			out, err2 := ops.Output[uint32](s, 1)
			if err := errors.Join(err1, err2); err != nil {
				return nil, err
			}
			src, err1 := ops.Elements(s, x)
			dst, err2 := ops.Elements(s, out)
			if err := errors.Join(err1, err2); err != nil {
				return nil, err
			}
			dst[0] += 2 * src[0]
			return out, nil
		}, ops.In(x))
		return func() error {
			out, err := ops.Then(ops.Seq(x.Fill(21), double), double).Run(r.ctx, r.dev)
			if err != nil {
				return err
			}
			defer out.Free()
			return errors.Join(r.gives(out.Download(), 42), r.dev.Trim())
		}, x.Free
	},
}

func captureAndReplay(r *rig) (func() error, func()) {
	x, y, k := r.words(1), r.words(1), r.kernel("affine")
	r.capturing = true
	add := graph.NewParam(uint32(0))
	return func() error {
		g, err := graph.Capture(r.dev, ops.Seq(
			ops.Seq(slices.Repeat([]ops.Step{x.Fill(1)}, 20)...), // too many for a replay to be laid out as commands
			affine(k, x, 3, 0), k.Launch(oneThread, x, uint32(2), add, int32(1)), ops.Copy(y, x)))
		if err != nil {
			return err
		}
		defer g.Close()
		outer, err := graph.Capture(r.dev, g.Replay(add.Is(100)))
		if err != nil {
			return err
		}
		defer outer.Close()
		return errors.Join(
			r.gives(ops.Then(g.Replay(add.Is(10)), y.Download()), 16),
			r.gives(ops.Then(g.Replay(), y.Download()), 6),
			r.gives(ops.Then(outer.Replay(), y.Download()), 106))
	}, func() { x.Free(); y.Free() }
}

var (
	replayed = scenario{name: "replay", prepare: captureAndReplay, reaches: "Function.Bind Stream.Launch"}
	captured = scenario{
		name: "capture", prepare: captureAndReplay,
		reaches: "Device.BeginCapture Capture.Fill Capture.Launch Capture.LaunchNode Capture.Copy Capture.End Graph.Replay Graph.Destroy",
	}
)

// foreign is what only a device with addresses can do.
var foreign = scenario{
	name: "foreign", reaches: "Device.Import Device.Alloc Stream.Fill",
	forgives: "Device.Enter", // the one that follows a session's function
	prepare: func(r *rig) (func() error, func()) {
		session := ops.Raw("output", func(s *ops.Session) (*ops.Buffer[uint32], error) { return ops.Output[uint32](s, 1) })
		return func() error {
			out, err := session.Run(r.ctx, r.dev)
			if err != nil {
				return err
			}
			defer out.Free()
			lease, err := out.Export(r.ctx)
			if err != nil {
				return err
			}
			defer lease.Release()
			imported, err := ops.Import[uint32](r.dev, lease.Pointer(), 1, nil)
			if err != nil {
				return err
			}
			defer imported.Free()
			return r.gives(imported.Download(), 0)
		}, func() {}
	},
}

// inspected asks about a module and the device. Stats has no error to return.
var inspected = scenario{
	name: "inspected", reaches: "Module.Global Device.Reserved",
	forgives: "Device.Reserved Device.Enter",
	prepare: func(r *rig) (func() error, func()) {
		return func() error {
			counter, err := ops.Global[uint32](r.module, "counter")
			if err != nil {
				return err
			}
			defer counter.Free()
			if s := r.dev.Stats(); s.Modules != 1 || counter.Len() == 0 {
				r.Errorf("Stats counts %d modules, and the variable has %d elements", s.Modules, counter.Len())
			}
			return nil
		}, func() {}
	},
}
