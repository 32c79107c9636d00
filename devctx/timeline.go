package devctx

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"
)

const defaultTimelineEvents = 100_000

// A Timeline keeps one device's latest events and writes them as a trace for
// Perfetto or chrome://tracing. Pass its Observe method to [WithObserver]. The
// zero value is ready, and it is safe for concurrent use.
type Timeline struct {
	// Limit is how many events to keep; 0 means 100,000. Set it before use.
	Limit int

	mu     sync.Mutex
	events []Event // a ring, once full
	oldest int
}

// Observe adds an event, in place of the oldest if the timeline is full.
func (t *Timeline) Observe(e Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.events) < cmp.Or(max(t.Limit, 0), defaultTimelineEvents) {
		t.events = append(t.events, e)
		return
	}
	t.events[t.oldest] = e
	t.oldest = (t.oldest + 1) % len(t.events)
}

// WriteTo writes Chrome trace JSON with a row for each lane. An op's bar runs from
// when it was enqueued, or the op before it ended, until it was seen to end. Ops
// that never reached a lane are marks in a row of their own. Bars are placed to
// the nearest 125 ns.
func (t *Timeline) WriteTo(w io.Writer) (int64, error) {
	t.mu.Lock()
	events := slices.Clone(t.events)
	t.mu.Unlock()

	var out bytes.Buffer
	trace := struct {
		Events []traceEvent `json:"traceEvents"`
	}{traceOf(events)}
	if err := json.NewEncoder(&out).Encode(trace); err != nil {
		return 0, fmt.Errorf("encode the timeline: %w", err)
	}
	return out.WriteTo(w)
}

type traceEvent struct {
	Name     string    `json:"name"`
	Phase    string    `json:"ph"`
	Process  int       `json:"pid"`
	Row      int       `json:"tid"`
	Start    float64   `json:"ts"`
	Duration float64   `json:"dur"`
	Args     traceArgs `json:"args"`
}

type traceArgs struct {
	Name     string  `json:"name,omitempty"`
	Outcome  string  `json:"outcome,omitempty"`
	Error    string  `json:"error,omitempty"`
	Waited   float64 `json:"waited_us,omitempty"`
	OnDevice float64 `json:"on_device_us,omitempty"`
	Fused    bool    `json:"fused,omitempty"`
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// tick is the least time that is both whole in nanoseconds and, in microseconds,
// exact as a float. Viewers scale a bar's start and length apart, and some truncate
// them, so bars that abut at any other time can come to overlap.
const tick = time.Microsecond / 8

func traceOf(events []Event) []traceEvent {
	trace := []traceEvent{{Name: "process_name", Phase: "M", Process: 1, Args: traceArgs{Name: "gpuasync"}}}
	if len(events) == 0 {
		return trace
	}
	origin := slices.MinFunc(events, func(a, b Event) int { return a.Submitted.Compare(b.Submitted) }).Submitted
	slices.SortStableFunc(events, func(a, b Event) int {
		return cmp.Or(cmp.Compare(a.Lane, b.Lane), a.Enqueued.Compare(b.Enqueued), a.Ended.Compare(b.Ended))
	})

	var laneFree time.Time
	for i, e := range events {
		row := max(e.Lane, -1) + 2 // viewers give row 0 a meaning of their own
		if i == 0 || e.Lane != events[i-1].Lane {
			name := fmt.Sprint("lane ", e.Lane)
			if e.Lane < 0 {
				name = "not enqueued"
			}
			trace = append(trace, traceEvent{Name: "thread_name", Phase: "M", Process: 1, Row: row, Args: traceArgs{Name: name}})
			laneFree = origin
		}
		// Bars in a row must not overlap, and a lane does run one op at a time.
		phase, start, end := "i", e.Ended, e.Ended
		if e.Lane >= 0 {
			phase, start = "X", latest(e.Enqueued, laneFree)
			end = latest(end, start)
			laneFree = end
		}
		args := traceArgs{Outcome: e.Outcome.String(), Fused: e.Fused, Waited: microseconds(start.Sub(e.Submitted)), OnDevice: microseconds(e.OnDevice)}
		if e.Err != nil {
			args.Error = e.Err.Error()
		}
		from, to := start.Sub(origin).Round(tick), end.Sub(origin).Round(tick)
		trace = append(trace, traceEvent{
			Name: e.Op, Phase: phase, Process: 1, Row: row,
			Start: microseconds(from), Duration: microseconds(to - from), Args: args,
		})
	}
	return trace
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
