package otel_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
	"github.com/gpuasync/gpuasync/otel"
)

func ExampleWithTelemetry() {
	spans := tracetest.NewInMemoryExporter() // a service would export by OTLP
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))
	dev, err := devctx.Open("cpu", otel.WithTelemetry(tracers, nil))
	if err != nil {
		log.Fatal(err)
	}
	x, err := ops.Alloc[int32](dev, 3)
	if err != nil {
		log.Fatal(err)
	}

	ctx, request := tracers.Tracer("example").Start(context.Background(), "request")
	defer request.End()
	if _, err := x.Fill(1).Run(ctx, dev); err != nil {
		log.Fatal(err)
	}
	x.Free()
	if err := dev.Close(); err != nil { // delivers the last spans
		log.Fatal(err)
	}
	for _, span := range spans.GetSpans() {
		fmt.Println(span.Name, "is under the request:", span.Parent.Equal(request.SpanContext()))
	}
	// Output: fill is under the request: true
}
