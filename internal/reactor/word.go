package reactor

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/promise"
)

// WordConfig describes what a Word watches.
type WordConfig struct {
	Memory *atomic.Uint64
	// Overdue, if set, is called on the reactor at each look, once the word has had
	// waiters for OverdueAfter without a break. It runs under the word's lock, so it
	// must never block or use the word, and is not called after Fail has returned.
	Overdue      func()
	OverdueAfter time.Duration
}

// A Word is 64 bits of memory and the waiters for it to reach their values. Unlike
// a Watch's counter it may go down, and its waiters come in any order and may leave.
//
// A waiter is in one of three states:
//
//	new ──add──▶ listed ──look, Fail or withdraw──▶ taken
//	new ──add or withdraw──▶ taken
//
// Each move is made under mu, and whoever takes a waiter resolves it after unlocking.
// The memory is read only under mu, for a waiter not yet taken. So it is never read
// once every waiter has resolved, or Fail has returned.
type Word struct {
	reactor *Reactor
	config  WordConfig

	mu      sync.Mutex // taken before the machine's
	waiters waitlist   // mu
	since   int64      // mu; when waiters was last empty
	err     error      // mu; set by Fail

	announced   bool  // the machine's mu; among its word arrivals
	announcedAt int64 // the machine's mu

	look appointment // the reactor's own
	pace wordPace    // the reactor's own
}

// A wordWaiter is the source of one cell.
type wordWaiter struct {
	cell promise.Cell[uint64]
	word *Word
	want uint64

	place waitPlace // word.mu
	taken bool      // word.mu
	// These are set when it is listed, and then belong to whoever takes it.
	ctx  context.Context
	stop func() bool
	next *wordWaiter // taken by the same call
}

// Word makes a word. Without waiters it costs nothing and needs no closing. With
// them it keeps the reactor running, whether or not that has users.
func (r *Reactor) Word(c WordConfig) *Word { return &Word{reactor: r, config: c} }

// Reached returns a cell for the first value seen in the word that is at least want.
// The end of ctx cancels it.
func (w *Word) Reached(ctx context.Context, want uint64) *promise.Cell[uint64] {
	x := w.newWaiter(want)
	if w.add(ctx, x) {
		w.reactor.start()
		w.reactor.Poke()
	}
	return &x.cell
}

func (w *Word) newWaiter(want uint64) *wordWaiter {
	x := &wordWaiter{word: w, want: want}
	x.cell.SetSource(x)
	return x
}

// add reports whether x has to wait. The caller must then start and poke the reactor.
func (w *Word) add(ctx context.Context, x *wordWaiter) (waits bool) {
	if ctx.Err() != nil {
		x.cell.Fail(promise.ContextError(ctx))
		return false
	}
	var stop func() bool
	if ctx.Done() != nil {
		stop = context.AfterFunc(ctx, func() { x.withdraw(promise.ContextError(ctx)) })
	}

	w.mu.Lock()
	if x.taken {
		w.mu.Unlock()
		return false
	}
	x.ctx, x.stop = ctx, stop
	var seen uint64
	err := w.err
	if err == nil {
		seen = w.config.Memory.Load()
	}
	if waits = err == nil && seen < x.want; waits {
		now := Now()
		if w.waiters.len() == 0 {
			w.since = now
		}
		w.waiters.add(x)
		w.reactor.announce(w, now)
	}
	x.taken = !waits
	w.mu.Unlock()

	if !waits {
		x.resolve(seen, err)
	}
	return waits
}

// Look resolves the waiters whose values the word has reached, before it returns.
// Whoever stores to the word from Go calls it, and then no value is missed.
func (w *Word) Look() { w.end(nil) }

// Fail is a last Look, and then fails with err every other waiter, now and from now
// on. The first error stands. When Fail returns, the memory may go.
func (w *Word) Fail(err error) { w.end(err) }

func (w *Word) end(err error) {
	var (
		seen            uint64
		reached, failed *wordWaiter
	)
	w.mu.Lock()
	if w.err == nil {
		w.err = err
	}
	had := w.waiters.len() > 0
	if had {
		seen = w.config.Memory.Load()
		reached = w.takeUpTo(seen)
		if err != nil {
			failed = w.takeUpTo(none)
		}
	}
	emptied := had && w.announceIfEmpty()
	w.mu.Unlock()

	reached.resolveChain(seen, nil)
	failed.resolveChain(0, err)
	if emptied {
		w.reactor.Poke()
	}
}

// Waiting reports whether the word has waiters, and since when it has had some, by Now.
func (w *Word) Waiting() (since int64, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.since, w.waiters.len() > 0
}

// poll is the reactor's look.
func (w *Word) poll(now int64) (finished, waiting bool) {
	w.mu.Lock()
	if w.waiters.len() == 0 {
		w.mu.Unlock()
		return false, false
	}
	seen := w.config.Memory.Load()
	reached := w.takeUpTo(seen)
	if waiting = w.waiters.len() > 0; waiting {
		w.pace.observe(now, seen, w.waiters.first().want)
		if w.config.Overdue != nil && now-w.since >= int64(w.config.OverdueAfter) {
			w.config.Overdue()
		}
	}
	w.mu.Unlock()

	if reached != nil {
		w.pace.activeAt = now
		reached.resolveChain(seen, nil)
	}
	return reached != nil, waiting
}

// takeUpTo chains the waiters for at most value, the least first. The caller holds mu.
func (w *Word) takeUpTo(value uint64) (chain *wordWaiter) {
	link := &chain
	for x := w.waiters.first(); x != nil && x.want <= value; x = w.waiters.first() {
		w.waiters.remove(x)
		x.taken = true
		*link, link = x, &x.next
	}
	return chain
}

// announceIfEmpty has the reactor forget the word now, and not at its next look. The
// caller holds mu, has just taken waiters, and must poke the reactor if told true.
func (w *Word) announceIfEmpty() bool {
	if w.waiters.len() > 0 {
		return false
	}
	w.reactor.announce(w, Now())
	return true
}

func (x *wordWaiter) resolveChain(seen uint64, err error) {
	for x != nil {
		next := x.next
		x.resolve(seen, err)
		x = next
	}
}

// resolve lets a context that has ended win, though its own call may be yet to come.
func (x *wordWaiter) resolve(seen uint64, err error) {
	if x.stop != nil && !x.stop() {
		seen, err = 0, promise.ContextError(x.ctx)
	}
	x.ctx, x.stop, x.next = nil, nil, nil
	x.cell.Resolve(seen, err)
}

// withdraw loses to whoever took the waiter first.
func (x *wordWaiter) withdraw(cause error) {
	w := x.word
	w.mu.Lock()
	lost := x.taken
	x.taken = true
	emptied := w.waiters.remove(x) && w.announceIfEmpty()
	w.mu.Unlock()

	if !lost {
		x.resolve(0, cause)
	}
	if emptied {
		w.reactor.Poke()
	}
}

// Cancel, Spin and Sprint make a waiter a promise.Source. Nothing says when the word
// will change, so a caller that is about to wait takes one look and does not spin.

func (x *wordWaiter) Cancel(cause error) {
	x.withdraw(cause)
	<-x.cell.Done()
}

func (x *wordWaiter) Spin(context.Context) { x.word.Look() }
func (x *wordWaiter) Sprint()              { x.word.Look() }
