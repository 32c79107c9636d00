package torch

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"
)

// A container is a package's library with one instance of its model. Its methods are called
// on the model's thread.
type container struct {
	lib    *libtorch
	shared sharedLibrary
	at     place
	model  uintptr // an AOTInductorModelContainerHandle

	runModel, deleteModel function
	lastError             function // from PyTorch 2.14 on
}

// openContainer loads a package's library, and puts the weights on the device.
func openContainer(lib *libtorch, file string, sig *signature, at place) (_ *container, err error) {
	c := &container{lib: lib, at: at}
	if c.shared, err = openShared(file, false); err != nil {
		if strings.Contains(err.Error(), "failed to map segment") {
			return nil, fmt.Errorf("%w; set TMPDIR to a folder from which programs may run", err)
		}
		return nil, fmt.Errorf("%w: the package does not load with %s: %w; set %s to the PyTorch that exported it, on a system no older",
			ErrNoLibtorch, lib.description, err, libtorchVariable)
	}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	b := binder{lookUp: c.shared.lookUp}
	create := b.need("AOTInductorModelContainerCreateWithDevice")
	countInputs, countOutputs := b.need("AOTInductorModelContainerGetNumInputs"), b.need("AOTInductorModelContainerGetNumOutputs")
	// The ordinary Run waits for an instance's earlier run, and cannot be captured.
	c.runModel, c.deleteModel = b.need("AOTInductorModelContainerRunSingleThreaded"), b.need("AOTInductorModelContainerDelete")
	c.lastError = b.optional("AOTInductorGetLastError")
	if b.err != nil {
		return nil, invalid("its library is not a model's: %w", b.err)
	}

	device := "cpu"
	if at.deviceType == cudaType {
		device = fmt.Sprint("cuda:", at.ordinal)
	}
	const instances = 1
	if err := c.call(create, uintptr(unsafe.Pointer(&c.model)), instances,
		uintptr(unsafe.Pointer(cString(device))), uintptr(unsafe.Pointer(cString(filepath.Dir(file))))); err != nil {
		return nil, err
	}
	// A run with the wrong number of tensors would abort the process.
	var inputs, outputs int
	countInputs.call(c.model, uintptr(unsafe.Pointer(&inputs)))
	countOutputs.call(c.model, uintptr(unsafe.Pointer(&outputs)))
	if inputs != len(sig.inputs) || outputs != sig.outputs {
		return nil, invalid("its library and its source are of different models; export it again")
	}
	return c, nil
}

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

//go:uintptrescapes
func (c *container) call(f function, args ...uintptr) error {
	if f.call(args...) != 0 {
		return failure(f, c.lastError.text())
	}
	return nil
}

func (c *container) close() {
	if c.model != 0 {
		c.deleteModel.call(c.model)
	}
	c.shared.close()
}

// run runs the model once, on tensors that PyTorch allocates. It calls fill with the addresses
// of the inputs beforehand, and drain with those of the outputs if they are all as expected.
func (c *container) run(call *call, stream uintptr, fill, drain func(addresses []uintptr) error) (err error) {
	inputs, outputs := make([]handle, len(call.inputs)), make([]handle, len(call.outputs))
	// The model clears the handles of the inputs as it takes them over.
	defer c.lib.release(inputs...)
	defer c.lib.release(outputs...)

	for i, t := range call.inputs {
		if inputs[i], err = c.lib.newTensor(t.layout, c.at); err != nil {
			return err
		}
	}
	if err := c.withAddresses(inputs, fill); err != nil {
		return err
	}
	const noProxyExecutor = 0
	if err := c.call(c.runModel, c.model,
		uintptr(unsafe.Pointer(unsafe.SliceData(inputs))), uintptr(len(inputs)),
		uintptr(unsafe.Pointer(unsafe.SliceData(outputs))), uintptr(len(outputs)), stream, noProxyExecutor); err != nil {
		return err
	}
	for i, t := range call.outputs {
		if err := c.pack(&outputs[i], t.layout); err != nil {
			return fmt.Errorf("output %d is %v: %w", i, t.layout, err)
		}
	}
	return c.withAddresses(outputs, drain)
}

func (c *container) withAddresses(tensors []handle, use func([]uintptr) error) (err error) {
	addresses := make([]uintptr, len(tensors))
	for i, h := range tensors {
		if addresses[i], err = c.lib.addressOf(h); err != nil {
			return err
		}
	}
	return use(addresses)
}

// pack checks an output, and replaces it with a copy if it has gaps or is on another device.
func (c *container) pack(output *handle, want layout) error {
	if *output == 0 {
		return invalid("the model gives None; export it without that output")
	}
	got, err := c.lib.layoutOf(*output)
	if err != nil {
		return err
	}
	if got.dtype != want.dtype || !slices.Equal(got.shape, want.shape) {
		return invalid("the model gives %v", got)
	}
	if packed, err := c.lib.isPacked(*output, c.at); packed || err != nil {
		return err
	}
	original := *output
	defer c.lib.release(original)
	if *output, err = c.lib.newTensor(want, c.at); err != nil {
		return err
	}
	const blocking = 0 // which matters only for a tensor on the host
	return c.lib.call(c.lib.copyTensor, uintptr(*output), uintptr(original), blocking)
}
