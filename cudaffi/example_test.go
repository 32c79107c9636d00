package cudaffi_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/cudaffi"
)

// An error that began in the driver wraps its Code.
func ExampleCode() {
	err := fmt.Errorf("op saxpy: %w", cudaffi.ErrIllegalAddress)

	if code, ok := errors.AsType[cudaffi.Code](err); ok {
		fmt.Println(code)
		fmt.Println("needs a new process:", code.Sticky())
	}
	// Output:
	// CUDA_ERROR_ILLEGAL_ADDRESS (700)
	// needs a new process: true
}

// Call a driver function that gpuasync does not wrap. This needs a GPU.
func ExampleDriver_Symbol() {
	drv, err := cudaffi.Load()
	if err != nil {
		log.Fatal(err)
	}
	device, err := drv.Device(0)
	if err != nil {
		log.Fatal(err)
	}
	address, err := drv.Symbol("cuDeviceGetAttribute")
	if err != nil {
		log.Fatal(err)
	}
	var getAttribute func(value *int32, attribute, device int32) cudaffi.Code
	purego.RegisterFunc(&getAttribute, address)

	const multiprocessorCount = 16 // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
	var count int32
	if code := getAttribute(&count, multiprocessorCount, device); code != 0 {
		log.Fatal(code)
	}
	fmt.Println(count, "multiprocessors")
}
