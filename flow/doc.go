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
// branches over its lanes. Mark what a kernel only reads with [ops.In], or branches
// that share a tensor take turns.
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
// Handles share memory: a step should write to an input only if nothing else reads
// it. Other values, including tensors inside a struct or slice, are passed as they
// are and never freed.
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
