package cpu

import (
	"errors"
	"io"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
)

func panicking(grid) { panic("boom") }
func exiting(grid)   { runtime.Goexit() }

func TestFaultIsStickyAndSilent(t *testing.T) {
	for name, c := range map[string]struct {
		fault    func(rig, *stream) error
		cause    error
		mentions []string
	}{
		"panic": {
			func(r rig, s *stream) error { return s.Launch(r.bind(panicking)) },
			promise.ErrPanic, []string{`kernel "subject"`, "boom", "cpu.panicking"},
		},
		"Goexit": {
			func(r rig, s *stream) error { return s.Launch(r.bind(exiting)) },
			promise.ErrPanic, []string{`kernel "subject"`, "cpu.exiting"},
		},
		"host function": {
			func(_ rig, s *stream) error { return s.RunHost(func() bool { panic("boom") }) },
			promise.ErrPanic, []string{"host function", "boom"},
		},
		"injected": {
			func(r rig, s *stream) error { return s.RunHost(func() bool { r.dev.Fault(io.EOF); return true }) },
			io.EOF, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, driver.Config{Callback: true}, func(r rig) {
				notify := func() { r.Error("notified after the fault") }
				culprit, busy, waiting, idle := r.stream(notify), r.stream(notify), r.stream(notify), r.stream(notify)
				e, m, late := r.event(false), r.alloc(8), r.bind(func(grid) { r.Error("ran after the fault") })
				trigger, gate := r.block(culprit), r.block(busy)
				r.ok(c.fault(r, culprit), culprit.Record(e), waiting.Wait(e))
				for _, s := range []*stream{culprit, busy, waiting} {
					r.ok(s.Launch(late), s.Signal(1))
				}
				synced := make(chan error)
				go func() { synced <- busy.Sync() }()
				synctest.Wait()

				close(trigger)
				lost := <-synced
				close(gate)
				r.fails(lost, driver.ErrDeviceLost, c.mentions...)
				r.fails(lost, c.cause)
				r.dev.Fault(errors.New("a later fault"))

				for _, s := range []*stream{culprit, busy, waiting, idle} {
					for _, err := range []error{
						s.Query(), s.Sync(), s.Launch(late), s.Signal(2), s.Record(e), s.Wait(e),
						s.Fill(m.Whole(), []byte{0}), s.Copy(m.Whole().Sub(0, 1), m.Whole().Sub(1, 1)),
						s.RunHost(func() bool { return true }),
					} {
						r.fails(err, lost)
					}
					r.settlesAt(s, 0)
					r.ok(s.Destroy())
				}
				r.fails(errorOf(r.dev.Alloc(1)), lost)
				r.fails(errorOf(r.dev.NewStream(0, nil)), lost)
				r.ok(errorOf(r.dev.Enter()), r.dev.Free(m), e.Destroy())

				fresh := open(r, driver.Config{}).stream(nil)
				r.ok(fresh.Signal(1), fresh.Sync())
			})
		})
	}
}

func TestFaultWhileHeld(t *testing.T) {
	inBubble(t, driver.Config{}, func(r rig) {
		s, release := r.stream(nil), r.dev.Hold()
		r.ok(s.Signal(1))
		r.dev.Fault(nil)
		r.fails(s.Sync(), driver.ErrDeviceLost)
		release()
		r.settlesAt(s, 0)
	})
}

func TestFreeAfterAFaultLeavesARunningKernelAlone(t *testing.T) {
	inBubble(t, driver.Config{}, func(r rig) {
		s, m, gate := r.stream(nil), r.alloc(1), make(chan struct{})
		r.ok(s.Launch(r.bind(func(_ grid, b []byte) {
			b[0] = 1
			if <-gate; b[0] != 1 {
				r.Error("the memory changed under the kernel")
			}
		}, buffer[byte](m.Whole()))))
		synctest.Wait()
		r.dev.Fault(nil)
		r.ok(r.dev.Free(m))
		close(gate)
	})
}
