package otel_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
	"github.com/gpuasync/gpuasync/otel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a device that reports to memory, in a bubble.
type rig struct {
	*testing.T
	tracer  trace.Tracer
	spans   *tracetest.InMemoryExporter
	reader  *sdkmetric.ManualReader
	option  devctx.Option
	dev     *devctx.Device
	control *gputest.Control
	x       *ops.Buffer[int32]
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, spans: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
		tracers := sdktrace.NewTracerProvider(sdktrace.WithSyncer(r.spans))
		r.tracer, r.option = tracers.Tracer("test"), otel.WithTelemetry(tracers, sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)))
		r.dev, r.control = gputest.Open(t, r.option)
		r.x = testdev.Must(ops.Alloc[int32](r.dev, 4))(t)
		defer r.x.Free()
		test(r)
	})
}

func (r *rig) spansNamed(name string) tracetest.SpanStubs {
	synctest.Wait()
	return slices.DeleteFunc(r.spans.GetSpans(), func(s tracetest.SpanStub) bool { return s.Name != name })
}

func (r *rig) span(name string) tracetest.SpanStub {
	r.Helper()
	spans := r.spansNamed(name)
	if len(spans) != 1 {
		r.Fatalf("%d spans are named %q", len(spans), name)
	}
	return spans[0]
}

func (r *rig) wantAttributes(span tracetest.SpanStub, want ...attribute.KeyValue) {
	r.Helper()
	for _, a := range want {
		if !slices.Contains(span.Attributes, a) {
			r.Errorf("span %q lacks %v: %v", span.Name, a, span.Attributes)
		}
	}
}

// values has a key such as "name cpu:0 held" for each point: the attributes' values in the order of
// their keys. A histogram gives its sum.
func (r *rig) values() map[string]float64 {
	synctest.Wait()
	var collected metricdata.ResourceMetrics
	testdev.Must(0, r.reader.Collect(r.Context(), &collected))(r)
	values := map[string]float64{}
	put := func(key string, attributes attribute.Set, value float64) {
		for _, a := range attributes.ToSlice() {
			key += " " + a.Value.AsString()
		}
		values[key] = value
	}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch data := m.Data.(type) {
			case metricdata.Sum[float64]:
				for _, p := range data.DataPoints {
					put(m.Name, p.Attributes, p.Value)
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					put(m.Name, p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					put(m.Name, p.Attributes, p.Sum)
				}
			case metricdata.Histogram[int64]:
				for _, p := range data.DataPoints {
					put(m.Name, p.Attributes, float64(p.Sum))
				}
			}
		}
	}
	return values
}

func (r *rig) wantValues(want map[string]float64) {
	r.Helper()
	values := r.values()
	for key, value := range want {
		if got, ok := values[key]; !ok || got != value {
			r.Errorf("%s is %v, want %v, among %v", key, got, value, values)
		}
	}
}

func (r *rig) wantNo(key string) {
	r.Helper()
	if _, ok := r.values()[key]; ok {
		r.Errorf("%s is still reported", key)
	}
}

func TestAnOpsSpanIsUnderItsRequests(t *testing.T) {
	withRig(t, func(r *rig) {
		release, began := r.control.Hold(), time.Now()
		requests := map[string]trace.SpanContext{}
		for _, name := range []string{"first", "second"} {
			ctx, span := r.tracer.Start(r.Context(), "request")
			requests[name] = span.SpanContext()
			r.x.Fill(1).Named(name).Submit(ctx, r.dev)
			span.End()
		}
		time.Sleep(time.Second)
		release()
		testdev.Must(0, r.dev.WaitIdle(r.Context()))(r)
		for name, request := range requests {
			span := r.span(name)
			if !span.Parent.Equal(request) || span.Status.Code != codes.Unset {
				r.Errorf("%s has the parent %v and the status %v", name, span.Parent, span.Status)
			}
			if !span.StartTime.Equal(began) || span.EndTime.Sub(began) < time.Second || len(span.Events) != 1 {
				r.Errorf("%s ran from %v to %v, with the events %v", name, span.StartTime, span.EndTime, span.Events)
			}
			r.wantAttributes(span, attribute.String("gpuasync.device.name", "cpu:0"), attribute.String("gpuasync.op.outcome", "completed"))
		}
	})
}

func TestASampledOpHasItsTimeOnTheDevice(t *testing.T) {
	withRig(t, func(r *rig) {
		testdev.Must(ops.Raw("nap", func(*ops.Session) (ops.Void, error) {
			time.Sleep(time.Second)
			return ops.Void{}, nil
		}).Run(r.Context(), r.dev))(r)
		r.wantAttributes(r.span("nap"), attribute.Float64("gpuasync.op.device.duration", 1))
		r.wantValues(map[string]float64{"gpuasync.op.device.duration cpu:0 nap completed": 1})
	})
}

func TestARequestThatIsNotSampledGetsMetricsOnly(t *testing.T) {
	withRig(t, func(r *rig) {
		ctx := trace.ContextWithSpanContext(r.Context(), trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}}))
		testdev.Must(r.x.Fill(1).Run(ctx, r.dev))(r)
		if spans := r.spansNamed("fill"); len(spans) != 0 {
			r.Errorf("got %v", spans)
		}
		r.wantValues(map[string]float64{"gpuasync.op.duration cpu:0 fill completed": 0})
	})
}

func TestARefusedOpsSpanHasItsError(t *testing.T) {
	withRig(t, func(r *rig) {
		ctx, request := r.tracer.Start(r.Context(), "request")
		r.x.Upload(make([]int32, 3)).Submit(ctx, r.dev)
		span := r.span("upload")
		if span.Status.Code != codes.Error || !strings.Contains(span.Status.Description, "invalid") || !span.Parent.Equal(request.SpanContext()) {
			r.Errorf("got the status %v under %v", span.Status, span.Parent)
		}
		r.wantAttributes(span, attribute.String("error.type", "invalid"))
		r.wantValues(map[string]float64{"gpuasync.op.duration invalid cpu:0 upload failed": 0})
	})
}

func TestADevicesMetrics(t *testing.T) {
	withRig(t, func(r *rig) {
		release := r.control.Hold()
		r.x.Upload(make([]int32, 4)).Submit(r.Context(), r.dev).Cancel()
		time.Sleep(2 * time.Second)
		r.wantValues(map[string]float64{"gpuasync.op.active cpu:0 sent": 1, "gpuasync.op.oldest.age cpu:0": 2, "gpuasync.device.up cpu:0": 1})
		release()
		testdev.Must(0, r.dev.WaitIdle(r.Context()))(r)
		busy := r.dev.Stats().Busy.Seconds()
		if busy < 2 {
			r.Errorf("the device was busy for %v s", busy)
		}
		r.wantValues(map[string]float64{
			"gpuasync.op.active cpu:0 sent": 0, "gpuasync.op.cancelled cpu:0 wasted": 1, "gpuasync.device.busy.time cpu:0": busy,
			"gpuasync.device.io cpu:0 upload": 16, "gpuasync.device.memory.usage cpu:0 used": 16,
		})
		r.control.Lose(nil)
		r.wantValues(map[string]float64{"gpuasync.device.up cpu:0": 0})
		r.x.Free()
		_ = r.dev.Close()
		r.wantNo("gpuasync.device.up cpu:0")
	})
}

// newBatcher runs an op on each device for a batch, which fails if it has a negative item.
func (r *rig) newBatcher(cfg batch.Config[int], devices ...*devctx.Device) *batch.Batcher[int, int] {
	cfg.Name = "encoder"
	return testdev.Must(batch.New(cfg, func(ctx context.Context, b *batch.Batch[int, int]) (err error) {
		time.Sleep(time.Second)
		for _, dev := range devices {
			if _, err := ops.Seq().Named("model").Run(ctx, dev); err != nil {
				return err
			}
		}
		b.Read(func(_, in int) error {
			if in < 0 {
				err = errors.New("negative")
			}
			return nil
		})
		if err == nil {
			b.Answer(func(_, in int) (int, error) { return in, nil })
		}
		return err
	}))(r)
}

func TestABatchLinksToItsItems(t *testing.T) {
	for name, cfg := range map[string]batch.Config[int]{
		"inline": {MaxSize: 1, Inline: true},
		"queued": {MaxSize: 3, MaxDelay: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				other, _ := gputest.Open(r.T, r.option)
				b := r.newBatcher(cfg, r.dev, other)
				defer b.Close()
				var requests []trace.SpanContext
				began := time.Now()
				for range cfg.MaxSize {
					ctx, span := r.tracer.Start(r.Context(), "request")
					requests = append(requests, span.SpanContext())
					future.Go(ctx, func(ctx context.Context) (int, error) { return b.Run(ctx, 1) })
					synctest.Wait()
				}
				time.Sleep(time.Minute)

				span := r.span("batch encoder")
				linksTo := func(l sdktrace.Link, request trace.SpanContext) bool { return l.SpanContext.Equal(request) }
				if !slices.EqualFunc(span.Links, requests, linksTo) || span.Parent.IsValid() || !span.StartTime.Equal(began) {
					r.Errorf("the batch began at %v under %v, with the links %v", span.StartTime, span.Parent, span.Links)
				}
				r.wantAttributes(span, attribute.Int("gpuasync.batch.items", cfg.MaxSize))
				models := r.spansNamed("model")
				if len(models) != 2 || !models[0].Parent.Equal(span.SpanContext) || !models[1].Parent.Equal(span.SpanContext) {
					r.Errorf("the batch's ops are %v", models)
				}
				// Two devices have seen the batcher, which still counts once.
				items := float64(cfg.MaxSize)
				r.wantValues(map[string]float64{"gpuasync.batch.items encoder": items, "gpuasync.batcher.batched encoder": items})
			})
		})
	}
}

func TestAFunctionsOwnSpanLinksToItsBatch(t *testing.T) {
	withRig(t, func(r *rig) {
		b := testdev.Must(batch.New(batch.Config[int]{MaxSize: 1}, func(ctx context.Context, b *batch.Batch[int, int]) error {
			ctx, span := r.tracer.Start(ctx, "own")
			defer span.End()
			_, err := r.x.Fill(1).Run(ctx, r.dev)
			b.Answer(func(int, int) (int, error) { return 0, err })
			return nil
		}))(r)
		defer b.Close()
		testdev.Must(b.Run(r.Context(), 1))(r)
		op := r.span("fill")
		if !op.Parent.Equal(r.span("own").SpanContext) || len(op.Links) != 1 || !op.Links[0].SpanContext.Equal(r.span("batch").SpanContext) {
			r.Errorf("the op has the parent %v and the links %v", op.Parent, op.Links)
		}
	})
}

func TestABatchersMetrics(t *testing.T) {
	withRig(t, func(r *rig) {
		b := r.newBatcher(batch.Config[int]{MaxSize: 1, Queue: 1}, r.dev)
		if _, err := b.Run(r.Context(), -1); err == nil || r.span("batch encoder").Status.Description != "negative" {
			r.Errorf("got %v, and the status %v", err, r.span("batch encoder").Status)
		}
		for range 3 {
			b.TrySubmit(r.Context(), 1)
			synctest.Wait()
		}
		r.wantValues(map[string]float64{
			"gpuasync.batcher.queue.size encoder": 1, "gpuasync.batcher.worker.count encoder running": 1,
			"gpuasync.batcher.worker.count encoder idle": 0, "gpuasync.batch.duration _OTHER encoder": 1,
			"gpuasync.batcher.unanswered encoder failed": 1, "gpuasync.batcher.unanswered encoder busy": 1,
		})
		b.Close()
		r.wantNo("gpuasync.batcher.queue.size encoder")
	})
}

// This test also covers the use of the global providers.
func TestAScrapeOfThePrometheusExporter(t *testing.T) {
	registry := prometheus.NewRegistry()
	global.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(
		testdev.Must(exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo()))(t))))
	server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer server.Close()

	// Observers are called in order, so the op has been counted when this one hears of it.
	observed := make(chan devctx.Event, 1)
	dev := testdev.Open(t, "cpu", otel.WithTelemetry(nil, nil), devctx.WithObserver(func(e devctx.Event) { observed <- e }))
	x := testdev.Must(ops.Alloc[int32](dev, 4))(t)
	defer x.Free()
	b := testdev.Must(batch.New(batch.Config[int]{Name: "encoder", MaxSize: 1, Inline: true}, func(ctx context.Context, b *batch.Batch[int, int]) error {
		_, err := x.Upload(make([]int32, 4)).Named("a \"quoted\"\nname").Run(ctx, dev)
		b.Answer(func(int, int) (int, error) { return 0, err })
		return nil
	}))(t)
	defer b.Close()
	testdev.Must(b.Run(t.Context(), 1))(t)
	<-observed

	response, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page := string(testdev.Must(io.ReadAll(response.Body))(t))
	for _, line := range []string{
		`gpuasync_device_up{DEVICE} 1`,
		`# TYPE gpuasync_device_busy_time_seconds_total counter`,
		`gpuasync_device_io_bytes_total{DEVICE,gpuasync_io_direction="upload"} 16`,
		`gpuasync_op_duration_seconds_count{DEVICE,gpuasync_op_name="a \"quoted\"\nname",gpuasync_op_outcome="completed"} 1`,
		`gpuasync_batch_items_bucket{gpuasync_batcher_name="encoder",le="1"} 1`,
		`gpuasync_batcher_batched_total{gpuasync_batcher_name="encoder"} 1`,
	} {
		line = strings.ReplaceAll(line, "DEVICE", `gpuasync_device_name="`+dev.String()+`"`)
		if response.StatusCode != http.StatusOK || !slices.Contains(strings.Split(page, "\n"), line) {
			t.Fatalf("status %d, and no line %s in\n%s", response.StatusCode, line, page)
		}
	}
}
