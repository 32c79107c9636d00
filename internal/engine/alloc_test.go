package engine_test

import (
	"errors"
	"runtime"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/gpuasync/gpuasync/internal/cpu"
	"github.com/gpuasync/gpuasync/ops"
)

// A goroutine that waits inside the driver holds a thread.
func TestAllocationsQueueOutsideTheProvider(t *testing.T) {
	inside := map[string]*atomic.Int32{"Device.Alloc": {}, "Device.AllocHost": {}}
	r := hookedRig(t, cpu.Provider{}, func(call string) error {
		count := inside[call]
		if count == nil {
			return nil
		}
		defer count.Add(-1)
		if count.Add(1) > 1 {
			t.Errorf("two goroutines are inside %s", call)
		}
		for range 10 {
			runtime.Gosched()
		}
		return nil
	})
	var group errgroup.Group
	for range 32 {
		group.Go(func() error {
			_, deviceErr := ops.Alloc[byte](r.dev, 16)
			_, hostErr := ops.AllocHost[byte](r.dev, 16)
			return errors.Join(deviceErr, hostErr)
		})
	}
	r.ok(group.Wait())
}
