package future

import "github.com/gpuasync/gpuasync/internal/promise"

// follow gives d, which has no other input, the result of inner.
func (d *derived[T]) follow(inner *Future[T]) {
	if in := inner.derived(); in != nil {
		merged, err := d.followDerived(in)
		if err != nil {
			d.fail(err)
		}
		if merged || err != nil {
			return
		}
	}
	// The hook and its demand outlast a cancellation, so that a value that got there first reaches
	// settle, and with it d's release function. Cancelling resolves inner, so neither is kept for long.
	letGo := inner.want()
	d.attach(inner.cell(), func() {}, func() func() {
		inner.cell().OnResolve(func() {
			d.start(func() {
				r := inner.share()
				letGo()
				d.settle(r)
			})
		})
		return func() {}
	})
}

// followDerived passes d's release function on to inner, and merges the two if it can.
func (d *derived[T]) followDerived(inner *derived[T]) (merged bool, err error) {
	for {
		outer, in, distinct := lockBoth(d, inner)
		if !distinct {
			return false, invalid("Then", "the function returned the future that waits for it")
		}
		release := outer.release
		mustInherit := release != nil && in.release == nil
		if !mustInherit && !outer.claimed {
			outer.following = in
			// If inner was merged already, in is another future that waits for it.
			merged = in == inner && outer.absorb(in)
		}
		in.mu.Unlock()
		outer.mu.Unlock()
		if !mustInherit {
			return merged, nil
		}
		inner.inherit(release)
	}
}

// inherit gives release to d and the futures that it follows, as far as one that has
// its own. The last of them makes the value, and is the one to drop it if it is late.
func (d *derived[T]) inherit(release func(T)) {
	for d != nil {
		d = d.lock()
		var next *derived[T]
		if d.release == nil {
			d.release, next = release, d.following
		}
		d.mu.Unlock()
		d = next
	}
}

// absorb merges inner into d, unless something else waits for inner. Both are locked.
//
// The two would end alike, whichever is cancelled, so d takes over inner's work and
// inner only points to d. In a loop whose every turn returns the next turn's Then,
// that leaves the first future tied to the current turn, and nothing to those between.
func (d *derived[T]) absorb(inner *derived[T]) bool {
	if inner.claimed || inner.demand.Dependents > 0 || !inner.cell.Forward(func() { inner.into.Store(d) }) {
		return false
	}
	d.links, d.following, d.release = inner.links, inner.following, inner.release
	inner.links, inner.following, inner.release = nil, nil, nil
	return true
}

// root returns the future that d has been merged into, or d. It shortens the way
// there for the next call.
func (d *derived[T]) root() *derived[T] {
	for {
		parent := d.into.Load()
		if parent == nil {
			return d
		}
		grandparent := parent.into.Load()
		if grandparent == nil {
			return parent
		}
		d.into.Store(grandparent)
		d = grandparent
	}
}

// lock returns d's root, locked.
func (d *derived[T]) lock() *derived[T] {
	for {
		d = d.root()
		d.mu.Lock()
		if d.into.Load() == nil {
			return d
		}
		d.mu.Unlock()
	}
}

// lockBoth returns the roots of a and b, locked if they are distinct. It never waits
// for one while it holds the other, so futures that return each other cannot deadlock.
func lockBoth[T any](a, b *derived[T]) (rootA, rootB *derived[T], distinct bool) {
	for {
		a, b = a.lock(), b.root()
		if a == b {
			a.mu.Unlock()
			return a, b, false
		}
		if b.mu.TryLock() {
			if b.into.Load() == nil {
				return a, b, true
			}
			b.mu.Unlock()
		}
		a.mu.Unlock()
		b.lock().mu.Unlock() // wait for its holder
	}
}

// Target makes d a [promise.Forwarder].
func (d *derived[T]) Target() *promise.Cell[T] { return &d.root().cell }
