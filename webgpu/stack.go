package webgpu

// The stack that holds ballastBytes is 128 KiB. Over a quarter of it is in use,
// so the collector does not shrink it, and the rest is far more than a call needs.
const ballastBytes = 72 << 10

// onFixedStack runs call on a stack that does not move. The library hands Vulkan
// the addresses of stack variables as integers when it makes an instance, a
// device, a mapped buffer or a pipeline, and they dangle if the stack grows or
// shrinks meanwhile.
func onFixedStack[T any](call func() (T, error)) (result T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		var ballast [ballastBytes]byte
		result, err = call()
		keep(&ballast)
	}()
	<-done
	return result, err
}

//go:noinline
func keep(*[ballastBytes]byte) {}
