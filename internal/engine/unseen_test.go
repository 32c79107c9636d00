package engine_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/cpu"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

var staticWords = []uint32{1, 2, 3, 4} // in the data segment, at a low address

func TestUploadOfAGlobalBesideALargeDownload(t *testing.T) {
	dev, _ := gputest.Open(t)
	const n = 8 << 20
	big, small := testdev.Must(ops.Alloc[uint32](dev, n))(t), testdev.Must(ops.Alloc[uint32](dev, 4))(t)
	defer big.Free()
	defer small.Free()
	proceed := make(chan struct{})
	wait := ops.Raw("wait", func(*ops.Session) (ops.Void, error) { <-proceed; return ops.Void{}, nil })
	pending := ops.Seq(wait, big.DownloadTo(make([]uint32, n))).Submit(t.Context(), dev)
	testdev.Must(small.Upload(staticWords).Run(t.Context(), dev))(t)
	close(proceed)
	testdev.Must(pending.Await(t.Context()))(t)
}

func TestAFailureSpoilsOpsOfItsOwnBatch(t *testing.T) {
	var fills atomic.Int32
	var armed atomic.Bool
	entered, proceed := make(chan struct{}), make(chan struct{})
	r := hookedRig(t, cpu.Provider{}, func(call string) error {
		if call != "Stream.Fill" || !armed.Load() {
			return nil
		}
		switch fills.Add(1) {
		case 1:
			close(entered)
			<-proceed
		case 2:
			return errInjected
		}
		return nil
	})
	x, other, stream := r.words(1), r.words(1), r.stream()
	defer x.Free()
	defer other.Free()
	r.ok(run(r, ops.Seq(x.Fill(1), other.Fill(1))))
	armed.Store(true)
	var callers sync.WaitGroup
	callers.Go(func() { other.Fill(2).Submit(r.ctx, stream) })
	<-entered
	callers.Go(func() { x.Fill(2).Submit(r.ctx, stream) }) // fails in the provider, and is dropped
	r.eventually("the fill is queued", func() bool { return r.engine().Queued() > 0 })
	queued := r.engine().Queued()
	callers.Go(func() {
		if got, err := x.Download().Run(r.ctx, stream); err == nil {
			t.Errorf("after a failed Fill(2) the download gave %v and no error", got)
		}
	})
	r.eventually("the download is queued", func() bool { return r.engine().Queued() > queued })
	close(proceed)
	callers.Wait()
}

func TestAFailedDownloadIsNotUploaded(t *testing.T) {
	r := cpuRig(t)
	x, y, h := r.words(1), r.words(1), []uint32{7}
	defer x.Free()
	defer y.Free()
	x.Upload([]uint32{1, 2}).Submit(r.ctx, r.dev)
	<-x.DownloadTo(h).Submit(r.ctx, r.dev).Done() // on CUDA it has failed when Submit returns
	y.Upload(h).Submit(r.ctx, r.dev)
	if got, err := y.Download().Run(r.ctx, r.dev); err == nil {
		t.Errorf("got %v and no error", got)
	}
}

func TestARefusedOpsDownloadsAreNotUploaded(t *testing.T) {
	r := cpuRig(t)
	x, y := r.words(1), r.words(1)
	defer x.Free()
	defer y.Free()
	for name, refused := range map[string]func(h []uint32) ops.Op[ops.Void]{
		"a download behind the bad step": func(h []uint32) ops.Op[ops.Void] { return ops.Seq(x.Upload(nil), x.DownloadTo(h[:1])) },
		"a download of the wrong length": func(h []uint32) ops.Op[ops.Void] { return x.DownloadTo(h) },
		"a download of no buffer":        func(h []uint32) ops.Op[ops.Void] { return new(ops.Buffer[uint32]).DownloadTo(h) },
	} {
		h := []uint32{7, 7}
		refused(h).Submit(r.ctx, r.dev)
		if _, err := y.Upload(h[:1]).Run(r.ctx, r.dev); !errors.Is(err, devctx.ErrInvalid) || !errors.Is(err, ops.ErrNotStarted) {
			t.Errorf("after %s, an upload of its slice gave %v", name, err)
		}
		r.ok(run(r, y.Upload(h[:1]))) // the error has been seen
	}
}

func TestCopyAcrossLeavesItsSourceSpoiled(t *testing.T) {
	a, _ := gputest.Open(t)
	b, _ := gputest.Open(t)
	src, dst := testdev.Must(ops.Alloc[uint32](a, 1))(t), testdev.Must(ops.Alloc[uint32](b, 1))(t)
	defer src.Free()
	defer dst.Free()
	src.Upload([]uint32{1, 2}).Submit(t.Context(), a)
	ops.CopyAcross(dst, src).Submit(t.Context(), b)
	if got, err := src.Download().Run(t.Context(), a); err == nil {
		t.Errorf("got %v, and nobody has seen an error", got)
	}
}

func TestASecondRefusalKeepsTheFirstsMark(t *testing.T) {
	r := cpuRig(t)
	x := r.words(1)
	defer x.Free()
	r.ok(run(r, x.Fill(1)))
	release := r.hold()
	x.Upload([]uint32{2, 2}).Submit(r.ctx, r.dev)
	first := x.Download().Submit(r.ctx, r.dev)
	x.Upload([]uint32{3, 3}).Submit(r.ctx, r.dev)
	release()
	if got, err := first.Await(r.ctx); err == nil {
		t.Errorf("got %v and no error", got)
	}
}

func TestCloseReportsALossOnlyIfNobodyHasSeenIt(t *testing.T) {
	for _, seen := range []bool{false, true} {
		r := cpuRig(t)
		r.hold()
		dropped := nothing.Submit(r.ctx, r.dev)
		r.cpu.Fault(nil)
		if <-dropped.Done(); seen {
			_, _ = dropped.Result()
		}
		if err := r.dev.Close(); errors.Is(err, devctx.ErrDeviceLost) == seen {
			t.Errorf("with the loss seen: %v, Close gives %v", seen, err)
		}
	}
}

func TestADownloadThatEndsWithItsDeviceSpoilsItsSlice(t *testing.T) {
	for name, c := range map[string]struct {
		before, after func(*rig)
		want          error
	}{
		"closed before": {before: func(r *rig) { r.ok(r.dev.Close()) }, want: devctx.ErrClosed},
		"lost before": {want: devctx.ErrDeviceLost, before: func(r *rig) {
			r.hold()
			dropped := nothing.Submit(r.ctx, r.dev)
			r.cpu.Fault(nil)
			<-dropped.Done()
		}},
		"given up on meanwhile": {want: devctx.ErrClosed, after: func(r *rig) {
			ended, cancel := context.WithCancel(r.ctx)
			cancel()
			_ = r.dev.Shutdown(ended)
		}},
		"lost meanwhile, and closed": {want: devctx.ErrDeviceLost, after: func(r *rig) {
			r.cpu.Fault(nil)
			_ = r.dev.Close()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r, other, h := cpuRig(t), cpuRig(t), []uint32{7}
			x, y := r.words(1), other.words(1)
			defer func() { _ = r.dev.Close(); <-engine.TargetOf(r.dev).Device.Freed() }()
			defer x.Free()
			defer y.Free()
			if c.before != nil {
				c.before(r)
			} else {
				defer r.hold()()
			}
			dropped := x.DownloadTo(h).Submit(r.ctx, r.dev)
			if c.after != nil {
				c.after(r)
			}
			<-dropped.Done()
			if err := run(other, y.Upload(h)); !errors.Is(err, c.want) || !errors.Is(err, ops.ErrNotStarted) {
				t.Errorf("an upload of the slice to another device gave %v", err)
			}
			other.ok(run(other, y.Upload(h))) // the error has been seen
		})
	}
}

func TestASliceStaysSpoiledAfterItsDeviceHasClosed(t *testing.T) {
	r, other, h := cpuRig(t), cpuRig(t), []uint32{7, 7}
	x, y := r.words(1), other.words(2)
	defer y.Free()
	x.DownloadTo(h).Submit(r.ctx, r.dev)
	x.Free()
	r.ok(r.dev.Close())
	if err := run(other, y.Upload(h)); !errors.Is(err, devctx.ErrInvalid) {
		t.Errorf("an upload of the slice to another device gave %v", err)
	}
}
