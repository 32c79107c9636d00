package engine

import (
	"context"
	"sync"
	"sync/atomic"
)

// relayAfter is how many queued ops in a row must share a context to earn it a relay.
const relayAfter = 32

// A relay spreads the waiters of one context over several channels. Each select
// locks its channels, so thousands of goroutines on one Done run one at a time.
type relay struct {
	source <-chan struct{}
	// outlets close when the context ends, or when the relay does. So a waiter
	// that one wakes looks at its context, and may have to wait on source instead.
	outlets [8]chan struct{}
	end     func()
}

// relays keeps a lane's relay for the context that most of its queue shares.
type relays struct {
	current atomic.Pointer[relay]
	last    <-chan struct{} // lane.mu
	streak  int             // lane.mu
}

// note reports whether the caller should start a relay for done.
func (s *relays) note(done <-chan struct{}) bool {
	if done != s.last {
		s.last, s.streak = done, 0
	}
	s.streak++
	return s.streak == relayAfter && done != nil
}

func (s *relays) start(ctx context.Context) {
	if r := s.current.Load(); r != nil && r.source == ctx.Done() {
		return
	}
	r := &relay{source: ctx.Done()}
	for i := range r.outlets {
		r.outlets[i] = make(chan struct{})
	}
	closeAll := sync.OnceFunc(func() {
		for _, outlet := range r.outlets {
			close(outlet)
		}
	})
	stop := context.AfterFunc(ctx, closeAll)
	r.end = func() {
		stop()
		closeAll()
	}
	s.replace(r)
}

func (s *relays) replace(r *relay) {
	if old := s.current.Swap(r); old != nil {
		old.end()
	}
}

// outlet is the channel to wait on in place of done.
func (s *relays) outlet(done <-chan struct{}, turn uint64) <-chan struct{} {
	if r := s.current.Load(); r != nil && r.source == done {
		return r.outlets[turn%uint64(len(r.outlets))]
	}
	return done
}
