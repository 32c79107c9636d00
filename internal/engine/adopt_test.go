package engine_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/cuda"
	"github.com/gpuasync/gpuasync/internal/estimate"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func (r *rig) adopt() *devctx.Stream { return testdev.Must(r.dev.AdoptStream(r.stream().Handle()))(r) }

func TestAFullAdoptedStreamKeepsNoSubmitter(t *testing.T) {
	standin.Install(t)
	blocked, room := make(chan struct{}, 2), make(chan struct{})
	r := hookedRig(t, cuda.Provider{}, func(call string) error {
		if call == "Stream.Fill" {
			blocked <- struct{}{}
			<-room
		}
		return nil
	})
	makeRoom := sync.OnceFunc(func() { close(room) })
	defer makeRoom()

	tried := make(chan *future.Future[ops.Void], 1)
	first, stream := r.words(1).Fill(1), r.adopt()
	go func() { tried <- first.TrySubmit(r.ctx, stream) }()
	<-blocked
	ctx, cancel := context.WithCancel(r.ctx)
	go func() { <-blocked; cancel() }()
	_, err := r.words(1).Fill(2).Run(ctx, r.adopt())
	standin.WantError(t, err, context.Canceled)
	if len(tried) > 0 {
		t.Error("TrySubmit returned before its op was on the stream, so the owner's next work could pass it")
	}
	makeRoom()
	r.ok(testdev.ErrOf((<-tried).Await(r.ctx)))
}

func TestTimeBehindAnAdoptedStreamsOwnerIsNotLearned(t *testing.T) {
	standin.Install(t)
	r := hookedRig(t, cuda.Provider{}, func(string) error { return nil })
	launch, stream := r.kernel("delay").Launch(oneThread, uint64(3*estimate.Assumed)), r.adopt()
	for range 10 {
		r.ok(testdev.ErrOf(launch.Run(r.ctx, stream)))
	}
	if learned := r.engine().Expected(plan.Op[ops.Void](launch).Node()); learned > estimate.Assumed {
		t.Errorf("the op is expected to take %d ns, all of which may have been the owner's", learned)
	}
}

// An event recorded later would stand for the owner's later work too, or end up in its capture.
func TestEveryOpOnAnAdoptedStreamLeavesAnEvent(t *testing.T) {
	standin.Install(t)
	var recorded atomic.Int32
	r := hookedRig(t, cuda.Provider{}, func(call string) error {
		if call == "Stream.Record" {
			recorded.Add(1)
		}
		return nil
	})
	stream := r.adopt()
	r.ok(testdev.ErrOf(stream.Ended(r.ctx).Await(r.ctx)))
	r.ok(testdev.ErrOf(r.kernel("empty").Launch(oneThread).Submit(r.ctx, stream).Await(r.ctx)))
	if n := recorded.Load(); n != 2 {
		t.Errorf("2 ops left %d events", n)
	}
}
