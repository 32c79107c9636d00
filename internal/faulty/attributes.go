package faulty

import (
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
)

func (f *function) With(a driver.Attributes) (driver.Function, error) {
	attributer, ok := f.inner.(driver.Attributer)
	if !ok {
		return nil, fmt.Errorf("%w: the device has no cooperative launches or clusters", errors.ErrUnsupported)
	}
	inner, err := attributer.With(a)
	if err != nil {
		return nil, err
	}
	return &function{f.p, inner}, nil
}

// Fit is called only if the inner function's limits ask for it.
func (f *function) Fit(threads [3]int, sharedBytes int) (int, error) {
	return get(f.p, "Function.Fit", func() (int, error) { return f.inner.(driver.Fitter).Fit(threads, sharedBytes) })
}

func (c *capture) Keep(release func()) { c.inner.(driver.Keeper).Keep(release) }

func (f *function) Variables() []driver.Variable {
	if user, ok := f.inner.(driver.VariableUser); ok {
		return user.Variables()
	}
	return nil
}
