package plan

import (
	"fmt"
	"slices"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// A launch is as small as it can be, as garbage is what limits the rate of fresh ops.
type launch struct {
	Node
	kernel  *resource.Kernel
	bound   driver.Launch
	buffers [3]*resource.Buffer
	more    *launchMore // nil if buffers holds them all, and there are no params
	kind    uint64
	count   uint8 // of buffers
	written uint8 // a bit for each
}

type launchMore struct {
	buffers []resource.Access
	params  *Rebinding
}

// A binder is the memory in which one launch's arguments are gathered.
type binder struct {
	args    []driver.Arg
	bytes   []byte
	buffers []resource.Access
	params  []paramAt
}

var binders = sync.Pool{New: func() any { return new(binder) }}

// Launch makes the op of one launch. asBuffer picks out the arguments that are buffers.
func Launch(k *resource.Kernel, grid driver.Grid, values []any, asBuffer func(any) (resource.Access, bool)) Op[Void] {
	if err := k.Exists(); err != nil {
		return refusedLaunch("launch", err, values, asBuffer)
	}
	b := binders.Get().(*binder)
	defer b.release()
	for i, value := range values {
		arg, err := b.arg(k, value, asBuffer)
		if err != nil {
			return refusedLaunch(k.Name(), fmt.Errorf("argument %d: %w", i, err), values, asBuffer)
		}
		b.args = append(b.args, arg)
	}
	bound, err := k.Bind(grid, b.args)
	if err != nil {
		return refusedLaunch(k.Name(), err, values, asBuffer)
	}

	l := b.newLaunch()
	l.kernel, l.bound = k, bound
	l.kind = kindOf(k.ID()^uint64(volume(grid.Threads))<<48, volume(grid.Blocks))
	if len(b.params) > 0 {
		args := slices.Clone(b.args)
		for i := range args {
			args[i].Scalar = slices.Clone(args[i].Scalar)
		}
		l.more.params = &Rebinding{launch: l, grid: grid, args: args, params: slices.Clone(b.params)}
	}
	return opOf[Void](&l.Node, l)
}

func refusedLaunch(name string, err error, values []any, asBuffer func(any) (resource.Access, bool)) Op[Void] {
	var meant []resource.Access
	for _, value := range values {
		if access, ok := asBuffer(value); ok {
			meant = append(meant, access)
		}
	}
	return Refused[Void](name, err, meant...)
}

// accesses lists the launch's buffers.
func (l *launch) accesses() (all []resource.Access) {
	for i, b := range l.buffers[:l.count] {
		all = append(all, b.Access(l.written>>i&1 == 0))
	}
	if l.more != nil {
		all = append(all, l.more.buffers...)
	}
	return all
}

func volume(size [3]int) int { return size[0] * max(size[1], 1) * max(size[2], 1) }

func (b *binder) arg(k *resource.Kernel, value any, asBuffer func(any) (resource.Access, bool)) (arg driver.Arg, err error) {
	if access, ok := asBuffer(value); ok {
		if access.Buffer().IsNull() {
			return driver.Arg{Null: true}, nil
		}
		b.buffers = append(b.buffers, access)
		return bufferArg(k, access)
	}
	if ref, ok := value.(ParamArg); ok {
		if arg, err = paramArg(ref); err == nil {
			b.params = append(b.params, paramAt{ref.param(), len(b.args)})
		}
		return arg, err
	}
	arg, b.bytes, err = resource.AppendScalar(b.bytes, value)
	return arg, err
}

// newLaunch makes a launch of the binder's buffers, in one allocation if it can.
func (b *binder) newLaunch() (l *launch) {
	if len(b.buffers) <= len(l.buffers) && len(b.params) == 0 {
		l = new(launch)
	} else {
		all := &struct {
			launch
			more   launchMore
			inline [5]resource.Access
		}{}
		l = &all.launch
		l.more = &all.more
		l.more.buffers = append(all.inline[:0], b.buffers[min(len(b.buffers), len(l.buffers)):]...)
	}
	for i, a := range b.buffers[:min(len(b.buffers), len(l.buffers))] {
		l.buffers[i], l.count = a.Buffer(), uint8(i+1)
		if !a.ReadOnly() {
			l.written |= 1 << i
		}
	}
	return l
}

func (b *binder) release() {
	b.args, b.bytes, b.buffers, b.params = emptied(b.args), b.bytes[:0], emptied(b.buffers), emptied(b.params)
	binders.Put(b)
}

func bufferArg(k *resource.Kernel, a resource.Access) (driver.Arg, error) {
	b := a.Buffer()
	if err := b.Exists(); err != nil {
		return driver.Arg{}, err
	}
	if s := k.Use().Res.Store(); b.Store() != s {
		return driver.Arg{}, b.Resource().ForeignTo(s)
	}
	signal := b.Resource().Kind() == resource.SignalWord
	return driver.Arg{Type: b.Element().Type(), Span: b.Span(), ReadOnly: a.ReadOnly(), Signal: signal}, nil
}
