package gputest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/ops"
)

// runTest stands in for go test, and prints the test's failures.
func runTest(test func(t testing.TB)) {
	for _, failure := range failuresOf(test) {
		fmt.Println("FAIL:", failure)
	}
}

// A buffer that is never freed fails the test.
func ExampleOpen() {
	runTest(func(t testing.TB) {
		dev, _ := gputest.Open(t)
		if _, err := ops.Alloc[float32](dev, 256); err != nil {
			t.Fatalf("%v", err)
		}
	})
	// Output: FAIL: gputest: unfreed when the device closed: 1 buffer (1024 bytes)
}

func ExampleOpen_memoryCap() {
	runTest(func(t testing.TB) {
		dev, _ := gputest.Open(t, devctx.WithMemoryLimit(1<<20))
		_, err := ops.Alloc[float32](dev, 1<<20)
		fmt.Println(errors.Is(err, devctx.ErrOutOfMemory))
	})
	// Output: true
}

func ExampleControl_Hold() {
	runTest(func(t testing.TB) {
		ctx := context.Background()
		dev, control := gputest.Open(t)
		x, err := ops.Alloc[int32](dev, 3)
		if err != nil {
			t.Fatalf("%v", err)
		}
		defer x.Free()

		release := control.Hold()
		f := ops.Then(x.Fill(7), x.Download()).Submit(ctx, dev)
		fmt.Println("in flight:", dev.Stats().InFlight)
		release()
		fmt.Println(f.Await(ctx))
	})
	// Output:
	// in flight: 1
	// [7 7 7] <nil>
}

func ExampleControl_FailNextOp() {
	runTest(func(t testing.TB) {
		ctx := context.Background()
		dev, control := gputest.Open(t)
		answer := ops.Raw("answer", func(*ops.Session) (int, error) { return 42, nil })

		control.FailNextOp(nil)
		_, err := answer.Run(ctx, dev)
		fmt.Println(errors.Is(err, devctx.ErrDriver))
		fmt.Println(answer.Run(ctx, dev))
	})
	// Output:
	// true
	// 42 <nil>
}

func ExampleControl_Lose() {
	runTest(func(t testing.TB) {
		dev, control := gputest.Open(t)
		control.Lose(errors.New("illegal address"))
		<-dev.Done()
		fmt.Println(errors.Is(dev.Err(), devctx.ErrDeviceLost))
	})
	// Output: true
}
