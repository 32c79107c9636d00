package ops

import (
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// Errors wrap these or those of package devctx.
var (
	// ErrFreed means that a handle was used after its Free or Close.
	ErrFreed = driver.ErrFreed
	// ErrForeign means that a buffer, kernel or graph belongs to another Device.
	ErrForeign = driver.ErrForeign
	// ErrCompile means that a module's source or image is bad. The error carries
	// the compiler's log.
	ErrCompile = driver.ErrCompile
	// ErrNotFound means that a module has no kernel or variable of that name.
	ErrNotFound = driver.ErrNotFound
)

func wrap(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}
