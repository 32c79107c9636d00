package gpuasync_test

import (
	"context"
	_ "embed"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
	"github.com/gpuasync/gpuasync/torch"
)

var (
	//go:embed README.md
	readme string
	//go:embed readme_test.go
	thisFile string
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// readmeExample is the README's code, with the checks that it leaves out.
func readmeExample(ctx context.Context, hx []float32, clientGone <-chan struct{}) ([]float32, error) {
	ptx, goKernels, n := kernels.PTX, kernels.Go, len(hx)

	dev, err := devctx.Open("auto") // CUDA if there is a GPU, else the cpu device
	if err != nil {
		return nil, err
	}
	defer dev.Close()
	mod, err := ops.Load(ctx, dev, ops.Source{PTX: ptx, Go: goKernels})
	if err != nil {
		return nil, err
	}
	saxpy, err := mod.Kernel("saxpy")
	if err != nil {
		return nil, err
	}
	x, err := ops.Alloc[float32](dev, n)
	if err != nil {
		return nil, err
	}
	defer x.Free() // never blocks; safe while work is in flight
	y, err := ops.Alloc[float32](dev, n)
	if err != nil {
		return nil, err
	}
	defer y.Free()

	job := ops.Then(
		ops.Seq(x.Upload(hx), y.Fill(1), saxpy.Launch(ops.Grid1D(n, 256), float32(2), ops.In(x), y, int32(n))),
		y.Download())
	f := job.Submit(ctx, dev) // or job.Run(ctx, dev), to wait here
	select {
	case <-f.Done():
	case <-clientGone:
		f.Cancel() // does not wait for the GPU; x and y live until their work ends
	}
	return f.Result()
}

// The README's model is only compiled here. examples/embed runs the same calls.
func _(ctx context.Context, dev *devctx.Device, ids, mask *ops.Buffer[int64], vectors *ops.Buffer[float32], rows int) ([]float32, error) {
	m, err := torch.Load(ctx, dev, "encoder.pt2")
	if err != nil {
		return nil, err
	}
	defer m.Close()
	op := m.Forward(torch.In(ids, rows, 128), torch.In(mask, rows, 128), torch.Out(vectors, rows, 384))
	return ops.Then(op, vectors.Download()).Run(ctx, dev)
}

func TestReadmeExampleRuns(t *testing.T) {
	t.Setenv("GPUASYNC_DEVICE", testdev.Name())
	want := []float32{3, 5, 7}
	if got, err := readmeExample(t.Context(), []float32{1, 2, 3}, nil); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	gone := make(chan struct{})
	close(gone)
	if got, err := readmeExample(t.Context(), []float32{1, 2, 3}, gone); !errors.Is(err, context.Canceled) && !slices.Equal(got, want) {
		t.Errorf("with the client gone: got %v, %v; want a cancellation or %v", got, err, want)
	}
}

func TestReadmeCodeIsTheCodeCompiledHere(t *testing.T) {
	checks := regexp.MustCompile(`if err != nil \{\s+return nil, err\s+\}`)
	words := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	compiled := words(checks.ReplaceAllString(thisFile, ""))
	blocks := regexp.MustCompile("(?s)```go\\s(.*?)```").FindAllStringSubmatch(readme, -1)
	if len(blocks) == 0 {
		t.Fatal("the README has no Go code")
	}
	for _, block := range blocks {
		if !strings.Contains(compiled, words(block[1])) {
			t.Errorf("this is in the README but not in readmeExample:\n%s", block[1])
		}
	}
}
