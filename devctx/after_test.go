package devctx_test

import (
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func TestAfterAnAdoptedStreamLeavesItsHandleAlone(t *testing.T) {
	for _, closed := range []bool{false, true} {
		o := newOwner(t)
		s, x := o.adopt(), testdev.Must(ops.Alloc[uint32](o.dev, 1))(t)
		earlier := stayPending(t, o.Driver, ops.Seq(), s)
		endCapture := func() {}
		if closed {
			ok(t, s.Close())
		} else {
			endCapture = o.capture()
		}
		other := testdev.Must(o.dev.NewStream(0))(t)
		ok(t, testdev.ErrOf(x.Fill(1).After(earlier).Run(t.Context(), other)))
		if awaited := o.Awaited(other.Handle()); awaited != o.handle {
			t.Errorf("closed: %t; the op waited for an event of %#x, want %#x", closed, awaited, o.handle)
		}
		endCapture()
		o.Fail("cuStreamQuery", 700, 0, 1) // nothing else would end the op whose signal was lost
		wantError(t, o.dev.Close(), devctx.ErrDeviceLost)
	}
}
