package driver

import (
	"context"
	"errors"
	"sync"
)

// A SpareHolder keeps device memory that nothing uses. The driver takes none of it back by itself.
type SpareHolder interface {
	// GiveBackSpare returns once the system has that memory again.
	GiveBackSpare()
}

// Spares is the holders of spare memory on one GPU. The zero value has none.
type Spares struct{ holders sync.Map }

// A SpareSharer is a Device whose memory comes from the same GPU as other devices' does.
type SpareSharer interface{ Spares() *Spares }

// Add lists a holder until Remove. A call that is under way may still reach the holder after that.
func (s *Spares) Add(h SpareHolder) { s.holders.Store(h, nil) }

// Remove undoes Add.
func (s *Spares) Remove(h SpareHolder) { s.holders.Delete(h) }

// MakeRoom has the holders give their spare memory back, and waits for them until ctx ends. It
// reports whether there were any. They work on other goroutines, so the caller's thread may be
// in any state, such as capturing.
func MakeRoom(ctx context.Context, gpus ...*Spares) (asked bool) {
	for _, gpu := range gpus {
		for holder := range gpu.holders.Range {
			asked = true
			done := make(chan struct{})
			go func() {
				defer close(done)
				holder.(SpareHolder).GiveBackSpare()
			}()
			select {
			case <-done:
			case <-ctx.Done():
				return true
			}
		}
	}
	return asked
}

// Retry calls try and, if that runs out of memory, makes room and calls it once more. A try that
// fails must have had no effect.
func (s *Spares) Retry(try func() error) error {
	err := try()
	if errors.Is(err, ErrOutOfMemory) && MakeRoom(context.Background(), s) {
		return try()
	}
	return err
}
