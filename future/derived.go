package future

import (
	"sync"

	"github.com/gpuasync/gpuasync/internal/promise"
)

// derived is the source of a future whose result comes from other work.
//
// The first of resolve and Cancel to claim it decides the result. Hooks on its
// inputs may run on the reactor, so they resolve it only through start: that
// keeps them brief, and keeps a chain of futures from resolving recursively.
type derived[T any] struct {
	cell promise.Cell[T]

	mu      sync.Mutex
	claimed bool   // mu
	cause   error  // mu; set if Cancel made the claim
	links   []link // mu; handed to the claimant
}

// A link ties a derived future to work that it depends on.
type link struct {
	// input is nil if release is all it takes to stop the work.
	input interface{ Cancel(cause error) }
	// release undoes the tie, so that a long-lived input does not keep
	// everything ever derived from it.
	release func()
}

func derive[T any]() *derived[T] {
	d := new(derived[T])
	d.cell.SetSource(d)
	return d
}

func (d *derived[T]) future() *Future[T] { return (*Future[T])(&d.cell) }

// watch makes in an input of d, and calls hook when it resolves.
func watch[T, U any](d *derived[U], in *Future[T], hook func()) {
	d.attach(link{input: in.cell(), release: in.cell().OnResolve(hook)})
}

// attach adds l. If d is already claimed, l gets what the claim gave the others.
func (d *derived[T]) attach(l link) {
	d.mu.Lock()
	claimed, cause := d.claimed, d.cause
	if !claimed {
		d.links = append(d.links, l)
	}
	d.mu.Unlock()
	if claimed {
		l.detach(cause)
	}
}

// detach releases the link, and cancels its input if there is a cause.
func (l link) detach(cause error) {
	l.release()
	if cause != nil && l.input != nil {
		l.input.Cancel(cause)
	}
}

// claim reports whether the caller is the one to resolve the cell. If so, the
// links are detached when it returns.
func (d *derived[T]) claim(cause error) bool {
	d.mu.Lock()
	if d.claimed {
		d.mu.Unlock()
		return false
	}
	links := d.links
	d.claimed, d.cause, d.links = true, cause, nil
	d.mu.Unlock()
	for _, l := range links {
		l.detach(cause)
	}
	return true
}

func (d *derived[T]) resolve(value T, err error) {
	if d.claim(nil) {
		d.cell.Resolve(value, err)
	}
}

func (d *derived[T]) fail(err error) {
	var zero T
	d.resolve(zero, err)
}

// Cancel cancels the inputs before it resolves the cell, so that whoever sees
// the cancellation knows that they have resolved too.
func (d *derived[T]) Cancel(cause error) {
	if d.claim(cause) {
		d.cell.Fail(cause)
		return
	}
	<-d.cell.Done()
}

// Spin does nothing: the result needs another goroutine, which spinning delays.
func (*derived[T]) Spin() {}

// start runs fn on a new goroutine, and fails d if fn does not return.
func (d *derived[T]) start(fn func()) {
	go func() {
		returned := false
		defer func() {
			if !returned {
				d.fail(promise.Panicked(recover()))
			}
		}()
		fn()
		returned = true
	}()
}
