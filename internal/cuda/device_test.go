package cuda

import (
	"errors"
	"math"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

func TestListMakesNoContext(t *testing.T) {
	fake := install(t)
	t.Setenv("CUDA_DEVICE_MAX_CONNECTIONS", "12")
	t.Setenv("GPUASYNC_LIBNVRTC", filepath.Join(t.TempDir(), "absent"))
	infos, err := Provider{}.List()
	if err != nil || len(infos) != 2 {
		t.Fatal(infos, err)
	}
	want := driver.Info{
		Provider: "cuda", Ordinal: 1, Name: "Stand-in", UUID: "GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1",
		MemoryBytes: 8 << 30, Major: 9, Driver: "CUDA 13.0", Queues: 12,
		Features: driver.NativeModules | driver.Sessions | driver.RawStream | driver.DeviceCopy | driver.PeerCopy |
			driver.Graphs | driver.HostBuffers | driver.ForeignMemory | driver.Timing,
	}
	if infos[1] != want || fake.Calls("cuDevicePrimaryCtxRetain") != 0 {
		t.Errorf("got %+v, after %d retains", infos[1], fake.Calls("cuDevicePrimaryCtxRetain"))
	}
}

func TestFailedOpenLeaksNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		code     cudaffi.Code
		sentinel error
	}{
		"cuDeviceGetAttribute":        {1, driver.ErrUnavailable},
		"cuDevicePrimaryCtxRetain":    {46, driver.ErrUnavailable},
		"cuCtxGetStreamPriorityRange": {719, driver.ErrDeviceLost},
		"cuStreamWriteValue64_v2":     {719, driver.ErrDeviceLost},
		"cuStreamCreateWithPriority":  {2, driver.ErrOutOfMemory},
	} {
		t.Run(name, func(t *testing.T) {
			install(t).Fail(name, tc.code, 0, standin.Always)
			_, err := Provider{}.Open(0, driver.Config{})
			standin.WantError(t, err, tc.code, tc.sentinel, name)
		})
	}
}

func TestUnavailable(t *testing.T) {
	install(t)
	_, err := Provider{}.Open(2, driver.Config{})
	standin.WantError(t, err, driver.ErrUnavailable, cudaffi.ErrInvalidDevice, "CUDA_VISIBLE_DEVICES")
	t.Setenv("GPUASYNC_LIBCUDA", filepath.Join(t.TempDir(), "absent"))
	_, err = Provider{}.List()
	standin.WantError(t, err, driver.ErrUnavailable, cudaffi.ErrNoDriver)
}

func TestEnterNestsAndLeaveRestores(t *testing.T) {
	r := fakeRig(t)
	wantCurrent := func(want cu.Context) {
		t.Helper()
		if got, err := r.dev.api.CurrentContext(); got != want || err != nil {
			t.Errorf("context %#x is current (%v), want %#x", got, err, want)
		}
	}
	other := r.open(1, driver.Config{})
	wantCurrent(r.dev.ctx)
	outer, err := other.Enter()
	r.ok(err)
	inner, err := other.Enter()
	r.ok(err, other.api.SetContext(0)) // as a careless library might
	other.Leave(inner)
	wantCurrent(other.ctx)
	other.Leave(outer)
	wantCurrent(r.dev.ctx)
}

// wantSignals checks that a stream's counter follows its signals, and how.
func wantSignals(r *rig, notified bool) {
	r.Helper()
	var notices atomic.Int32
	s := r.newStream(0, func() { notices.Add(1) })
	c := s.Counter()
	want := c.Word.Load()
	for range 3 {
		want += 5
		r.ok(s.Signal(want), s.Sync(), s.Query())
		if got := c.Word.Load(); got != want {
			r.Errorf("the counter is %d, want %d", got, want)
		}
	}
	if c.Notified != notified || (notices.Load() == 3) != notified {
		r.Errorf("Notified is %t, with %d notices; want %t", c.Notified, notices.Load(), notified)
	}
}

func TestSignal(t *testing.T) {
	r := newRig(t)
	wantSignals(r, false)
	wantSignals(openRig(t, r.fake, driver.Config{Callback: true}), true)
}

func TestCallbackFallback(t *testing.T) {
	for reason, tc := range map[string]struct {
		function string
		code     cudaffi.Code
	}{
		"NOT_SUPPORTED": {"cuStreamWriteValue64_v2", 801},
		"did not reach": {"cuStreamWriteValue64_v2", 0},
		"OUT_OF_MEMORY": {"cuMemHostRegister_v2", 2},
	} {
		t.Run(reason, func(t *testing.T) {
			fake := install(t)
			fake.Fail(tc.function, tc.code, 0, standin.Always)
			r := openRig(t, fake, driver.Config{})
			if info := r.dev.Info(); !info.Callback || !strings.Contains(info.CallbackReason, reason) {
				t.Errorf("Callback is %t because %q", info.Callback, info.CallbackReason)
			}
			wantSignals(r, true)
		})
	}
}

func TestCountersAreApartAndBounded(t *testing.T) {
	r := fakeRig(t)
	lines := map[uintptr]bool{r.stream.flag.addr / counterStride: true}
	for range countersPerPage*maxCounterPages - 1 {
		word := r.newStream(0, nil).Counter().Word
		lines[uintptr(unsafe.Pointer(word))/counterStride] = true
		if word.Load() != 0 {
			t.Fatalf("a new counter holds %#x", word.Load())
		}
	}
	if len(lines) != countersPerPage*maxCounterPages {
		t.Errorf("the counters share lines: there are %d", len(lines))
	}
	wantSignals(r, true)
}

func TestRecycledCounterKeepsItsValue(t *testing.T) {
	r := newRig(t)
	s, err := r.dev.NewStream(0, nil)
	r.ok(err)
	word := s.Counter().Word
	want := word.Load() + 41
	r.ok(s.Signal(want), s.Sync(), s.Destroy())
	if next := r.newStream(0, nil).Counter().Word; next != word || next.Load() != want {
		t.Errorf("the next counter is %p at %d, want %p at %d", next, next.Load(), word, want)
	}
}

func TestTokens(t *testing.T) {
	l, err := newListener(nil)
	if err != nil {
		t.Fatal(err)
	}
	l.word.Store(1<<seqBits - 1)
	for _, step := range []struct{ seq, want uint64 }{{1<<seqBits + 2, 1<<seqBits + 2}, {1<<seqBits - 3, 1<<seqBits + 2}} {
		if deliver(l.token(step.seq)); l.word.Load() != step.want {
			t.Errorf("after %#x the word is %#x, want %#x", step.seq, l.word.Load(), step.want)
		}
	}
	l.close()
	if deliver(l.token(1<<seqBits + 9)); l.word.Load() != 1<<seqBits+2 {
		t.Error("a closed listener advanced")
	}
}

func TestPriorityIsClamped(t *testing.T) {
	r := fakeRig(t)
	for priority, want := range map[int]int32{math.MinInt: 0, 0: 0, 2: -2, math.MaxInt: -5} {
		if got := r.fake.Priority(r.newStream(priority, nil).Handle()); got != want {
			t.Errorf("priority %d became %d, want %d", priority, got, want)
		}
	}
}

func TestQuery(t *testing.T) {
	r := fakeRig(t)
	r.ok(r.stream.Query())
	if during, after := r.fake.QueryMode(), r.dev.api.SetCaptureMode(0); during != 2 || after != 0 {
		t.Errorf("the capture mode was %d during the query and %d after", during, after)
	}
	r.fake.Fail("cuStreamQuery", cudaffi.ErrNotReady, 0, 1)
	r.ok(r.stream.Query())
	r.fake.Fail("cuStreamQuery", cudaffi.ErrLaunchFailed, 0, 1)
	standin.WantError(t, r.stream.Query(), driver.ErrDeviceLost, cudaffi.ErrLaunchFailed)
}

func TestEventsOrderAndTime(t *testing.T) {
	r := newRig(t)
	start, end, other := r.newEvent(true), r.newEvent(true), r.newStream(0, nil)
	r.ok(other.Record(start), other.Launch(r.bind("delay", scalar(uint64(2*time.Millisecond)))),
		r.stream.Wait(start), other.Record(end), r.stream.Wait(end), r.stream.Sync())
	if r.fake != nil {
		r.fake.Fail("cuEventElapsedTime", cudaffi.ErrNotReady, 0, 1)
	}
	if elapsed, err := end.Since(start); elapsed < time.Millisecond || err != nil {
		t.Errorf("Since = %v, %v", elapsed, err)
	}
}

func TestHotCallsDoNotAllocate(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector makes sync.Pool drop items")
	}
	r := fakeRig(t)
	mem, e, pattern := r.alloc(64), r.newEvent(false), []byte{1, 2, 3, 4, 5, 6, 7, 8}
	tally, args := r.function("tally"), []driver.Arg{buffer(mem), scalar(uint64(1))}
	batch := make([]driver.Launch, 70)
	for i := range batch {
		batch[i] = r.bind("tally", args...)
	}
	c, err := r.dev.BeginCapture()
	r.ok(err, c.LaunchNode(batch[0]))
	g, err := c.End()
	r.ok(err)
	r.later(g.Destroy)
	launchAll := func(launches []driver.Launch) error { _, _, err := r.stream.launchAll(launches, mayBlock); return err }

	seq := r.stream.Counter().Word.Load()
	allocs := testing.AllocsPerRun(50, func() {
		previous, err := r.dev.Enter()
		defer r.dev.Leave(previous)
		seq++
		if err = errors.Join(err, r.stream.Launch(batch[0]), launchAll(batch), launchAll(batch[1:]),
			g.Replay(r.stream, batch[:1]), g.Replay(r.stream, batch[1:2]),
			r.stream.Fill(mem, pattern), r.stream.Fill(mem, pattern[:4]), r.stream.Copy(mem.Sub(0, 8), mem.Sub(8, 8)),
			r.stream.Record(e), r.stream.Wait(e), r.stream.Signal(seq), r.stream.Query(), r.stream.Sync()); err != nil {
			t.Fatal(err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations a round", allocs)
	}
	if allocs := testing.AllocsPerRun(50, func() { batch[0], _ = tally.Bind(oneThread, args) }); allocs != 1 {
		t.Errorf("Bind makes %v allocations", allocs)
	}
}
