package otel

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/engine"
)

// A deviceWatcher reports one device and its ops.
type deviceWatcher struct {
	*telemetry
	name attribute.KeyValue
}

// An origin is all that is kept of an op's context. It is ids only, so it keeps no request alive.
type origin struct{ request, batch trace.SpanContext }

func (d *deviceWatcher) keep(ctx context.Context) any {
	return origin{request: trace.SpanContextFromContext(ctx), batch: d.batchSpan(ctx)}
}

func (d *deviceWatcher) observe(e engine.Event, kept any) {
	from, _ := kept.(origin)
	parent, links := from.request, []trace.Link(nil)
	switch {
	case !parent.IsValid():
		parent = from.batch
	case from.batch.IsValid(): // the batcher's function has started a span of its own
		links = []trace.Link{{SpanContext: from.batch}}
	}
	outcome := attribute.String("gpuasync.op.outcome", devctx.Outcome(e.Outcome).String())
	ctx, span := d.tracer.Start(trace.ContextWithSpanContext(context.Background(), parent), e.Op,
		trace.WithTimestamp(e.Submitted), trace.WithLinks(links...), trace.WithAttributes(d.name, outcome))
	if span.IsRecording() && !e.Enqueued.IsZero() {
		span.SetAttributes(attribute.Int("gpuasync.op.lane", e.Lane))
		span.AddEvent("gpuasync.op.enqueued", trace.WithTimestamp(e.Enqueued))
	}

	attributes := metric.WithAttributes(withErrorType([]attribute.KeyValue{d.name, attribute.String("gpuasync.op.name", e.Op), outcome}, e.Err)...)
	d.opDuration.Record(ctx, e.Ended.Sub(e.Submitted).Seconds(), attributes)
	if e.OnDevice > 0 {
		span.SetAttributes(attribute.Float64("gpuasync.op.device.duration", e.OnDevice.Seconds()))
		d.opOnDevice.Record(ctx, e.OnDevice.Seconds(), attributes)
	}
	endSpan(span, e.Err, e.Ended)
}

func (d *deviceWatcher) opened(opened *engine.Device) (closed func()) {
	dev := (*devctx.Device)(opened)
	d.name = attribute.String("gpuasync.device.name", dev.String())
	return register(d.meter, d.name, deviceMetrics, func() deviceState { return deviceState{dev.Stats(), dev.Err() == nil} })
}

type deviceState struct {
	devctx.Stats
	up bool
}

var deviceMetrics = []reading[deviceState]{
	{gauge, "gpuasync.device.up", "", "1 until the device is lost.", func(s deviceState, put putter) {
		up := 0.0
		if s.up {
			up = 1
		}
		put(up)
	}},
	{counter, "gpuasync.device.busy.time", "s", "Time for which the device has had work.", func(s deviceState, put putter) {
		put(s.Busy.Seconds())
	}},
	{level, "gpuasync.device.memory.usage", "By", "Device memory in buffers, and spare in the pool.", func(s deviceState, put putter) {
		put(float64(s.DeviceBytes), attribute.String("gpuasync.memory.state", "used"))
		put(float64(max(s.ReservedBytes-s.DeviceBytes, 0)), attribute.String("gpuasync.memory.state", "free"))
	}},
	{level, "gpuasync.device.pinned.usage", "By", "Pinned host memory, spare included.", func(s deviceState, put putter) {
		put(float64(s.PinnedBytes))
	}},
	{counter, "gpuasync.device.io", "By", "Bytes copied to and from the device.", func(s deviceState, put putter) {
		put(float64(s.BytesUploaded), attribute.String("gpuasync.io.direction", "upload"))
		put(float64(s.BytesDownloaded), attribute.String("gpuasync.io.direction", "download"))
	}},
	{level, "gpuasync.op.active", "{op}", "Ops in flight, held on the host or sent on.", func(s deviceState, put putter) {
		put(float64(s.Held), attribute.String("gpuasync.op.state", "held"))
		put(float64(max(s.InFlight-s.Held, 0)), attribute.String("gpuasync.op.state", "sent"))
	}},
	{gauge, "gpuasync.op.oldest.age", "s", "How long the oldest op has been on its lane.", func(s deviceState, put putter) {
		put(s.OldestInFlight.Seconds())
	}},
	{counter, "gpuasync.op.cancelled", "{op}", "Cancelled ops that never ran, or ran for nobody.", func(s deviceState, put putter) {
		put(float64(s.Dropped), attribute.String("gpuasync.op.state", "dropped"))
		put(float64(s.Wasted), attribute.String("gpuasync.op.state", "wasted"))
	}},
	{counter, "gpuasync.op.unobserved", "{op}", "Ops with no span or duration, as the observer was too far behind.", func(s deviceState, put putter) {
		put(float64(s.EventsDropped))
	}},
}
