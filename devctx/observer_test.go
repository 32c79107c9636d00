package devctx_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// collect needs no lock: calls come one at a time, and end before Close returns.
func collect(events *[]devctx.Event) devctx.Option {
	return devctx.WithObserver(func(e devctx.Event) { *events = append(*events, e) })
}

func TestObserverHearsOfEveryOpOnce(t *testing.T) {
	var events, again []devctx.Event
	ctx, dev := t.Context(), testdev.Open(t, "cpu", collect(&events), collect(&again))
	start, errBroken := time.Now(), errors.New("broken")
	empty := kernel(t, dev, "empty").Launch(ops.Grid1D(1, 1))
	ok(t, testdev.ErrOf(empty.Run(ctx, dev)), testdev.ErrOf(ops.Seq(empty, empty, empty, empty).Named("run").Run(ctx, dev)))
	wantError(t, testdev.ErrOf(ops.Seq(nil).Named("refused").Run(ctx, dev)), devctx.ErrInvalid)
	wantError(t, testdev.ErrOf(ops.Raw("broken", func(*ops.Session) (int, error) { return 0, errBroken }).Run(ctx, dev)), errBroken)
	op, release := blocked(t)
	op.Submit(ctx, testdev.Must(dev.NewStream(0))(t)).Cancel()
	released := time.Now()
	release()
	ok(t, dev.Close())
	end := time.Now()

	want := []devctx.Event{
		{Op: "empty"},
		{Op: "run"},
		{Op: "refused", Lane: -1, Outcome: devctx.Failed, Err: devctx.ErrInvalid},
		{Op: "broken", Outcome: devctx.Failed, Err: errBroken},
		{Op: "blocked", Lane: dev.Info().Lanes, Outcome: devctx.Cancelled},
	}
	if len(events) != len(want) || !slices.Equal(events, again) {
		t.Fatalf("the observers got\n%+v and\n%+v", events, again)
	}
	for i, got := range events {
		w := want[i]
		if got.Op != w.Op || got.Lane != w.Lane || got.Outcome != w.Outcome || got.Fused != w.Fused || !errors.Is(got.Err, w.Err) {
			t.Errorf("got %+v, want %+v", got, w)
		}
		times := slices.DeleteFunc([]time.Time{start, got.Submitted, got.Enqueued, got.Ended, end}, time.Time.IsZero)
		if !slices.IsSortedFunc(times, time.Time.Compare) || got.Enqueued.IsZero() != (got.Lane < 0) || len(times) < 4 {
			t.Errorf("times out of order: %+v", got)
		}
	}
	if events[4].Ended.Before(released) {
		t.Error("a cancelled op ended before its work did")
	}
}

func TestAContextObserverGetsValuesAndKeepsNoRequestAlive(t *testing.T) {
	type (
		requestKey struct{}
		request    struct{ id string }
	)
	var (
		log      logBook
		heard    []string
		requests []weak.Pointer[request]
	)
	proceed := make(chan struct{})
	idOf := func(ctx context.Context) string { return ctx.Value(requestKey{}).(*request).id }
	dev := testdev.Open(t, "cpu", log.option(),
		devctx.WithObserver(func(devctx.Event) { <-proceed }),
		devctx.WithContextObserver(idOf, func(e devctx.Event, id string) { heard = append(heard, e.Op+" "+id) }),
		devctx.WithContextObserver(func(context.Context) int { return 7 }, func(e devctx.Event, n int) {
			if n != 7 {
				t.Errorf("the last observer got %d for %s", n, e.Op)
			}
		}))
	within := func(id string) context.Context {
		r := &request{id: id}
		requests = append(requests, weak.Make(r))
		return context.WithValue(context.Background(), requestKey{}, r)
	}
	testdev.Must(nothing("run").Run(within("a"), dev))(t)
	testdev.Must(nothing("submitted").Submit(within("b"), dev).Await(t.Context()))(t)
	_, refusal := ops.Op[ops.Void]{}.Named("refused").Run(within("c"), dev)
	testdev.WantError(t, refusal, devctx.ErrInvalid)
	testdev.Must(nothing("panicked").Run(t.Context(), dev))(t)

	runtime.GC()
	for _, r := range requests {
		if alive := r.Value(); alive != nil {
			t.Errorf("request %s is alive", alive.id)
		}
	}
	close(proceed)
	ok(t, dev.Close())
	if want := []string{"run a", "submitted b", "refused c", "panicked "}; !slices.Equal(heard, want) {
		t.Errorf("the observer heard %q, want %q", heard, want)
	}
	wantLogged(t, &log, "level=ERROR", "the observer panicked")
}

func TestStuckObserverHoldsUpNoOp(t *testing.T) {
	const backlog, extra = 16384, 100
	entered, resume, delivered := make(chan struct{}), make(chan struct{}), 0
	dev := testdev.Open(t, "cpu", devctx.WithSpinBudget(0), devctx.WithObserver(func(devctx.Event) {
		if delivered++; delivered == 1 {
			close(entered)
			<-resume
		}
	}))
	unstick := sync.OnceFunc(func() { close(resume) })
	defer unstick()
	op := nothing("op")
	// With no spinning, it is the reactor that completes these.
	<-op.Submit(t.Context(), dev).Done()
	<-entered
	for range backlog + extra {
		<-op.Submit(t.Context(), dev).Done()
	}
	if got := dev.Stats().EventsDropped; got != extra {
		t.Errorf("%d events dropped, want %d", got, extra)
	}
	unstick()
	ok(t, dev.Close())
	if delivered != 1+backlog {
		t.Errorf("%d events delivered, want %d", delivered, 1+backlog)
	}
}

func TestObserverMayUseItsDevice(t *testing.T) {
	var dev *devctx.Device
	followed := make(chan error, 1)
	dev = testdev.Open(t, "cpu", devctx.WithObserver(func(e devctx.Event) {
		if e.Op == "first" {
			followed <- testdev.ErrOf(nothing("second").Run(t.Context(), dev))
		}
	}))
	ok(t, testdev.ErrOf(nothing("first").Run(t.Context(), dev)), <-followed)
}

func TestObserverPanicIsSurvived(t *testing.T) {
	var log logBook
	var seen []string
	dev := testdev.Open(t, "cpu", log.option(), devctx.WithObserver(func(e devctx.Event) {
		if seen = append(seen, e.Op); e.Op == "first" {
			panic("observer bug")
		}
	}))
	ok(t, testdev.ErrOf(nothing("first").Run(t.Context(), dev)), testdev.ErrOf(nothing("second").Run(t.Context(), dev)), dev.Close())
	if !slices.Equal(seen, []string{"first", "second"}) {
		t.Errorf("the observer saw %v", seen)
	}
	wantLogged(t, &log, "level=ERROR", "observer bug")
}

// wantLogged looks for one line with all the parts.
func wantLogged(t *testing.T, log *logBook, parts ...string) {
	t.Helper()
	for line := range strings.Lines(log.String()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return
		}
	}
	t.Errorf("no line has %q in:\n%s", parts, log)
}

func TestLoggerHearsOnlyOfRareEvents(t *testing.T) {
	var log logBook
	dev := testdev.Open(t, "cpu", log.option(), devctx.WithLanes(9))
	wantLogged(t, &log, "level=INFO", "device opened", "device=cpu:0", "opened by name")
	wantLogged(t, &log, "level=WARN", "asked=9", "CUDA_DEVICE_MAX_CONNECTIONS")

	opening := log.String()
	compute(t, dev, dev)
	if log.String() != opening {
		t.Errorf("ordinary work was logged:\n%s", &log)
	}
	wantError(t, testdev.ErrOf(kernel(t, dev, "fault_trap").Launch(ops.Grid1D(1, 1)).Run(t.Context(), dev)), devctx.ErrDeviceLost)
	ok(t, dev.Close())
	wantLogged(t, &log, "level=ERROR", "device lost", "fault_trap")
	wantLogged(t, &log, "level=INFO", "device closed")
}
