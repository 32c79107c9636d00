package reactor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
	"github.com/gpuasync/gpuasync/reactor"
)

func ExampleReadStats() {
	dev, err := devctx.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()

	finish := make(chan struct{})
	slow := ops.Raw("slow", func(*ops.Session) (int, error) { <-finish; return 42, nil })
	f := slow.Submit(context.Background(), dev)
	fmt.Println("pending futures:", reactor.ReadStats().SlotsInUse)

	close(finish)
	fmt.Println(f.Await(context.Background()))
	fmt.Println("pending futures:", reactor.ReadStats().SlotsInUse)
	// Output:
	// pending futures: 1
	// 42 <nil>
	// pending futures: 0
}
