package bench_test

import (
	"context"
	"fmt"
	"log"
	"regexp"

	"github.com/gpuasync/gpuasync/bench"
)

// Measure one case briefly. The cpu device has no baseline, so it gives no ratio.
func ExampleRun() {
	report, err := bench.Run(context.Background(), bench.Config{
		Device: "cpu",
		Only:   regexp.MustCompile("^await_latency$"),
		Scale:  0.01,
	})
	if err != nil {
		log.Fatal(err)
	}
	_, hasRatio := report.Results["await_latency"]
	fmt.Println("measured:", report.Results["await_latency_library_us"] > 0)
	fmt.Println("has a ratio:", hasRatio)
	// Output:
	// measured: true
	// has a ratio: false
}
