//go:build !linux

package nvrtc

// keepingSignals just runs compile: only on Linux is NVRTC known to harm Go's handlers.
func keepingSignals(compile func()) error {
	compile()
	return nil
}

// OnGuardedThread just runs fn, for the same reason.
func OnGuardedThread(fn func(guard func(call func()))) { fn(func(call func()) { call() }) }
