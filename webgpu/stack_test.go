package webgpu

import (
	"runtime"
	"testing"
	"unsafe"
)

func TestFixedStackNeitherGrowsNorShrinks(t *testing.T) {
	moved, err := onFixedStack(func() (bool, error) {
		var local byte
		before := uintptr(unsafe.Pointer(&local))
		recurse(1000)
		grew := uintptr(unsafe.Pointer(&local)) != before
		runtime.GC()
		return grew || uintptr(unsafe.Pointer(&local)) != before, nil
	})
	check(t, err)
	if moved {
		t.Error("the stack moved")
	}
}

//go:noinline
func recurse(depth int) {
	if depth > 0 {
		recurse(depth - 1)
	}
}
