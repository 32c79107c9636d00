package resource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// A Module is a handle to loaded code. Its methods accept a nil or zero Module.
type Module struct {
	handle    Handle
	code      driver.Module
	kernels   sync.Map      // name to *Kernel
	closed    atomic.Uint64 // the Moment of the first Close, or 0
	variables sync.Map      // name to the *Resource by which launches that use the variable are ordered
	hasGlobal atomic.Bool   // Global has made a handle, by which the host may change a variable
}

// Load loads src. A compiler cannot be interrupted, so if ctx ends first the
// load goes on in the background and its result is unloaded.
func (s *Store) Load(ctx context.Context, src driver.Source) (*Module, error) {
	if err := s.Domain.Begin(); err != nil {
		return nil, err
	}
	if ctx == nil || ctx.Err() != nil {
		s.Domain.Active.Leave()
		if ctx == nil {
			return nil, domain.ErrNoContext
		}
		return nil, promise.ContextError(ctx)
	}
	var loaded promise.Cell[*Module]
	go func() {
		defer s.Domain.Active.Leave()
		if m, err := s.load(src); !loaded.Resolve(m, err) {
			m.Close()
		}
	}()
	if _, err := loaded.Await(ctx); err != nil {
		loaded.Fail(err)
	}
	return loaded.Result()
}

func (s *Store) load(src driver.Source) (*Module, error) {
	s.releaseForsaken() // a load stalls the GPU anyway
	m := new(Module)
	err := s.Domain.Call(func() (err error) {
		m.code, err = s.Domain.Driver.Load(src)
		return err
	})
	if err != nil {
		return nil, err
	}
	m.handle.Adopt(s.Track(LoadedModule, m.code.Unload))
	return m, nil
}

// Close drops the handle's reference.
func (m *Module) Close() {
	if m != nil {
		m.closed.CompareAndSwap(0, lastID.Add(1))
		m.handle.Drop()
	}
}

// A Moment tells which modules had been closed by some time.
type Moment uint64

// Now is the present Moment.
func Now() Moment { return Moment(lastID.Load()) }

// ErrUnloaded is the error for a module that was open when it had to be, but is gone by now.
var ErrUnloaded = fmt.Errorf("module %w: it was closed before the session's function ran", driver.ErrFreed)

// RetainModule takes a reference to the kernel's module, unless that had been closed by then.
func (k *Kernel) RetainModule(then Moment) (*Resource, error) {
	res := k.module.handle.res
	if closed := Moment(k.module.closed.Load()); closed != 0 && closed <= then {
		return nil, fmt.Errorf("%s %w", res, driver.ErrFreed)
	}
	if !res.Retain() {
		return nil, ErrUnloaded
	}
	return res, nil
}

// Names lists the kernels.
func (m *Module) Names() []string {
	if m == nil || m.code == nil {
		return nil
	}
	return slices.Clone(m.code.Names())
}

// with runs provider calls on a module that stays loaded meanwhile.
func (m *Module) with(calls func(*Resource) error) error {
	if m == nil {
		return ErrNoHandle
	}
	res, err := m.handle.Share()
	if err != nil {
		return err
	}
	defer res.Release()
	return res.store.Domain.Do(func() error { return calls(res) })
}

// Global makes a handle to a module variable.
func (m *Module) Global(name string, elem *Element) (b *Buffer, err error) {
	if elem.err != nil {
		return nil, elem.err
	}
	err = m.with(func(res *Resource) error {
		mem, err := m.code.Global(name)
		if err != nil {
			return err
		}
		if mem.Size%elem.size != 0 {
			return fmt.Errorf("%w: it has %d bytes, which is no whole number of %s", driver.ErrInvalid, mem.Size, elem.typ)
		}
		res.refs.Add(1)
		m.hasGlobal.Store(true)
		b = newBuffer(res, mem.Whole(), elem)
		return nil
	})
	return b, err
}

// Kernel finds a kernel.
func (m *Module) Kernel(name string) (k *Kernel, err error) {
	err = m.with(func(*Resource) error {
		known, ok := m.kernels.Load(name)
		if !ok {
			code, err := m.code.Function(name)
			if errors.Is(err, driver.ErrNotFound) {
				return unknownKernel(err, m.code.Names())
			} else if err != nil {
				return err
			}
			f := newFunction(m, name, code)
			f.variables = m.usesOf(code)
			known, _ = m.kernels.LoadOrStore(name, &Kernel{function: f})
		}
		k = known.(*Kernel)
		return nil
	})
	return k, err
}

const maxNamesListed = 40

func unknownKernel(err error, names []string) error {
	present := "no kernels"
	if len(names) > 0 {
		present = strings.Join(names[:min(len(names), maxNamesListed)], ", ")
	}
	if len(names) > maxNamesListed {
		present += fmt.Sprintf(" and %d more", len(names)-maxNamesListed)
	}
	return fmt.Errorf("%w; the module has %s", err, present)
}
