// Package compound is the calls and ops that submit ops of their own:
//
//	across.go   copies between devices
//	piped.go    copies from a reader and to a writer
//	export.go   leasing a buffer once its work has ended
//	split.go    splitting a fresh buffer
package compound

import (
	"context"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// deviceOf is any lane of the device of b.
func deviceOf(b *resource.Buffer) engine.Target {
	return engine.Target{Device: engine.DeviceOf(b.Store())}
}

// submitBeside submits op to the device of b.
func submitBeside[T any](ctx context.Context, b *resource.Buffer, op plan.Op[T], blocking driver.Blocking) *promise.Cell[T] {
	return engine.Submit(ctx, deviceOf(b), op, blocking)
}
