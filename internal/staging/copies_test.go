package staging

import (
	"bytes"
	"testing"

	"github.com/gpuasync/gpuasync/internal/driver"
)

type lateBytes []byte

func (b lateBytes) Bytes() []byte { return b }

func TestADownloadToANilSliceIsDiscarded(t *testing.T) {
	pool, want, kept := New(SlabBytes, pinBytes, atOnce), []byte{1, 2, 3, 4}, make(lateBytes, 4)
	span := driver.Span{Len: len(want)}
	transfers := []Transfer{{Span: span, Late: lateBytes(nil)}, {Span: span, Late: kept}}
	var c Copies
	c.Lay(pool, transfers)
	if err := c.Acquire(t.Context(), pool, false); err != nil {
		t.Fatal(err)
	}
	defer c.Release()
	c.lease.Write(transfers[1].off, want)
	if err := c.Deliver(); err != nil || !bytes.Equal(kept, want) {
		t.Errorf("the download after it has %v, %v", kept, err)
	}
}
