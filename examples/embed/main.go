// Embed serves a text encoder from PyTorch, and checks its answers against those that
// export.py saved. service.go is the part to copy.
//
//	python export.py model
//	GPUASYNC_LIBTORCH=.../site-packages/torch/lib go run . -folder model
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/torch"
)

// saved is encoder.json. The vectors are PyTorch's in float32, and the tolerance is twice
// its own error in the type that the model was exported in.
type saved struct {
	Vocabulary int
	Tolerance  float64
	Samples    []struct {
		IDs    []int64
		Vector []float32
	}
}

func main() {
	device := flag.String("device", "auto", "the device to open")
	folder := flag.String("folder", "model", "where export.py saved the model")
	deadline := flag.Duration("deadline", 5*time.Second, "how long a request may take")
	flag.Parse()
	dev, err := devctx.Open(*device)
	if err != nil {
		log.Fatal(err)
	}
	worst, err := run(context.Background(), dev, *folder, *deadline)
	if err := errors.Join(err, dev.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("every answer on %s was within %.1e of PyTorch's\n", dev, worst)
}

// load leaves the model to be freed with the device.
func load(ctx context.Context, dev *devctx.Device, folder string) (e encoder, want saved, err error) {
	text, err := os.ReadFile(filepath.Join(folder, "encoder.json"))
	if err == nil {
		err = json.Unmarshal(text, &want)
	}
	if err != nil || len(want.Samples) == 0 {
		return e, want, errors.Join(fmt.Errorf("no samples; run: python export.py %s", folder), err)
	}
	e = encoder{dev: dev, vocabulary: want.Vocabulary, width: len(want.Samples[0].Vector)}
	if e.model, err = torch.Load(ctx, dev, filepath.Join(folder, "encoder.pt2")); err != nil {
		return e, want, err
	}
	return e, want, e.warmUp(ctx)
}

// run sends each sample from several callers at once, and returns the largest error.
func run(ctx context.Context, dev *devctx.Device, folder string, deadline time.Duration) (float64, error) {
	e, want, err := load(ctx, dev, folder)
	if err != nil {
		return 0, err
	}
	service, err := e.service()
	if err != nil {
		return 0, err
	}
	defer service.Close()
	var callers errgroup.Group
	errs := make([]float64, 16*len(want.Samples))
	for i := range errs {
		callers.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, deadline)
			defer cancel()
			sample := want.Samples[i%len(want.Samples)]
			vector, err := service.Run(ctx, sample.IDs)
			for j := range vector {
				errs[i] = max(errs[i], math.Abs(float64(vector[j]-sample.Vector[j])))
			}
			if !(errs[i] <= want.Tolerance) {
				return fmt.Errorf("a text of %d ids is off by %.1e, and %.1e is allowed", len(sample.IDs), errs[i], want.Tolerance)
			}
			return err
		})
	}
	err = callers.Wait()
	return slices.Max(errs), err
}
