package session

// This file lets a session launch the library's own kernels.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// Enqueue gives the session's stream an op made of launches. If it refuses one, it enqueues none.
func (s *Session) Enqueue(op *plan.Node) error {
	if s == nil {
		return errSessionOver
	}
	s.launching.Lock()
	defer s.launching.Unlock()
	if err := s.Check(); err != nil {
		return err
	}
	launches, using, err := plan.Launches(op, s.store)
	if err != nil {
		return err
	}
	if err := s.allows(using); err != nil {
		return err
	}
	for i := range launches {
		if err := s.admit(&launches[i]); err != nil {
			return fmt.Errorf("%s: %w", launches[i].Kernel.Name(), err)
		}
	}
	return s.store.Domain.Call(func() error {
		for _, l := range launches {
			if err := s.launch(l.Bound); err != nil {
				return fmt.Errorf("%s: %w", l.Kernel.Name(), err)
			}
		}
		return nil
	})
}

func (s *Session) launch(l driver.Launch) error {
	if s.onHost {
		return l.(driver.HostLaunch).Run()
	}
	return s.queue.Launch(l)
}

func (s *Session) allows(memory []resource.Access) error {
	for _, a := range memory {
		if _, err := s.spanFor(a.Buffer(), !a.ReadOnly()); err != nil {
			return err
		}
	}
	return nil
}

// admit checks that the op is ordered by what l uses, and keeps l's module alive.
func (s *Session) admit(l *plan.BareLaunch) error {
	if l.HasParams && s.inGraph {
		return fmt.Errorf("a Param in a session's launch %w: no replay could change it", driver.ErrNotCapturable)
	}
	if err := s.allows(l.Buffers); err != nil {
		return err
	}
	if err := l.Kernel.CheckDeclared(s.declared); err != nil {
		return err
	}
	res, err := l.Kernel.RetainModule(s.began)
	if errors.Is(err, resource.ErrUnloaded) && s.onHost {
		return nil // Go functions need no module
	} else if err != nil {
		return err
	}
	return s.Keep(res)
}

// Keep takes over a reference, until the session's work or its graph has ended.
func (s *Session) Keep(res *resource.Resource) error {
	s.mu.Lock()
	over, known := s.released, slices.Contains(s.kept, res)
	if !over && !known {
		s.kept = append(s.kept, res)
	}
	s.mu.Unlock()
	graph, capturing := s.queue.(driver.Keeper)
	switch {
	case over:
		res.Release()
		return errSessionOver
	case known:
		res.Release()
	case capturing:
		graph.Keep(res.Release)
	}
	return nil
}
