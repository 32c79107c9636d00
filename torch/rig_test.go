package torch

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// exported is the path of a file that testdata/export.py made. Without those, the test skips.
func exported(t testing.TB, name string) string {
	t.Helper()
	folder := os.Getenv("GPUASYNC_TEST_MODELS")
	if folder == "" {
		t.Skip("GPUASYNC_TEST_MODELS does not name a folder made by testdata/export.py")
	}
	return filepath.Join(folder, name)
}

func openDevice(t testing.TB) *devctx.Device { return testdev.Open(t, testdev.Name()) }

// A rig is an exported model, and PyTorch's answers to some inputs.
type rig struct {
	*Model
	t         testing.TB
	samples   []sample
	tolerance float64
}

type sample struct{ Inputs, Outputs []saved }

type saved struct {
	Dtype  string
	Shape  []int
	Values []float64
}

func loadRig(t testing.TB, dev *devctx.Device, name string) *rig {
	t.Helper()
	r := &rig{t: t, tolerance: 1e-4}
	text := testdev.Must(os.ReadFile(exported(t, name+".json")))(t)
	if err := json.Unmarshal(text, &r.samples); err != nil {
		t.Fatal(err)
	}
	r.Model = testdev.Must(Load(t.Context(), dev, exported(t, name+".pt2")))(t)
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

// A held is a saved tensor in a buffer.
type held struct {
	saved
	in, out func(shape ...int) Tensor
	upload  ops.Step
	values  func() ([]float64, error)
}

func (r *rig) hold(s saved) held {
	switch s.Dtype {
	case "bool":
		return holdAs(r, s, func(x float64) bool { return x != 0 }, func(b bool) float64 { return map[bool]float64{true: 1}[b] })
	case "float16":
		return holdAs(r, s, func(x float64) ops.Float16 { return ops.NewFloat16(float32(x)) }, func(h ops.Float16) float64 { return float64(h.Float32()) })
	case "bfloat16":
		return holdAs(r, s, func(x float64) ops.BFloat16 { return ops.NewBFloat16(float32(x)) }, func(h ops.BFloat16) float64 { return float64(h.Float32()) })
	}
	return map[string]func(*rig, saved) held{
		"int8": holdNumbers[int8], "uint8": holdNumbers[uint8], "int16": holdNumbers[int16], "int32": holdNumbers[int32],
		"int64": holdNumbers[int64], "float32": holdNumbers[float32], "float64": holdNumbers[float64],
	}[s.Dtype](r, s)
}

func holdNumbers[T int8 | uint8 | int16 | int32 | int64 | float32 | float64](r *rig, s saved) held {
	return holdAs(r, s, func(x float64) T { return T(x) }, func(x T) float64 { return float64(x) })
}

func holdAs[T Element](r *rig, s saved, narrow func(float64) T, widen func(T) float64) held {
	buffer := alloc[T](r.t, r.dev, len(s.Values))
	return held{
		saved:  s,
		in:     func(shape ...int) Tensor { return In(buffer, shape...) },
		out:    func(shape ...int) Tensor { return Out(buffer, shape...) },
		upload: buffer.Upload(convert(s.Values, narrow)),
		values: func() ([]float64, error) {
			elements, err := buffer.Download().Run(r.t.Context(), r.dev)
			return convert(elements, widen), err
		},
	}
}

func convert[From, To any](from []From, change func(From) To) []To {
	to := make([]To, len(from))
	for i, x := range from {
		to[i] = change(x)
	}
	return to
}

func alloc[T any](t testing.TB, dev *devctx.Device, n int) *ops.Buffer[T] {
	t.Helper()
	buffer := testdev.Must(ops.Alloc[T](dev, n))(t)
	t.Cleanup(buffer.Free)
	return buffer
}

// A trial is a sample with its buffers, of which the outputs start as zeros.
type trial struct {
	*rig
	inputs, outputs []held
	tensors         []Tensor
	uploads         ops.Step
}

func (r *rig) trial(s sample) *trial {
	tr := &trial{rig: r, inputs: convert(s.Inputs, r.hold), outputs: convert(s.Outputs, r.hold)}
	for _, h := range tr.inputs {
		tr.tensors = append(tr.tensors, h.in(h.Shape...))
	}
	for _, h := range tr.outputs {
		tr.tensors = append(tr.tensors, h.out(h.Shape...))
	}
	tr.uploads = ops.Seq(convert(tr.inputs, func(h held) ops.Step { return h.upload })...)
	return tr
}

func (tr *trial) op() ops.Op[ops.Void] { return ops.Seq(tr.uploads, tr.Forward(tr.tensors...)) }

// verify compares the outputs with PyTorch's, and the inputs with what was uploaded.
func (tr *trial) verify() error {
	for role, list := range map[string][]held{"input": tr.inputs, "output": tr.outputs} {
		for i, h := range list {
			values, err := h.values()
			if err != nil {
				return err
			}
			for j, want := range h.Values {
				if !(math.Abs(values[j]-want) <= tr.tolerance*(1+math.Abs(want))) {
					return fmt.Errorf("%s %d, %s%v: element %d is %v, want %v", role, i, h.Dtype, h.Shape, j, values[j], want)
				}
			}
		}
	}
	return nil
}

// try runs a sample in fresh buffers.
func (r *rig) try(s sample) error {
	tr := r.trial(s)
	if _, err := tr.op().Run(r.t.Context(), r.dev); err != nil {
		return err
	}
	return tr.verify()
}

// tryAll runs every sample often enough for a GPU to run it directly, capture it and replay it.
func (r *rig) tryAll() {
	r.t.Helper()
	for round := range 5 {
		for i, s := range r.samples {
			if err := r.try(s); err != nil {
				r.t.Fatalf("round %d, sample %d: %v", round, i, err)
			}
		}
	}
}

func wantError(t testing.TB, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

// ownTemp makes Load unpack in a folder of the test's, and returns a function that lists that.
func ownTemp(t *testing.T) func() []os.DirEntry {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	return func() []os.DirEntry { return testdev.Must(os.ReadDir(folder))(t) }
}
