package faulty

import (
	"cmp"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A queue is the part that streams and captures share.
type queue struct {
	p        *Provider
	receiver string // "Stream" or "Capture"
	inner    driver.Queue
}

func (q *queue) Handle() uintptr { return q.inner.Handle() }

func (q *queue) Launch(l driver.Launch) error {
	return q.p.do(q.receiver+".Launch", func() error { return q.inner.Launch(l) })
}

func (q *queue) Fill(dst driver.Span, pattern []byte) error {
	return q.p.do(q.receiver+".Fill", func() error { return q.inner.Fill(dst, pattern) })
}

func (q *queue) Copy(dst, src driver.Span) error {
	return q.p.do(q.receiver+".Copy", func() error { return q.inner.Copy(dst, src) })
}

type stream struct {
	queue
	inner driver.Stream
}

// wrapStream returns a stream with inner's optional interface.
func wrapStream(p *Provider, inner driver.Stream) driver.Stream {
	s := &stream{queue{p, "Stream", inner}, inner}
	if h, ok := inner.(driver.HostRunner); ok {
		return &struct {
			*stream
			hostRunner
		}{s, hostRunner{p, h}}
	}
	return s
}

func (s *stream) unwrap() driver.Stream { return s.inner }

func unwrapStream(s driver.Stream) driver.Stream {
	if wrapped, ok := s.(interface{ unwrap() driver.Stream }); ok {
		return wrapped.unwrap()
	}
	return s
}

func (s *stream) Counter() driver.Counter { return s.inner.Counter() }
func (s *stream) Query() error            { return s.p.do("Stream.Query", s.inner.Query) }
func (s *stream) Sync() error             { return s.p.do("Stream.Sync", s.inner.Sync) }

func (s *stream) Signal(seq uint64) error {
	return s.p.do("Stream.Signal", func() error { return s.inner.Signal(seq) })
}

func (s *stream) Record(e driver.Event) error {
	return s.p.do("Stream.Record", func() error { return s.inner.Record(unwrapEvent(e)) })
}

func (s *stream) Wait(e driver.Event) error {
	return s.p.do("Stream.Wait", func() error { return s.inner.Wait(unwrapEvent(e)) })
}

func (s *stream) Destroy() error {
	return s.p.release("Stream.Destroy", &s.p.live.Streams, s.inner.Destroy)
}

func (s *stream) BatchLimits() driver.BatchLimits { return s.inner.BatchLimits() }

// Issue consults the hook for each command and signal of a group, and passes on what it allows.
func (s *stream) Issue(b *driver.Batch) {
	conditions := b.Conditions
	conditions.Blocking = driver.MayBlock // the hook must not see a command twice
	for len(b.Works) > 0 {
		group := b.NextGroup()
		allowed := make([]*driver.Work, len(group))
		for i, w := range group {
			allowed[i] = s.allow(w)
		}
		var signalErr error
		if last := allowed[len(allowed)-1]; last.Seq != 0 {
			if signalErr = s.p.hook("Stream.Signal"); signalErr != nil {
				last.Seq = 0
			}
		}
		s.inner.Issue(&driver.Batch{Works: allowed, Conditions: conditions})
		for i, w := range group {
			got := allowed[i]
			w.Done, w.Fused, w.Unsignalled, w.Err = got.Done, got.Fused, got.Unsignalled, cmp.Or(got.Err, w.Err)
		}
		b.SignalGroup(func(uint64) error { return signalErr })
	}
}

// allow returns a copy of w that ends before the first command that the hook fails.
func (s *stream) allow(w *driver.Work) *driver.Work {
	allowed := *w
	for i := w.Done; i < len(w.Commands) && w.Err == nil; i++ {
		if w.Err = w.Commands[i].Enqueue(&queue{s.p, "Stream", nowhere{}}); w.Err != nil {
			allowed.Commands = w.Commands[:i]
		}
	}
	return &allowed
}

// nowhere is a queue that drops its commands.
type nowhere struct{}

func (nowhere) Handle() uintptr                { return 0 }
func (nowhere) Launch(driver.Launch) error     { return nil }
func (nowhere) Fill(driver.Span, []byte) error { return nil }
func (nowhere) Copy(_, _ driver.Span) error    { return nil }

type hostRunner struct {
	p     *Provider
	inner driver.HostRunner
}

func (h hostRunner) RunHost(fn func() bool) error {
	return h.p.do("Stream.RunHost", func() error { return h.inner.RunHost(fn) })
}

type event struct {
	p     *Provider
	inner driver.Event
}

func unwrapEvent(e driver.Event) driver.Event {
	if wrapped, ok := e.(*event); ok {
		return wrapped.inner
	}
	return e
}

func (e *event) Since(start driver.Event) (time.Duration, error) {
	return get(e.p, "Event.Since", func() (time.Duration, error) { return e.inner.Since(unwrapEvent(start)) })
}

func (e *event) Destroy() error {
	return e.p.release("Event.Destroy", &e.p.live.Events, e.inner.Destroy)
}
