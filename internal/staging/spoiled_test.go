package staging

import (
	"io"
	"runtime"
	"testing"

	"github.com/gpuasync/gpuasync/internal/spoil"
)

func spoilWithNewCause(t *testing.T, host []byte) *spoil.Cause {
	cause := spoil.NewCause("download", io.EOF, nil)
	Spoil(host, cause)
	t.Cleanup(func() { _ = spoil.Receive(cause) })
	return cause
}

func TestASpoiledSliceIsCleanAgain(t *testing.T) {
	b := make([]byte, 30)
	for name, clean := range map[string]func(cause error){
		"once its error is seen": func(cause error) { _ = spoil.Receive(cause) },
		"once it is downloaded":  func(error) { _ = CheckUploads([]Transfer{downloadTo(b)}) },
	} {
		cause := spoilWithNewCause(t, b[:20])
		before := CheckUploads([]Transfer{uploadOf(b[19:])})
		clean(cause)
		if after := CheckUploads([]Transfer{uploadOf(b)}); before != cause || after != nil {
			t.Errorf("%s: found %v and then %v", name, before, after)
		}
	}
}

func TestNoSpoiledSliceIsForgottenWhileItIsInUse(t *testing.T) {
	causes := map[*[64]byte]*spoil.Cause{}
	for range 1000 {
		host := new([64]byte)
		causes[host] = spoilWithNewCause(t, host[:])
	}
	runtime.GC()
	for host, want := range causes {
		if got := CheckUploads([]Transfer{uploadOf(host[:])}); got != want {
			t.Fatalf("found %p, want %p", got, want)
		}
	}
}

func TestAMarkEndsWithItsSlice(t *testing.T) {
	const slices = 1000
	reused := make([]byte, 64)
	for range slices {
		_ = spoilWithNewCause(t, make([]byte, 64))
		_ = spoilWithNewCause(t, reused)
	}
	runtime.GC()
	for range slices {
		// Most of these have the address of a slice that was spoiled.
		if cause := CheckUploads([]Transfer{uploadOf(make([]byte, 64))}); cause != nil {
			t.Fatalf("a new slice is spoiled by %v", cause)
		}
	}
	if n := len(spoiled.marks.entries); n != 1 {
		t.Errorf("%d marks are left for one slice", n)
	}
	runtime.KeepAlive(reused)
}
