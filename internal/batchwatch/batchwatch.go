// Package batchwatch lets an observer of ops find the batch that an op runs for, through the
// op's context. So one option of a device can trace batches too, and package batch needs to
// know nothing of tracing.
package batchwatch

import (
	"context"
	"sync"
	"time"
)

// Key is the key of the *Batch in the context of a batcher's function.
type Key struct{}

// From returns the batch that ctx belongs to, or nil.
func From(ctx context.Context) *Batch {
	b, _ := ctx.Value(Key{}).(*Batch)
	return b
}

// A Batcher's Life ends when the batcher has closed.
type Batcher struct {
	Life
	Name    string
	Workers int
	// Batcher is the *batch.Batcher, for its Stats.
	Batcher any
}

// A Batch's Life ends when the function has returned.
type Batch struct {
	Life
	Batcher      *Batcher
	Started      time.Time
	Size, Worker int
	// Callers has the context of each item. It may be read only by the start of [Life.Watch].
	Callers []context.Context
}

// A Life has at most one watcher, which is told when the life ends.
type Life struct {
	mu      sync.Mutex // held across start, so that End waits for it
	ended   bool
	watcher Watcher
}

// A Watcher is told of an end, and of the error that came with it.
type Watcher interface{ End(error) }

// Watch returns the watcher, calling start to make one if there is none. It returns nil
// if the life has ended unwatched.
func (l *Life) Watch(start func() Watcher) Watcher {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watcher == nil && !l.ended {
		l.watcher = start()
	}
	return l.watcher
}

// End tells the watcher, if there is one and it has not been told.
func (l *Life) End(err error) {
	l.mu.Lock()
	watcher, first := l.watcher, !l.ended
	l.ended = true
	l.mu.Unlock()
	if watcher != nil && first {
		watcher.End(err)
	}
}
