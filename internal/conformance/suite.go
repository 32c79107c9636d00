// Package conformance is the one test suite that every provider passes. It uses
// only the public API, and is a library so that other modules can run it.
package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// A Subject is a device to test, and the shared kernels in a form that it runs.
type Subject struct {
	Device string
	Source ops.Source
}

type check struct {
	name string
	run  func(*env)
	// needs lists the features without which the check is skipped.
	needs devctx.Feature
	// once marks a check that does not depend on how ops complete.
	once bool
}

// Run runs the suite in both completion modes, with and without spinning.
func Run(t *testing.T, subject Subject) {
	checks := slices.Concat(coreChecks(), dataChecks())
	for _, mode := range []devctx.Completion{devctx.Flag, devctx.Callback} {
		for _, spin := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s,spin=%t", mode, spin), func(t *testing.T) {
				for _, c := range checks {
					if c.once && (mode != devctx.Flag || !spin) {
						continue
					}
					t.Run(c.name, func(t *testing.T) {
						e := &env{T: t, subject: subject, mode: mode, spin: spin}
						e.dev = e.open()
						if !e.dev.Supports(c.needs) {
							t.Skipf("%s lacks some of %s", e.dev, c.needs)
						}
						c.run(e)
					})
				}
			})
		}
	}
}

// An env is one run of one check.
type env struct {
	*testing.T
	subject Subject
	mode    devctx.Completion
	spin    bool
	dev     *devctx.Device
	modules map[*devctx.Device]*ops.Module
}

// open opens another Device in the same modes.
func (e *env) open(options ...devctx.Option) *devctx.Device {
	e.Helper()
	modes := []devctx.Option{devctx.WithCompletion(e.mode)}
	if !e.spin {
		modes = append(modes, devctx.WithSpinBudget(0))
	}
	return testdev.Open(e, e.subject.Device, append(modes, options...)...)
}

// kernel finds a shared kernel, and skips the check if the subject lacks it.
func (e *env) kernel(dev *devctx.Device, name string) *ops.Kernel {
	e.Helper()
	if e.modules == nil {
		e.modules = map[*devctx.Device]*ops.Module{}
	}
	if e.modules[dev] == nil {
		e.modules[dev] = testdev.Must(ops.Load(e.Context(), dev, e.subject.Source))(e)
	}
	if !slices.Contains(e.modules[dev].Kernels(), name) {
		e.Skipf("%s has no kernel %s", dev, name)
	}
	return testdev.Must(e.modules[dev].Kernel(name))(e)
}
