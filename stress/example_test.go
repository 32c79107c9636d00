package stress_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gpuasync/gpuasync/stress"
)

// With no Duration, a run is about one round of each kind. Set Log to see its progress.
func ExampleRun() {
	totals, err := stress.Run(context.Background(), stress.Config{Device: "cpu", Seed: 1, Ops: 1000})
	if err != nil {
		log.Fatal(err) // It wraps stress.ErrViolation if a check failed.
	}
	fmt.Println("enough ops:", totals.Ops >= 1000)
	// Output: enough ops: true
}
