package bench

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

// A race waits for the rest of its crowd, repeats a step until time is up, calls
// drain if that is not nil, and returns once the whole crowd has finished. So no
// goroutine's setting up or tearing down is timed.
type race func(repeat, drain step) error

// crowd runs n goroutines, each of which calls its race once, and returns one
// sample: the steps that they completed per second.
func crowd(n int, window time.Duration, member func(i int, run race) error) ([]float64, error) {
	var (
		ready, finished, exited sync.WaitGroup
		stop                    atomic.Bool
		steps                   atomic.Int64
	)
	begin, end := make(chan struct{}), make(chan struct{})
	errs := make([]error, n)
	ready.Add(n)
	finished.Add(n)
	for i := range n {
		exited.Go(func() {
			raced := false
			errs[i] = member(i, func(repeat, drain step) error {
				raced = true
				ready.Done()
				<-begin
				done, err := repeatUntil(&stop, repeat, drain)
				steps.Add(done)
				finished.Done()
				<-end
				return err
			})
			if !raced {
				ready.Done()
				finished.Done()
			}
		})
	}

	ready.Wait()
	start := time.Now()
	close(begin)
	time.Sleep(window)
	stop.Store(true)
	finished.Wait()
	took := microseconds(time.Since(start))
	close(end)
	exited.Wait()
	return []float64{float64(steps.Load()) / took * 1e6}, cmp.Or(errs...)
}

func repeatUntil(stop *atomic.Bool, repeat, drain step) (done int64, err error) {
	for done == 0 || !stop.Load() {
		if err := repeat(); err != nil {
			return done, err
		}
		done++
	}
	if drain != nil {
		err = drain()
	}
	return done, err
}

// mapped is a side whose samples have gone through convert.
func (s side) mapped(convert func(float64) float64) side {
	if s == nil {
		return nil
	}
	return func() ([]float64, error) {
		samples, err := s()
		for i := range samples {
			samples[i] = convert(samples[i])
		}
		return samples, err
	}
}
