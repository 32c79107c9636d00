package staging

import (
	"context"
	"errors"
	"testing"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
)

func uploadOf(host []byte) Transfer   { return Transfer{Upload: true, Host: host} }
func downloadTo(host []byte) Transfer { return Transfer{Host: host} }

func TestAnOpMayNotUploadWhatItHasDownloaded(t *testing.T) {
	b := make([]byte, 30)
	for name, c := range map[string]struct {
		transfers []Transfer
		want      error
	}{
		"upload first":     {[]Transfer{uploadOf(b), downloadTo(b)}, nil},
		"side by side":     {[]Transfer{downloadTo(b[:10]), downloadTo(b[20:]), uploadOf(b[10:20])}, nil},
		"one byte shared":  {[]Transfer{downloadTo(b[:10]), uploadOf(b[9:])}, driver.ErrInvalid},
		"joined downloads": {[]Transfer{downloadTo(b), downloadTo(b[5:6]), uploadOf(b[29:])}, driver.ErrInvalid},
	} {
		if err := CheckOrder(c.transfers); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestAnUploadFindsThePendingDownloadsIntoItsSlice(t *testing.T) {
	b := make([]byte, 30)
	claim := ClaimDownloads([]Transfer{downloadTo(b[:20])}, new(promise.Cell[int]))
	pendingFor := func(host []byte) int { return len(PendingDownloads([]Transfer{uploadOf(host)})) }
	if inside, outside := pendingFor(b[19:]), pendingFor(b[20:]); inside != 1 || outside != 0 {
		t.Errorf("found %d in the slice and %d beside it", inside, outside)
	}
	claim.Release(context.Canceled)
	if n, cause := pendingFor(b), CheckUploads([]Transfer{uploadOf(b)}); n != 0 || cause != nil {
		t.Errorf("after a cancellation, found %d and the cause %v", n, cause)
	}
}
