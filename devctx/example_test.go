package devctx_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

func ExampleOpen() {
	// "auto" takes a GPU if there is one.
	dev, err := devctx.Open("cpu", devctx.WithLanes(4))
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()

	info := dev.Info()
	fmt.Printf("%s: %d lanes, completing by %s\n", dev, info.Lanes, info.Completion)
	// Output: cpu:0: 4 lanes, completing by flag
}

func ExampleDevice_Pin() {
	dev, err := devctx.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	x, err := ops.Alloc[int32](dev, 3)
	if err != nil {
		log.Fatal(err)
	}
	defer x.Free()

	pinned, err := dev.Pin()
	if err != nil {
		log.Fatal(err)
	}
	defer pinned.Close()
	ctx := context.Background()
	fmt.Println(ops.Then(x.Fill(7), x.Download()).Run(ctx, pinned))

	elsewhere := make(chan error)
	go func() {
		_, err := x.Fill(8).Run(ctx, pinned)
		elsewhere <- err
	}()
	fmt.Println(errors.Is(<-elsewhere, devctx.ErrWrongGoroutine))
	// Output:
	// [7 7 7] <nil>
	// true
}

func ExampleDevice_Shutdown() {
	dev, err := devctx.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	x, err := ops.Alloc[int32](dev, 3)
	if err != nil {
		log.Fatal(err)
	}
	inFlight := ops.Then(x.Fill(1), x.Download()).Submit(context.Background(), dev)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := dev.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(inFlight.Result())
	fmt.Println(dev.Err())
	// Output:
	// [1 1 1] <nil>
	// cpu:0 is closed
}

func ExampleWithContextObserver() {
	type tenantKey struct{}
	tenantOf := func(ctx context.Context) string {
		tenant, _ := ctx.Value(tenantKey{}).(string)
		return tenant
	}
	dev, err := devctx.Open("cpu", devctx.WithContextObserver(tenantOf, func(e devctx.Event, tenant string) {
		fmt.Println(e.Op, "for", tenant)
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close() // waits for the observer

	ctx := context.WithValue(context.Background(), tenantKey{}, "paid")
	if _, err := ops.Seq().Named("ping").Run(ctx, dev); err != nil {
		log.Fatal(err)
	}
	// Output: ping for paid
}

func ExampleWithObserver() {
	dev, err := devctx.Open("cpu", devctx.WithObserver(func(e devctx.Event) {
		fmt.Println(e.Op, e.Outcome, "on lane", e.Lane)
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close() // waits for the observer
	x, err := ops.Alloc[int32](dev, 3)
	if err != nil {
		log.Fatal(err)
	}
	defer x.Free()

	if _, err := x.Fill(1).Named("reset").Run(context.Background(), dev); err != nil {
		log.Fatal(err)
	}
	// Output: reset completed on lane 0
}

func ExampleTimeline() {
	var timeline devctx.Timeline
	dev, err := devctx.Open("cpu", devctx.WithObserver(timeline.Observe))
	if err != nil {
		log.Fatal(err)
	}
	x, err := ops.Alloc[int32](dev, 3)
	if err != nil {
		log.Fatal(err)
	}
	x.Fill(1).Named("reset").Submit(context.Background(), dev)
	if err := dev.Close(); err != nil {
		log.Fatal(err)
	}

	var trace strings.Builder // or a file, to open in Perfetto
	if _, err := timeline.WriteTo(&trace); err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Contains(trace.String(), `"name":"reset"`))
	// Output: true
}
