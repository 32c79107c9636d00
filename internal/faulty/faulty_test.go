package faulty_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/faulty"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errInjected = errors.New("injected")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A world is one of everything, made through a wrapped provider.
type world struct {
	p        *faulty.Provider
	calls    []string
	failAt   int // position in calls, from 1
	launches int

	dev      driver.Device
	stream   driver.Stream
	event    driver.Event
	memory   *driver.Memory
	module   driver.Module
	function driver.Function
	launch   driver.Launch
	capture  driver.Capture
	graph    driver.Graph
}

func (w *world) source() driver.Source {
	return driver.Source{Go: map[string]any{"count": func(driver.Grid) { w.launches++ }}}
}

// newWorld returns a world whose call number failAt, from now on, fails.
func newWorld(t *testing.T, failAt int) *world {
	w := new(world)
	w.p = faulty.Wrap(variant{runsHost: true, captures: true}, func(call string) error {
		if w.calls = append(w.calls, call); len(w.calls) == w.failAt {
			return errInjected
		}
		return nil
	})
	w.dev = must(w.p.Open(0, driver.Config{}))
	t.Cleanup(func() { _ = w.dev.Close() })
	w.stream = must(w.dev.NewStream(0, nil))
	w.event = must(w.dev.NewEvent(true))
	w.memory = must(w.dev.Alloc(2))
	w.module = must(w.dev.Load(w.source()))
	w.function = must(w.module.Function("count"))
	w.launch = must(w.function.Bind(driver.Grid{}, nil))
	w.graph = must(must(w.dev.(driver.Capturer).BeginCapture()).End())
	w.capture = must(w.dev.(driver.Capturer).BeginCapture())
	if err := errors.Join(w.stream.Record(w.event), w.stream.Sync()); err != nil {
		t.Fatal(err)
	}
	w.calls, w.failAt = nil, failAt
	return w
}

func (w *world) at(off int) driver.Span { return w.memory.Whole().Sub(off, 1) }

type counts = faulty.Counts

var oneOfEach = counts{Devices: 1, Allocations: 1, Streams: 1, Events: 1, Modules: 1, Captures: 1, Graphs: 1}

var calls = map[string]struct {
	call     func(*world) error
	change   func(*counts) // on success
	releases bool          // the change happens on failure too
	err      error         // the provider's own
}{
	"Provider.List": {call: func(w *world) error { return testdev.ErrOf(w.p.List()) }},
	"Provider.Open": {call: func(w *world) error { return testdev.ErrOf(w.p.Open(0, driver.Config{})) }, change: func(c *counts) { c.Devices++ }},

	"Device.Enter":     {call: func(w *world) error { return testdev.ErrOf(w.dev.Enter()) }},
	"Device.NewStream": {call: func(w *world) error { return testdev.ErrOf(w.dev.NewStream(0, nil)) }, change: func(c *counts) { c.Streams++ }},
	"Device.NewEvent":  {call: func(w *world) error { return testdev.ErrOf(w.dev.NewEvent(false)) }, change: func(c *counts) { c.Events++ }},
	"Device.Alloc":     {call: func(w *world) error { return testdev.ErrOf(w.dev.Alloc(1)) }, change: func(c *counts) { c.Allocations++ }},
	"Device.AllocHost": {call: func(w *world) error { return testdev.ErrOf(w.dev.AllocHost(1)) }, change: func(c *counts) { c.Allocations++ }},
	"Device.Free":      {call: func(w *world) error { return w.dev.Free(w.memory) }, change: func(c *counts) { c.Allocations-- }, releases: true},
	"Device.Import":    {call: func(w *world) error { return testdev.ErrOf(w.dev.Import(1, 1)) }, err: errors.ErrUnsupported},
	"Device.Trim":      {call: func(w *world) error { return w.dev.Trim() }},
	"Device.Reserved":  {call: func(w *world) error { return testdev.ErrOf(w.dev.Reserved()) }},
	"Device.Load":      {call: func(w *world) error { return testdev.ErrOf(w.dev.Load(w.source())) }, change: func(c *counts) { c.Modules++ }},
	"Device.Close":     {call: func(w *world) error { return w.dev.Close() }, change: func(c *counts) { c.Devices-- }, releases: true},
	"Device.BeginCapture": {
		call:   func(w *world) error { return testdev.ErrOf(w.dev.(driver.Capturer).BeginCapture()) },
		change: func(c *counts) { c.Captures++ },
	},

	"Stream.Launch":  {call: func(w *world) error { return w.stream.Launch(w.launch) }},
	"Stream.Fill":    {call: func(w *world) error { return w.stream.Fill(w.at(0), []byte{1}) }},
	"Stream.Copy":    {call: func(w *world) error { return w.stream.Copy(w.at(0), w.at(1)) }},
	"Stream.Signal":  {call: func(w *world) error { return w.stream.Signal(1) }},
	"Stream.Record":  {call: func(w *world) error { return w.stream.Record(w.event) }},
	"Stream.Wait":    {call: func(w *world) error { return w.stream.Wait(w.event) }},
	"Stream.Query":   {call: func(w *world) error { return w.stream.Query() }},
	"Stream.Sync":    {call: func(w *world) error { return w.stream.Sync() }},
	"Stream.RunHost": {call: func(w *world) error { return w.stream.(driver.HostRunner).RunHost(func() bool { return true }) }},
	"Stream.Destroy": {call: func(w *world) error { return w.stream.Destroy() }, change: func(c *counts) { c.Streams-- }, releases: true},

	"Event.Since":   {call: func(w *world) error { return testdev.ErrOf(w.event.Since(w.event)) }},
	"Event.Destroy": {call: func(w *world) error { return w.event.Destroy() }, change: func(c *counts) { c.Events-- }, releases: true},

	"Module.Function":    {call: func(w *world) error { return testdev.ErrOf(w.module.Function("count")) }},
	"Module.Global":      {call: func(w *world) error { return testdev.ErrOf(w.module.Global("g")) }, err: errors.ErrUnsupported},
	"Module.Unload":      {call: func(w *world) error { return w.module.Unload() }, change: func(c *counts) { c.Modules-- }, releases: true},
	"Function.Bind":      {call: func(w *world) error { return testdev.ErrOf(w.function.Bind(driver.Grid{}, nil)) }},
	"Function.Occupancy": {call: func(w *world) error { return testdev.ErrOf(w.function.Occupancy(0)) }},

	"Capture.Launch":     {call: func(w *world) error { return w.capture.Launch(w.launch) }},
	"Capture.LaunchNode": {call: func(w *world) error { return w.capture.LaunchNode(w.launch) }},
	"Capture.Fill":       {call: func(w *world) error { return w.capture.Fill(w.at(0), []byte{1}) }},
	"Capture.Copy":       {call: func(w *world) error { return w.capture.Copy(w.at(0), w.at(1)) }},
	"Capture.End":        {call: func(w *world) error { return testdev.ErrOf(w.capture.End()) }, change: func(c *counts) { c.Captures--; c.Graphs++ }},
	"Graph.Replay":       {call: func(w *world) error { return w.graph.Replay(w.stream, nil) }},
	"Graph.Destroy":      {call: func(w *world) error { return w.graph.Destroy() }, change: func(c *counts) { c.Graphs-- }, releases: true},
}

func TestEveryCallIsHookedAndCounted(t *testing.T) {
	for name, c := range calls {
		for failAt, wantErr := range []error{c.err, errInjected} {
			w, want := newWorld(t, failAt), oneOfEach
			if c.change != nil && (failAt == 0 || c.releases) {
				c.change(&want)
			}
			if err := c.call(w); !errors.Is(err, wantErr) || !slices.Equal(w.calls, []string{name}) {
				t.Errorf("%s: got %v after %v, want %v", name, err, w.calls, wantErr)
			}
			if got := w.p.Live(); got != want {
				t.Errorf("%s ending in %v: live %+v, want %+v", name, wantErr, got, want)
			}
		}
	}
}

func TestFailedCallHasNoEffect(t *testing.T) {
	w := newWorld(t, 2)
	err := errors.Join(w.stream.Fill(w.memory.Whole(), []byte{1}), w.stream.Fill(w.at(0), []byte{2}), w.stream.Sync())
	if !errors.Is(err, errInjected) || !bytes.Equal(w.memory.Bytes, []byte{1, 1}) {
		t.Errorf("got %v and memory %v", err, w.memory.Bytes)
	}
}

func TestFailedReleaseStillReleases(t *testing.T) {
	w := newWorld(t, 1)
	first, second := w.dev.Free(w.memory), w.dev.Free(w.memory)
	if !errors.Is(first, errInjected) || !errors.Is(second, driver.ErrFreed) || w.p.Live().Allocations != -1 {
		t.Errorf("got %v, then %v, leaving %+v", first, second, w.p.Live())
	}
}

func TestAbortFollowsAFailedEnd(t *testing.T) {
	w := newWorld(t, 1)
	_, err := w.capture.End()
	w.capture.Abort()
	if live := w.p.Live(); !errors.Is(err, errInjected) || live.Captures != 0 || live.Graphs != 1 {
		t.Errorf("got %v, leaving %+v", err, live)
	}
}

func TestProviderFailureIsNotCounted(t *testing.T) {
	w := newWorld(t, 0)
	if _, err := w.dev.Alloc(0); !errors.Is(err, driver.ErrInvalid) || w.p.Live() != oneOfEach {
		t.Errorf("got %v, leaving %+v", err, w.p.Live())
	}
}

func TestIssueFailsMidRun(t *testing.T) {
	const n = 6
	for want := range n + 1 {
		w := newWorld(t, want+1)
		work := driver.Work{Commands: slices.Repeat([]driver.Command{{Launch: w.launch}}, n)}
		w.stream.Issue(&driver.Batch{Works: []*driver.Work{&work}})
		done, err := work.Done, work.Err
		w.failAt = 0
		if err := w.stream.Sync(); err != nil {
			t.Fatal(err)
		}
		if done != want || w.launches != want || errors.Is(err, errInjected) != (want < n) {
			t.Errorf("want %d: done %d, ran %d, error %v", want, done, w.launches, err)
		}
	}
}

func TestOptionalInterfacesArePreserved(t *testing.T) {
	for bits := range 4 {
		want := variant{runsHost: bits&1 != 0, captures: bits&2 != 0}
		dev := must(faulty.Wrap(want, nil).Open(0, driver.Config{}))
		s := must(dev.NewStream(0, nil))
		var got variant
		_, got.runsHost = s.(driver.HostRunner)
		capturer, captures := dev.(driver.Capturer)
		if got.captures = captures; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if captures {
			if err := must(must(capturer.BeginCapture()).End()).Replay(s, nil); err != nil {
				t.Errorf("%+v: %v", want, err)
			}
		}
		if err := dev.Close(); err != nil {
			t.Error(err)
		}
	}
}
