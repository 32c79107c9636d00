package torch

import (
	"context"
	"errors"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func TestAnswersArePyTorchs(t *testing.T) {
	for _, name := range []string{"mixed", "dtypes", "selective"} {
		t.Run(name, func(t *testing.T) { loadRig(t, openDevice(t), name).tryAll() })
	}
}

func TestManyGoroutinesRunTwoModels(t *testing.T) {
	dev := openDevice(t)
	rigs := []*rig{loadRig(t, dev, "mixed"), loadRig(t, dev, "selective")}
	var callers errgroup.Group
	for caller := range 16 {
		callers.Go(func() error {
			r := rigs[caller%4/3]
			for i := range 30 {
				if err := r.try(r.samples[(caller+i)%len(r.samples)]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := callers.Wait(); err != nil {
		t.Error(err)
	}
}

func TestForwardIsOrderedByItsBuffers(t *testing.T) {
	r := loadRig(t, openDevice(t), "mixed")
	tr := r.trial(r.samples[0])
	// The last output is the last input plus 1. Here it overwrites that input.
	count := alloc[float32](t, r.dev, 4)
	tr.tensors[4], tr.tensors[9] = In(count, 4), Out(count, 4)
	testdev.Must(ops.Seq(tr.uploads).Run(t.Context(), r.dev))(t)
	for range 50 {
		r.Forward(tr.tensors...).Submit(t.Context(), r.dev)
	}
	if got := testdev.Must(count.Download().Run(t.Context(), r.dev))(t); !slices.Equal(got, []float32{50, 50, 50, 50}) {
		t.Errorf("50 runs that each add 1 gave %v", got)
	}
}

func TestLongerBuffersViewsAndHostBuffers(t *testing.T) {
	r := loadRig(t, openDevice(t), "mixed")
	tr := r.trial(r.samples[0])
	input, output := alloc[float32](t, r.dev, 9), testdev.Must(ops.AllocHost[float32](r.dev, 6))(t)
	defer output.Free()
	view := testdev.Must(input.ReadOnly())(t)
	defer view.Free()
	tr.tensors[4], tr.tensors[9] = In(view.Range(1, 9), 4), Out(output, 4) // at an address that is not aligned
	for _, run := range []float32{10, 20, 30} {
		testdev.Must(ops.Seq(input.Fill(run), tr.op()).Run(t.Context(), r.dev))(t)
		if err := output.Access(t.Context(), func(got []float32) error {
			if want := []float32{run + 1, run + 1, run + 1, run + 1, 0, 0}; !slices.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestWrongInputsAreRefusedByName(t *testing.T) {
	r := loadRig(t, openDevice(t), "mixed")
	tr := r.trial(r.samples[0]) // 3 rows of length 5
	floats, bools := alloc[float32](t, r.dev, 4096), alloc[bool](t, r.dev, 4096)
	for name, c := range map[string]struct {
		at     int
		tensor Tensor
		want   string
	}{
		"dtype":           {1, In(floats, 3, 5), "input 1 is float32[3 5], but the model takes bool of rank 2"},
		"rank too low":    {0, In(floats, 3, 5), "input 0 is float32[3 5], but the model takes float32 of rank 3"},
		"rank too high":   {0, In(floats, 3, 5, 8, 1), "input 0 is float32[3 5 8 1], but the model takes float32 of rank 3"},
		"not a scalar":    {3, In(floats, 1), "input 3 is float32[1], but the model takes float32 of rank 0"},
		"fixed size":      {0, In(floats, 3, 5, 7), "input 0 is float32[3 5 7], but axis 2 must be 8"},
		"too many rows":   {0, In(floats, 65, 5, 8), "axis 0 must be at most 64"},
		"no rows":         {0, In(floats, 0, 5, 8), "axis 0 must be at least 1"},
		"other rows":      {1, In(bools, 2, 5), "input 1 is bool[2 5], but axis 0 must be 3, to match axis 0 of input 0"},
		"other length":    {1, In(bools, 3, 3), "axis 1 must be 5, to match axis 1 of input 0"},
		"derived size":    {2, In(floats, 4), "input 2 is float32[4], but axis 0 must be 6"},
		"short buffer":    {0, In(floats.Range(0, 119), 3, 5, 8), "input 0 is float32[3 5 8]: invalid argument: the buffer has only 119 elements"},
		"overflow":        {0, In(floats, 1<<30, 1<<30, 16), "the buffer has only 4096 elements"},
		"negative":        {0, In(floats, -3, -5, 8), "negative"},
		"nil buffer":      {6, Out((*ops.Buffer[float32])(nil), 5, 3, 4), "output 1 is float32[5 3 4]"},
		"zero Tensor":     {2, Tensor{}, "argument 2 was not made by In or Out"},
		"an output as In": {9, In(floats, 4), "the model has 5 inputs and 5 outputs, not 6 and 4"},
		"shared output":   {6, tr.outputs[0].out(5, 3, 4), "output 1 overlaps output 0"},
	} {
		t.Run(name, func(t *testing.T) {
			tensors := slices.Clone(tr.tensors)
			tensors[c.at] = c.tensor
			_, err := r.Forward(tensors...).Run(t.Context(), r.dev)
			wantError(t, err, devctx.ErrInvalid, "mixed.pt2", c.want)
			wantError(t, err, ops.ErrNotStarted)
		})
	}
	_, err := r.Forward().Run(t.Context(), r.dev)
	wantError(t, err, devctx.ErrInvalid, "not 0 and 0")
	_, err = (*Model)(nil).Forward().Run(t.Context(), r.dev)
	wantError(t, err, devctx.ErrInvalid, "nil")
}

func TestWrongOutputsAreNamedAndNoneIsWritten(t *testing.T) {
	r := loadRig(t, openDevice(t), "mixed")
	r.tryAll()
	for want, wrong := range map[string]Tensor{
		"output 4 is float32[2 2]": Out(alloc[float32](t, r.dev, 4), 2, 2),
		"output 4 is float32[5]":   Out(alloc[float32](t, r.dev, 5), 5),
		"output 4 is int32[4]":     Out(alloc[int32](t, r.dev, 4), 4),
	} {
		tr := r.trial(r.samples[0])
		tr.tensors[9] = wrong
		for range 3 {
			_, err := tr.op().Run(t.Context(), r.dev)
			wantError(t, err, devctx.ErrInvalid, want, "the model gives float32[4]")
		}
		first := testdev.Must(tr.outputs[0].values())(t)
		if slices.ContainsFunc(first, func(x float64) bool { return x != 0 }) {
			t.Errorf("output 0 was written: %v", first)
		}
	}
	r.tryAll()
}

func TestForwardHasADeadline(t *testing.T) {
	r := loadRig(t, openDevice(t), "selective")
	past, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	_, err := r.trial(r.samples[0]).op().Run(past, r.dev)
	wantError(t, err, context.DeadlineExceeded)
}

func TestForwardInAGraph(t *testing.T) {
	r := loadRig(t, openDevice(t), "mixed")
	tr := r.trial(r.samples[0])
	g, err := graph.Capture(r.dev, r.Forward(tr.tensors...))
	if testdev.Name() == "cuda" {
		wantError(t, err, graph.ErrNotCapturable)
		r.tryAll()
		return
	}
	defer testdev.Must(g, err)(t).Close()
	_, err = ops.Seq(tr.uploads, g.Replay()).Run(t.Context(), r.dev)
	if err := errors.Join(err, tr.verify(), r.Close()); err != nil {
		t.Fatal(err)
	}
	_, err = g.Replay().Run(t.Context(), r.dev)
	wantError(t, err, ops.ErrFreed)
}
