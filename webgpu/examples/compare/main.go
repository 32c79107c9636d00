// Compare counts Collatz steps on every device of every provider, and fails
// unless all agree with the cpu device.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
	_ "github.com/gpuasync/gpuasync/webgpu"
)

var (
	errMismatch = errors.New("the results differ")
	errOnlyCPU  = errors.New("there is no device to compare with the cpu")
)

func main() {
	log.SetFlags(0)
	if err := compare(context.Background(), os.Stdout, collatz); err != nil {
		log.Fatal(err)
	}
}

func compare(ctx context.Context, w io.Writer, src ops.Source) error {
	devices, absent := devctx.List()
	devices = slices.DeleteFunc(devices, func(info devctx.Info) bool { return info.Provider == "cpu" })
	if len(devices) == 0 {
		return errors.Join(errOnlyCPU, absent)
	}
	if absent != nil {
		fmt.Fprintln(w, "skipping", absent)
	}

	starts := make([]uint32, 100_000) // none of these climbs past 32 bits
	for i := range starts {
		starts[i] = uint32(i + 1)
	}
	want, err := countSteps(ctx, "cpu", src, starts)
	if err != nil {
		return err
	}
	most := slices.Max(want)
	fmt.Fprintf(w, "cpu: %d takes the most steps, %d\n", starts[slices.Index(want, most)], most)

	var failures []error
	for _, info := range devices {
		name := fmt.Sprintf("%s:%d", info.Provider, info.Ordinal)
		got, err := countSteps(ctx, name, src, starts)
		if err == nil {
			err = firstDifference(starts, got, want)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", name, err))
			continue
		}
		fmt.Fprintf(w, "%s: all %d results agree on %s\n", name, len(got), info.Name)
	}
	return errors.Join(failures...)
}

func firstDifference(starts, got, want []uint32) error {
	for i, start := range starts {
		if got[i] != want[i] {
			return fmt.Errorf("%w: %d takes %d steps, and %d on the cpu", errMismatch, start, got[i], want[i])
		}
	}
	return nil
}
