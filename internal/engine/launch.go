package engine

import (
	"fmt"
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
)

type launch struct {
	kernel *Kernel
	bound  driver.Launch

	// What it takes to bind again, kept only if there are params.
	grid   driver.Grid
	args   []driver.Arg
	params []paramAt
}

type paramAt struct {
	param *Param
	index int
}

// A Param is a scalar argument that each replay of a graph may change.
type Param struct {
	initial driver.Arg
	err     error
}

// NewParam makes a Param.
func NewParam(initial any) *Param {
	p := new(Param)
	p.initial, p.err = scalarArg(initial)
	return p
}

// A ParamArg is a kernel argument that stands for a Param. The method is
// unexported, so a public type meets it only by embedding a ParamRef.
type ParamArg interface{ param() *Param }

// A ParamRef is embedded in the public type of a parameter.
type ParamRef struct{ p *Param }

// RefTo makes a ParamRef.
func RefTo(p *Param) ParamRef { return ParamRef{p} }

// Deref undoes RefTo.
func Deref(r ParamRef) *Param { return r.p }

func (r ParamRef) param() *Param { return r.p }

// Launch makes the op of one launch. asBuffer picks out the arguments that are buffers.
func Launch(k *Kernel, grid driver.Grid, values []any, asBuffer func(any) (Access, bool)) Op[Void] {
	if err := k.exists(); err != nil {
		return Refused[Void]("launch", err)
	}
	l := &launch{kernel: k}
	uses := append(make([]use, 0, 1+min(len(values), 3)), k.module.handle.use(false))
	args := make([]driver.Arg, len(values))
	for i, value := range values {
		var err error
		if access, ok := asBuffer(value); ok {
			if args[i], err = k.bufferArg(access); err == nil {
				uses = append(uses, access.buffer.use(!access.readOnly))
			}
		} else if ref, ok := value.(ParamArg); ok {
			args[i], err = paramArg(ref)
			if err == nil {
				l.params = append(l.params, paramAt{ref.param(), i})
			}
		} else {
			args[i], err = scalarArg(value)
		}
		if err != nil {
			return Refused[Void](k.name, fmt.Errorf("argument %d: %w", i, err))
		}
	}

	grid, err := checkGrid(grid, k.limits)
	if err == nil {
		l.bound, err = k.code.Bind(grid, args)
	}
	if err != nil {
		return Refused[Void](k.name, err)
	}
	if l.params != nil {
		l.grid, l.args = grid, args
	}
	return single[Void](step{name: k.name, uses: uses, launch: l, commands: 1, estimate: &k.estimate})
}

func (k *Kernel) bufferArg(a Access) (driver.Arg, error) {
	b := a.buffer
	if err := b.exists(); err != nil {
		return driver.Arg{}, err
	}
	if d := k.module.handle.ref.res.dev; b.Device() != d {
		return driver.Arg{}, b.handle.ref.res.foreignTo(d)
	}
	return driver.Arg{Type: b.elem.typ, Span: b.span, ReadOnly: a.readOnly}, nil
}

func paramArg(ref ParamArg) (driver.Arg, error) {
	if IsNilPointer(ref) || ref.param() == nil {
		return driver.Arg{}, errNoParam
	}
	return ref.param().initial, ref.param().err
}

var errNoParam = fmt.Errorf("%w: a Param that did not come from NewParam", driver.ErrInvalid)

// rebind gives the launch with values in place of its params' initial ones.
func (l *launch) rebind(values map[*Param]driver.Arg) (driver.Launch, error) {
	var args []driver.Arg
	for _, at := range l.params {
		if value, ok := values[at.param]; ok {
			if args == nil {
				args = slices.Clone(l.args)
			}
			args[at.index] = value
		}
	}
	if args == nil {
		return l.bound, nil
	}
	return l.kernel.code.Bind(l.grid, args)
}

// checkGrid fills in the y and z left at zero, and applies the kernel's limits.
func checkGrid(g driver.Grid, limits driver.Limits) (driver.Grid, error) {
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
	if n := g.Threads[0] * g.Threads[1] * g.Threads[2]; n > limits.ThreadsPerBlock {
		return g, fmt.Errorf("%w: the grid has %d threads in a block; this kernel takes at most %d",
			driver.ErrInvalid, n, limits.ThreadsPerBlock)
	}
	return g, checkShared(g.SharedBytes, limits)
}

func checkShared(bytes int, limits driver.Limits) error {
	if bytes < 0 || bytes > limits.SharedBytes {
		return fmt.Errorf("%w: %d bytes of dynamic shared memory; this kernel takes 0 to %d",
			driver.ErrInvalid, bytes, limits.SharedBytes)
	}
	return nil
}
