package conformance

import (
	"math"
	"runtime"
	"slices"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func allocChecks() []check {
	return []check{
		{name: "FreshBuffersAreZero", run: freshBuffersAreZero, once: true},
		{name: "UnzeroedBuffersSkipZeroing", run: unzeroedBuffersSkipZeroing, once: true},
		{name: "MemoryLimitCapsBuffers", run: memoryLimitCapsBuffers, once: true},
		{name: "OutOfMemoryLeavesTheDeviceUsable", run: outOfMemoryLeavesTheDeviceUsable, once: true},
		{name: "StatsCountMemoryAndTrimReturnsIt", run: statsCountMemoryAndTrimReturnsIt, once: true},
		{name: "DroppedBuffersMakeRoom", run: droppedBuffersMakeRoom, once: true},
		{name: "DroppedStreamsAndModulesAreCollected", run: droppedStreamsAndModulesAreCollected, once: true},
		{name: "DroppedHandlesAreCollected", run: droppedHandlesAreCollected, once: true},
	}
}

func freshBuffersAreZero(e *env) {
	tools := e.toolbox()
	for _, n := range []int{1, 3, blockWords, 100_001} {
		zero := make([]uint32, n)
		e.churn(n)
		read, cloned, computed, touched := zeros[uint32](e, n), zeros[uint32](e, n), zeros[uint32](e, n), zeros[uint32](e, n)
		wantContents(e, read, zero)
		wantContents(e, resultOf(e, cloned.Clone()), zero)
		e.perform(tools.affine(computed, 5, 1))
		wantContents(e, computed, repeated[uint32](1, n))
		e.perform(testdev.Must(touched.Slice(0, 1))(e).Fill(9))
		wantContents(e, touched, slices.Concat([]uint32{9}, zero[1:]))

		hostWith(e, noise(n, 1)).Free()
		wantHostContents(e, testdev.Must(ops.AllocHost[uint32](e.dev, n))(e), zero)
	}
}

func unzeroedBuffersSkipZeroing(e *env) {
	e.churn(blockWords)
	x := testdev.Must(ops.AllocUnzeroed[uint32](e.dev, blockWords))(e)
	// Only the cpu device promises what such memory holds: never zeros.
	if stale := resultOf(e, x.Download()); e.dev.Supports(devctx.GoKernels) && slices.Max(stale) == 0 {
		e.Error("the buffer was zeroed")
	}
	e.perform(x.Upload(noise(blockWords, 1)))
	wantContents(e, x, noise(blockWords, 1))
}

func memoryLimitCapsBuffers(e *env) {
	const limit = 1 << 20
	e.reopen(devctx.WithMemoryLimit(limit))
	most, rest := zeros[byte](e, limit-16), zeros[byte](e, 16)
	e.fails(testdev.ErrOf(ops.Alloc[byte](e.dev, 1)), devctx.ErrOutOfMemory, "limit is 1048576")
	e.fails(e.attempt(rest.Fill(1), most.Clone()), devctx.ErrOutOfMemory, "clone")
	wantContents(e, rest, make([]byte, 16))

	most.Free()
	wantContents(e, resultOf(e, ops.Then(rest.Fill(2), rest.Clone())), repeated[byte](2, 16))
	e.succeeds(testdev.ErrOf(ops.Alloc[byte](e.dev, limit-32)))
}

func outOfMemoryLeavesTheDeviceUsable(e *env) {
	x := bufferWith(e, noise(blockWords, 1))
	tooMuch := int(max(2*e.dev.Info().MemoryBytes, 1<<40))
	e.fails(testdev.ErrOf(ops.Alloc[byte](e.dev, tooMuch)), devctx.ErrOutOfMemory)
	e.fails(testdev.ErrOf(ops.Alloc[uint64](e.dev, math.MaxInt)), devctx.ErrOutOfMemory)
	e.fails(testdev.ErrOf(ops.AllocHost[uint64](e.dev, math.MaxInt)), devctx.ErrOutOfMemory)
	e.fails(testdev.ErrOf(ops.Alloc[byte](e.dev, -1)), devctx.ErrInvalid, "-1")
	e.wantBuffers(1)
	wantContents(e, resultOf(e, x.Clone()), noise(blockWords, 1))
}

func statsCountMemoryAndTrimReturnsIt(e *env) {
	const deviceBytes, hostBytes = 32 << 20, 1 << 20
	x, h := zeros[byte](e, deviceBytes), hostWith(e, make([]byte, hostBytes))
	part := testdev.Must(x.Slice(0, hostBytes))(e)
	e.perform(ops.Copy(part, h), ops.Copy(part, h), ops.Copy(h, part))
	x.Free()
	if s := e.idleStats(); s.Buffers != 1 || s.DeviceBytes != deviceBytes || s.ReservedBytes < deviceBytes ||
		s.HostBuffers != 1 || s.HostBytes != hostBytes || s.PinnedBytes < hostBytes ||
		s.BytesUploaded != 2*hostBytes || s.BytesDownloaded != hostBytes {
		e.Errorf("in use: %+v", s)
	}

	part.Free()
	h.Free()
	pooled := !e.dev.Supports(devctx.WGSL) // WebGPU does not report its spare memory
	if s := e.idleStats(); s.DeviceBytes != 0 || s.HostBytes != 0 || s.PinnedBytes < hostBytes ||
		(pooled && s.ReservedBytes < deviceBytes) {
		e.Errorf("freed, and kept for reuse: %+v", s)
	}

	e.succeeds(e.dev.Trim())
	if s := e.idleStats(); s.ReservedBytes >= deviceBytes || s.PinnedBytes != 0 {
		e.Errorf("trimmed: %+v", s)
	}
	kept := bufferWith(e, noise(blockWords, 1))
	e.succeeds(e.dev.Trim())
	wantContents(e, kept, noise(blockWords, 1))
}

func droppedHandlesAreCollected(e *env) {
	data := noise(blockWords, 1)
	freed := testdev.Must(ops.Alloc[uint32](e.dev, blockWords))(e)
	freed.Free()
	kept := func() *ops.Buffer[uint32] {
		dropped := testdev.Must(ops.Alloc[uint32](e.dev, blockWords))(e)
		e.perform(dropped.Upload(data))
		e.succeeds(testdev.ErrOf(ops.Alloc[uint32](e.dev, blockWords)))
		e.succeeds(testdev.ErrOf(ops.AllocHost[uint32](e.dev, blockWords)))
		e.succeeds(testdev.ErrOf(graph.Capture(e.dev, ops.Seq())))
		return testdev.Must(dropped.Retain())(e)
	}()
	e.pollUntil("four handles are collected", func() bool {
		runtime.GC()
		s := e.idleStats()
		return s.Collected >= 4 && s.Buffers <= 1 && s.HostBuffers == 0 && s.Graphs == 0
	})
	e.churn(blockWords)
	wantContents(e, kept, data)
	if s := e.idleStats(); s.Collected != 4 {
		e.Errorf("%d handles were collected, want 4", s.Collected)
	}
	kept.Free()
}

func droppedBuffersMakeRoom(e *env) {
	const size = 1 << 16
	e.reopen(devctx.WithMemoryLimit(3 * size))
	kept := zeros[byte](e, size)
	for _, alloc := range []func() (*ops.Buffer[byte], error){
		func() (*ops.Buffer[byte], error) { return ops.Alloc[byte](e.dev, size) },
		func() (*ops.Buffer[byte], error) { return ops.AllocWait[byte](e.patiently(), e.dev, size) },
		func() (*ops.Buffer[byte], error) { return kept.Clone().Run(e.Context(), e.dev) },
	} {
		for range 6 {
			e.succeeds(testdev.ErrOf(alloc()))
		}
	}
	e.pollUntil("the last of them are collected", func() bool {
		runtime.GC()
		return e.idleStats().Buffers == 1
	})
}

func droppedStreamsAndModulesAreCollected(e *env) {
	e.reopen()
	kernel := testdev.Must(e.dropModule().Kernel("empty"))(e)
	lanes := e.dev.Stats().Lanes
	for round := range uint64(3) {
		e.succeeds(testdev.ErrOf(e.dev.NewStream(0)))
		e.dropModule()
		e.pollUntil("the stream and the module are collected", func() bool {
			runtime.GC()
			s := e.idleStats()
			return s.Collected == 2*(round+1) && s.Modules == 1
		})
		e.idleStats()
	}
	if now := e.dev.Stats().Lanes; now != lanes+1 {
		e.Errorf("three dropped streams took %d lanes", now-lanes)
	}
	e.perform(kernel.Launch(oneBlock)) // a kernel keeps its module
}

// dropModule loads the shared kernels, and leaves the module to the collector.
func (e *env) dropModule() *ops.Module {
	e.Helper()
	return testdev.Must(ops.Load(e.Context(), e.dev, e.subject.Source))(e)
}
