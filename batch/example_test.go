package batch_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// One launch squares the numbers of all who are waiting.
func Example() {
	const most = 64
	ctx := context.Background()
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	module := must(ops.Load(ctx, dev, ops.Source{Go: map[string]any{
		"square": func(_ ops.Grid, x []float32, n int32) {
			for i := range n {
				x[i] *= x[i]
			}
		},
	}}))
	square, x, host := must(module.Kernel("square")), must(ops.Alloc[float32](dev, most)), make([]float32, most)

	squares := must(batch.New(batch.Config[float32]{MaxSize: most, Inline: true},
		func(ctx context.Context, b *batch.Batch[float32, float32]) error {
			b.Read(func(i int, in float32) error {
				host[i] = in
				return nil
			})
			job := ops.Seq(x.Upload(host), square.Launch(ops.Grid1D(b.Len(), 64), x, int32(b.Len())), x.DownloadTo(host))
			if _, err := job.Run(ctx, dev); err != nil {
				return err
			}
			b.Answer(func(i int, _ float32) (float32, error) { return host[i], nil })
			return nil
		}))
	defer squares.Close()

	fmt.Println(squares.Run(ctx, 12))
	// Output: 144 <nil>
}

// Words of one length share a batch, so none needs padding. A batch has at most two.
func ExampleBatch_Key() {
	ctx := context.Background()
	upper := must(batch.New(batch.Config[string]{
		MaxSize: 64, Weight: func(word string) int { return len(word) }, MaxItems: 2,
		Key: func(word string) any { return len(word) }, MaxDelay: time.Minute,
	}, func(_ context.Context, b *batch.Batch[string, string]) error {
		width, rows := b.Key().(int), ""
		b.Read(func(_ int, word string) error {
			rows += word
			return nil
		})
		rows = strings.ToUpper(rows)
		fmt.Printf("%d rows of %d: %s\n", b.Len(), width, rows)
		b.Answer(func(i int, _ string) (string, error) { return rows[i*width:][:width], nil })
		return nil
	}))
	for _, word := range []string{"to", "batch", "go", "words"} {
		upper.Submit(ctx, word)
	}
	upper.Close()
	// Output:
	// 2 rows of 2: TOGO
	// 2 rows of 5: BATCHWORDS
}

// The function reaches the values of each caller's context.
func ExampleBatch_Context() {
	type user struct{}
	greet := must(batch.New(batch.Config[string]{MaxSize: 8}, func(_ context.Context, b *batch.Batch[string, string]) error {
		b.Answer(func(i int, greeting string) (string, error) {
			return fmt.Sprint(greeting, ", ", b.Context(i).Value(user{})), nil
		})
		return nil
	}))
	defer greet.Close()
	fmt.Println(greet.Run(context.WithValue(context.Background(), user{}, "world"), "hello"))
	// Output: hello, world <nil>
}

// Items weigh as much as they have letters, and one of them fails alone.
func ExampleConfig() {
	ctx := context.Background()
	shout := must(batch.New(batch.Config[string]{
		MaxSize: 32, Sizes: []int{8, 16}, Weight: func(word string) int { return len(word) },
		MaxDelay: time.Minute, Urgent: func(word string) bool { return word == "now" },
	}, func(_ context.Context, b *batch.Batch[string, string]) error {
		fmt.Printf("worker %d has %d words, in a batch of size %d\n", b.Worker(), b.Len(), b.Size())
		b.Answer(func(_ int, word string) (string, error) {
			if word == "hush" {
				return "", errors.New("cannot be shouted")
			}
			return strings.ToUpper(word), nil
		})
		return nil
	}))
	defer shout.Close()

	first, second := shout.Submit(ctx, "hello"), shout.TrySubmit(ctx, "hush")
	fmt.Println(shout.Run(ctx, "now")) // urgent, so it ends the delay
	fmt.Println(first.Await(ctx))
	_, err := second.Await(ctx)
	fmt.Println(err)
	fmt.Printf("%d of %d failed\n", shout.Stats().Failed, shout.Stats().Items)
	// Output:
	// worker 0 has 3 words, in a batch of size 16
	// NOW <nil>
	// HELLO <nil>
	// cannot be shouted
	// 1 of 3 failed
}

// Each device has three workers. When a device is closed or lost its workers retire, each after
// failing one batch, and the others serve on.
func Example_severalDevices() {
	const most, perDevice = 64, 3
	ctx := context.Background()
	devices := []*devctx.Device{must(devctx.Open("cpu")), must(devctx.Open("cpu"))}
	defer devices[1].Close()

	// Workers are claimed in order, so this spreads a light load over the devices too.
	deviceOf := func(worker int) *devctx.Device { return devices[worker%len(devices)] }
	buffers := make([]*ops.Buffer[float32], perDevice*len(devices))
	for worker := range buffers {
		buffers[worker] = must(ops.Alloc[float32](deviceOf(worker), most))
	}
	echo := must(batch.New(batch.Config[float32]{MaxSize: most, Workers: len(buffers)},
		func(ctx context.Context, b *batch.Batch[float32, float32]) error {
			x, host := buffers[b.Worker()], make([]float32, most)
			b.Read(func(i int, in float32) error {
				host[i] = in
				return nil
			})
			out, err := ops.Then(x.Upload(host), x.Download()).Run(ctx, deviceOf(b.Worker()))
			if err != nil {
				return err
			}
			b.Answer(func(i int, _ float32) (float32, error) { return out[i], nil })
			return nil
		}))
	defer echo.Close()

	_ = devices[0].Close()
	for {
		out, err := echo.Run(ctx, 7)
		if !errors.Is(err, devctx.ErrClosed) { // running twice does no harm here
			fmt.Println(out, err, echo.Stats().Retired > 0)
			break
		}
	}
	// Output: 7 <nil> true
}
