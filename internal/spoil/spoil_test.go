package spoil

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
)

func newCause() *Cause { return NewCause("upload", io.ErrShortWrite, nil) }

func TestOnlyTheSpoiledBytesAreFoundUntilTheyAreOverwritten(t *testing.T) {
	var m Marks
	cause := newCause()
	m.Spoil(10, 20, cause, 0)
	m.Clear(12, 18, Now())
	for _, c := range []struct {
		lo, hi int
		want   *Cause
	}{{0, 10, nil}, {0, 11, cause}, {12, 18, nil}, {19, 30, cause}, {20, 30, nil}, {11, 11, nil}} {
		if got := m.Find(c.lo, c.hi, Now()); got != c.want {
			t.Errorf("from %d to %d found %v, want %v", c.lo, c.hi, got, c.want)
		}
	}
	if m.Clear(0, 30, Now()); m.Any() {
		t.Error("marks are left")
	}
}

func TestReceivingAnyErrorThatWrapsACauseCleansUp(t *testing.T) {
	var m Marks
	var unseen atomic.Int32
	cause := NewCause("upload", io.ErrShortWrite, &unseen)
	m.Spoil(0, 1, cause, 0)
	wrapped := errors.Join(io.EOF, fmt.Errorf("later: %w", cause))
	if !errors.Is(wrapped, io.ErrShortWrite) || unseen.Load() != 1 {
		t.Fatalf("before it is received, %d causes are unseen", unseen.Load())
	}
	_ = Receive(Receive(wrapped))
	if found := m.Find(0, 1, Now()); found != nil || unseen.Load() != 0 {
		t.Errorf("found %v, and %d causes are unseen", found, unseen.Load())
	}
}

func TestARefusalIsNeitherSeenNorClearedByEarlierOps(t *testing.T) {
	var m Marks
	earlier := Now()
	m.Spoil(0, 1, newCause(), Next())
	m.Clear(0, 1, earlier)
	if before, after := m.Find(0, 1, earlier), m.Find(0, 1, Now()); before != nil || after == nil {
		t.Errorf("an earlier op finds %v, and a later one %v", before, after)
	}
}

func TestRepeatedRefusalsKeepFewMarks(t *testing.T) {
	var m Marks
	first := newCause()
	m.Spoil(0, 1, first, Next())
	between := Now()
	for range 1000 {
		m.Spoil(0, 1, newCause(), Next())
	}
	if got := m.Find(0, 1, between); got != first || len(m.list) > 2 {
		t.Errorf("found %v among %d marks", got, len(m.list))
	}
}
