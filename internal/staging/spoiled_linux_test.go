package staging

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMemoryThatIsNotGosCanBeSpoiled(t *testing.T) {
	mapped, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	want := spoilWithNewCause(t, mapped)
	runtime.GC()
	if got := CheckUploads([]Transfer{uploadOf(mapped)}); got != want {
		t.Errorf("found %v, want %v", got, want)
	}
	if err := unix.Munmap(mapped); err != nil {
		t.Error(err)
	}
}
