package blas_test

import (
	_ "embed"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/blas"
	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

//go:embed testdata/cublas.c
var imitationSource string

// An imitation is a stand-in for cuBLAS, beside that for the driver.
type imitation struct {
	*standin.Driver
	handles       func() int32
	lastWorkspace func() uintptr
	failNext      func(status int32)
}

func imitate(t *testing.T) *imitation {
	t.Helper()
	lib, path := &imitation{Driver: standin.Install(t)}, filepath.Join(t.TempDir(), "libcublas.so")
	standin.Compile(t, imitationSource, "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", path)
	t.Setenv("GPUASYNC_LIBCUBLAS", path)
	bind(t, testdev.Must(testdev.Must(cudaffi.Load())(t).OpenLibrary("cublas"))(t), map[string]any{
		"standin_handles": &lib.handles, "standin_last_workspace": &lib.lastWorkspace, "standin_fail_next": &lib.failNext,
	})
	return lib
}

func bind(t *testing.T, library interface{ Symbol(string) (uintptr, error) }, functions map[string]any) {
	t.Helper()
	for name, function := range functions {
		purego.RegisterFunc(function, testdev.Must(library.Symbol(name))(t))
	}
}

var small = blas.Shape{M: 2, N: 3, K: 4}

func TestTheCallsToCublas(t *testing.T) {
	imitate(t)
	tryTypes(t, testdev.Open(t, "cuda"), false)
}

func TestGraphsShareAHandleButNoWorkspace(t *testing.T) {
	lib := imitate(t)
	for range 2 {
		dev := testdev.Open(t, "cuda", devctx.WithLanes(1))
		r := newTrial(t, dev, float32s, small, 0)
		before, seen := dev.Stats().DeviceBytes, map[uintptr]bool{0: true}
		for range 10 {
			t.Cleanup(testdev.Must(graph.Capture(dev, r.gemm))(t).Close)
			if seen[lib.lastWorkspace()] {
				t.Errorf("a graph has the workspace %#x, which is not its own", lib.lastWorkspace())
			}
			seen[lib.lastWorkspace()] = true
		}
		if grew := dev.Stats().DeviceBytes - before; grew != 40<<20 {
			t.Errorf("ten graphs took %d bytes", grew)
		}
		if err := r.attempt(nil, 0); err != nil || seen[lib.lastWorkspace()] {
			t.Errorf("the lane's product gave %v, with the workspace %#x", err, lib.lastWorkspace())
		}
		if err := dev.Close(); err != nil || lib.handles() != 1 || lib.ContextRefs(0) == 0 {
			t.Errorf("Close gave %v, leaving %d handles and %d references to their context", err, lib.handles(), lib.ContextRefs(0))
		}
	}
}

func TestManyStreamsShareAFewHandles(t *testing.T) {
	const handleBytes, mostHandles = 64 << 20, 4
	lib := imitate(t)
	dev := testdev.Open(t, "cuda")
	var all sync.WaitGroup
	var products []func()
	for range 16 {
		r, stream := newTrial(t, dev, float32s, small, 0), testdev.Must(dev.NewStream(0))(t)
		defer stream.Close()
		products = append(products, func() {
			if _, err := r.gemm.Run(t.Context(), stream); err != nil {
				t.Error(err)
			}
		})
	}
	before := dev.Stats()
	for _, product := range products {
		all.Go(product)
	}
	all.Wait()
	if err := dev.Trim(); err != nil {
		t.Fatal(err)
	}
	after, handles := dev.Stats(), int64(lib.handles())
	if handles > mostHandles || after.DeviceBytes != before.DeviceBytes || after.ReservedBytes-before.ReservedBytes != handles*handleBytes {
		t.Errorf("with %d handles, the counts went from %+v to %+v", handles, before, after)
	}
}

func TestFailuresOfCublas(t *testing.T) {
	lib := imitate(t)
	r := newTrial(t, testdev.Open(t, "cuda"), float32s, small, 0)
	for _, call := range []string{"making a handle", "a product"} {
		trims := lib.Calls("cuMemPoolTrimTo")
		lib.failNext(3)
		if err := r.attempt(nil, 0); err != nil || lib.Calls("cuMemPoolTrimTo") == trims {
			t.Errorf("when %s ran out of memory, the spare was not given back, or the retry failed: %v", call, err)
		}
	}
	lib.failNext(7)
	testdev.WantError(t, r.attempt(nil, 0), devctx.ErrDriver, "cublasGemmEx: CUBLAS_STATUS_INVALID_VALUE")

	for limit, lacking := range map[int64]string{1 << 20: "a handle", 65 << 20: "a workspace"} {
		limited := newTrial(t, testdev.Open(t, "cuda", devctx.WithMemoryLimit(limit)), float32s, small, 0)
		testdev.WantError(t, limited.attempt(nil, 0), devctx.ErrOutOfMemory, lacking, "limit")
	}

	t.Setenv("GPUASYNC_LIBCUBLAS", filepath.Join(t.TempDir(), "absent"))
	testdev.WantError(t, newTrial(t, testdev.Open(t, "cuda"), float32s, small, 0).attempt(nil, 0), cudaffi.ErrNoLibrary, "absent")
}

// The driver is asked, since the device only estimates what cuBLAS allocates.
func TestTheMemoryOfManyGraphs(t *testing.T) {
	if !strings.HasPrefix(testdev.Name(), "cuda") {
		t.Skip("needs a GPU")
	}
	dev := open(t)
	var memoryInfo func(free, total *uint64) cudaffi.Code
	bind(t, testdev.Must(cudaffi.Load())(t), map[string]any{"cuMemGetInfo_v2": &memoryInfo})
	free := func() int64 { return testdev.Must(freeMemory(memoryInfo).Run(t.Context(), dev))(t) }

	r := newTrial(t, dev, float32s, blas.Shape{M: 64, N: 64, K: 512}, 0)
	capture := func() {
		g := testdev.Must(graph.Capture(dev, r.gemm))(t)
		t.Cleanup(g.Close)
		if err := r.attempt(g, 0); err != nil {
			t.Fatal(err)
		}
	}
	capture()
	const graphs = 28
	before := free()
	for range graphs {
		capture()
	}
	took := (before - free()) >> 20
	if t.Logf("%d graphs took %d MiB", graphs, took); took > 8*graphs {
		t.Error("that is over 8 MiB each")
	}
}

func freeMemory(memoryInfo func(free, total *uint64) cudaffi.Code) ops.Op[int64] {
	return ops.Raw("free memory", func(*ops.Session) (int64, error) {
		var free, total uint64
		if code := memoryInfo(&free, &total); code != 0 {
			return 0, code
		}
		return int64(free), nil
	})
}
