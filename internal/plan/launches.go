package plan

import (
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// A BareLaunch is a launch for a caller that orders it, and keeps its resources alive, itself.
type BareLaunch struct {
	Kernel    *resource.Kernel
	Bound     driver.Launch
	Buffers   []resource.Access
	HasParams bool
}

// Launches lists the launches of the op at root, and the memory that it is Using. It refuses
// an op that has any other step.
func Launches(root *Node, s *resource.Store) (_ []BareLaunch, using []resource.Access, _ error) {
	var p Plan
	if err := p.Lay(root, s); err != nil {
		return nil, nil, err
	}
	if p.Launches < len(p.Steps) || p.Delivers {
		return nil, nil, fmt.Errorf("%w: it has a step that is not a launch; put that before or after the session, with Seq", driver.ErrInvalid)
	}
	if len(p.After) > 0 {
		return nil, nil, fmt.Errorf("%w: a session cannot wait for a future; call After on the session's op instead", driver.ErrInvalid)
	}
	launches := make([]BareLaunch, len(p.Steps))
	for i := range p.Steps {
		l := p.Steps[i].node.body.(*launch)
		launches[i] = BareLaunch{Kernel: l.kernel, Bound: l.bound, Buffers: l.accesses(), HasParams: p.Steps[i].Params() != nil}
	}
	return launches, p.using, nil
}
