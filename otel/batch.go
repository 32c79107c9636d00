package otel

import (
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/internal/batchwatch"
)

// batchSpan is the span of the batch that ctx belongs to, if any. The batch's first op starts
// that span, with the time at which the batch began.
func (t *telemetry) batchSpan(ctx context.Context) trace.SpanContext {
	b := batchwatch.From(ctx)
	if b == nil {
		return trace.SpanContext{}
	}
	w, ok := b.Watch(func() batchwatch.Watcher { return t.watchBatch(b) }).(*batchWatcher)
	if !ok {
		return trace.SpanContext{}
	}
	return w.span.SpanContext()
}

type batchWatcher struct {
	*telemetry
	span    trace.Span
	name    attribute.KeyValue
	started time.Time
	items   int
}

func (t *telemetry) watchBatch(b *batchwatch.Batch) *batchWatcher {
	name := attribute.String("gpuasync.batcher.name", b.Batcher.Name)
	b.Batcher.Watch(func() batchwatch.Watcher { return t.watchBatcher(b.Batcher, name) })

	// A span holds few links, 128 by default, so none is spent on a request that was not sampled.
	var links []trace.Link
	for _, caller := range b.Callers {
		if request := trace.SpanContextFromContext(caller); request.IsSampled() {
			links = append(links, trace.Link{SpanContext: request})
		}
	}
	_, span := t.tracer.Start(context.Background(), strings.TrimSpace("batch "+b.Batcher.Name),
		trace.WithTimestamp(b.Started), trace.WithLinks(links...), trace.WithAttributes(name,
			attribute.Int("gpuasync.batch.items", len(b.Callers)), attribute.Int("gpuasync.batch.size", b.Size),
			attribute.Int("gpuasync.batch.worker", b.Worker)))
	return &batchWatcher{telemetry: t, span: span, name: name, started: b.Started, items: len(b.Callers)}
}

func (w *batchWatcher) End(err error) {
	ctx, now := trace.ContextWithSpan(context.Background(), w.span), time.Now()
	w.batchItems.Record(ctx, int64(w.items), metric.WithAttributes(w.name))
	w.batchDuration.Record(ctx, now.Sub(w.started).Seconds(), metric.WithAttributes(withErrorType([]attribute.KeyValue{w.name}, err)...))
	endSpan(w.span, err, now)
}

// A batcherWatcher ends the collection of a batcher's metrics.
type batcherWatcher func()

func (unregister batcherWatcher) End(error) { unregister() }

func (t *telemetry) watchBatcher(b *batchwatch.Batcher, name attribute.KeyValue) batcherWatcher {
	stats := b.Batcher.(interface{ Stats() batch.Stats }).Stats
	return register(t.meter, name, batcherMetrics, func() batcherState { return batcherState{stats(), b.Workers} })
}

type batcherState struct {
	batch.Stats
	workers int
}

var batcherMetrics = []reading[batcherState]{
	{level, "gpuasync.batcher.queue.size", "{item}", "Items in the queue.", func(s batcherState, put putter) {
		put(float64(s.Queued))
	}},
	{level, "gpuasync.batcher.worker.count", "{worker}", "Workers, by state.", func(s batcherState, put putter) {
		const state = attribute.Key("gpuasync.worker.state")
		put(float64(s.Running), state.String("running"))
		put(float64(max(s.workers-s.Running-s.Retired, 0)), state.String("idle"))
		put(float64(s.Retired), state.String("retired"))
	}},
	{counter, "gpuasync.batcher.batched", "{item}", "Items that reached a batch.", func(s batcherState, put putter) {
		put(float64(s.Items))
	}},
	{counter, "gpuasync.batcher.unanswered", "{item}", "Items that got no result, by reason.", func(s batcherState, put putter) {
		const outcome = attribute.Key("gpuasync.item.outcome")
		put(float64(s.Failed), outcome.String("failed"))
		put(float64(s.Abandoned), outcome.String("abandoned"))
		put(float64(s.Dropped), outcome.String("dropped"))
		put(float64(s.Busy), outcome.String("busy"))
	}},
}
