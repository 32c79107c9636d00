package plan

import "github.com/gpuasync/gpuasync/internal/resource"

// A Maker is an Output whose value has buffers that the step allocated.
type Maker interface{ Made() []*resource.Buffer }

func (o *newBuffer[T]) Made() []*resource.Buffer { return []*resource.Buffer{o.buffer} }

// FreeResult returns what frees the buffers in the op's result, or nil if it has none. Call it once
// the work has ended, and before the outputs are released.
func (p *Plan) FreeResult(outputs []Output) (free func()) {
	var made []*resource.Buffer
	for i, out := range outputs {
		if maker, ok := out.(Maker); ok && p.Kept(i) {
			made = append(made, maker.Made()...)
		}
	}
	if made == nil {
		return nil
	}
	return freeing(made)
}

func freeing(buffers []*resource.Buffer) func() {
	return func() {
		for _, b := range buffers {
			b.Free()
		}
	}
}
