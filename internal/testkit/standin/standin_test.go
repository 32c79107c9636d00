package standin_test

import (
	"encoding/binary"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

// A rig has two streams, and one block of pinned memory for the kernels to work on.
type rig struct {
	*testing.T
	*cu.API
	fake    *standin.Driver
	module  cu.Module
	streams [2]cu.Stream
	memory  []byte
	addr    uintptr
}

// Offsets in a rig's memory.
const (
	gateWord = 0
	dataWord = 8
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, flags ...string) *rig {
	r := &rig{T: t, fake: standin.Install(t, flags...)}
	r.API = must(cu.Load())
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	r.ok(r.SetContext(must(r.RetainContext(0))))
	r.module, r.streams = must(r.LoadModule([]byte{0})), [2]cu.Stream{must(r.NewStream(0)), must(r.NewStream(0))}
	var err error
	r.memory, r.addr, err = r.AllocHost(64)
	r.ok(err)
	clear(r.memory)
	return r
}

func (r *rig) ok(errs ...error) {
	r.Helper()
	if err := errors.Join(errs...); err != nil {
		r.Fatal(err, r.fake.Fault())
	}
}

func (r *rig) kernel(name string, args ...uintptr) *cu.KernelParams {
	pointers := make([]*uintptr, len(args))
	for i := range args {
		pointers[i] = &args[i]
	}
	one := [3]uint32{1, 1, 1}
	return &cu.KernelParams{Function: must(r.ModuleFunction(r.module, name)), Blocks: one, Threads: one, Args: unsafe.Pointer(&pointers[0])}
}

// appendDigit appends a decimal digit to the data word.
func (r *rig) appendDigit(digit uintptr) *cu.KernelParams {
	return r.kernel("affine", r.addr+dataWord, 10, digit, 1)
}

func (r *rig) data() uint32 { return binary.NativeEndian.Uint32(r.memory[dataWord:]) }

// shut holds up a stream until open is called.
func (r *rig) shut(s cu.Stream) (open func()) {
	r.ok(r.Launch(s, r.kernel("gate", r.addr+gateWord, ^uintptr(0))))
	return func() { (*atomic.Uint64)(unsafe.Pointer(&r.memory[gateWord])).Store(1) }
}

func (r *rig) wantFault(phrase string) {
	r.Helper()
	standin.WantError(r, r.Sync(r.streams[0]), cudaffi.ErrIllegalAddress)
	if got := r.fake.Fault(); !strings.Contains(got, phrase) {
		r.Errorf("the fault is %q, want %q", got, phrase)
	}
}

// diamond is a graph of first, then the branches side by side, then last.
func (r *rig) diamond(first, last *cu.KernelParams, branches ...*cu.KernelParams) cu.GraphExec {
	g := must(r.NewGraph())
	root := []cu.GraphNode{must(r.AddKernelNode(g, nil, first))}
	var ends []cu.GraphNode
	for _, branch := range branches {
		ends = append(ends, must(r.AddKernelNode(g, root, branch)))
	}
	must(r.AddKernelNode(g, ends, last))
	return must(r.Instantiate(g))
}

func TestBranchesRunInASeededOrder(t *testing.T) {
	r := newRig(t)
	// Atomic writes do not conflict, and the last one to run leaves its value.
	write := func(value uintptr) *cu.KernelParams { return r.kernel("signal_end", r.addr+dataWord, value) }
	exec := r.diamond(write(9), r.appendDigit(7), write(1), write(2), write(3))
	seen := map[uint32]bool{}
	for seed := range uint64(40) {
		var got [2]uint32
		for i := range got {
			r.fake.Seed(seed)
			r.ok(r.LaunchGraph(r.streams[0], exec))
			got[i], seen[r.data()] = r.data(), true
		}
		if got[0] != got[1] {
			t.Errorf("seed %d gave %v", seed, got)
		}
	}
	if len(seen) != 3 || !seen[17] || !seen[27] || !seen[37] {
		t.Errorf("results: %v, want 17, 27 and 37", seen)
	}
}

func TestBranchesThatConflictFault(t *testing.T) {
	r := newRig(t)
	exec := r.diamond(r.appendDigit(1), r.appendDigit(4), r.appendDigit(2), r.appendDigit(3))
	r.ok(r.LaunchGraph(r.streams[0], exec))
	r.wantFault("not ordered after affine")
}

func TestStreamsRunSideBySide(t *testing.T) {
	r := newRig(t, standin.Concurrent)
	open := r.shut(r.streams[0])
	r.ok(r.Launch(r.streams[1], r.appendDigit(1)), r.Sync(r.streams[1]))
	if must(r.Query(r.streams[0])) || r.data() != 1 {
		t.Errorf("the shut stream is idle, or the other wrote %d", r.data())
	}
	open()
	r.ok(r.Sync(r.streams[0]))
}

func TestEventOrdersStreams(t *testing.T) {
	r := newRig(t, standin.Concurrent)
	open, event := r.shut(r.streams[0]), must(r.NewEvent(false))
	r.ok(r.Launch(r.streams[0], r.appendDigit(1)), r.RecordEvent(r.streams[0], event),
		r.WaitEvent(r.streams[1], event), r.DestroyEvent(event), r.Launch(r.streams[1], r.appendDigit(2)))
	open()
	r.ok(r.Sync(r.streams[1]))
	if r.data() != 12 {
		t.Errorf("got %d, want 12", r.data())
	}
}

func TestAChangedGraphWithBranchesNeedsAnUploadAndAKernel(t *testing.T) {
	r := newRig(t)
	g, add := must(r.NewGraph()), r.kernel("tally", r.addr, 1)
	must(r.AddKernelNode(g, nil, add))
	node, exec := must(r.AddKernelNode(g, nil, add)), must(r.Instantiate(g))
	r.ok(r.SetKernelNode(exec, node, add), r.UploadGraph(r.streams[0], exec))
	_ = r.LaunchGraph(r.streams[0], exec) // the sync reports the fault
	r.wantFault("no upload and plain kernel")
}

func TestMisdeedsFault(t *testing.T) {
	for phrase, misdeed := range map[string]func(*rig) error{
		"not ordered after":  func(r *rig) error { return r.Launch(r.streams[1], r.appendDigit(2)) },
		"are freed before":   func(r *rig) error { return r.FreeHost(r.memory) },
		"is unloaded before": func(r *rig) error { return r.UnloadModule(r.module) },
		"are not allocated":  func(r *rig) error { return r.Launch(r.streams[1], r.kernel("tally", r.addr+64, 1)) },
	} {
		t.Run(phrase, func(t *testing.T) {
			r := newRig(t, standin.Concurrent)
			r.shut(r.streams[0])
			r.ok(r.Launch(r.streams[0], r.appendDigit(1)), misdeed(r))
			r.wantFault(phrase)
		})
	}
}
