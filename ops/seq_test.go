package ops_test

import (
	"errors"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// grow makes an op of n steps, one Seq at a time.
func grow(step ops.Op[ops.Void], n int) ops.Op[ops.Void] {
	op := step
	for range n - 1 {
		op = ops.Seq(op, step)
	}
	return op
}

func TestGrowingASeqCopiesNothing(t *testing.T) {
	dev := testdev.Open(t, "cpu")
	count := 0
	step := ops.Raw("count", func(*ops.Session) (ops.Void, error) {
		count++
		return ops.Void{}, nil
	})
	const steps = 5000
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	long := grow(step, steps)
	runtime.ReadMemStats(&after)
	perStep := (after.TotalAlloc - before.TotalAlloc) / steps
	if must(long.Run(t.Context(), dev)); count != steps || perStep > 256 {
		t.Errorf("%d steps ran, and each took %d bytes to add", count, perStep)
	}
}

func TestAnErrorSaysWhichStep(t *testing.T) {
	dev, x, _ := setUp(t)
	good, freed := x.Fill(1), must(ops.Alloc[byte](dev, 1))
	empty := must(x.Slice(0, 0))
	defer empty.Free()
	freed.Free()
	calls := 0
	third := ops.Raw("session", func(*ops.Session) (ops.Void, error) {
		if calls++; calls == 3 {
			return ops.Void{}, errors.New("the third call")
		}
		return ops.Void{}, nil
	})
	for want, op := range map[string]ops.Step{
		"step 37, fill: ":                 ops.Seq(grow(good, 37), freed.Fill(1), freed.Fill(1)),
		"step 0, upload: ":                ops.Seq(empty.Upload([]uint32{1}), good, empty.Upload(nil)),
		"step 2, upload: ":                ops.Timed(ops.Seq(good, empty.Upload(nil), empty.Upload([]uint32{1}))),
		"step 3, session: the third call": ops.Seq(empty.Fill(1), third, third, third, third),
	} {
		if _, err := ops.Seq(op).Run(t.Context(), dev); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
	if _, err := freed.Fill(1).Named("alone").Run(t.Context(), dev); err == nil || strings.Contains(err.Error(), "step") {
		t.Errorf("an op of one step gave %v", err)
	}
}

func BenchmarkGrowingASeq(b *testing.B) {
	dev := testdev.Open(b, "cpu")
	step := must(ops.Alloc[byte](dev, 1)).Fill(1)
	for _, n := range []int{2_000, 20_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			for b.Loop() {
				must(grow(step, n).Run(b.Context(), dev))
			}
		})
	}
}
