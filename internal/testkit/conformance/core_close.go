package conformance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// refusesEverything checks the ways into a device that is closed or lost.
func (e *env) refusesEverything(want error, l *ledger) {
	e.Helper()
	ctx, dev := e.patiently(), l.buf.Device()
	select {
	case <-dev.Done():
	case <-ctx.Done():
		e.Fatal("Done is not closed")
	}
	e.failsWith(want, "Err", dev.Err())
	e.failsWith(want, "Run", testdev.ErrOf(l.stray(1).Run(ctx, dev)))
	e.failsWith(want, "Submit", testdev.ErrOf(l.stray(1).Submit(ctx, dev).Result()))
	e.failsWith(want, "TrySubmit", testdev.ErrOf(l.stray(1).TrySubmit(ctx, dev).Result()))
	e.failsWith(want, "Alloc", testdev.ErrOf(ops.Alloc[byte](dev, 1)))
	e.failsWith(want, "Load", testdev.ErrOf(ops.Load(ctx, dev, e.subject.Source)))
	e.failsWith(want, "NewStream", testdev.ErrOf(dev.NewStream(0)))
	e.failsWith(want, "Pin", testdev.ErrOf(dev.Pin()))
}

func closeWakesAndDrains(e *env) {
	ctx, dev := e.patiently(), e.open(devctx.WithPolicy(devctx.Single), devctx.WithQueueDepth(16))
	l, p := e.newLedger(dev, 1), e.newPlug(dev)
	download := ops.Then(ops.Seq(p, l.step(1)), l.buf.Download()).Submit(ctx, dev)
	want := l.want
	inFlight := e.fillLane(l, dev)
	var blocked []*voidFuture
	for i := range 4 {
		blocked = append(blocked, e.queueUp(dev, eitherWay(ctx, i, l.stray(i), dev)))
	}
	e.succeeds(dev.Err())

	closes := []*voidFuture{e.startCall(dev.Close), e.startCall(dev.Close)}
	for _, call := range blocked {
		e.failsWith(devctx.ErrClosed, "a blocked submitter", e.endOf(call))
	}
	e.refusesEverything(devctx.ErrClosed, l)
	if !unresolved(closes[0]) || !unresolved(closes[1]) || !unresolved(download) {
		e.Fatal("Close did not wait for the work in flight")
	}
	p.pull()
	e.allSucceed(closes...)
	for _, f := range inFlight {
		e.succeeds(testdev.ErrOf(f.Result()))
	}
	e.succeeds(uniformly(want, testdev.Must(download.Result())(e)), dev.Close())
	if s := dev.Stats(); s.InFlight != 0 || s.Buffers != 0 || s.Modules != 0 || s.DeviceBytes != 0 || s.PinnedBytes != 0 {
		e.Errorf("after Close: %+v", s)
	}
}

var startedByLibrary = regexp.MustCompile(`(?m)^created by \S*/gpuasync/`)

// libraryGoroutines returns the stacks of the goroutines that the library started.
func libraryGoroutines() []string {
	dump := make([]byte, 1<<20)
	return slices.DeleteFunc(strings.Split(string(dump[:runtime.Stack(dump, true)]), "\n\n"), func(stack string) bool {
		return !startedByLibrary.MatchString(stack)
	})
}

func noGoroutineAfterClose(e *env) {
	var j journal
	ctx, dev := e.patiently(), e.open(j.option())
	l, stream := e.newLedger(dev, 1), testdev.Must(dev.NewStream(1))(e)
	for i := range 20 {
		// Nobody waits for these or frees what they return.
		ops.Zip(ops.Then(l.step(i), l.buf.Download()), l.buf.Clone()).Submit(ctx, stream)
		l.step(i).Submit(ctx, dev).Cancel()
	}
	if len(libraryGoroutines()) == 0 {
		e.Fatal("found no goroutine of two open devices")
	}
	e.succeeds(dev.Close(), e.dev.Close())
	// A goroutine that has reported its end may still have to return.
	defer func() {
		if e.Failed() {
			e.Log(strings.Join(libraryGoroutines(), "\n\n"))
		}
	}()
	e.pollUntil("no goroutine is left", func() bool { return len(libraryGoroutines()) == 0 })
}

const (
	childVariable = "GPUASYNC_CONFORMANCE_CHILD"
	childPassed   = "the child reached its end"
)

// inChildProcess runs body in a new process of the test binary, which exits as soon
// as body returns, with no cleanup. It is for checks that leak or lose a GPU.
func (e *env) inChildProcess(body func()) {
	e.Helper()
	if os.Getenv(childVariable) == e.Name() {
		if body(); !e.Failed() {
			fmt.Println(childPassed)
			os.Exit(0)
		}
		return
	}
	levels := strings.Split(e.Name(), "/")
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	child := exec.CommandContext(e.patiently(), testdev.Must(os.Executable())(e), "-test.v", "-test.run="+strings.Join(levels, "/"))
	// Left alone, the race detector waits a second at exit.
	child.Env = append(os.Environ(), childVariable+"="+e.Name(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	out, err := child.CombinedOutput()
	// Indented, so that no tool takes the child's lines for this process's.
	report := "| " + strings.ReplaceAll(strings.TrimSpace(string(out)), "\n", "\n| ")
	if err != nil || !strings.Contains(report, childPassed) || strings.Contains(report, "DATA RACE") {
		e.Fatalf("the child failed (%v):\n%s", err, report)
	}
	e.Log("\n" + report)
}

func shutdownKeepsItsDeadline(e *env) {
	e.kernel(e.dev, "gate")
	e.inChildProcess(func() {
		const deadline = 50 * time.Millisecond
		j := e.newJam()
		blocked := e.queueUp(j.dev, runner(j.ctx, j.ledger.stray(1), j.dev))
		start := time.Now()
		brief, cancel := context.WithTimeout(j.ctx, deadline)
		defer cancel()
		e.failsWith(context.DeadlineExceeded, "Shutdown", j.dev.Shutdown(brief))
		took := time.Since(start)
		e.Logf("Shutdown with a deadline of %v took %v", deadline, took)

		for _, f := range append(j.inFlight, blocked) {
			e.failsWith(devctx.ErrClosed, "a pending op", e.endOf(f))
		}
		e.refusesEverything(devctx.ErrClosed, j.ledger)
		e.succeeds(j.dev.Close())
		if took < deadline || time.Since(start) > plugLimit/10 {
			e.Errorf("Shutdown took %v, and with Close %v", took, time.Since(start))
		}
		if j.dev.Stats().PinnedBytes == 0 {
			e.Fatal("the memory that the kernel reads was freed")
		}
		// The work runs to its end, harms no other device, and then gives its memory back.
		j.pull()
		e.pollUntil("the memory is freed", func() bool { return j.dev.Stats().PinnedBytes == 0 })
		l := e.newLedger(e.dev, 1)
		e.succeeds(testdev.ErrOf(l.step(1).Run(j.ctx, e.dev)), l.audit(j.ctx, e.dev))
	})
}

func exitWithWorkInFlight(e *env) {
	e.inChildProcess(func() {
		ctx, byCallback := e.patiently(), e.open(devctx.WithCompletion(devctx.Callback))
		plugs := e.plugsOrFills(e.dev)
		for _, l := range []*ledger{e.newLedger(e.dev, 1), e.newLedger(byCallback, 1)} {
			dev, op := l.buf.Device(), ops.Then(l.stray(1), l.buf.Download())
			e.startCall(func() error {
				for ctx.Err() == nil {
					op.Submit(ctx, dev)
				}
				return nil
			})
			e.pollUntil("work is flowing", func() bool { return dev.Stats().Completed > 100 })
		}
		submitHeld(e, plugs, e.kernel(e.dev, "empty").Launch(oneBlock))
	})
}
