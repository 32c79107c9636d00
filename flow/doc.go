// Package flow runs a graph of named steps whose values stay on the device.
//
// Declare the steps and their typed ports on a [Builder], join the ports with
// [Wire], and call [Builder.Build]. The resulting [Graph] serves any number of
// runs at once. A port carries a *[Tensor] or any other Go value.
//
// Each step runs on a goroutine of its own, once the steps that feed it have
// returned. A device step allocates its outputs, enqueues its work with
// [Call.Submit] and returns without waiting, so the host runs ahead of the device.
// The device orders the work by the buffers it touches, and spreads independent
// branches over its lanes.
//
// # Ownership
//
// Tensors travel by handle, and a run takes its own handle to each one it is given.
//
//   - The caller keeps its inputs, and may free them once [Graph.Start] returns.
//   - What a step gets from [Input.Get] or [Alloc] is freed when the step returns.
//     The memory lasts while a later step or work in flight needs it. To keep it
//     longer, use [Tensor.Retain].
//   - [Output.Set] leaves its argument alone, so a step may pass an input through,
//     give one tensor to several ports, or give out one that it keeps between runs.
//   - The [Outputs] of a run that succeeds belong to the caller. Any other run
//     frees all that it holds.
//
// Handles share memory. So a tensor that goes to several ports is only for reading: an op
// that may write it fails with [devctx.ErrInvalid]. Mark it with [ops.In], or [ops.Copy] it
// to a tensor from Alloc. A step may work in place on any other input, and whoever gave that
// tensor, and has kept a handle, sees the change.
//
// Other values, including tensors inside a struct or slice, are passed as in any Go call,
// and are never freed.
package flow

import (
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/devctx"
)

// ErrNoDevice means that a step needs a device in an [InProcess] run. Mistakes in
// a graph or in a run's arguments wrap [devctx.ErrInvalid].
var ErrNoDevice = errors.New("no device in an in-process run")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", devctx.ErrInvalid, fmt.Sprintf(format, args...))
}
