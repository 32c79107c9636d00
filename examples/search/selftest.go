package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// A trial is one self-test and what it found.
type trial struct {
	cfg     config
	oracle  *oracle
	metrics *metrics

	device      string
	tally       tally
	elapsed     time.Duration
	peakThreads int
	// cancelledOnLane counts the cancelled ops that had reached the device.
	cancelledOnLane atomic.Int64
	stats           devctx.Stats
	leaks           leaks
}

// selftest starts a server on a loopback port of its own, and talks to no other.
func selftest(ctx context.Context, cfg config, out io.Writer) error {
	if err := checkFileLimit(cfg.clients); err != nil {
		return err
	}
	goroutines := runtime.NumGoroutine()
	t := &trial{cfg: cfg, oracle: randomOracle(cfg.rows, cfg.dim), metrics: newMetrics()}
	err := withDevice(cfg, t.observe, func(dev *devctx.Device) error {
		t.device = fmt.Sprintf("%s, %s", dev, dev.Info().Name)
		err := t.run(ctx, dev)
		t.leaks = settled(func() leaks { return deviceLeaks(dev) })
		t.stats = dev.Stats()
		return errors.Join(err, dev.Err())
	})
	t.leaks.goroutines = settled(func() int { return goroutineLeaks(goroutines) })
	if len(t.tally.latencies) > 0 {
		t.report(out)
	}
	return errors.Join(err, t.leaks.err(), t.serverErrors())
}

func (t *trial) observe(e devctx.Event) {
	t.metrics.observe(e)
	if e.Outcome == devctx.Cancelled && e.Lane >= 0 {
		t.cancelledOnLane.Add(1)
	}
}

func (t *trial) run(ctx context.Context, dev *devctx.Device) error {
	x, err := newIndex(ctx, dev, t.cfg.dim, t.oracle.matrix(1))
	if err != nil {
		return err
	}
	defer x.close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	// The server outlasts the clients, so that its port is never anyone else's.
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	served := make(chan error, 1)
	go func() { served <- serve(serving, listener, x, t.metrics, t.cfg) }()

	peak, start := watchThreads(), time.Now()
	t.tally, err = runLoad(ctx, listener.Addr().String(), t.oracle, t.cfg.clients, t.cfg.duration)
	t.elapsed, t.peakThreads = time.Since(start), peak()
	stop()
	return errors.Join(err, <-served)
}

// serverErrors catches the failures of requests whose clients did not stay to hear.
func (t *trial) serverErrors() error {
	if n := t.metrics.responded(searchRoute, http.StatusInternalServerError); n > 0 {
		return fmt.Errorf("%d searches failed with status 500", n)
	}
	return nil
}

func (t *trial) report(out io.Writer) {
	latencies := t.tally.latencies
	slices.Sort(latencies)
	percentile := func(p int) time.Duration {
		return latencies[(len(latencies)*p-1)/100].Round(time.Microsecond)
	}
	line := func(name, format string, args ...any) {
		fmt.Fprintf(out, "%-9s %s\n", name, fmt.Sprintf(format, args...))
	}
	line("device", "%s", t.device)
	line("load", "%d clients for %v; up to %d rows of %d",
		t.cfg.clients, t.elapsed.Round(time.Millisecond), t.cfg.rows, t.cfg.dim)
	line("answers", "%d right, %.0f/s, across %d swaps",
		len(latencies), float64(len(latencies))/t.elapsed.Seconds(), t.metrics.responded(swapRoute, http.StatusOK))
	line("latency", "p50 %v, p99 %v, max %v", percentile(50), percentile(99), percentile(100))
	line("refused", "%d with 503, %d with 504", t.tally.busy, t.tally.timedOut)
	line("hang-ups", "%d, of which %d cut a request short", t.tally.hangUps, t.metrics.responded(searchRoute, statusHungUp))
	line("cancels", "%d ops, of which %d had reached the device", t.stats.Cancelled, t.cancelledOnLane.Load())
	line("threads", "%d at the peak, with GOMAXPROCS=%d", t.peakThreads, runtime.GOMAXPROCS(0))
	line("leaks", "%v", t.leaks)
}
