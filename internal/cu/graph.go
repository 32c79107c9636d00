package cu

import (
	"fmt"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A CaptureMode is a CUstreamCaptureMode.
type CaptureMode uint32

const (
	captureRelaxed CaptureMode = 2

	captureStatusActive = 1
)

// Relax lets the thread make any call without breaking a capture that other code
// has open. Pass the result to SetCaptureMode afterwards.
func (a *API) Relax() CaptureMode { return a.SetCaptureMode(captureRelaxed) }

// SetCaptureMode sets the thread's mode and returns the one before.
func (a *API) SetCaptureMode(mode CaptureMode) CaptureMode {
	f := newFrame()
	defer f.release()
	// It fails only when the driver is unusable, which the next call reports.
	_ = f.call(a, cuThreadExchangeStreamCaptureMode, f.wordAddr(uintptr(mode)))
	return CaptureMode(f.word)
}

// BeginCapture starts a relaxed capture, which restricts no thread.
func (a *API) BeginCapture(s Stream) error {
	return a.fast(cuStreamBeginCapture, uintptr(s), uintptr(captureRelaxed))
}

// EndCapture ends the capture even when it fails.
func (a *API) EndCapture(s Stream) (Graph, error) {
	var g Graph
	if err := a.call(cuStreamEndCapture, uintptr(s), uintptr(unsafe.Pointer(&g))); err != nil {
		return 0, err
	}
	return g, nil
}

// LastCaptured is the node of the command that s has just captured.
func (a *API) LastCaptured(s Stream) (GraphNode, error) {
	var (
		status int32
		nodes  *GraphNode
		count  int
	)
	if err := a.call(cuStreamGetCaptureInfo, uintptr(s), uintptr(unsafe.Pointer(&status)), 0, 0,
		uintptr(unsafe.Pointer(&nodes)), uintptr(unsafe.Pointer(&count))); err != nil {
		return 0, err
	}
	if status != captureStatusActive || count != 1 {
		return 0, fmt.Errorf("%w: cuStreamGetCaptureInfo: the capture has status %d and ends in %d nodes", driver.ErrDriver, status, count)
	}
	return *nodes, nil
}

func (a *API) NewGraph() (Graph, error) { return get[Graph](a, cuGraphCreate, 0) }

func (a *API) DestroyGraph(g Graph) error { return a.fast(cuGraphDestroy, uintptr(g)) }

func (a *API) NodeCount(g Graph) (count int, err error) {
	err = a.call(cuGraphGetNodes, uintptr(g), 0, uintptr(unsafe.Pointer(&count)))
	return count, err
}

// AddKernelNode adds a node that depends on those in after.
func (a *API) AddKernelNode(g Graph, after []GraphNode, k *KernelParams) (n GraphNode, err error) {
	if len(after) == 0 {
		after = nil
	}
	err = a.call(cuGraphAddKernelNode, uintptr(unsafe.Pointer(&n)), uintptr(g),
		uintptr(unsafe.Pointer(unsafe.SliceData(after))), uintptr(len(after)), uintptr(unsafe.Pointer(k)))
	return n, err
}

// Instantiate makes an executable that runs at the priority of the stream it is launched on.
func (a *API) Instantiate(g Graph) (GraphExec, error) {
	return get[GraphExec](a, cuGraphInstantiateWithFlags, uintptr(g), 0)
}

// DestroyExec lets launches in flight finish.
func (a *API) DestroyExec(e GraphExec) error { return a.fast(cuGraphExecDestroy, uintptr(e)) }

// SetKernelNode affects later launches only. The graph that n is in must still exist.
func (a *API) SetKernelNode(e GraphExec, n GraphNode, k *KernelParams) error {
	f := newFrame()
	defer f.release()
	return check(cuGraphExecKernelNodeSetParams,
		f.call(a, cuGraphExecKernelNodeSetParams, uintptr(e), uintptr(n), f.hold(unsafe.Pointer(k))))
}

func (a *API) UploadGraph(s Stream, e GraphExec) error {
	return a.fast(cuGraphUpload, uintptr(e), uintptr(s))
}

func (a *API) LaunchGraph(s Stream, e GraphExec) error {
	return a.fast(cuGraphLaunch, uintptr(e), uintptr(s))
}
