package devctx_test

import (
	"context"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// asAnotherLibrary calls the driver with the device current.
func asAnotherLibrary(t *testing.T, dev *devctx.Device, calls func(*cu.API) error) {
	t.Helper()
	pinned := testdev.Must(dev.Pin())(t)
	defer pinned.Close()
	ok(t, calls(testdev.Must(cu.Load())(t)))
}

func TestImportsAreOrderedWhereTheyOverlap(t *testing.T) {
	drv := standin.Install(t)
	dev := testdev.Open(t, "cuda")
	own := testdev.Must(ops.Alloc[uint32](dev, 64))(t)
	defer own.Free()
	lease := testdev.Must(own.Export(t.Context()))(t)
	defer lease.Release()
	var foreign uintptr
	asAnotherLibrary(t, dev, func(api *cu.API) (err error) {
		foreign, err = api.Alloc(4 * 64)
		return err
	})
	imported := func(base uintptr, lo, hi int) *ops.Buffer[uint32] {
		b := testdev.Must(ops.Import[uint32](dev, base+uintptr(4*lo), hi-lo, nil))(t)
		t.Cleanup(b.Free)
		return b
	}
	writer, reader := testdev.Must(dev.NewStream(0))(t), testdev.Must(dev.NewStream(0))(t)
	defer writer.Close()
	defer reader.Close()

	for name, c := range map[string]struct {
		first, second *ops.Buffer[uint32]
		overlap       bool
	}{
		"one address":        {imported(foreign, 0, 32), imported(foreign, 0, 32), true},
		"overlapping":        {imported(foreign, 0, 32), imported(foreign, 31, 63), true},
		"side by side":       {imported(foreign, 0, 32), imported(foreign, 32, 64), false},
		"owner, then import": {own.Range(0, 32), imported(lease.Pointer(), 16, 48), true},
		"import, then owner": {imported(lease.Pointer(), 16, 48), own.Range(0, 32), true},
	} {
		// With its signal lost, the first op looks unfinished until the writer's next op.
		drv.Fail("cuStreamWriteValue64_v2", 0, 0, 1)
		c.first.Fill(1).Submit(context.Background(), writer)
		before := drv.Calls("cuStreamWaitEvent")
		c.second.Fill(2).Submit(context.Background(), reader)
		waited := drv.Calls("cuStreamWaitEvent") > before
		testdev.Must(nothing("signal").Run(t.Context(), writer))(t)
		ok(t, dev.WaitIdle(t.Context()))
		if waited != c.overlap {
			t.Errorf("%s: the second op waited for the first: %t", name, waited)
		}
		if err := testdev.ErrOf(ops.Copy(c.first, c.second).Run(t.Context(), dev)); c.overlap {
			wantError(t, err, devctx.ErrInvalid, "overlap")
		} else {
			ok(t, err)
		}
	}
	wantError(t, testdev.ErrOf(ops.Import[[4]float32](dev, foreign+8, 1, nil)), devctx.ErrInvalid, "not aligned")
}
