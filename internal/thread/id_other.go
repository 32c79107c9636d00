//go:build !linux && !windows

package thread

import (
	"sync"

	"github.com/ebitengine/purego"
)

var pthreadSelf = sync.OnceValue(func() (self func() uintptr) {
	purego.RegisterLibFunc(&self, purego.RTLD_DEFAULT, "pthread_self")
	return self
})

func id() uint64 { return uint64(pthreadSelf()()) }
