package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func exportedFolder(t testing.TB) string {
	folder := os.Getenv("GPUASYNC_TEST_MODELS")
	if folder == "" {
		t.Skip("GPUASYNC_TEST_MODELS does not name a folder made by export.py")
	}
	return folder
}

func startService(t testing.TB) (*batch.Batcher[[]int64, []float32], saved) {
	e, want, err := load(t.Context(), testdev.Open(t, testdev.Name()), exportedFolder(t))
	if err != nil {
		t.Fatal(err)
	}
	service := testdev.Must(e.service())(t)
	t.Cleanup(service.Close)
	return service, want
}

func TestAnswersArePyTorchs(t *testing.T) {
	worst := testdev.Must(run(t.Context(), testdev.Open(t, testdev.Name()), exportedFolder(t), testdev.Patience))(t)
	t.Logf("the largest error is %.2e", worst)
}

func TestAWrongAnswerIsNoticed(t *testing.T) {
	from, folder := exportedFolder(t), t.TempDir()
	var want saved
	err := json.Unmarshal(testdev.Must(os.ReadFile(filepath.Join(from, "encoder.json")))(t), &want)
	want.Samples[1].Vector[3] += 0.01
	if err := errors.Join(err,
		os.WriteFile(filepath.Join(folder, "encoder.json"), testdev.Must(json.Marshal(want))(t), 0o600),
		os.Symlink(testdev.Must(filepath.Abs(filepath.Join(from, "encoder.pt2")))(t), filepath.Join(folder, "encoder.pt2"))); err != nil {
		t.Fatal(err)
	}
	if _, err := run(t.Context(), testdev.Open(t, testdev.Name()), folder, testdev.Patience); err == nil || !strings.Contains(err.Error(), "is off by") {
		t.Errorf("got %v", err)
	}
}

func TestABadTextFailsAlone(t *testing.T) {
	service, want := startService(t)
	for _, text := range [][]int64{nil, {-1}, {1, int64(want.Vocabulary)}, make([]int64, slices.Max(lengths)+1)} {
		bad, good := service.Submit(t.Context(), text), service.Submit(t.Context(), want.Samples[0].IDs)
		if _, err := bad.Await(t.Context()); err == nil || !strings.Contains(err.Error(), "a text is 1 to 128 ids") {
			t.Errorf("%v gave %v", text, err)
		}
		testdev.Must(good.Await(t.Context()))(t)
	}
}

// BenchmarkService sends texts of 128 tokens, with deadlines of 50 ms, after half a second of the
// same load. testdata/baseline.py measures PyTorch itself.
func BenchmarkService(b *testing.B) {
	service, want := startService(b)
	text := want.Samples[len(want.Samples)-1].IDs
	drive := func(callers int, more func() bool) (missed int64) {
		var late atomic.Int64
		var all sync.WaitGroup
		for range callers {
			all.Go(func() {
				for more() {
					ctx, cancel := context.WithTimeout(b.Context(), 50*time.Millisecond)
					_, err := service.Run(ctx, text)
					cancel()
					if errors.Is(err, context.DeadlineExceeded) {
						late.Add(1)
					} else if err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		all.Wait()
		return late.Load()
	}
	for _, callers := range []int{1, 16, 512} {
		warm := time.Now().Add(500 * time.Millisecond)
		drive(callers, func() bool { return time.Now().Before(warm) })
		b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
			var sent atomic.Int64
			missed := drive(callers, func() bool { return sent.Add(1) <= int64(b.N) })
			b.ReportMetric(float64(missed), "missed")
			b.ReportMetric(float64(int64(b.N)-missed)/b.Elapsed().Seconds(), "texts/s")
		})
	}
}
