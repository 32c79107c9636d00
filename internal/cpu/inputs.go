package cpu

import (
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// An input is a kernel's argument that was promised to be only read.
type input struct {
	index int
	bytes []byte
}

// WatchInputs has report called whenever an argument that is marked read-only changes while its
// kernel runs. That costs two passes over each such argument. Call it before the device is used.
func (d *Device) WatchInputs(report func(error)) { d.inputWritten = report }

// inputsAmong leaves out memory that the launch may write through another argument.
func (d *Device) inputsAmong(args []driver.Arg) (inputs []input) {
	if d.inputWritten == nil {
		return nil
	}
	for i, arg := range args {
		writes := func(other driver.Arg) bool { return !other.ReadOnly && other.Span.Overlaps(arg.Span) }
		if arg.ReadOnly && !arg.Signal && arg.Span.Len > 0 && !slices.ContainsFunc(args, writes) {
			inputs = append(inputs, input{i, arg.Span.Bytes()})
		}
	}
	return inputs
}

var inputSeed = maphash.MakeSeed()

// call runs the kernel.
func (l *launch) call() {
	before := make([]uint64, len(l.inputs))
	for i, in := range l.inputs {
		before[i] = maphash.Bytes(inputSeed, in.bytes)
	}
	l.kernel.fn.Call(l.args)
	for i, in := range l.inputs {
		if maphash.Bytes(inputSeed, in.bytes) != before[i] {
			l.kernel.dev.inputWritten(fmt.Errorf("argument %d of kernel %q is an ops.In or a View, but was written while the kernel ran", in.index, l.kernel.name))
		}
	}
}
