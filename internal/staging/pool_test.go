package staging

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/gpuasync/gpuasync/internal/driver"
)

var errStopped, errNoPin = errors.New("stopped"), errors.New("cannot pin")

// pinNothing gives memory that has a size and no bytes.
func pinNothing(size int, _ driver.Blocking) (*driver.Memory, error) {
	return &driver.Memory{Size: size}, nil
}

func pinBytes(size int, _ driver.Blocking) (*driver.Memory, error) {
	return &driver.Memory{Size: size, Bytes: make([]byte, size)}, nil
}

type request struct {
	lease  Lease
	size   int
	cancel context.CancelFunc
	result chan error
}

func ask(p *Pool, size int, blocking driver.Blocking) *request {
	ctx, cancel := context.WithCancel(context.Background())
	r := &request{size: size, cancel: cancel, result: make(chan error, 1)}
	go func() { r.result <- p.Acquire(ctx, &r.lease, size, blocking) }()
	synctest.Wait()
	return r
}

func (r *request) want(t *rapid.T, want error) {
	synctest.Wait()
	if len(r.result) == 0 {
		t.Fatalf("a request still waits, want %v", want)
	}
	if err := <-r.result; !errors.Is(err, want) || len(r.lease.blocks) > 0 {
		t.Fatalf("got %v and %d blocks, want %v and none", err, len(r.lease.blocks), want)
	}
}

// A poolModel is what a pool has lent and who waits for it, in order.
type poolModel struct {
	pool          *Pool
	slabs         int
	held, waiting []*request
	stopped       bool
}

func (m *poolModel) blocks() (all []block) {
	for _, r := range m.held {
		all = append(all, r.lease.blocks...)
	}
	return all
}

func (m *poolModel) leaseBytes(size int) int {
	if window := m.pool.Window(size); window > 0 {
		return 2 * window
	}
	return size
}

// fits works out from the blocks lent whether there is room for size.
func (m *poolModel) fits(size int) bool {
	taken := m.blocks()
	for left := m.leaseBytes(size); left > 0; left -= SlabBytes {
		off, want := 0, blockSizeFor(min(left, SlabBytes))
		for overlapsAny(taken, off, want) {
			off += want
		}
		if off >= m.slabs*SlabBytes {
			return false
		}
		taken = append(taken, block{off: off, order: orders - 1}) // only the last can be smaller
	}
	return true
}

func (m *poolModel) acquire(t *rapid.T) {
	size, wait := sizes((m.slabs+1)*SlabBytes).Draw(t, "size"), rapid.Bool().Draw(t, "wait")
	mustWait := len(m.waiting) > 0 || !m.fits(size)
	r := ask(m.pool, size, driver.Blocking(wait))
	switch {
	case m.stopped:
		r.want(t, errStopped)
	case mustWait && !wait:
		r.want(t, driver.ErrBusy)
	case mustWait && len(r.result) > 0:
		t.Fatal("a request did not wait its turn")
	default:
		m.waiting = append(m.waiting, r)
	}
}

func pick(t *rapid.T, from *[]*request) *request {
	if len(*from) == 0 {
		t.Skip()
	}
	i := rapid.IntRange(0, len(*from)-1).Draw(t, "request")
	r := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return r
}

func (m *poolModel) stop(t *rapid.T) {
	m.pool.Stop(errStopped)
	for _, r := range m.waiting {
		r.want(t, errStopped)
	}
	m.stopped, m.waiting = true, nil
}

func (m *poolModel) check(t *rapid.T) {
	synctest.Wait()
	for len(m.waiting) > 0 && len(m.waiting[0].result) > 0 {
		if err := <-m.waiting[0].result; err != nil {
			t.Fatal(err)
		}
		m.held, m.waiting = append(m.held, m.waiting[0]), m.waiting[1:]
	}
	if slices.ContainsFunc(m.waiting, func(r *request) bool { return len(r.result) > 0 }) {
		t.Fatal("a request was served out of turn")
	}
	if len(m.waiting) > 0 && (len(m.held) == 0 || m.fits(m.waiting[0].size)) {
		t.Fatal("the first request waits though there is room")
	}
	var spans []driver.Span
	lent := 0
	for _, r := range m.held {
		before := lent
		for _, span := range r.lease.spans {
			if slices.ContainsFunc(spans, span.Overlaps) || span.Off%Align != 0 || span.Off+span.Len > span.Mem.Size {
				t.Fatalf("%+v is lent twice, misaligned or out of bounds", span)
			}
			spans, lent = append(spans, span), lent+span.Len
		}
		if lent-before < m.leaseBytes(r.size) {
			t.Fatalf("a lease of %d bytes for %d", lent-before, r.size)
		}
	}
	if got := m.pool.Lent(); got != lent {
		t.Fatalf("Lent is %d, want %d", got, lent)
	}
}

func TestPool(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &poolModel{slabs: rapid.IntRange(2, 5).Draw(t, "slabs")}
			m.pool = New(m.slabs*SlabBytes, pinNothing, atOnce)
			defer m.pool.Stop(errStopped)
			t.Repeat(map[string]func(*rapid.T){
				"": m.check, "acquire": m.acquire, "acquire more": m.acquire,
				"release": func(t *rapid.T) { m.pool.Release(&pick(t, &m.held).lease) },
				"cancel": func(t *rapid.T) {
					r := pick(t, &m.waiting)
					r.cancel()
					r.want(t, context.Canceled)
				},
			})
			m.stop(t)
			m.acquire(t)
			for _, r := range m.held {
				m.pool.Release(&r.lease)
			}
			if lent := m.pool.Lent(); lent != 0 {
				t.Fatalf("%d bytes are still lent", lent)
			}
		})
	})
}

func TestACancelThatRacesWithAGrantLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(0, pinNothing, atOnce)
		for range 500 {
			holder, waiter := ask(p, MinBytes, true), ask(p, 1, true)
			var both sync.WaitGroup
			both.Go(func() { p.Release(&holder.lease) })
			both.Go(waiter.cancel)
			both.Wait()
			if err := <-waiter.result; err == nil {
				p.Release(&waiter.lease)
			}
			if lent := p.Lent(); lent != 0 {
				t.Fatalf("%d bytes are still lent", lent)
			}
		}
	})
}

func TestSlabsArePinnedOnceAndOnlyWhenNeeded(t *testing.T) {
	pinned, allowed := 0, 1
	p := New(4*SlabBytes, func(size int, blocking driver.Blocking) (*driver.Memory, error) {
		if pinned == allowed {
			return nil, errNoPin
		}
		pinned++
		return pinNothing(size, blocking)
	}, atOnce)
	small := make([]Lease, 100)
	for i := range small {
		if err := p.Acquire(t.Context(), &small[i], 1000, false); err != nil {
			t.Fatal(err)
		}
	}
	var large Lease
	lent := p.Lent()
	if err := p.Acquire(t.Context(), &large, 2*SlabBytes, false); !errors.Is(err, errNoPin) || p.Lent() != lent {
		t.Fatalf("got %v, and %d more bytes lent", err, p.Lent()-lent)
	}
	allowed = 4
	if err := p.Acquire(t.Context(), &large, 2*SlabBytes, false); err != nil {
		t.Fatal(err)
	}
	p.Release(&large)
	for i := range small {
		p.Release(&small[i])
	}
	p.Stop(errStopped)
	if first, second := len(p.Drain()), len(p.Drain()); pinned != 3 || first != 3 || second != 0 {
		t.Errorf("%d slabs pinned, and %d then %d drained", pinned, first, second)
	}
}

func TestALeaseIsOneRange(t *testing.T) {
	const slabs, longest = 3, 3 << 19
	p := New(slabs*SlabBytes, pinBytes, atOnce)
	noise, got := make([]byte, 2*longest), make([]byte, longest)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	rapid.Check(t, func(t *rapid.T) {
		size := sizes(10*SlabBytes).Draw(t, "size")
		var lease Lease
		if err := p.Acquire(context.Background(), &lease, size, false); err != nil {
			t.Fatal(err)
		}
		defer p.Release(&lease)
		n := sizes(min(size, longest)).Draw(t, "length")
		boundary := rapid.IntRange(0, size/SlabBytes).Draw(t, "slab") * SlabBytes
		off := min(max(boundary-rapid.IntRange(0, n).Draw(t, "before"), 0), size-n)
		want := noise[rapid.IntRange(0, longest).Draw(t, "noise"):][:n]

		lease.Write(off, want)
		for done := 0; done < n; {
			span := lease.At(off+done, n-done).Bytes()
			if len(span) == 0 || !bytes.Equal(span, want[done:done+len(span)]) {
				t.Fatalf("the span at %d differs from what was written", off+done)
			}
			done += len(span)
		}
		lease.Read(got[:n], off+2*p.Window(size)) // a ring repeats
		if !bytes.Equal(got[:n], want) {
			t.Fatal("Read differs from what was written")
		}
	})
}

func atOnce(_ context.Context, _ driver.Blocking, call func() error) error { return call() }
