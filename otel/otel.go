// Package otel reports a device's work to OpenTelemetry. It is a module of its own, so that only
// programs that use it depend on OpenTelemetry.
//
//	dev, err := devctx.Open("cuda", otel.WithTelemetry(tracerProvider, meterProvider))
//
// Each op gets a span under that of its context. Each batch of package batch that runs an op on
// the device gets a span above its ops, with links to the spans of its items. The device and those
// batchers get metrics, which docs/observability.md lists.
package otel

import (
	"context"
	"errors"
	"fmt"
	"time"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/ops"
)

const scope = "github.com/gpuasync/gpuasync/otel"

// WithTelemetry is an option for [devctx.Open] that sends spans to tracers and metrics to meters.
// A nil provider stands for OpenTelemetry's global one. One option may serve several devices.
//
// An op's span is made once the op has ended, on the goroutine of the device's observers, so ops do
// not wait for it. Close the device before shutting the providers down, or the last spans are lost.
func WithTelemetry(tracers trace.TracerProvider, meters metric.MeterProvider) devctx.Option {
	if tracers == nil {
		tracers = global.GetTracerProvider()
	}
	if meters == nil {
		meters = global.GetMeterProvider()
	}
	return devctx.Option(engine.NewOption(func(c *engine.Config) error {
		t, err := newTelemetry(tracers.Tracer(scope), meters.Meter(scope))
		if err != nil {
			return fmt.Errorf("WithTelemetry: %w", err)
		}
		d := &deviceWatcher{telemetry: t}
		c.Observers = append(c.Observers, engine.Observer{Opened: d.opened, Keep: d.keep, Observe: d.observe})
		return nil
	}))
}

// telemetry is where reports go.
type telemetry struct {
	tracer trace.Tracer
	meter  metric.Meter

	opDuration, opOnDevice, batchDuration metric.Float64Histogram
	batchItems                            metric.Int64Histogram
}

func newTelemetry(tracer trace.Tracer, meter metric.Meter) (*telemetry, error) {
	// OpenTelemetry's default buckets suit milliseconds, and these times start at microseconds.
	seconds := func(name, description string) (metric.Float64Histogram, error) {
		return meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10))
	}
	t := &telemetry{tracer: tracer, meter: meter}
	var errs [4]error
	t.opDuration, errs[0] = seconds("gpuasync.op.duration", "Time from submitting an op until it ended.")
	t.opOnDevice, errs[1] = seconds("gpuasync.op.device.duration", "Time on the device, for a sample of ops.")
	t.batchDuration, errs[2] = seconds("gpuasync.batch.duration", "Time in a batcher's function.")
	t.batchItems, errs[3] = meter.Int64Histogram("gpuasync.batch.items", metric.WithUnit("{item}"), metric.WithDescription("Items in a batch."),
		metric.WithExplicitBucketBoundaries(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024))
	return t, errors.Join(errs[:]...)
}

// errorTypes are the values of error.type, which OpenTelemetry wants to be few.
var errorTypes = []struct {
	err  error
	name string
}{
	{devctx.ErrDeviceLost, "device_lost"},
	{devctx.ErrClosed, "closed"},
	{devctx.ErrOutOfMemory, "out_of_memory"},
	{devctx.ErrBusy, "busy"},
	{devctx.ErrDriver, "driver"},
	{future.ErrPanic, "panic"},
	{ops.ErrFreed, "freed"},
	{ops.ErrForeign, "foreign"},
	{devctx.ErrInvalid, "invalid"},
	{errors.ErrUnsupported, "unsupported"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "cancelled"},
}

// withErrorType appends error.type if there is an error.
func withErrorType(attributes []attribute.KeyValue, err error) []attribute.KeyValue {
	if err == nil {
		return attributes
	}
	name := "_OTHER"
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			name = known.name
			break
		}
	}
	return append(attributes, attribute.String("error.type", name))
}

func endSpan(span trace.Span, err error, at time.Time) {
	if err != nil && span.IsRecording() {
		span.SetAttributes(withErrorType(nil, err)...)
		span.SetStatus(codes.Error, err.Error())
	}
	span.End(trace.WithTimestamp(at))
}
