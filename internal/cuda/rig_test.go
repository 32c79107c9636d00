package cuda

import (
	"errors"
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func onGPU() bool { return strings.HasPrefix(os.Getenv("GPUASYNC_TEST_DEVICE"), "cuda") }

// A rig is an entered device with a stream and the shared kernels. It frees what
// it makes when the test ends.
type rig struct {
	*testing.T
	fake    *standin.Driver // nil on a GPU
	dev     *device
	stream  *stream
	module  driver.Module
	lastSeq uint64 // of the works issued
}

// newRig uses the GPU if the tests were asked to, and otherwise the stand-in.
func newRig(t *testing.T) *rig {
	t.Helper()
	if onGPU() {
		return openRig(t, nil, driver.Config{})
	}
	return fakeRig(t)
}

func gpuRig(t *testing.T) *rig {
	t.Helper()
	if !onGPU() {
		t.Skip("set GPUASYNC_TEST_DEVICE=cuda to run it")
	}
	return newRig(t)
}

func fakeRig(t *testing.T, flags ...string) *rig {
	t.Helper()
	return openRig(t, install(t, flags...), driver.Config{})
}

// install sets up the stand-in, and checks that nothing outlives the test.
func install(t *testing.T, flags ...string) *standin.Driver {
	t.Helper()
	fake := standin.Install(t, flags...)
	t.Cleanup(func() {
		if live, refs := fake.Live(), fake.ContextRefs(0)+fake.ContextRefs(1); live != 0 || refs != 0 {
			t.Errorf("%d objects and %d context references are left", live, refs)
		}
	})
	return fake
}

func openRig(t *testing.T, fake *standin.Driver, cfg driver.Config) *rig {
	t.Helper()
	r := &rig{T: t, fake: fake}
	r.dev = r.open(0, cfg)
	r.enter(r.dev)
	r.stream = r.newStream(0, nil)
	r.module = r.load(driver.Source{PTX: kernels.PTX})
	return r
}

func (r *rig) ok(errs ...error) {
	r.Helper()
	if err := errors.Join(errs...); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) later(release func() error) {
	r.Cleanup(func() {
		if err := release(); err != nil {
			r.Error(err)
		}
	})
}

func (r *rig) open(ordinal int, cfg driver.Config) *device {
	r.Helper()
	d, err := Provider{}.Open(ordinal, cfg)
	r.ok(err)
	r.later(d.Close)
	return d.(*device)
}

func (r *rig) enter(d *device) {
	r.Helper()
	runtime.LockOSThread()
	previous, err := d.Enter()
	r.ok(err)
	r.Cleanup(func() {
		d.Leave(previous)
		runtime.UnlockOSThread()
	})
}

func (r *rig) newStream(priority int, notify func()) *stream {
	r.Helper()
	s, err := r.dev.NewStream(priority, notify)
	r.ok(err)
	r.later(s.Destroy)
	return s.(*stream)
}

func (r *rig) newEvent(timing bool) driver.Event {
	r.Helper()
	e, err := r.dev.NewEvent(timing)
	r.ok(err)
	r.later(e.Destroy)
	return e
}

func (r *rig) load(src driver.Source) driver.Module {
	r.Helper()
	m, err := r.dev.Load(src)
	r.ok(err)
	r.later(m.Unload)
	return m
}

// zeroed returns memory from alloc, once it is zero.
func (r *rig) zeroed(alloc func(int) (*driver.Memory, error), size int) driver.Span {
	r.Helper()
	m, err := alloc(size)
	r.ok(err)
	r.later(func() error { return errors.Join(r.stream.Sync(), r.dev.Free(m)) })
	r.ok(r.stream.Fill(m.Whole(), []byte{0}), r.stream.Sync())
	return m.Whole()
}

func (r *rig) alloc(size int) driver.Span  { return r.zeroed(r.dev.Alloc, size) }
func (r *rig) pinned(size int) driver.Span { return r.zeroed(r.dev.AllocHost, size) }

// read waits for the rig's stream.
func (r *rig) read(s driver.Span) []byte {
	r.Helper()
	r.ok(r.stream.Sync())
	if s.Mem.Pinned {
		return s.Bytes()
	}
	data := make([]byte, s.Len)
	r.ok(r.dev.api.DownloadPageable(data, s.Addr()))
	return data
}

func wantValue[T comparable](r *rig, s driver.Span, want T) {
	r.Helper()
	if got := *(*T)(unsafe.Pointer(&r.read(s)[0])); got != want {
		r.Errorf("the device holds %v, want %v", got, want)
	}
}

func (r *rig) function(name string) driver.Function {
	r.Helper()
	f, err := r.module.Function(name)
	r.ok(err)
	return f
}

var oneThread = driver.Grid{Blocks: [3]int{1, 1, 1}, Threads: [3]int{1, 1, 1}}

func (r *rig) bind(name string, args ...driver.Arg) driver.Launch {
	r.Helper()
	l, err := r.function(name).Bind(oneThread, args)
	r.ok(err)
	return l
}

func scalar[T any](v T) driver.Arg {
	return driver.Arg{Type: reflect.TypeFor[T](), Scalar: unsafe.Slice((*byte)(unsafe.Pointer(&v)), unsafe.Sizeof(v))}
}

func buffer(s driver.Span) driver.Arg { return driver.Arg{Type: reflect.TypeFor[byte](), Span: s} }

// wantCalls runs fn and checks how often it made the stand-in's functions run.
func (r *rig) wantCalls(want map[string]int32, fn func()) {
	r.Helper()
	before := map[string]int32{}
	for name := range want {
		before[name] = r.fake.Calls(name)
	}
	fn()
	for name, n := range want {
		if got := r.fake.Calls(name) - before[name]; got != n {
			r.Errorf("%d calls of %s, want %d", got, name, n)
		}
	}
}

const ptxHead = ".version 7.8\n.target sm_75\n.address_size 64\n"
