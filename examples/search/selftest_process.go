package main

import (
	"fmt"
	"os"
	"runtime"
	runtimemetrics "runtime/metrics"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/reactor"
)

// checkFileLimit finds out, by trying, whether both ends of every connection can
// be open. Go has already raised the soft limit to the hard one.
func checkFileLimit(clients int) error {
	need := 2*clients + clients/4 + 128
	for range need {
		file, err := os.Open(os.DevNull)
		if err != nil {
			return fmt.Errorf("%d clients need %d open files; raise ulimit -n or lower -clients: %w", clients, need, err)
		}
		defer file.Close()
	}
	return nil
}

// threads counts the driver's too where the system lists them, and otherwise Go's.
func threads() int {
	if tasks, err := os.ReadDir("/proc/self/task"); err == nil {
		return len(tasks)
	}
	sample := []runtimemetrics.Sample{{Name: "/sched/threads/total:threads"}}
	runtimemetrics.Read(sample)
	return int(sample[0].Value.Uint64())
}

// watchThreads samples until peak is called, once.
func watchThreads() (peak func() int) {
	result := make(chan int)
	go func() {
		for most := threads(); ; most = max(most, threads()) {
			select {
			case result <- most:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	return func() int { return max(<-result, threads()) }
}

// leaks is what outlived the service. The zero value is none.
type leaks struct {
	// collected counts buffers that only the garbage collector freed.
	buffers, collected, stagingBytes, ops, slots, goroutines int
}

func deviceLeaks(dev *devctx.Device) leaks {
	s := dev.Stats()
	return leaks{
		buffers: s.Buffers + s.HostBuffers, collected: int(s.Collected), stagingBytes: int(s.StagingBytes),
		ops: s.InFlight, slots: reactor.ReadStats().SlotsInUse,
	}
}

func goroutineLeaks(baseline int) int { return max(runtime.NumGoroutine()-baseline, 0) }

// settled gives work that is on its way out time to go, and returns what is left.
func settled[T comparable](measure func() T) T {
	var nothing T
	deadline := time.Now().Add(grace)
	for {
		if left := measure(); left == nothing || time.Now().After(deadline) {
			return left
		}
		time.Sleep(time.Millisecond)
	}
}

func (l leaks) String() string {
	return fmt.Sprintf("%d buffers, %d left to the collector, %d staging bytes, %d ops, %d slots, %d goroutines",
		l.buffers, l.collected, l.stagingBytes, l.ops, l.slots, l.goroutines)
}

func (l leaks) err() error {
	if l == (leaks{}) {
		return nil
	}
	return fmt.Errorf("leaked %v", l)
}
