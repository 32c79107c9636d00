package main

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	promexporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/otel"
)

type telemetry struct {
	tracers  *sdktrace.TracerProvider
	meters   *sdkmetric.MeterProvider
	registry *prometheus.Registry
}

// newTelemetry writes spans to w, or makes none if w is nil.
func newTelemetry(w io.Writer) (*telemetry, error) {
	registry := prometheus.NewRegistry()
	metrics, err := promexporter.New(promexporter.WithRegisterer(registry), promexporter.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	tracing := sdktrace.WithSampler(sdktrace.NeverSample())
	if w != nil {
		spans, err := stdouttrace.New(stdouttrace.WithWriter(w))
		if err != nil {
			return nil, err
		}
		tracing = sdktrace.WithBatcher(spans)
	}
	return &telemetry{sdktrace.NewTracerProvider(tracing), sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics)), registry}, nil
}

// deviceOption gives each op a span under its request's, and the device its metrics.
func (t *telemetry) deviceOption() devctx.Option { return otel.WithTelemetry(t.tracers, t.meters) }

// around gives each request a span and metrics, and serves all the metrics.
func (t *telemetry) around(api http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(t.registry, promhttp.HandlerOpts{}))
	mux.Handle("/", otelhttp.NewHandler(api, "search", otelhttp.WithTracerProvider(t.tracers), otelhttp.WithMeterProvider(t.meters),
		otelhttp.WithPropagators(propagation.TraceContext{}),
		otelhttp.WithServerName("search:80"))) // or each Host header would make new metrics
	return mux
}

// shutdown writes the last spans, so it follows the device's.
func (t *telemetry) shutdown(ctx context.Context) error {
	return errors.Join(t.tracers.Shutdown(ctx), t.meters.Shutdown(ctx))
}
