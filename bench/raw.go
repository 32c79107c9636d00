package bench

import (
	"context"
	"errors"
	"runtime"
	"runtime/pprof"
	"time"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
)

// A rawGPU makes the baselines: direct driver calls, in the primary context.
// Those of its methods that return a side return nil for a nil rawGPU.
type rawGPU struct {
	*cu.API
	device                         cu.Device
	context                        cu.Context
	module                         cu.Module
	empty, delay, scale, slowScale cu.Function
	// labels mark the baselines' threads in a CPU profile.
	labels context.Context
}

func openRaw(ordinal int) (*rawGPU, error) {
	api, err := cu.Load()
	if err != nil {
		return nil, err
	}
	g := &rawGPU{API: api, labels: context.Background()}
	if g.device, err = api.Device(ordinal); err != nil {
		return nil, err
	}
	if g.context, err = api.RetainContext(g.device); err != nil {
		return nil, err
	}
	if err := g.onThread(g.load); err != nil {
		return nil, errors.Join(err, g.close())
	}
	return g, nil
}

func (g *rawGPU) load() (err error) {
	if g.module, err = g.LoadModule([]byte(kernels.PTX + "\x00")); err != nil {
		return err
	}
	for name, f := range map[string]*cu.Function{"empty": &g.empty, "delay": &g.delay, "scale": &g.scale, "slow_scale": &g.slowScale} {
		if *f, err = g.function(g.module, name); err != nil {
			return err
		}
	}
	return nil
}

func (g *rawGPU) function(m cu.Module, name string) (cu.Function, error) {
	f, err := g.ModuleFunction(m, name)
	if err != nil {
		return 0, err
	}
	return f, g.LoadFunction(f)
}

func (g *rawGPU) labelled(labels context.Context) *rawGPU {
	other := *g
	other.labels = labels
	return &other
}

func (g *rawGPU) close() (err error) {
	if g.module != 0 {
		err = g.onThread(func() error { return g.UnloadModule(g.module) })
	}
	return errors.Join(err, g.ReleaseContext(g.device))
}

// onThread calls fn on a locked thread with the context current. The thread ends
// with the call, so the library never finds one that a baseline has prepared.
func (g *rawGPU) onThread(fn func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		pprof.SetGoroutineLabels(g.labels)
		err := g.SetContext(g.context)
		if err == nil {
			err = fn()
		}
		result <- err
	}()
	return <-result
}

// withMemory and withPinned call fn on the caller's goroutine, as it may measure the library too.
func (g *rawGPU) withMemory(size int, fn func(addr uintptr) error) error {
	var addr uintptr
	if err := g.onThread(func() (err error) { addr, err = g.Alloc(size); return err }); err != nil {
		return err
	}
	return errors.Join(fn(addr), g.onThread(func() error { return g.Free(addr) }))
}

func (g *rawGPU) withPinned(size int, fn func(host []byte, addr uintptr) error) error {
	var (
		host []byte
		addr uintptr
	)
	if err := g.onThread(func() (err error) { host, addr, err = g.AllocHost(size); return err }); err != nil {
		return err
	}
	return errors.Join(fn(host, addr), g.onThread(func() error { return g.FreeHost(host) }))
}

// onStream is onThread with a stream that lasts for the call.
func (g *rawGPU) onStream(fn func(cu.Stream) error) error {
	return g.onThread(func() error {
		return g.withStreams(1, func(streams []cu.Stream) error { return fn(streams[0]) })
	})
}

// withStreams uses each stream once, as the first launch on one is slow.
func (g *rawGPU) withStreams(n int, fn func([]cu.Stream) error) (err error) {
	streams := make([]cu.Stream, n)
	for i := range streams {
		if streams[i], err = g.NewStream(0); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, g.DestroyStream(streams[i])) }()
		if err := g.launchAndSync(streams[i], newRawLaunch(g.empty)); err != nil {
			return err
		}
	}
	return fn(streams)
}

// A rawLaunch is a launch of empty, or of delay for ns.
type rawLaunch struct {
	params cu.KernelParams
	args   [1]*uint64
	ns     uint64
}

func newRawLaunch(f cu.Function) *rawLaunch {
	one := [3]uint32{1, 1, 1}
	l := &rawLaunch{params: cu.KernelParams{Function: f, Blocks: one, Threads: one}}
	l.args[0], l.params.Args = &l.ns, unsafe.Pointer(&l.args)
	return l
}

func (g *rawGPU) launchAndSync(s cu.Stream, l *rawLaunch) error {
	if err := g.Launch(s, &l.params); err != nil {
		return err
	}
	return g.Sync(s)
}

// timing times steps that enqueue work and then synchronise its stream.
func (g *rawGPU) timing(q quota, enqueue func(cu.Stream) error) side {
	return func() (r round, err error) {
		err = g.onStream(func(s cu.Stream) (err error) {
			r, err = q.time(func() error {
				if err := enqueue(s); err != nil {
					return err
				}
				return g.Sync(s)
			})
			return err
		})
		return r, err
	}
}

// timingBlocking times steps that need no stream, as they wait for themselves.
func (g *rawGPU) timingBlocking(q quota, do step) side {
	return func() (r round, err error) {
		err = g.onThread(func() (err error) { r, err = q.time(do); return err })
		return r, err
	}
}

// capture makes a graph of what enqueue puts on s.
func (g *rawGPU) capture(s cu.Stream, enqueue step) (cu.GraphExec, error) {
	if err := g.BeginCapture(s); err != nil {
		return 0, err
	}
	err := enqueue()
	captured, endErr := g.EndCapture(s)
	if endErr != nil {
		return 0, errors.Join(err, endErr)
	}
	var exec cu.GraphExec
	if err == nil {
		exec, err = g.Instantiate(captured)
	}
	return exec, errors.Join(err, g.DestroyGraph(captured))
}

func (g *rawGPU) emptyLatency(q quota) side {
	if g == nil {
		return nil
	}
	l := newRawLaunch(g.empty)
	return g.timing(q, func(s cu.Stream) error { return g.Launch(s, &l.params) })
}

func (g *rawGPU) delayLatency(q quota, next durations) side {
	if g == nil {
		return nil
	}
	l := newRawLaunch(g.delay)
	return g.timing(q, func(s cu.Stream) error {
		l.ns = uint64(next())
		return g.Launch(s, &l.params)
	})
}

// streamEach is n goroutines, each with a thread and a stream, that launch and synchronise.
func (g *rawGPU) streamEach(n int, window time.Duration) side {
	return g.crowd(n, window, func(s cu.Stream, l *rawLaunch, run race) error {
		return run(func() error { return g.launchAndSync(s, l) }, nil)
	})
}

// flood is n threads that launch and await nothing until the round ends.
func (g *rawGPU) flood(n int, window time.Duration) side {
	return g.crowd(n, window, func(s cu.Stream, l *rawLaunch, run race) error {
		return run(func() error { return g.Launch(s, &l.params) }, func() error { return g.Sync(s) })
	})
}

func (g *rawGPU) crowd(n int, window time.Duration, member func(cu.Stream, *rawLaunch, race) error) side {
	if g == nil {
		return nil
	}
	return func() (round, error) {
		return crowd(n, window, func(_ int, run race) error {
			return g.onStream(func(s cu.Stream) error { return member(s, newRawLaunch(g.empty), run) })
		})
	}
}
