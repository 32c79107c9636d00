package cu

import (
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// A callError is a failed call. It wraps the code and one of driver's sentinels.
type callError struct {
	call     string
	code     cudaffi.Code
	sentinel error
}

func (e *callError) Error() string   { return fmt.Sprintf("%v: %s: %v", e.sentinel, e.call, e.code) }
func (e *callError) Unwrap() []error { return []error{e.code, e.sentinel} }

func check(s symbol, code cudaffi.Code) error {
	if code == 0 {
		return nil
	}
	return &callError{call: symbols[s].name, code: code, sentinel: sentinelFor(code)}
}

func sentinelFor(code cudaffi.Code) error {
	if code.Sticky() {
		return driver.ErrDeviceLost
	}
	switch code {
	case cudaffi.ErrOutOfMemory:
		return driver.ErrOutOfMemory
	case 46, 100, 101, 102, 802, 803, 804, 805, 806, 807, 808, 809: // taken, absent, unlicensed, or refused by MPS
		return driver.ErrUnavailable
	case 200, 209, 218, 221, 222, 223, 300: // the image or the JIT compiler
		return driver.ErrCompile
	}
	return driver.ErrDriver
}

// blame gives a failed call a better sentinel than ErrDriver.
func blame(err, sentinel error) error {
	if e, ok := errors.AsType[*callError](err); ok && errors.Is(e.sentinel, driver.ErrDriver) {
		e.sentinel = sentinel
	}
	return err
}
