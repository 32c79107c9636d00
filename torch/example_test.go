package torch_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
	"github.com/gpuasync/gpuasync/torch"
)

// classify runs a model that gives 1,000 scores for each of a batch of images.
func classify(ctx context.Context, dev *devctx.Device, m *torch.Model, pixels []float32) ([]float32, error) {
	rows := len(pixels) / (3 * 224 * 224)
	images, err := ops.Alloc[float32](dev, len(pixels))
	if err != nil {
		return nil, err
	}
	defer images.Free()
	scores, err := ops.Alloc[float32](dev, rows*1000)
	if err != nil {
		return nil, err
	}
	defer scores.Free()
	forward := m.Forward(torch.In(images, rows, 3, 224, 224), torch.Out(scores, rows, 1000))
	return ops.Then(ops.Seq(images.Upload(pixels), forward), scores.Download()).Run(ctx, dev)
}

func Example() {
	ctx := context.Background()
	dev, err := devctx.Open("cuda")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	m, err := torch.Load(ctx, dev, "resnet18.pt2")
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	fmt.Println(classify(ctx, dev, m, make([]float32, 2*3*224*224)))
}
