//go:build !linux

package nvrtc

// keepingSignals just runs compile: only on Linux is NVRTC known to harm Go's handlers.
func keepingSignals(compile func()) { compile() }

// OnGuardedThread just runs fn, for the same reason.
func OnGuardedThread(fn func(guard func(call func()))) { fn(keepingSignals) }
