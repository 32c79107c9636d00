package webgpu

import (
	"slices"

	"github.com/gogpu/gputypes"
	"github.com/gogpu/wgpu/hal"

	"github.com/gpuasync/gpuasync/internal/driver"
)

const (
	// seedBytes is about how much of a fill the host writes out.
	seedBytes = 4 << 10
	// clearAlignment is what Vulkan asks of the offset and size of a clear.
	clearAlignment = 4
)

// copy works at any offset and size: Vulkan, unlike WebGPU, asks for no alignment.
func (b *batch) copy(dst, src driver.Span) {
	b.encoder.CopyBufferToBuffer(bufferOf(src), bufferOf(dst),
		[]hal.BufferCopy{{SrcOffset: uint64(src.Off), DstOffset: uint64(dst.Off), Size: uint64(dst.Len)}})
	b.barrier(dst)
}

// barrier holds all later commands until a transfer to dst has ended, and lets
// them see it. The library adds barriers after dispatches only.
func (b *batch) barrier(dst driver.Span) {
	b.encoder.TransitionBuffers([]hal.BufferBarrier{{
		Buffer: bufferOf(dst),
		Usage:  hal.BufferUsageTransition{OldUsage: gputypes.BufferUsageCopyDst, NewUsage: anyUse},
	}})
}

// showHost lets the host see a transfer to pinned memory. The library's one
// barrier toward the host is the one that ends a compute pass.
func (b *batch) showHost(dst driver.Span) {
	if dst.Mem.Pinned {
		b.encoder.BeginComputePass(nil).End()
	}
}

func (b *batch) fill(dst driver.Span, pattern []byte) error {
	var err error
	if slices.Max(pattern) == 0 {
		err = b.zero(dst)
	} else {
		err = b.repeat(dst, pattern)
	}
	if err == nil {
		b.showHost(dst)
	}
	return err
}

// zero clears the aligned middle of dst, and copies zeros to the bytes around it.
func (b *batch) zero(dst driver.Span) error {
	head := min(roundUp(dst.Off, clearAlignment)-dst.Off, dst.Len)
	tail := (dst.Len - head) % clearAlignment
	if head+tail > 0 {
		zeros, err := b.reserve(clearAlignment)
		if err != nil {
			return err
		}
		clear(zeros.Bytes())
		for _, edge := range []driver.Span{dst.Sub(0, head), dst.Sub(dst.Len-tail, tail)} {
			if edge.Len > 0 {
				b.copy(edge, zeros)
			}
		}
	}
	if middle := dst.Len - head - tail; middle > 0 {
		b.encoder.ClearBuffer(bufferOf(dst), uint64(dst.Off+head), uint64(middle))
		b.barrier(dst)
	}
	return nil
}

// repeat copies a run of the pattern to the start of dst, then doubles it there.
func (b *batch) repeat(dst driver.Span, pattern []byte) error {
	seed, err := b.reserve(min(max(seedBytes/len(pattern), 1)*len(pattern), dst.Len))
	if err != nil {
		return err
	}
	run := seed.Bytes()
	for n := copy(run, pattern); n < len(run); {
		n += copy(run[n:], run[:n])
	}
	b.copy(dst.Sub(0, seed.Len), seed)
	for done := seed.Len; done < dst.Len; done *= 2 {
		n := min(done, dst.Len-done)
		b.copy(dst.Sub(done, n), dst.Sub(0, n))
	}
	return nil
}
