package torch

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func openGPU(t *testing.T) *devctx.Device {
	if testdev.Name() != "cuda" {
		t.Skip("needs a GPU")
	}
	return openDevice(t)
}

// gpuState is what a model's runner has.
type gpuState struct{ shapes, graphs, slots, generation int }

func (r *rig) state() gpuState {
	g := r.runner.(*gpuRunner)
	g.mu.Lock()
	defer g.mu.Unlock()
	state := gpuState{shapes: len(g.shapes), slots: len(g.slots), generation: g.generation}
	for _, s := range g.shapes {
		for _, graph := range s.graphs {
			if graph != nil && g.capturedIn == g.generation {
				state.graphs++
			}
		}
	}
	return state
}

// A wideRun gives the model "wide" many copies of its sample's rows.
type wideRun struct {
	*rig
	rows int
	x, y *ops.Buffer[float32]
}

// wideRowsPerGiB is of scratch memory.
const wideRowsPerGiB = 1 << 14

func (r *rig) wide(rows int) wideRun {
	w := wideRun{r, rows, alloc[float32](r.t, r.dev, rows*8), alloc[float32](r.t, r.dev, rows*8)}
	sample := convert(r.samples[0].Inputs[0].Values, func(x float64) float32 { return float32(x) })
	testdev.Must(w.x.Upload(slices.Repeat(sample, rows/4+1)[:rows*8]).Run(r.t.Context(), r.dev))(r.t)
	return w
}

func (w wideRun) run() error {
	forward := w.Forward(In(w.x, w.rows, 8), Out(w.y, w.rows, 8))
	got, err := ops.Then(ops.Seq(w.y.Fill(0), forward), w.y.Download()).Run(w.t.Context(), w.dev)
	want := w.samples[0].Outputs[0].Values
	for i := range got {
		if !(math.Abs(float64(got[i])-want[i%len(want)]) < 1e-3) {
			return fmt.Errorf("of %d rows, element %d is %v, want %v", w.rows, i, got[i], want[i%len(want)])
		}
	}
	return err
}

func (w wideRun) mustRun(times int) {
	w.t.Helper()
	for range times {
		if err := w.run(); err != nil {
			w.t.Fatal(err)
		}
	}
}

func TestShapesThatRecurAreCapturedWithinTheBound(t *testing.T) {
	r := loadRig(t, openGPU(t), "wide")
	r.wide(1).mustRun(1)
	if got := r.state(); got.graphs != 0 {
		t.Errorf("after one run: %+v", got)
	}
	for rows := range maxShapes + 10 {
		r.wide(1 + rows).mustRun(3)
	}
	if got := r.state(); got.shapes != maxShapes || got.graphs != maxShapes || got.slots != 1 {
		t.Errorf("got %+v, want a graph for each of %d shapes in one slot", got, maxShapes)
	}
}

func TestModelsThatCannotBeCapturedStillRun(t *testing.T) {
	dev := openGPU(t)
	selective := loadRig(t, dev, "selective")
	selective.tryAll()

	noisy, x, y := loadRig(t, dev, "noisy"), alloc[float32](t, dev, 16), alloc[float32](t, dev, 16)
	var last []float32
	for run := range 8 {
		got := testdev.Must(ops.Then(noisy.Forward(In(x, 16), Out(y, 16)), y.Download()).Run(t.Context(), dev))(t)
		if slices.Equal(got, last) {
			t.Fatalf("run %d repeated the random numbers of the one before: %v", run, got)
		}
		last = got
	}
	if a, b := selective.state(), noisy.state(); a.graphs+b.graphs != 0 {
		t.Errorf("captured: %+v, %+v", a, b)
	}
}

func TestConcurrentRunsTakeSlotsOfTheirOwn(t *testing.T) {
	r := loadRig(t, openGPU(t), "wide")
	var callers errgroup.Group
	for caller := range 12 {
		w := r.wide(wideRowsPerGiB - caller%3)
		callers.Go(func() (err error) {
			for i := 0; i < 20 && err == nil; i++ {
				err = w.run()
			}
			return err
		})
	}
	if err := callers.Wait(); err != nil {
		t.Fatal(err)
	}
	if got := r.state(); got.slots < 2 || got.slots > maxSlots {
		t.Errorf("got %+v", got)
	}
}

func TestCloseGivesMemoryBack(t *testing.T) {
	dev := openGPU(t)
	other := loadRig(t, dev, "wide").wide(64)
	other.mustRun(3)
	r := loadRig(t, dev, "wide")
	r.wide(2 * wideRowsPerGiB).mustRun(3)
	before := testdev.Must(dev.FreeMemory())(t)
	if err := r.Close(); err != nil {
		t.Fatal(err)
	}
	if gained := testdev.Must(dev.FreeMemory())(t) - before; gained < 2<<30 {
		t.Errorf("Close freed %d MiB of a model with 2 GiB of scratch", gained>>20)
	}
	other.mustRun(3)
}

// It fills the GPU, so nothing else may be using that.
func TestTwoModelsUnderMemoryPressure(t *testing.T) {
	dev := openGPU(t)
	a, b, small := loadRig(t, dev, "wide"), loadRig(t, dev, "wide"), loadRig(t, dev, "mixed")
	runA, runB, tooLarge := a.wide(3*wideRowsPerGiB), b.wide(3*wideRowsPerGiB), a.wide(7*wideRowsPerGiB)
	b.wide(4).mustRun(1)
	small.tryAll()
	runA.mustRun(3)
	before := a.state()
	if before.graphs == 0 {
		t.Fatalf("nothing was captured: %+v", before)
	}

	// With 2 GiB left, each model's 3 GiB fit only once the other's have been released.
	ballast := testdev.Must(ops.AllocUnzeroed[byte](dev, int(testdev.Must(dev.FreeMemory())(t)-2<<30)))(t)
	defer ballast.Free()
	pressed := make(chan struct{})
	var beside errgroup.Group
	beside.Go(func() error {
		for i := 0; ; i++ {
			select {
			case <-pressed:
				return nil
			default:
			}
			if err := small.try(small.samples[i%len(small.samples)]); err != nil {
				return err
			}
		}
	})
	defer func() {
		close(pressed)
		if err := beside.Wait(); err != nil {
			t.Errorf("the third model: %v", err)
		}
	}()
	const turns = 4
	for range turns {
		runB.mustRun(3)
		runA.mustRun(3)
	}
	if after := a.state(); after.generation < before.generation+2*turns {
		t.Errorf("memory was not released at each turn: from %+v to %+v", before, after)
	}
	wantError(t, tooLarge.run(), devctx.ErrOutOfMemory)
	runA.mustRun(3)
	if got := a.state(); got.graphs == 0 {
		t.Errorf("nothing was captured again: %+v", got)
	}
	ballast.Free() // to the device's pool, which PyTorch cannot take from
	if err := dev.WaitIdle(t.Context()); err != nil {
		t.Fatal(err)
	}
	tooLarge.mustRun(1)
}

func TestResNet18(t *testing.T) {
	r := loadRig(t, openGPU(t), "resnet18")
	r.tolerance = 5e-3 // PyTorch's convolutions use TF32
	r.tryAll()
	if got := r.state(); got.graphs < len(r.samples) {
		t.Errorf("not every shape was captured: %+v", got)
	}
}
