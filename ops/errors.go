package ops

import (
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/spoil"
)

// Errors wrap these or those of package devctx.
var (
	// ErrNotStarted is wrapped, beside the cause, by the error of an op that failed or was
	// cancelled before any of it took effect. So it is safe to submit that op again.
	ErrNotStarted = driver.ErrNotStarted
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
	return fmt.Errorf("%s: %w", what, spoil.Receive(err))
}
