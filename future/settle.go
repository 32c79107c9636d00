package future

// When a context ends, an op that follows it may be part-way through copying to the caller's slice.
// This file keeps a derived future from reporting that end until such ops have let go.

import (
	"context"
	"errors"
	"slices"

	"github.com/gpuasync/gpuasync/internal/promise"
)

// A dependent is a derived future of any type.
type dependent interface {
	// pendingLinks is the work that the future waits for. If its result has been decided, there is
	// none, and pendingLinks waits the moment that the future takes to resolve.
	pendingLinks() []link
}

func (d *derived[T]) pendingLinks() []link {
	d = d.lock()
	links, claimed := slices.Clone(d.links), d.claimed
	d.mu.Unlock()
	if claimed {
		<-d.cell.Done()
	}
	return links
}

// Settle makes d a [promise.Follower] of the contexts of the ops and flows that it depends on.
func (d *derived[T]) Settle() { settleAll(d, d.pendingLinks()) }

// settleOthers is for a future that is about to resolve with err. If a context has ended one
// input, it may be ending the others too.
func settleOthers(d dependent, links []link, err error) {
	if err != nil && slices.ContainsFunc(links, link.pending) && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) {
		settleAll(d, slices.Clone(links))
	}
}

func (l link) pending() bool { return l.input != nil && !l.input.Resolved() }

// settleAll uses up stack. It does not recurse, because a chain can be deeper than a goroutine's stack may grow.
func settleAll(from dependent, stack []link) {
	seen := map[dependent]bool{from: true}
	for len(stack) > 0 {
		l := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if !l.pending() {
			continue
		}
		switch source := l.input.Source().(type) {
		case dependent:
			if !seen[source] {
				seen[source] = true
				stack = append(stack, source.pendingLinks()...)
			}
		case promise.Follower:
			source.Settle()
		}
	}
}
