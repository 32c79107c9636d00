package resource

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A Kernel is a function of a module, valid while the module is open.
type Kernel struct {
	*function
	short bool
}

// A function is one form of a kernel: the plain one, or one with attributes.
type function struct {
	id     uint64
	module *Module
	name   string
	code   driver.Function
	limits driver.Limits
	// variables is set on the plain form, if the kernel uses any.
	variables *variableUses

	attributes driver.Attributes
	// refusal is why the attributes that were asked for cannot be had. Then only module and name are set.
	refusal error
	plain   *function
	forms   sync.Map // of the plain form: driver.Attributes to *function
	fits    fits
}

func newFunction(m *Module, name string, code driver.Function) *function {
	f := &function{id: lastID.Add(1), module: m, name: name, code: code, limits: code.Limits()}
	f.plain = f
	return f
}

// Exists refuses a kernel that did not come from a module.
func (k *Kernel) Exists() error {
	if k == nil || k.function == nil {
		return fmt.Errorf("%w: nil kernel; get one from Module.Kernel", driver.ErrInvalid)
	}
	return nil
}

// Name is the kernel's name in its module.
func (k *Kernel) Name() string {
	if k.Exists() != nil {
		return ""
	}
	return k.name
}

// Short returns the kernel marked as one whose launches may share a completion.
func (k *Kernel) Short() *Kernel {
	if k == nil {
		return nil
	}
	return &Kernel{function: k.function, short: true}
}

// Occupancy suggests a launch shape.
func (k *Kernel) Occupancy(sharedBytes int) (o driver.Occupancy, err error) {
	if err := k.Exists(); err != nil {
		return o, err
	}
	if err := cmp.Or(k.refusal, k.checkShared(sharedBytes)); err != nil {
		return o, err
	}
	err = k.module.with(func(*Resource) (err error) {
		o, err = k.code.Occupancy(sharedBytes)
		return err
	})
	if err != nil {
		return o, err
	}
	return k.conform(o, sharedBytes)
}

// IsShort reports whether the kernel came from Short.
func (k *Kernel) IsShort() bool { return k.short }

// ID is unique to the kernel and its attributes in the process, short or not.
func (k *Kernel) ID() uint64 { return k.id }

// Commands is the room that a launch takes in a stream.
func (k *Kernel) Commands() int { return 1 + k.limits.ExtraCommands }

// Use is a launch's use of the kernel's module.
func (k *Kernel) Use() Use { return k.module.handle.Use(false) }

// Bind checks a launch and prepares it.
func (k *Kernel) Bind(grid driver.Grid, args []driver.Arg) (driver.Launch, error) {
	if k.refusal != nil {
		return nil, k.refusal
	}
	grid, err := k.checkGrid(grid)
	if l := &k.limits; err == nil && (l.MustFit || l.NeedsCluster || l.Cluster[0] != 0) {
		err = k.checkTogether(grid)
	}
	if err != nil {
		return nil, err
	}
	return k.code.Bind(grid, args)
}

// Rebind is Bind for a grid that Bind has accepted. It never needs the module to be open.
func (k *Kernel) Rebind(grid driver.Grid, args []driver.Arg) (driver.Launch, error) {
	grid, err := k.checkGrid(grid)
	if err != nil {
		return nil, err
	}
	return k.code.Bind(grid, args)
}

// checkGrid fills in the y and z left at zero, and applies the kernel's limits.
func (k *Kernel) checkGrid(g driver.Grid) (driver.Grid, error) {
	limits := &k.limits
	for axis := range 3 {
		if axis > 0 && g.Blocks[axis] == 0 {
			g.Blocks[axis] = 1
		}
		if axis > 0 && g.Threads[axis] == 0 {
			g.Threads[axis] = 1
		}
		if n, most := g.Threads[axis], limits.Threads[axis]; n < 1 || n > most {
			return g, fmt.Errorf("%w: the grid has %d threads in %c; it takes 1 to %d", driver.ErrInvalid, n, "xyz"[axis], most)
		}
		if n, most := g.Blocks[axis], limits.Blocks[axis]; n < 1 || n > most {
			return g, fmt.Errorf("%w: the grid has %d blocks in %c; it takes 1 to %d", driver.ErrInvalid, n, "xyz"[axis], most)
		}
	}
	if exact := &limits.ExactThreads; exact[0] != 0 && g.Threads != *exact {
		return g, fmt.Errorf("%w: the grid has %v threads in a block; this kernel takes exactly %v (.reqntid)",
			driver.ErrInvalid, g.Threads, *exact)
	}
	if n := g.Threads[0] * g.Threads[1] * g.Threads[2]; n > limits.ThreadsPerBlock {
		return g, fmt.Errorf("%w: the grid has %d threads in a block; this kernel takes at most %d",
			driver.ErrInvalid, n, limits.ThreadsPerBlock)
	}
	return g, k.checkShared(g.SharedBytes)
}

func (k *Kernel) checkShared(bytes int) error {
	if bytes < 0 || bytes > k.limits.SharedBytes {
		return fmt.Errorf("%w: %d bytes of dynamic shared memory; this kernel takes 0 to %d",
			driver.ErrInvalid, bytes, k.limits.SharedBytes)
	}
	return nil
}
