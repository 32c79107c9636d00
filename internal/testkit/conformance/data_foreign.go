package conformance

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func foreignChecks() []check {
	return []check{
		{name: "ImportedMemoryIsReleasedOnce", run: importedMemoryIsReleasedOnce, needs: devctx.ForeignMemory, once: true},
		{name: "OverlappingImportsAreOrdered", run: overlappingImportsAreOrdered, needs: devctx.ForeignMemory},
		{name: "BadImportsAreRefused", run: badImportsAreRefused, needs: devctx.ForeignMemory, once: true},
		{name: "ExportWaitsAndOutlivesFree", run: exportWaitsAndOutlivesFree, needs: devctx.ForeignMemory},
		{name: "LeaseOutlivesClose", run: leaseOutlivesClose, needs: devctx.ForeignMemory, once: true},
		{name: "CopyAcrossIsOrderedOnBothDevices", run: copyAcrossIsOrderedOnBothDevices},
		{name: "CopyAcrossWaitsOnTheDevice", run: copyAcrossWaitsOnTheDevice, needs: devctx.RawStream},
		{name: "CopyAcrossLargerThanStaging", run: copyAcrossLargerThanStaging, once: true},
		{name: "WhatADeviceLacksIsUnsupported", run: whatADeviceLacksIsUnsupported, once: true},
	}
}

// asAnotherLibrary calls the CUDA driver directly, with the device current.
func (e *env) asAnotherLibrary(calls func(*cu.API) error) {
	e.Helper()
	pinned := testdev.Must(e.dev.Pin())(e)
	defer pinned.Close()
	e.succeeds(calls(testdev.Must(cu.Load())(e)))
}

// foreignBytes is a copy of data in device memory that the check's device did not allocate.
func (e *env) foreignBytes(data []byte) (pointer uintptr, release func(), releases *atomic.Int32) {
	e.Helper()
	releases = new(atomic.Int32)
	e.asAnotherLibrary(func(api *cu.API) (err error) {
		if pointer, err = api.Alloc(len(data)); err != nil {
			return err
		}
		release = func() {
			releases.Add(1)
			if err := api.Free(pointer); err != nil {
				e.Error(err)
			}
		}
		const legacyStream = 0 // which carries the end of a pageable upload
		return errors.Join(api.UploadPageable(pointer, data), api.Sync(legacyStream))
	})
	return pointer, release, releases
}

func importedMemoryIsReleasedOnce(e *env) {
	ctx, tools, data := e.Context(), e.toolbox(), noiseBytes(1000, 1)
	pointer, release, releases := e.foreignBytes(data)
	imported := testdev.Must(ops.Import[byte](e.dev, pointer, len(data), release))(e)
	tail := testdev.Must(imported.Slice(900, 1000))(e)
	imported.Free()
	if e.idleStats(); releases.Load() != 0 {
		e.Fatal("released under a live slice")
	}
	f := ops.Then(tools.lag(5*time.Millisecond), tail.Download()).Submit(ctx, e.dev)
	tail.Free()
	e.wantBytes("the import", testdev.Must(f.Await(ctx))(e), data[900:])
	if e.idleStats(); releases.Load() != 1 {
		e.Errorf("released %d times after the last Free", releases.Load())
	}

	pointer, release, releasesAtClose := e.foreignBytes(data)
	unfreed := testdev.Must(ops.Import[byte](e.dev, pointer, len(data), release))(e)
	e.succeeds(e.dev.Close())
	unfreed.Free()
	if releases.Load() != 1 || releasesAtClose.Load() != 1 {
		e.Errorf("after Close the imports were released %d and %d times", releases.Load(), releasesAtClose.Load())
	}
}

func overlappingImportsAreOrdered(e *env) {
	tools, writer := e.toolbox(), e.newStream()
	imported := func(pointer uintptr, lo, hi int) *ops.Buffer[uint32] {
		b := testdev.Must(ops.Import[uint32](e.dev, pointer+uintptr(4*lo), hi-lo, nil))(e)
		e.Cleanup(b.Free)
		return b
	}
	wantOrdered := func(written, read *ops.Buffer[uint32], value uint32) {
		e.Helper()
		ops.Seq(tools.lag(5*time.Millisecond), written.Fill(value)).Submit(e.Context(), writer)
		wantContents(e, read, repeated(value, read.Len()))
	}
	pointer, release, _ := e.foreignBytes(make([]byte, 4*blockWords))
	e.Cleanup(testdev.Must(ops.Import[byte](e.dev, pointer, 1, release))(e).Free)
	wantOrdered(imported(pointer, 0, 64), imported(pointer, 0, 64), 1)
	wantOrdered(imported(pointer, 0, 64), imported(pointer, 32, 128).Range(0, 32), 2)

	x := zeros[uint32](e, blockWords)
	lease := testdev.Must(x.Range(64, 128).Export(e.Context()))(e)
	defer lease.Release()
	wantOrdered(x, imported(lease.Pointer(), 0, 64), 3)
	wantOrdered(imported(lease.Pointer(), 0, 64), x.Range(64, 128), 4)
}

func badImportsAreRefused(e *env) {
	pointer, release, releases := e.foreignBytes(make([]byte, 1024))
	for _, bad := range []struct {
		pointer uintptr
		n       int
	}{{0, 1}, {4096, 1}, {pointer + 1, 1}, {pointer, 0}, {pointer, -1}, {pointer, 1 << 30}} {
		e.fails(testdev.ErrOf(ops.Import[uint32](e.dev, bad.pointer, bad.n, release)), devctx.ErrInvalid)
	}
	if e.wantBuffers(0); releases.Load() != 0 {
		e.Fatal("a refused import was released")
	}
	wantContents(e, testdev.Must(ops.Import[uint32](e.dev, pointer+8, 254, release))(e), make([]uint32, 254))
}

func (e *env) wantLeased(lease *ops.Lease, want []byte) {
	e.Helper()
	got := make([]byte, lease.Size())
	e.asAnotherLibrary(func(api *cu.API) error { return api.DownloadPageable(got, lease.Pointer()) })
	e.wantBytes("the lease", got, want)
}

func exportWaitsAndOutlivesFree(e *env) {
	tools, data := e.toolbox(), noiseBytes(4*blockWords, 1)
	e.churn(blockWords)
	x, untouched := zeros[byte](e, len(data)), zeros[byte](e, len(data))
	tail := testdev.Must(x.Slice(24, len(data)))(e)
	ops.Seq(tools.lag(10*time.Millisecond), x.Upload(data)).Submit(e.Context(), e.newStream())
	lease := testdev.Must(tail.Export(e.Context()))(e)
	defer lease.Release()
	e.wantLeased(lease, data[24:])

	ofZeros := testdev.Must(untouched.Export(e.Context()))(e)
	e.wantLeased(ofZeros, make([]byte, len(data)))
	ofZeros.Release()
	ofZeros.Release()

	x.Free()
	tail.Free()
	e.churn(blockWords)
	e.wantLeased(lease, data[24:])
	e.wantBuffers(2)
	if lease.Release(); lease.Pointer() != 0 || lease.Size() != 0 {
		e.Errorf("a released lease has %d bytes at %#x", lease.Size(), lease.Pointer())
	}
	e.wantBuffers(1)
	e.fails(testdev.ErrOf(x.Export(e.Context())), ops.ErrFreed)
}

func leaseOutlivesClose(e *env) {
	data := noiseBytes(4*blockWords, 1)
	lender, lease := e.dev, testdev.Must(bufferWith(e, data).Export(e.Context()))(e)
	defer lease.Release()
	e.reopen()
	e.churn(blockWords)
	e.wantLeased(lease, data)

	borrowed := testdev.Must(ops.Import[byte](e.dev, lease.Pointer(), lease.Size(), lease.Release))(e)
	wantContents(e, borrowed, data)
	if n := lender.Stats().Buffers; n != 1 {
		e.Errorf("the closed device has %d buffers under lease, want 1", n)
	}
	borrowed.Free()
	if e.idleStats(); lender.Stats().Buffers != 0 {
		e.Error("the closed device kept its buffer past the lease")
	}
}

// Each copy is submitted while the one before it, in the other direction, is still in flight.
func copyAcrossIsOrderedOnBothDevices(e *env) {
	ctx, other := e.Context(), e.open()
	tools, want := e.toolbox(), noise(blockWords, 1)
	here, there := bufferWith(e, want), testdev.Must(ops.Alloc[uint32](other, blockWords))(e)
	defer there.Free()
	var futures []*voidFuture
	for round := range uint32(20) {
		want = afterAffine(want, 3, round)
		futures = append(futures,
			tools.slowAffine(here, 3, round, 200*time.Microsecond).Submit(ctx, e.dev),
			ops.CopyAcross(there, here).Submit(ctx, other),
			here.Fill(0xbad).Submit(ctx, e.dev),
			ops.CopyAcross(here, there).Submit(ctx, e.dev),
			there.Fill(0xbad).Submit(ctx, other))
	}
	e.succeeds(other.Close())
	e.allSucceed(futures...)
	wantContents(e, here, want)
}

func copyAcrossWaitsOnTheDevice(e *env) {
	ctx, other := e.Context(), e.open()
	src, dst := zeros[uint32](e, blockWords), testdev.Must(ops.Alloc[uint32](other, blockWords))(e)
	defer dst.Free()
	across, writer, copier := ops.CopyAcross(dst, src), e.newStream(), testdev.Must(other.NewStream(0))(e)
	e.allSucceed(across.Submit(ctx, copier), src.Fill(1).Submit(ctx, writer))
	wantContents(e, dst, make([]uint32, blockWords))

	p := e.newPlug(e.dev)
	write := ops.Seq(p, src.Fill(2)).Submit(ctx, writer)
	copied := across.Submit(ctx, copier)
	e.stayPending("a copy behind a write", copied)
	p.pull()
	e.allSucceed(write, copied)
	wantContents(e, dst, repeated[uint32](2, blockWords))

	e.perform(src.Fill(3))
	p = e.newPlug(other)
	copied = ops.Seq(p, across).Submit(ctx, copier)
	write = src.Fill(4).Submit(ctx, writer)
	e.stayPending("a write behind a copy", write)
	p.pull()
	e.allSucceed(write, copied)
	wantContents(e, dst, repeated[uint32](3, blockWords))
}

func copyAcrossLargerThanStaging(e *env) {
	data, cpu := noiseBytes(20<<20+4, 1), testdev.Open(e, "cpu")
	hops := []*devctx.Device{cpu, e.open(), cpu, e.open(devctx.WithStagingBytes(8 << 20)), cpu, e.dev}
	last := bufferWith(e, data)
	for _, dev := range hops {
		next := testdev.Must(ops.Alloc[byte](dev, len(data)))(e)
		copied := ops.CopyAcross(next, last).Submit(e.Context(), dev)
		last.Fill(0).Submit(e.Context(), last.Device())
		last.Free()
		e.allSucceed(copied)
		last = next
	}
	e.wantBytes("the last copy", resultOf(e, last.Download()), data)
	last.Free()
	e.wantBuffers(0)
}

func whatADeviceLacksIsUnsupported(e *env) {
	ctx, x := e.Context(), zeros[uint32](e, 1)
	e.kernel(e.dev, "empty")
	inSession := func(fn func(*ops.Session) error) error { return e.attempt(sessionOp(fn, x)) }
	for feature, use := range map[devctx.Feature]func() []error{
		devctx.NativeModules: func() []error {
			return []error{
				e.loadError(ops.Source{PTX: kernels.PTX}), e.loadError(ops.Source{Binary: kernels.Fatbin}),
				testdev.ErrOf(ops.Global[uint32](e.modules[e.dev], "counter")),
			}
		},
		devctx.RuntimeCompilation: func() []error { return []error{e.loadError(ops.Source{CUDA: kernels.CUDA})} },
		devctx.WGSL:               func() []error { return []error{e.loadError(ops.Source{WGSL: "@compute @workgroup_size(1) fn f() {}"})} },
		devctx.GoKernels: func() []error {
			return []error{
				e.loadError(ops.Source{Go: kernels.Go}),
				inSession(func(s *ops.Session) error { return testdev.ErrOf(ops.Elements(s, x)) }),
			}
		},
		devctx.Sessions: func() []error { return []error{inSession(func(*ops.Session) error { return nil })} },
		devctx.RawStream: func() []error {
			return []error{
				inSession(func(s *ops.Session) error { return testdev.ErrOf(s.Stream()) }),
				inSession(func(s *ops.Session) error { return testdev.ErrOf(s.Pointer(x, 4)) }),
			}
		},
		devctx.ForeignMemory: func() []error {
			return []error{testdev.ErrOf(x.Export(ctx)), testdev.ErrOf(ops.Import[uint32](e.dev, 4096, 1, nil))}
		},
		devctx.Timing:      func() []error { return []error{e.attempt(ops.Timed(x.Fill(1)))} },
		devctx.Graphs:      func() []error { return []error{testdev.ErrOf(graph.Capture(e.dev, x.Fill(1)))} },
		devctx.HostBuffers: func() []error { return []error{testdev.ErrOf(ops.AllocHost[uint32](e.dev, 1))} },
	} {
		if e.dev.Supports(feature) {
			continue
		}
		for i, err := range use() {
			if !errors.Is(err, errors.ErrUnsupported) {
				e.Errorf("use %d of %s gave %v", i, feature, err)
			}
		}
	}
	wantContents(e, x, []uint32{0})
	e.wantBuffers(1)
}
