package devctx_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

type mark struct {
	Name, Ph string
	Tid      int
	Ts, Dur  float64
	Args     struct {
		Name, Outcome, Error string
		Fused                bool
		OnDevice             float64 `json:"on_device_us"`
		Waited               float64 `json:"waited_us"`
	}
}

// traceOf returns the names of a timeline's rows, and its bars and marks.
func traceOf(t *testing.T, timeline *devctx.Timeline) (rows map[int]string, marks []mark) {
	t.Helper()
	var out bytes.Buffer
	if n := testdev.Must(timeline.WriteTo(&out))(t); n != int64(out.Len()) {
		t.Errorf("WriteTo says %d bytes of %d", n, out.Len())
	}
	var trace struct{ TraceEvents []mark }
	ok(t, json.Unmarshal(out.Bytes(), &trace))
	if trace.TraceEvents == nil {
		t.Fatalf("no traceEvents in %s", &out)
	}
	rows = map[int]string{}
	for _, m := range trace.TraceEvents {
		if m.Ph != "M" {
			marks = append(marks, m)
		} else if m.Name == "thread_name" {
			rows[m.Tid] = m.Args.Name
		}
	}
	return rows, marks
}

func at(microseconds int) time.Time { return time.Unix(1e9, int64(microseconds)*1000) }

func TestTimelineLayout(t *testing.T) {
	var timeline devctx.Timeline
	for _, e := range []devctx.Event{
		{Op: "b", Lane: 0, Submitted: at(11), Enqueued: at(15), Ended: at(70), Fused: true},
		{Op: "d", Lane: 3, Submitted: at(20), Enqueued: at(21), Ended: at(30), Outcome: devctx.Cancelled},
		{Op: "r", Lane: -1, Submitted: at(40), Ended: at(41), Outcome: devctx.Failed, Err: errors.New("why")},
		{Op: "a", Lane: 0, Submitted: at(10), Enqueued: at(12), Ended: at(50)},
		{Op: "c", Lane: 0, Submitted: at(12), Enqueued: at(16), Ended: at(69)}, // seen to end before b was
	} {
		timeline.Observe(e)
	}
	rows, marks := traceOf(t, &timeline)
	var got []string
	for _, m := range marks {
		got = append(got, fmt.Sprintf("%s: %s %s %v+%v waited %v %s %q %t",
			rows[m.Tid], m.Name, m.Ph, m.Ts, m.Dur, m.Args.Waited, m.Args.Outcome, m.Args.Error, m.Args.Fused))
	}
	want := []string{
		`not enqueued: r i 31+0 waited 1 failed "why" false`,
		`lane 0: a X 2+38 waited 2 completed "" false`,
		`lane 0: b X 40+20 waited 39 completed "" true`,
		`lane 0: c X 60+0 waited 58 completed "" false`,
		`lane 3: d X 11+9 waited 1 cancelled "" false`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

func TestTimelineBarsStillAbutInAViewer(t *testing.T) {
	for _, age := range []time.Duration{0, 30 * 24 * time.Hour} {
		var timeline devctx.Timeline
		random := rand.New(rand.NewPCG(1, 2))
		ends := []time.Duration{age}
		for i := range 2000 {
			ends = append(ends, ends[i]+time.Duration(random.IntN(20_000)))
			timeline.Observe(devctx.Event{Submitted: at(0), Enqueued: at(0).Add(age), Ended: at(0).Add(ends[i+1])})
		}
		_, marks := traceOf(t, &timeline)
		for viewer, read := range map[string]func(float64) float64{
			"as written":            func(us float64) float64 { return us },
			"truncated nanoseconds": func(us float64) float64 { return math.Trunc(us * 1000) },
			"rounded nanoseconds":   func(us float64) float64 { return math.Round(us * 1000) },
		} {
			overlaps, gaps := 0, 0
			for i, m := range marks[1:] {
				if end := read(marks[i].Ts) + read(marks[i].Dur); end > read(m.Ts) {
					overlaps++
				} else if end < read(m.Ts) {
					gaps++
				}
			}
			if overlaps+gaps > 0 {
				t.Errorf("after %v, %s: %d overlaps and %d gaps in %d bars", age, viewer, overlaps, gaps, len(marks))
			}
		}
		for i, m := range marks {
			if off := math.Abs(m.Ts*1000 - float64(ends[i])); off > 63 {
				t.Fatalf("bar %d is %v ns from its time", i, off)
			}
		}
	}
}

func TestTimelineShowsSampledTimeOnTheDevice(t *testing.T) {
	var timeline devctx.Timeline
	timeline.Observe(devctx.Event{Submitted: at(0), Enqueued: at(1), Ended: at(50), OnDevice: 30 * time.Microsecond})
	if _, marks := traceOf(t, &timeline); marks[0].Args.OnDevice != 30 {
		t.Errorf("got %+v", marks)
	}
}

func TestTimelineKeepsHostileNames(t *testing.T) {
	for _, name := range []string{"", `"}]}`, "a\\", "two\nlines\x00\u2028", "</script>", "世界", "bad\xffbyte"} {
		var timeline devctx.Timeline
		timeline.Observe(devctx.Event{Op: name, Err: errors.New(name)})
		_, marks := traceOf(t, &timeline)
		if want := strings.ToValidUTF8(name, "\ufffd"); len(marks) != 1 || marks[0].Name != want || marks[0].Args.Error != want {
			t.Errorf("%q became %+v", name, marks)
		}
	}
}

func TestTimelineKeepsTheLatest(t *testing.T) {
	for _, c := range []struct{ limit, events, want int }{{3, 0, 0}, {3, 3, 3}, {3, 11, 3}, {1, 2, 1}, {-1, 5, 5}, {0, 100_002, 100_000}} {
		timeline := devctx.Timeline{Limit: c.limit}
		for i := range c.events {
			timeline.Observe(devctx.Event{Op: fmt.Sprint(i), Submitted: at(i), Enqueued: at(i), Ended: at(i)})
		}
		_, marks := traceOf(t, &timeline)
		if len(marks) != c.want {
			t.Fatalf("%+v: kept %d", c, len(marks))
		}
		for i, m := range marks {
			if m.Name != fmt.Sprint(c.events-c.want+i) {
				t.Fatalf("%+v: bar %d is event %s", c, i, m.Name)
			}
		}
	}
}

func TestTimelineOfABusyDevice(t *testing.T) {
	const workers, each = 8, 50
	var timeline devctx.Timeline
	dev := testdev.Open(t, "cpu", devctx.WithLanes(2), devctx.WithPolicy(devctx.RoundRobin), devctx.WithObserver(timeline.Observe))
	var submitters sync.WaitGroup
	for range workers {
		submitters.Go(func() {
			for range each {
				nothing("op").Submit(t.Context(), dev)
			}
		})
	}
	traceOf(t, &timeline) // while events arrive
	submitters.Wait()
	ok(t, dev.Close())

	rows, marks := traceOf(t, &timeline)
	if names := slices.Sorted(maps.Values(rows)); len(marks) != workers*each || !slices.Equal(names, []string{"lane 0", "lane 1"}) {
		t.Errorf("%d bars in rows %v", len(marks), rows)
	}
	free := map[int]float64{}
	for _, m := range marks {
		if m.Dur < 0 || m.Ts < free[m.Tid] {
			t.Fatalf("%+v overlaps a bar that ends at %v", m, free[m.Tid])
		}
		free[m.Tid] = m.Ts + m.Dur
	}
}

func TestTimelineReportsAFailedWrite(t *testing.T) {
	r, w := io.Pipe()
	ok(t, r.Close())
	wantError(t, testdev.ErrOf(new(devctx.Timeline).WriteTo(w)), io.ErrClosedPipe)
}
