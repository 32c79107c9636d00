package faulty

import (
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

// wrapStream returns a stream with inner's optional interfaces, except Interleaver,
// which would hide launches and signals from the hook.
func wrapStream(p *Provider, inner driver.Stream) driver.Stream {
	s := &stream{queue{p, "Stream", inner}, inner}
	f, fuses := inner.(driver.Fuser)
	h, runsHost := inner.(driver.HostRunner)
	switch {
	case fuses && runsHost:
		return &struct {
			*stream
			fuser
			hostRunner
		}{s, fuser{p, f}, hostRunner{p, h}}
	case fuses:
		return &struct {
			*stream
			fuser
		}{s, fuser{p, f}}
	case runsHost:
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

type fuser struct {
	p     *Provider
	inner driver.Fuser
}

// LaunchAll enqueues the launches before the first that the hook fails.
func (f fuser) LaunchAll(launches []driver.Launch) (done, fused int, err error) {
	var injected error
	for i := range launches {
		if injected = f.p.hook("Stream.Launch"); injected != nil {
			launches = launches[:i]
			break
		}
	}
	if len(launches) > 0 {
		done, fused, err = f.inner.LaunchAll(launches)
	}
	if err == nil {
		err = injected
	}
	return done, fused, err
}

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
