package stress

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/ops"
)

// A round of one worker doing one misdeed shows that each check can fail.
func TestChecksCanFail(t *testing.T) {
	var kept *ops.Buffer[uint32]
	for name, c := range map[string]struct {
		misdeed func(*worker) error
		says    string
	}{
		"write that the model lacks": {func(w *worker) error {
			return issue(w, plainly, job[ops.Void]{op: w.bufs[1].Fill(7)})
		}, "wrong data: element 0"},
		"lost add to a tally": {func(w *worker) error {
			w.tallies[0].count(surely)
			return nil
		}, "a tally is"},
		"lost add to a shared buffer": {func(w *worker) error {
			w.counters[0].least.Add(1)
			return nil
		}, "a shared buffer shows 0 adds"},
		"lost write to a new buffer": {func(w *worker) error {
			f, _, err := w.board.nextVisit(w)
			if err != nil {
				return err
			}
			return issue(w, plainly, f.reading(ops.Seq(), f.bit(0)))
		}, "lacks 1 writes"},
		"read of memory that is not spoiled": {func(w *worker) error {
			return (&mishap{w: w, cause: errOnPurpose}).read()
		}, "should not have"},
		"op that does not fail with the one it depends on": {func(w *worker) error {
			m := &mishap{w: w, cause: errOnPurpose}
			m.submit(ops.Seq())
			return m.receive()
		}, "failed unseen gave <nil>"},
		"lost replay of a shared graph": {func(w *worker) error {
			w.sharedGraph.want.Add(1)
			return nil
		}, "a shared graph's params: 0, want 1"},
		"late write to a slice": {func(w *worker) error {
			slice := make([]uint32, 4)
			defer clear(slice[3:])
			return w.guard(slice)
		}, "element 3 of a slice was written"},
		"error without cause": {func(w *worker) error {
			return issue(w, plainly, job[ops.Void]{op: w.bufs[0].Upload(nil)})
		}, "failed without cause"},
		"refusal that does not come": {func(w *worker) error {
			return w.refuse(ops.Seq(), ops.ErrFreed)
		}, "should not have"},
		"effect of an op that was not started": {func(w *worker) error {
			r := new(recipe)
			r.add(w.bufs[1].Fill(7), setEffect(1, ramp{base: 7}))
			s := submission[ops.Void]{job: job[ops.Void]{placed: w.placing(r)}}
			s.place(errors.Join(context.Canceled, ops.ErrNotStarted))
			return issue(w, plainly, job[ops.Void]{op: r.op()})
		}, "wrong data: element 0"},
		"not started, said of an op on its lane": {func(w *worker) error {
			s := submission[ops.Void]{w: w, ledger: w.ledgerOf(w.rig), runs: surely, cancelled: true}
			return s.conclude(ops.Void{}, errors.Join(context.Canceled, ops.ErrNotStarted))
		}, "wrong about whether it started"},
		"dropped op that the device did not count": {func(w *worker) error {
			w.ledgerOf(w.rig).cancelledAt[never]++
			return nil
		}, "0 ops dropped"},
		"call that outlives its context": {func(w *worker) (err error) {
			for err == nil {
				err = issue(w, style{entry: byRun, scope: timed}, job[ops.Void]{op: takingAStall(w)})
			}
			return err
		}, "submitting took over"},
		"future that outlives its context": {func(w *worker) error {
			s := submission[ops.Void]{w: w, style: style{sequel: cancels}}
			return s.finish(slowToCancel(w))
		}, "resolving took over"},
		"wrong word in a request's answer": {spoiltRequest(func(q *request) { q.gotWords[0]++ }), "wrong data: element 0"},
		"write beside a request's bytes":   {spoiltRequest(func(q *request) { q.gotBytes[0]++ }), "wrong data: byte 0"},
		"op that nobody saw resolve": {func(w *worker) error {
			_, err := ops.Seq().Run(context.Background(), w.dev)
			return err
		}, "ops completed, and their submitters"},
		"op that does not come after a cancelled future": {func(w *worker) error {
			cancelled, _ := future.New[ops.Void]()
			cancelled.Cancel()
			return issue(w, plainly, job[ops.Void]{op: ops.Seq(), after: cancelled, refusal: failureOf(cancelled)})
		}, "should not have"},
		"error of a future that the op does not come after": {func(w *worker) error {
			cancelled, _ := future.New[ops.Void]()
			cancelled.Cancel()
			return issue(w, plainly, job[ops.Void]{op: ops.Seq().After(cancelled)})
		}, "failed without cause"},
		"step by a kernel that never ran": {func(*worker) error {
			return march{before: 2, after: 2, runs: never}.check(1, 1, 2)
		}, "a signal shows 1 steps"},
		"wrong data for a writer": {func(w *worker) error {
			dst := sink{loan: w.newLoan()}
			n, err := ops.DownloadInto(w.live, w.dev, &dst, w.bufs[0])
			return errors.Join(err, dst.check(int(n), ramp{base: 7}, ramp{}, 1, 1))
		}, "element 0 for a writer"},
		"write after the call has returned": {func(w *worker) error {
			dst := sink{loan: w.newLoan()}
			dst.end()
			_, err := dst.Write(nil)
			return err
		}, "after its call had returned"},
		"transfer that stops short": {func(w *worker) error {
			_, _, err := w.transfer("transfer", 8, func(context.Context) (int64, error) { return 4, nil })
			return err
		}, "moved 4 bytes, want 8"},
		"wait that outlives its context": {func(w *worker) (err error) {
			for err == nil {
				_, err = w.underContext("waiting", func(context.Context) error { w.round.run.ticks.Add(stallTicks + 1); return nil })
			}
			return err
		}, "waiting took over"},
		"memory beyond the limit": {func(w *worker) (err error) {
			for w.round.held.Store(scarceLimit); err == nil; {
				err = w.allocWait()
			}
			return err
		}, "under a limit"},
		"import that is not released": {func(w *worker) error {
			w.mappings = append(w.mappings, new(mapping))
			return nil
		}, "releases of imported memory: 0"},
		"write to an import after its release": {func(w *worker) error {
			m := &mapping{elements: make([]uint32, 1)}
			m.releases.Store(1)
			w.mappings = append(w.mappings, m)
			return nil
		}, "written after its release"},
		"leaked buffer": {func(w *worker) (err error) {
			kept, err = ops.Alloc[uint32](w.dev, 3)
			return err
		}, "device bytes: 12, want 0"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRun(Config{Device: "cpu", Stall: 20 * time.Millisecond})
			p := planRound(r.cfg, 0, false)
			done := false
			p.workers, p.actions = 1, menu[action]{{1, action{name, func(w *worker) error {
				if done {
					return nil
				}
				done = true
				return c.misdeed(w)
			}}}}
			r.play(t.Context(), p)
			if !errors.Is(r.failure, ErrViolation) || !strings.Contains(r.failure.Error(), c.says) {
				t.Errorf("got %v, want a violation that says %q", r.failure, c.says)
			}
		})
	}
	kept.Free()
}

// takingAStall is an op during which the supervisor's clock moves on by more than a stall.
func takingAStall(w *worker) ops.Op[ops.Void] {
	return ops.Raw("late", func(*ops.Session) (ops.Void, error) {
		w.round.run.ticks.Add(stallTicks + 1)
		return ops.Void{}, nil
	})
}

// A lateSource is a future's work, which takes more than a stall to cancel.
type lateSource struct {
	promise.Cell[ops.Void]
	w *worker
}

func (*lateSource) Spin(context.Context) {}

func (s *lateSource) Cancel(cause error) {
	s.w.round.run.ticks.Add(stallTicks + 1)
	s.Fail(cause)
}

func slowToCancel(w *worker) *future.Future[ops.Void] {
	s := &lateSource{w: w}
	s.SetSource(s)
	return (*future.Future[ops.Void])(&s.Cell)
}

func spoiltRequest(spoil func(*request)) func(*worker) error {
	return func(w *worker) error {
		q, j, err := w.newRequest(plainly)
		if err != nil {
			return err
		}
		check := j.resolved
		j.resolved = func(value ops.Void, err error) error { spoil(q); return check(value, err) }
		return issue(w, plainly, j)
	}
}

func TestStallReport(t *testing.T) {
	var log bytes.Buffer
	r := newRun(Config{Seed: 42, Stall: 20 * time.Millisecond, Log: &log})
	stuck, release := future.New[int]()
	defer release(0, nil)
	_, err := r.supervise(func() error {
		_, err := stuck.Await(context.Background())
		return err
	})
	if !errors.Is(err, ErrViolation) {
		t.Errorf("got %v, want a violation", err)
	}
	wantReport(t, log.String(), "VIOLATION", "seed 42", "stall", "SlotsInUse:", "stress.TestStallReport")
}

func TestProcessCheckCanFail(t *testing.T) {
	start := readBaseline()
	stop := make(chan struct{})
	go func() { <-stop }()
	err := start.checkProcess()
	close(stop)
	if err == nil || !strings.Contains(err.Error(), "TestProcessCheckCanFail") {
		t.Errorf("with a goroutine left: got %v", err)
	}

	start = readBaseline()
	start.heap -= 2 * heapSlack
	if err := start.checkProcess(); err == nil || !strings.Contains(err.Error(), "heap has grown") {
		t.Errorf("with a larger heap: got %v", err)
	}
}

func TestModelAllowsWholeOpsOnly(t *testing.T) {
	const n = 4
	before, after := ramp{}, ramp{5, 3}
	for runs, allowed := range [fates][2]bool{never: {true, false}, perhaps: {true, true}, surely: {false, true}} {
		for i, first := range []ramp{before, after} {
			for j, second := range []ramp{before, after} {
				ws := worlds{{}}
				ws.apply(fate(runs), func(m *world) { m[0], m[1] = after, after })
				ok := ws.observe(0, n, first.make(n)) == nil && ws.observe(1, n, second.make(n)) == nil
				if want := i == j && allowed[i]; ok != want {
					t.Errorf("fate %d, buffers %v and %v: allowed is %t, want %t", runs, first, second, ok, want)
				}
			}
		}
	}
	torn := append(before.make(n/2), after.make(n)[n/2:]...)
	if checkData(torn, n, before, after) == nil {
		t.Error("a buffer written in part was allowed")
	}
}
