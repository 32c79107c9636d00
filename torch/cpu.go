package torch

import "github.com/gpuasync/gpuasync/ops"

// A cpuRunner makes one run at a time, which PyTorch spreads over the cores.
type cpuRunner struct {
	thread *thread
	model  *container
}

func loadOnCPU(lib *libtorch, file string, sig *signature) (runner, error) {
	r := &cpuRunner{thread: startThread()}
	err := r.thread.do(func() (err error) {
		r.model, err = openContainer(lib, file, sig, place{deviceType: cpuType})
		return err
	})
	if err != nil {
		r.thread.stop()
		return nil, err
	}
	return r, nil
}

func (r *cpuRunner) run(s *ops.Session, c *call) error {
	inputs, err := eachTensor(s, c.inputs, (*Tensor).hostBytes)
	if err != nil {
		return err
	}
	outputs, err := eachTensor(s, c.outputs, (*Tensor).hostBytes)
	if err != nil {
		return err
	}
	fill := func(addresses []uintptr) error {
		for i, input := range inputs {
			copy(foreign[byte](addresses[i], len(input)), input)
		}
		return nil
	}
	drain := func(addresses []uintptr) error {
		for i, output := range outputs {
			copy(output, foreign[byte](addresses[i], len(output)))
		}
		return nil
	}
	return r.thread.do(func() error { return r.model.run(c, 0, fill, drain) })
}

func (r *cpuRunner) close() {
	_ = r.thread.do(func() error { r.model.close(); return nil })
	r.thread.stop()
}
