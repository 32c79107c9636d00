package engine

import (
	"fmt"

	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// A workload is a Device as its domain sees it.
type workload Device

func (w *workload) Refuse(err error) {
	w.staging.Stop(err)
	for _, l := range w.lanes.list() {
		l.refuseAll(err)
	}
}

func (w *workload) Fail() {
	for _, l := range w.lanes.list() {
		l.watch.Fail()
		l.failStranded()
	}
	w.store.FailSignals(w.domain.Failure())
}

func (w *workload) Probe() (busy bool) {
	// The kernel that should write an overdue signal may be another library's. Then no lane is
	// waiting, and any will do to ask.
	mustAsk := w.store.SignalOverdue()
	for _, l := range w.lanes.busy() {
		since, waiting := l.watch.Oldest()
		busy = busy || waiting
		l.checkCrossings()
		if waiting && reactor.Now()-since >= int64(domain.Overdue) {
			w.query(l)
			mustAsk = false
		}
	}
	if mustAsk {
		w.query(w.own[0])
	}
	return busy
}

// A doubt is how many queries of a lane have failed in a row, while its counter stood at reached.
type doubt struct {
	failures int
	reached  uint64
}

// mostFailedQueries is about half a second of probes.
const mostFailedQueries = 20

// query loses the device for an error that says so. After any other, the work might yet end.
// But if it does not and the errors go on, nothing could ever tell what became of it.
func (w *workload) query(l *lane) {
	err := w.domain.Call(l.stream.Query)
	if err == nil || w.domain.Failure() != nil {
		delete(w.doubts, l)
		return
	}
	d := w.doubts[l]
	if reached := l.order.Counter.Load(); d.failures == 0 || reached != d.reached {
		d = doubt{reached: reached}
		w.domain.Log.Warn("cannot query a lane", "lane", l.order.ID, "error", err)
	}
	d.failures++
	if w.doubts[l] = d; d.failures == mostFailedQueries {
		w.domain.Lose(fmt.Errorf("lane %d makes no progress, and cannot be queried: %w", l.order.ID, err))
	}
}

func (w *workload) Suspects() (oldest, others []string) {
	for _, l := range w.lanes.list() {
		var ops []*plan.Node
		l.watch.Each(func(e *reactor.Entry) bool {
			if s, ok := e.Owner.(*submission); ok {
				ops = append(ops, s.op)
			}
			return true
		})
		for i, op := range ops {
			if i == 0 {
				oldest = append(oldest, op.Name())
			} else {
				others = append(others, op.Name())
			}
		}
	}
	return oldest, others
}
