package cpu

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/internal/driver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// grid stands for the public grid type.
type grid driver.Grid

var oneThread = driver.Grid{Blocks: [3]int{1, 1, 1}, Threads: [3]int{1, 1, 1}}

// A rig is an open device whose helpers fail the test on any error.
type rig struct {
	testing.TB
	dev *Device
}

func open(t testing.TB, cfg driver.Config) rig {
	t.Helper()
	dev, err := Provider{}.Open(0, cfg)
	if err != nil {
		t.Fatal(err)
	}
	r := rig{t, dev.(*Device)}
	t.Cleanup(func() { r.ok(dev.Close()) })
	return r
}

// inBubble runs test where synctest.Wait tells that the streams can go no further.
func inBubble(t *testing.T, cfg driver.Config, test func(rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(open(t, cfg)) })
}

func (r rig) ok(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		r.Helper()
		r.Fatal(err)
	}
}

func (r rig) fails(err, sentinel error, mentions ...string) {
	r.Helper()
	if !errors.Is(err, sentinel) {
		r.Fatalf("got error %v, want %v", err, sentinel)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			r.Errorf("no %q in: %v", text, err)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (r rig) stream(notify func()) *stream {
	s, err := r.dev.NewStream(0, notify)
	r.ok(err)
	return s.(*stream)
}

func (r rig) event(timing bool) driver.Event {
	e, err := r.dev.NewEvent(timing)
	r.ok(err)
	return e
}

func (r rig) alloc(size int) *driver.Memory {
	m, err := r.dev.Alloc(size)
	r.ok(err)
	return m
}

func (r rig) kernel(fn any) driver.Function {
	m, err := r.dev.Load(driver.Source{Go: map[string]any{"subject": fn}})
	r.ok(err)
	f, err := m.Function("subject")
	r.ok(err)
	return f
}

func (r rig) bind(fn any, args ...driver.Arg) driver.Launch {
	l, err := r.kernel(fn).Bind(oneThread, args)
	r.ok(err)
	return l
}

// block stops s at this point until the channel is closed.
func (r rig) block(s *stream) chan struct{} {
	gate := make(chan struct{})
	r.ok(s.Launch(r.bind(func(grid) { <-gate })))
	return gate
}

// settlesAt checks the counter once nothing more can run.
func (r rig) settlesAt(s *stream, want uint64) {
	r.Helper()
	synctest.Wait()
	if got := s.Counter().Word.Load(); got != want {
		r.Errorf("the counter is %d, want %d", got, want)
	}
}

func TestListAndOpen(t *testing.T) {
	r := open(t, driver.Config{})
	infos, err := Provider{}.List()
	r.ok(err)
	if len(infos) != 1 || infos[0] != r.dev.Info() || infos[0].MemoryBytes < 64<<20 {
		t.Errorf("listed %+v, opened %+v", infos, r.dev.Info())
	}
	if info := open(t, driver.Config{Callback: true}).dev.Info(); !info.Callback || info.CallbackReason == "" {
		t.Errorf("callback mode is not reported: %+v", info)
	}
	r.fails(errorOf(Provider{}.Open(1, driver.Config{})), driver.ErrUnavailable, "1")
	r.fails(errorOf(Provider{}.Open(-1, driver.Config{})), driver.ErrUnavailable)
}

func TestClosedDeviceRefusesWork(t *testing.T) {
	r := open(t, driver.Config{})
	s := r.stream(nil)
	r.ok(r.dev.Close())
	r.fails(s.Signal(1), driver.ErrClosed)
	r.fails(errorOf(r.dev.NewStream(0, nil)), driver.ErrClosed)
	r.fails(errorOf(r.dev.Alloc(1)), driver.ErrClosed)
}
