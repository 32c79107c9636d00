package custody

import (
	"sync"
	"sync/atomic"
)

// A Demand says whether a future's value is wanted: by the user until another future is derived
// from that one, and then by those dependents. The future holds its mark for that long.
type Demand struct {
	HandedOn   bool
	Dependents int
}

// Exists reports whether the value is wanted.
func (d Demand) Exists() bool { return !d.HandedOn || d.Dependents > 0 }

// An Owner is the source of a future whose value may hold buffers that the library made.
type Owner interface{ Keeper() *Keeper }

// A Keeper is the mark and the demand of an Owner's future. The zero value is ready, and is one
// word, since most futures own nothing and have no dependents.
type Keeper struct{ made atomic.Pointer[kept] }

type kept struct {
	mu     sync.Mutex
	demand Demand // mu
	mark   *Mark  // mu
}

func (k *Keeper) lock() *kept {
	if k.made.Load() == nil {
		k.made.CompareAndSwap(nil, new(kept))
	}
	state := k.made.Load()
	state.mu.Lock()
	return state
}

// Own says how to release the value that the future is about to resolve with. release must not
// block. It runs at once if every dependent has already let go.
func (k *Keeper) Own(release func()) {
	state := k.lock()
	state.mark = &Mark{builtIn: true, holders: 1, release: release}
	state.unlockAndDropIfUnwanted()
}

// Want counts a dependent of the future, until letGo.
func (k *Keeper) Want() (letGo func()) {
	state := k.lock()
	defer state.mu.Unlock()
	if !state.demand.Exists() {
		state.mark.Hold()
	}
	state.demand.HandedOn = true
	state.demand.Dependents++
	return state.letGo
}

func (s *kept) letGo() {
	s.mu.Lock()
	s.demand.Dependents--
	s.unlockAndDropIfUnwanted()
}

func (s *kept) unlockAndDropIfUnwanted() {
	wanted, mark := s.demand.Exists(), s.mark
	s.mu.Unlock()
	if !wanted {
		mark.Drop()
	}
}

// Mark is that of the value of a future that has succeeded.
func (k *Keeper) Mark() *Mark {
	if k.made.Load() == nil {
		return nil
	}
	state := k.lock()
	defer state.mu.Unlock()
	return state.mark
}
