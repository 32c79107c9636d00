package otel

import (
	"context"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// A reading is a metric that is read from a snapshot of type S whenever metrics are collected.
type reading[S any] struct {
	kind                    kind
	name, unit, description string
	read                    func(S, putter)
}

// A putter takes one value of a metric, with the attributes that set it apart from the others.
type putter func(value float64, attributes ...attribute.KeyValue)

type kind int

const (
	counter kind = iota // only grows
	level               // rises and falls, and adds up over devices
	gauge               // does not add up
)

func (r reading[S]) instrument(meter metric.Meter) (metric.Float64Observable, error) {
	unit, description := metric.WithUnit(r.unit), metric.WithDescription(r.description)
	switch r.kind {
	case counter:
		return meter.Float64ObservableCounter(r.name, unit, description)
	case level:
		return meter.Float64ObservableUpDownCounter(r.name, unit, description)
	}
	return meter.Float64ObservableGauge(r.name, unit, description)
}

// register has the readings collected, each with the source's attribute, until unregister is
// called. Errors go to OpenTelemetry's handler, since telemetry must not fail the work.
func register[S any](meter metric.Meter, source attribute.KeyValue, readings []reading[S], snapshot func() S) (unregister func()) {
	instruments := make([]metric.Observable, len(readings))
	for i, r := range readings {
		var err error
		if instruments[i], err = r.instrument(meter); err != nil {
			global.Handle(err)
			return func() {}
		}
	}
	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		s := snapshot()
		for i, r := range readings {
			r.read(s, func(value float64, attributes ...attribute.KeyValue) {
				o.ObserveFloat64(instruments[i].(metric.Float64Observable), value, metric.WithAttributes(append(attributes, source)...))
			})
		}
		return nil
	}, instruments...)
	if err != nil {
		global.Handle(err)
		return func() {}
	}
	return func() {
		if err := registration.Unregister(); err != nil {
			global.Handle(err)
		}
	}
}
