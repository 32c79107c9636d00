package devctx_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

func ExampleDevice_NewShare() {
	ctx := context.Background()
	dev, err := devctx.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	paid, err := dev.NewShare(3)
	if err != nil {
		log.Fatal(err)
	}
	defer paid.Close()
	x, err := ops.Alloc[int32](dev, 2)
	if err != nil {
		log.Fatal(err)
	}
	defer x.Free()

	// Ops on a share use the device's buffers, in order with the device's own ops.
	x.Fill(7).Submit(ctx, dev)
	fmt.Println(x.Download().Run(ctx, paid))
	// Output: [7 7] <nil>
}
