// Package pause lets a stress run hold up a goroutine where the library hands work to a provider
// or to another goroutine. A race there is otherwise over in nanoseconds, and is seldom met.
package pause

import "sync/atomic"

var hook atomic.Pointer[func()]

// Set has Here call fn from now on, on any goroutine. A nil fn ends that.
func Set(fn func()) {
	if fn == nil {
		hook.Store(nil)
	} else {
		hook.Store(&fn)
	}
}

// Here marks a hand-over. Unless a hook is set, it costs one load.
func Here() {
	if fn := hook.Load(); fn != nil {
		(*fn)()
	}
}
