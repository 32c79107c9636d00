package promise

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOneResolverWinsForEveryWaiter(t *testing.T) {
	for range 500 {
		var (
			c             Cell[int]
			wg            sync.WaitGroup
			wins, winner  atomic.Int32
			hooks         atomic.Int32
			awaited, read [4]int
		)
		for i := range 4 {
			wg.Go(func() { awaited[i], _ = c.Await(t.Context()) })
			wg.Go(func() { <-c.Done(); read[i], _ = c.Result() })
			wg.Go(func() { c.OnResolve(func() { hooks.Add(1) }) })
			wg.Go(func() { c.OnResolve(func() {})() })
			wg.Go(func() {
				if c.Resolve(i+1, nil) {
					wins.Add(1)
					winner.Store(int32(i + 1))
				}
			})
		}
		wg.Wait()
		w := int(winner.Load())
		if want := [4]int{w, w, w, w}; wins.Load() != 1 || hooks.Load() != 4 || awaited != want || read != want {
			t.Fatalf("%d wins, %d hooks, awaited %v, read %v, winner %d", wins.Load(), hooks.Load(), awaited, read, w)
		}
	}
}

func TestStopForgetsOnlyItsHook(t *testing.T) {
	const hooks = 4
	for stopped := range 1 << hooks {
		var c Cell[int]
		var stops []func()
		var ran, want []int
		for i := range hooks {
			stops = append(stops, c.OnResolve(func() { ran = append(ran, i) }))
		}
		for i, stop := range stops {
			if stopped&(1<<i) == 0 {
				want = append(want, i)
				continue
			}
			stop()
			stop()
		}
		c.Resolve(0, nil)
		stops[0]()
		if slices.Sort(ran); !slices.Equal(ran, want) {
			t.Errorf("stopped %04b: ran %v, want %v", stopped, ran, want)
		}
	}
}

func TestHookMayUseItsCell(t *testing.T) {
	var c Cell[int]
	got := 0
	c.OnResolve(func() { c.OnResolve(func() { got, _ = c.Result() }) })
	c.Resolve(7, nil)
	if got != 7 {
		t.Fatalf("got %d", got)
	}
}

// eager is a source whose result always gets in first.
type eager struct {
	cell    Cell[string]
	calls   int
	lastErr error
}

func (e *eager) Cancel(cause error)   { e.calls++; e.lastErr = cause; e.cell.Resolve("cancel", nil) }
func (e *eager) Spin(context.Context) { e.calls++; e.cell.Resolve("spin", nil) }

func TestSourceIsConsultedOnlyWhilePending(t *testing.T) {
	for _, first := range []string{"cancel", "spin"} {
		e := new(eager)
		e.cell.SetSource(e)
		if first == "cancel" {
			if e.cell.Cancel(io.EOF); !errors.Is(e.lastErr, io.EOF) {
				t.Errorf("the source got cause %v", e.lastErr)
			}
		}
		got, err := e.cell.Await(t.Context())
		e.cell.Cancel(io.EOF)
		if got != first || err != nil || e.calls != 1 {
			t.Errorf("%s: got %q, %v after %d calls", first, got, err, e.calls)
		}
	}
}

func TestAwaitEndsWithContextAndCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Cell[int]
		ctx, cancel := context.WithCancelCause(t.Context())
		var err error
		go func() { _, err = c.Await(ctx) }()
		synctest.Wait()
		cancel(io.EOF)
		synctest.Wait()
		if !errors.Is(err, context.Canceled) || !errors.Is(err, io.EOF) || c.Resolved() {
			t.Fatalf("got %v, resolved %v", err, c.Resolved())
		}
		c.Cancel(io.ErrClosedPipe)
		if _, err := c.Await(ctx); !errors.Is(err, io.ErrClosedPipe) {
			t.Fatalf("the ended context beat the result: %v", err)
		}
	})
}

func TestResolvingAndReadingDoNotAllocate(t *testing.T) {
	cells := make([]Cell[int], 101)
	ctx := t.Context()
	allocs := testing.AllocsPerRun(len(cells)-1, func() {
		c := &cells[0]
		cells = cells[1:]
		c.Resolve(1, nil)
		<-c.Done()
		_, _ = c.Await(ctx)
	})
	if allocs != 0 {
		t.Fatalf("%v allocations", allocs)
	}
}

func explode(value any) error { panic(value) }

func TestPanicsBecomeErrorsWithTheirStack(t *testing.T) {
	if err := Guard(func() error { return io.EOF }); !errors.Is(err, io.EOF) || errors.Is(err, ErrPanic) {
		t.Errorf("plain error: %v", err)
	}
	if err := Guard(func() error { return explode(io.EOF) }); !errors.Is(err, ErrPanic) || !errors.Is(err, io.EOF) {
		t.Errorf("panic with an error: %v", err)
	}
	err := Guard(func() error { return explode("boom") })
	if !errors.Is(err, ErrPanic) || !strings.Contains(err.Error(), "boom") || !strings.Contains(err.Error(), "promise.explode") {
		t.Errorf("panic with a string: %v", err)
	}

	exited := make(chan error)
	go func() {
		defer func() { exited <- Panicked(recover()) }()
		runtime.Goexit()
	}()
	if err := <-exited; !errors.Is(err, ErrPanic) || !strings.Contains(err.Error(), "runtime.Goexit") {
		t.Errorf("Goexit: %v", err)
	}
}

func TestCatchAndIsolateReportEveryWayOut(t *testing.T) {
	for text, leave := range map[string]func(){"boom": func() { panic("boom") }, "runtime.Goexit": runtime.Goexit} {
		caught := make(chan error)
		go Catch(leave, func(err error) { caught <- err })
		for _, err := range []error{<-caught, Isolate(func() error { leave(); return nil })} {
			if !errors.Is(err, ErrPanic) || !strings.Contains(err.Error(), text) {
				t.Errorf("%s: %v", text, err)
			}
		}
	}
	Catch(func() {}, func(err error) { t.Errorf("reported a return: %v", err) })
	if err := Isolate(func() error { return io.EOF }); !errors.Is(err, io.EOF) || errors.Is(err, ErrPanic) {
		t.Errorf("plain error: %v", err)
	}
}

func TestSourceOutlastsTheResult(t *testing.T) {
	e := new(eager)
	if e.cell.Source() != nil {
		t.Error("a zero cell has a source")
	}
	e.cell.SetSource(e)
	if e.cell.Resolve("", nil); e.cell.Source() != e {
		t.Errorf("the source is %v", e.cell.Source())
	}
}

type alias struct {
	cell   Cell[int]
	target *Cell[int]
}

func newAlias() *alias {
	a := new(alias)
	a.cell.SetSource(a)
	return a
}

func (a *alias) Cancel(cause error) { a.target.Cancel(cause) }
func (*alias) Spin(context.Context) {}
func (a *alias) Target() *Cell[int] { return a.target }

func TestAForwardedCellStandsForItsTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, target := newAlias(), new(Cell[int])
		if !a.cell.Forward(func() { a.target = target }) {
			t.Fatal("not forwarded")
		}
		if _, err := a.cell.Result(); !errors.Is(err, ErrPending) || a.cell.Resolved() {
			t.Fatalf("before the target resolved: %v", err)
		}
		var got [3]int
		a.cell.OnResolve(func() { got[0], _ = a.cell.Result() })
		go func() { got[1], _ = a.cell.Await(t.Context()) }()
		go func() { <-a.cell.Done(); got[2], _ = a.cell.Result() }()
		synctest.Wait()
		target.Resolve(7, nil)
		synctest.Wait()
		if got != [3]int{7, 7, 7} || !a.cell.Resolved() {
			t.Errorf("got %v, resolved %v", got, a.cell.Resolved())
		}
	})
}

func TestACellInUseIsNotForwarded(t *testing.T) {
	for name, use := range map[string]func(*Cell[int]){
		"resolved": func(c *Cell[int]) { c.Resolve(1, nil) },
		"channel":  func(c *Cell[int]) { c.Done() },
		"hook":     func(c *Cell[int]) { c.OnResolve(func() {}) },
	} {
		a := newAlias()
		use(&a.cell)
		if a.cell.Forward(func() { t.Errorf("%s: redirected", name) }) {
			t.Errorf("%s: forwarded", name)
		}
	}
}
