// Package cpu is the provider whose streams are goroutines and whose kernels are
// Go functions.
//
// It is as unforgiving as a GPU, so that a mistake shows here too: work is
// asynchronous, memory is not zeroed, and a fault is sticky and silent.
//
// It blocks only on conditions and channels that belong to one device, so a
// device opened inside a testing/synctest bubble works there.
package cpu

import (
	"fmt"
	"runtime"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// Provider opens the cpu device. Every Open gives an independent one.
type Provider struct{}

// List describes the one device.
func (Provider) List() ([]driver.Info, error) { return []driver.Info{describe()}, nil }

// Open returns a [*Device].
func (Provider) Open(ordinal int, cfg driver.Config) (driver.Device, error) {
	if ordinal != 0 {
		return nil, fmt.Errorf("%w: there is no cpu device %d, only 0", driver.ErrUnavailable, ordinal)
	}
	info := describe()
	if cfg.Callback {
		info.Callback, info.CallbackReason = true, "requested"
	}
	return newDevice(info), nil
}

func describe() driver.Info {
	return driver.Info{
		Provider:    "cpu",
		Name:        "CPU (" + runtime.GOOS + "/" + runtime.GOARCH + ")",
		MemoryBytes: memoryBytes(),
		Driver:      runtime.Version(),
		Queues:      8,
		Features: driver.GoKernels | driver.Sessions | driver.DeviceCopy |
			driver.Graphs | driver.HostBuffers | driver.Timing,
	}
}

// assumedMemory stands in where the system does not tell.
const assumedMemory = 4 << 30

func memoryBytes() int64 {
	if n := systemMemory(); n > 0 {
		return n
	}
	return assumedMemory
}
