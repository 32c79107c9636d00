package webgpu

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/gogpu/wgpu/hal"
	"github.com/gogpu/wgpu/hal/vulkan/memory"
	"github.com/gogpu/wgpu/hal/vulkan/vk"

	"github.com/gpuasync/gpuasync/internal/driver"
)

func unsupported(what string) error {
	return fmt.Errorf("%w: WebGPU has no %s", errors.ErrUnsupported, what)
}

// sentinelFor classifies an error of the library.
func sentinelFor(err error) error {
	result := resultIn(err)
	switch {
	case errors.Is(err, hal.ErrDeviceLost), result == vk.ErrorDeviceLost:
		return driver.ErrDeviceLost
	case errors.Is(err, memory.ErrAllocationFailed), errors.Is(err, memory.ErrAllocationTooLarge),
		result == vk.ErrorOutOfHostMemory, result == vk.ErrorOutOfDeviceMemory:
		return driver.ErrOutOfMemory
	default:
		return driver.ErrDriver
	}
}

// resultIn recovers the Vulkan result, which the library gives only as the last
// word of its message.
func resultIn(err error) vk.Result {
	text := err.Error()
	code, err := strconv.ParseInt(text[strings.LastIndexByte(text, ' ')+1:], 10, 32)
	if err != nil {
		return vk.ErrorUnknown
	}
	return vk.Result(code)
}

// failed wraps an error of the library, and makes it stick if it reports a loss.
func (q *queue) failed(doing string, err error) error {
	sentinel := sentinelFor(err)
	if errors.Is(sentinel, driver.ErrDeviceLost) {
		return q.lose(doing, err)
	}
	return fmt.Errorf("%w: %s: %w", sentinel, doing, err)
}

// lose marks the device lost. The first cause stands.
func (q *queue) lose(doing string, cause error) error {
	err := fmt.Errorf("%w: %s: %w", driver.ErrDeviceLost, doing, cause)
	q.lost.CompareAndSwap(nil, &err)
	return q.err()
}

// err is nil until the device is lost.
func (q *queue) err() error {
	if err := q.lost.Load(); err != nil {
		return *err
	}
	return nil
}
