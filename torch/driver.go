package torch

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
)

// Values from cuda.h.
const (
	streamNonBlocking  = 1
	eventDisableTiming = 2
	captureRelaxed     = 2
	pointerBufferID    = 7
)

// driver is the functions of the CUDA driver that a model on a GPU needs.
type driver struct {
	retainContext, setContext, pointerAttribute, memcpy                 function
	createStream, destroyStream, syncStream, waitEvent                  function
	createEvent, destroyEvent, recordEvent, queryEvent, syncEvent       function
	isCapturing, beginCapture, endCapture                               function
	instantiateGraph, destroyGraph, launchExecutable, destroyExecutable function
}

func bindDriver(cuda *cudaffi.Driver) (*driver, error) {
	b := binder{lookUp: cuda.Symbol}
	d := &driver{
		retainContext: b.need("cuDevicePrimaryCtxRetain"), setContext: b.need("cuCtxSetCurrent"),
		pointerAttribute: b.need("cuPointerGetAttribute"), memcpy: b.need("cuMemcpyAsync"),
		createStream: b.need("cuStreamCreate"), destroyStream: b.need("cuStreamDestroy_v2"),
		syncStream: b.need("cuStreamSynchronize"), waitEvent: b.need("cuStreamWaitEvent"),
		createEvent: b.need("cuEventCreate"), destroyEvent: b.need("cuEventDestroy_v2"),
		recordEvent: b.need("cuEventRecord"), queryEvent: b.need("cuEventQuery"), syncEvent: b.need("cuEventSynchronize"),
		isCapturing: b.need("cuStreamIsCapturing"), beginCapture: b.need("cuStreamBeginCapture_v2"), endCapture: b.need("cuStreamEndCapture"),
		instantiateGraph: b.need("cuGraphInstantiateWithFlags"), destroyGraph: b.need("cuGraphDestroy"),
		launchExecutable: b.need("cuGraphLaunch"), destroyExecutable: b.need("cuGraphExecDestroy"),
	}
	return d, b.err
}

// call makes an error of a function's failure.
//
//go:uintptrescapes
func (d *driver) call(f function, args ...uintptr) error {
	code, kind := cudaffi.Code(f.call(args...)), devctx.ErrDriver
	switch {
	case code == 0:
		return nil
	case code.Sticky():
		kind = devctx.ErrDeviceLost
	case errors.Is(code, cudaffi.ErrOutOfMemory):
		kind = devctx.ErrOutOfMemory
	}
	return fmt.Errorf("%w: %s: %w", kind, f.name, code)
}

// create calls a function that takes the place for a new handle, and one more argument.
func (d *driver) create(f function, argument uintptr) (handle uintptr, err error) {
	err = d.call(f, uintptr(unsafe.Pointer(&handle)), argument)
	return handle, err
}

// follow makes the work that stream is given next wait for all that leader has now.
func (d *driver) follow(stream, leader, event uintptr) error {
	if err := d.call(d.recordEvent, event, leader); err != nil {
		return err
	}
	return d.call(d.waitEvent, stream, event, 0)
}

// A deviceRange is memory that the GPU can reach.
type deviceRange struct {
	address uintptr
	bytes   int
}

// copyIn copies each range to the address at its index.
func (d *driver) copyIn(stream uintptr, addresses []uintptr, ranges []deviceRange) (err error) {
	for i, r := range ranges {
		err = cmp.Or(err, d.copy(stream, addresses[i], r.address, r.bytes))
	}
	return err
}

// copyOut fills each range from the address at its index.
func (d *driver) copyOut(stream uintptr, addresses []uintptr, ranges []deviceRange) (err error) {
	for i, r := range ranges {
		err = cmp.Or(err, d.copy(stream, r.address, addresses[i], r.bytes))
	}
	return err
}

func (d *driver) copy(stream, dst, src uintptr, bytes int) error {
	if bytes == 0 {
		return nil
	}
	return d.call(d.memcpy, dst, src, uintptr(bytes), stream)
}

// bufferID tells the allocation at address from any other that has been there. It is 0 if there is none.
func (d *driver) bufferID(address uintptr) (id uint64) {
	if d.pointerAttribute.call(uintptr(unsafe.Pointer(&id)), pointerBufferID, address) != 0 {
		return 0
	}
	return id
}

// endGraph ends a stream's capture, even one that has been ruined, and gives it as an executable.
func (d *driver) endGraph(stream uintptr) (executable uintptr, err error) {
	var graph uintptr
	if err := d.call(d.endCapture, stream, uintptr(unsafe.Pointer(&graph))); err != nil {
		return 0, err
	}
	defer d.destroyGraph.call(graph)
	err = d.call(d.instantiateGraph, uintptr(unsafe.Pointer(&executable)), graph, 0)
	return executable, err
}
