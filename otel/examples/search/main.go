// Search is an HTTP nearest-neighbour service over a matrix that stays on the device.
//
//	POST /search   {"vector": [...], "k": 3}
//	     → {"version": 1, "neighbours": [{"row": 7, "distance": 0.25}, ...]}
//	PUT  /matrix   rows of little-endian float32 → {"version": 2}
//	GET  /healthz  503 once the device is lost or stuck
//	GET  /metrics  Prometheus text
//
// It starts with a random matrix. Distances are squared and Euclidean. A search gets 503 if
// too many are under way or its deadline passes before it starts, and 504 if it starts and
// ends too late. It is cancelled if its client hangs up. SIGINT or SIGTERM lets requests under
// way finish. There is no authentication, so the default address is on loopback.
//
// The work on the device is in index.go; start there. Traces and metrics are set up in telemetry.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/gpuasync/gpuasync/devctx"
)

var (
	device = flag.String("device", "auto", "the device: auto, cuda, cuda:1 or cpu")
	addr   = flag.String("addr", "127.0.0.1:8080", "the address to listen on")
	dim    = flag.Int("dim", 64, "values in a row")
	rows   = flag.Int("rows", 20000, "rows in the first matrix")
	traces = flag.Bool("trace", false, "print each span, as JSON")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	if *dim < 1 || *dim > maxDim || *rows < 1 || *rows > maxValues / *dim {
		return fmt.Errorf("-dim must be 1 to %d, and -rows at least 1, for at most %d values", maxDim, maxValues)
	}
	var spans io.Writer
	if *traces {
		spans = os.Stdout
	}
	t, err := newTelemetry(spans)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, withGrace(t.shutdown)) }()

	dev, err := devctx.Open(*device, t.deviceOption(), devctx.WithLogger(slog.Default()))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, withGrace(dev.Shutdown)) }()

	x, err := newIndex(ctx, dev, *dim, randomValues(1, *rows**dim))
	if err != nil {
		return err
	}
	defer x.close()

	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		return err
	}
	log.Printf("serving %d rows of %d on http://%s", *rows, *dim, listener.Addr())
	return serve(ctx, listener, t.around(newHandler(x, maxSearches)))
}

func randomValues(seed uint64, n int) []float32 {
	random := rand.New(rand.NewPCG(seed, 0))
	values := make([]float32, n)
	for i := range values {
		values[i] = 2*random.Float32() - 1
	}
	return values
}
