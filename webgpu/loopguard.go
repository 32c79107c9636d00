package webgpu

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/webgpu/internal/shader"
)

var errLoopsCut = errors.New("this software adapter cut a kernel's loops short after 65,535 turns, so its result is wrong; " +
	"give each thread less to do, or use a GPU or the cpu device")

// A loopGuard is where the kernels of a software adapter report that their loops were cut short.
// Other adapters have a nil one.
type loopGuard struct{ memory *driver.Memory }

func (d *device) newLoopGuard() (*loopGuard, error) {
	memory, err := d.AllocHost(int(unsafe.Sizeof(shader.LoopGuard{})))
	if err != nil {
		return nil, err
	}
	g := &loopGuard{memory}
	*g.words() = shader.LoopGuard{Turns: shader.GuardTurns}
	return g, nil
}

func (g *loopGuard) words() *shader.LoopGuard {
	return (*shader.LoopGuard)(unsafe.Pointer(&g.memory.Bytes[0]))
}

func (g *loopGuard) tripped() bool { return g != nil && atomic.LoadUint32(&g.words().Cut) != 0 }
