package cuda

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// maxShapes bounds the chains of one length on one stream.
const maxShapes = 16

// A chainSet is a stream's chains of one length. Giving a node new arguments is
// cheap, but a new kernel triples its cost, so each order of kernels that recurs
// gets a chain of its own.
type chainSet struct {
	chains []*executable
	// seen is a ring of the shapes that lately matched no chain.
	seen     [2 * maxShapes]uint64
	seenNext int
}

// choose returns the chain that needs the fewest kernels changed, or an empty one to build.
func (s *chainSet) choose(run []driver.Launch) *executable {
	var kernels [longestChain]*function
	shape := uint64(len(run))
	for i, l := range run {
		kernels[i] = l.(*launch).fn
		shape = (shape ^ uint64(uintptr(unsafe.Pointer(kernels[i])))) * 0x9e3779b97f4a7c15
		shape ^= shape >> 32
	}

	s.chains = slices.DeleteFunc(s.chains, func(c *executable) bool { return c.exec == 0 })
	var best *executable
	fewest := len(run) + 1
	for _, chain := range s.chains {
		changes := 0
		for i, kernel := range chain.kernels {
			if kernel != kernels[i] {
				changes++
			}
		}
		if changes == 0 {
			return chain
		}
		if changes < fewest {
			best, fewest = chain, changes
		}
	}
	if best == nil || (len(s.chains) < maxShapes && s.recurs(shape)) {
		best = new(executable)
		s.chains = append(s.chains, best)
	}
	return best
}

// recurs keeps a shape that comes only once from costing a build.
func (s *chainSet) recurs(shape uint64) bool {
	if slices.Contains(s.seen[:], shape) {
		return true
	}
	s.seen[s.seenNext] = shape
	s.seenNext = (s.seenNext + 1) % len(s.seen)
	return false
}

func (s *chainSet) destroy() (err error) {
	for _, chain := range s.chains {
		err = errors.Join(err, chain.destroy())
	}
	*s = chainSet{}
	return err
}
