package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/ops"
)

// stallLength is the longest that these cases hold up a lane or the driver.
const stallLength = 400 * time.Millisecond

// attempts are calls of TrySubmit in a row.
type attempts struct {
	futures []*voidFuture
	micros  []float64
}

func (r *rig) attempt(op voidOp) (a attempts) {
	for range 32 {
		start := time.Now()
		f := op.TrySubmit(r.ctx, r.dev)
		a.micros = append(a.micros, microseconds(time.Since(start)))
		a.futures = append(a.futures, f)
	}
	return a
}

// addAttempts waits for the ops that were accepted, and reports the longest call.
func (r *rig) addAttempts(key string, a attempts) (accepted int, _ error) {
	for _, f := range a.futures {
		_, err := f.Await(r.ctx)
		if err == nil {
			accepted++
		} else if !errors.Is(err, devctx.ErrBusy) {
			return 0, err
		}
	}
	r.report.addValue(key, quantile(a.micros, 1))
	r.report.addValue(key+"_median", quantile(a.micros, 0.5))
	r.report.addValue(key+"_accepted", float64(accepted))
	return accepted, nil
}

// tryOddFill tries fills behind a long kernel. Their element has no shorter period, so
// a fill may take a command for each byte, and a few would fill the driver's queue.
func (r *rig) tryOddFill(key string) error {
	var element [255]byte
	for i := range element {
		element[i] = byte(i + 1)
	}
	buffer, err := ops.Alloc[[255]byte](r.dev, 1024)
	if err != nil {
		return err
	}
	var tried attempts
	err = r.whileWaiting(r.dev, stallLength, []ops.Memory{buffer}, func() error {
		tried = r.attempt(buffer.Fill(element))
		return nil
	})
	if err != nil {
		return err
	}
	accepted, err := r.addAttempts(key, tried)
	if err != nil || accepted == 0 {
		return err
	}
	filled, err := buffer.Download().Run(r.ctx, r.dev)
	for i := range filled {
		if filled[i] != element {
			return fmt.Errorf("%w: element %d was not filled", errWrongResult, i)
		}
	}
	return err
}

// tryStalledLane tries launches that must follow a session whose function has not returned.
func (r *rig) tryStalledLane(key string) error {
	total, err := ops.Alloc[uint64](r.dev, 1)
	if err != nil {
		return err
	}
	entered, ended := make(chan struct{}), make(chan error, 1)
	held, release := context.WithTimeout(r.ctx, stallLength)
	defer release()
	stall := ops.Raw("stall", func(*ops.Session) (_ ops.Void, _ error) {
		close(entered)
		<-held.Done()
		return
	}, total)
	go func() { ended <- byRun(r.ctx, stall, r.dev) }()
	select {
	case <-entered:
	case err := <-ended:
		return cmp.Or(err, errors.New("the session ended before any op was tried"))
	}
	tried := r.attempt(r.tally.Launch(oneThread, total, uint64(1)))
	release()
	if err := <-ended; err != nil {
		return err
	}
	accepted, err := r.addAttempts(key, tried)
	if err != nil {
		return err
	}
	ran, err := total.Download().Run(r.ctx, r.dev)
	if err == nil && ran[0] != uint64(accepted) {
		return fmt.Errorf("%w: %d launches were accepted, and %d ran", errWrongResult, accepted, ran[0])
	}
	return err
}

// unloadThreads counts the threads beyond GOMAXPROCS while goroutines run timed ops, and
// a module's unloading stalls the driver until a long kernel has ended.
func (r *rig) unloadThreads(key string) error {
	const goroutines = 2000
	module, err := ops.Load(r.ctx, r.dev, ops.Source{Name: "unloaded", PTX: kernels.PTX, Go: kernels.Go})
	if err != nil {
		return err
	}
	stream, err := r.dev.NewStream(0)
	if err != nil {
		return err
	}
	timed := ops.Timed(r.delayFor(100 * time.Microsecond))
	var (
		crowd    sync.WaitGroup
		crowdErr error
		threads  int
	)
	length := r.window(stallLength)
	err = r.whileWaiting(stream, 2*length, nil, func() error {
		crowd.Go(func() {
			_, crowdErr = playLoops(r.ctx, 0, length, closedLoop{goroutines, 0, func(ctx context.Context) error {
				_, err := timed.Run(ctx, r.dev)
				return err
			}})
		})
		time.Sleep(length / 16)
		module.Close()
		time.Sleep(length - length/16)
		threads = osThreads()
		return nil
	})
	crowd.Wait()
	if err := errors.Join(err, crowdErr, stream.Close()); err != nil {
		return err
	}
	r.report.addValue(key, float64(max(0, max(threads, osThreads())-runtime.GOMAXPROCS(0))))
	return nil
}
