// Inference serves a small neural network through packages batch and blas. It puts the
// service under load, checks every answer against float64, and prints the rate and latency.
//
// service.go is the part to copy. The weights are seeded, or come from a safetensors file
// of a PyTorch Sequential of Linear layers and the ReLUs between them:
//
//	safetensors.torch.save_model(model, "model.safetensors")
//
// Such a file has only weights, and cannot tell a ReLU from another activation. So the program
// prints the model that it serves, which is also the one that it checks answers against.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

type options struct {
	device, weights, answers string
	clients                  int
	duration, deadline       time.Duration
}

func main() {
	log.SetFlags(0)
	var o options
	flag.StringVar(&o.device, "device", "auto", "the device to open")
	flag.StringVar(&o.weights, "weights", "", "a safetensors `file` to take the model from")
	flag.StringVar(&o.answers, "answers", "", "a JSON `file` to write some inputs and their outputs to")
	flag.IntVar(&o.clients, "clients", 512, "how many requests are made at once")
	flag.DurationVar(&o.duration, "duration", time.Second, "how long the load lasts")
	flag.DurationVar(&o.deadline, "deadline", time.Second, "how long a request may take")
	if flag.Parse(); flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q; give a model with -weights", flag.Arg(0))
	}
	if err := run(context.Background(), os.Stdout, o); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, o options) (err error) {
	if o.clients < 1 || o.duration <= 0 || o.deadline <= 0 {
		return errors.New("-clients, -duration and -deadline must be above 0")
	}
	var m model
	if o.weights == "" {
		m = seededModel(256, 512, 512, 16)
	} else if m, err = loadModel(o.weights); err != nil {
		return err
	}
	dev, err := devctx.Open(o.device)
	if err != nil {
		return err
	}
	defer dev.Close()
	fmt.Fprintf(out, "serving %v on %s, %s\n", m, dev, dev.Info().Name)
	s, err := newService(ctx, dev, m)
	if err != nil {
		return err
	}
	defer s.Close()

	samples, err := newSamples(ctx, s, m)
	if err == nil && o.answers != "" {
		err = writeJSON(o.answers, samples)
	}
	if err != nil {
		return err
	}
	before, began := s.Stats(), time.Now()
	latencies, late, err := drive(ctx, s, samples, o)
	took, after, n := time.Since(began), s.Stats(), len(latencies)
	if err != nil {
		return err
	}
	if n == 0 {
		return fmt.Errorf("none of %d requests was answered within %v", late, o.deadline)
	}
	slices.Sort(latencies)
	fmt.Fprintf(out, "%d clients got %d answers that match that model in float64, %.0f a second; %d requests ran out of time\n", o.clients, n, float64(n)/took.Seconds(), late)
	fmt.Fprintf(out, "latency: median %v, p99 %v\n", latencies[n/2].Round(time.Microsecond), latencies[n*99/100].Round(time.Microsecond))
	fmt.Fprintf(out, "mean batch: %.1f\n", float64(after.Items-before.Items)/float64(after.Batches-before.Batches))
	return nil
}

func writeJSON(path string, samples []sample) error {
	text, err := json.Marshal(samples)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o666)
}
