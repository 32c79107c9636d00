package future

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/custody"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// derived is the source of a future whose result comes from other work.
//
// The first of settle and Cancel to claim it decides the result. Hooks on its
// inputs may run on the reactor, so they settle it only through start: that
// keeps them brief, and keeps a chain of futures from resolving recursively.
//
// Before it is claimed it may be merged into a future that waits for nothing else
// (see absorb). From then on its state is that future's, so reach it through lock.
type derived[T any] struct {
	cell promise.Cell[T]
	into atomic.Pointer[derived[T]] // what it was merged into; first set under mu

	mu        sync.Mutex
	claimed   bool          // mu
	cancelled *cancellation // mu; set if Cancel made the claim
	links     []link        // mu; handed to the claimant
	following *derived[T]   // mu; the input whose result will be this one's

	release func(T)        // mu; from OnDrop
	mark    *custody.Mark  // mu until the cell resolves; the value's, if it has one
	demand  custody.Demand // mu
}

// A result is what a future resolves with. Whoever has one holds its mark.
type result[T any] struct {
	value T
	err   error
	mark  *custody.Mark
}

// A link ties a derived future to work that it depends on.
type link struct {
	// input is nil if stop is all it takes to end the work.
	input input
	// stop undoes the tie, so that a long-lived input does not keep everything
	// ever derived from it.
	stop func()
}

// An input is the cell of a future of any type.
type input interface {
	Cancel(cause error)
	Source() promise.Source
	Resolved() bool
}

func derive[T any]() *derived[T] {
	d := new(derived[T])
	d.cell.SetSource(d)
	return d
}

func (d *derived[T]) future() *Future[T] { return (*Future[T])(&d.cell) }

// derived returns nil for a future from New, or from outside this package.
func (f *Future[T]) derived() *derived[T] {
	d, _ := f.cell().Source().(*derived[T])
	return d
}

// watch makes in an input of d, and calls hook when it resolves, unless d has been
// claimed by then. hook must not lock d.
func watch[T, U any](d *derived[U], in *Future[T], hook func()) {
	d.attach(in.cell(), in.want(), func() func() { return in.cell().OnResolve(hook) })
}

// attach links d to in. If d is already claimed, in gets what the claim gave the
// other inputs. listen runs under d's lock, so that the link is in place before
// anything that it starts can look for it.
func (d *derived[T]) attach(in input, letGo func(), listen func() (stop func())) {
	d = d.lock()
	stop := listen()
	l := link{in, func() { stop(); letGo() }}
	claimed, cancelled := d.claimed, d.cancelled
	if !claimed {
		d.links = append(d.links, l)
	}
	d.mu.Unlock()
	if claimed {
		l.stop()
	}
	if cancelled != nil {
		in.Cancel(cancelled.cause)
	}
}

// forgetInputs undoes the links of a future that has what it needs from them.
func (d *derived[T]) forgetInputs() {
	d = d.lock()
	links := d.links
	d.links = nil
	d.mu.Unlock()
	stopAll(links)
}

func stopAll(links []link) {
	for _, l := range links {
		l.stop()
	}
}

// claimLocked reports whether the caller is the one to stop the links and resolve
// the cell.
func (d *derived[T]) claimLocked() (links []link, won bool) {
	links, won = d.links, !d.claimed
	d.claimed, d.links, d.following = true, nil, nil
	return links, won
}

// settle resolves d with r, or drops r and returns false if d is already claimed.
func (d *derived[T]) settle(r result[T]) bool {
	d = d.lock()
	if r.err == nil && d.release != nil && !r.mark.IsUsers() {
		r.mark.Receive() // the user's function takes the place of an op's own release
		r.mark = newMark(d.release, r.value)
	}
	links, won := d.claimLocked()
	if won {
		d.mark = r.mark
	}
	wanted := won && d.demand.Exists()
	d.mu.Unlock()

	settleOthers(d, links, r.err)
	stopAll(links)
	if !wanted {
		r.mark.Drop()
	}
	return won && d.cell.Resolve(r.value, r.err)
}

func (d *derived[T]) resolve(value T, err error) { d.settle(result[T]{value: value, err: err}) }

func (d *derived[T]) fail(err error) bool { return d.settle(result[T]{err: err}) }

// Spin does nothing: the result needs another goroutine, which spinning delays.
func (*derived[T]) Spin(context.Context) {}

// start runs fn on a new goroutine, and fails d if fn does not return.
func (d *derived[T]) start(fn func()) {
	go promise.Catch(fn, func(err error) {
		if !d.fail(err) {
			slog.Error("gpuasync: the function of a cancelled future did not return", "error", err)
		}
	})
}
