// Package gputest tests code that uses a device, without a GPU.
//
// [Open] gives a test a cpu device of its own, which runs the Go form of each
// kernel, and a [Control] that holds its work and injects faults. When the test
// ends the device is closed, and what was left unfreed fails the test.
//
// To cap the device's memory, open it with [devctx.WithMemoryLimit].
//
// # With testing/synctest
//
// Call Open inside the bubble. synctest.Wait then returns once every op that can
// end has ended, and deadlines, event times and ages follow the bubble's clock:
//
//	synctest.Test(t, func(t *testing.T) {
//		dev, control := gputest.Open(t)
//		control.Hold()
//		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
//		defer cancel()
//		_, err := op.Run(ctx, dev) // context.DeadlineExceeded, in no real time
//	})
//
// A fault is silent, as on a GPU, so the device looks for one every 25 ms while
// it has work. In a bubble, a kernel's panic therefore shows only once the clock
// has moved, and waiting for held work with no deadline hangs the test rather
// than being reported as a deadlock.
package gputest
