package bench

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

func taking(length time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(length):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestClosedLoopsShowAStuckClientByTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		outcomes := testdev.Must(playLoops(t.Context(), loadLeadIn, loadWindow,
			closedLoop{3, loadTimeout, taking(time.Millisecond)},
			closedLoop{1, loadTimeout, taking(time.Hour)},
			closedLoop{1, 0, taking(time.Hour)}))(t)
		quick, stuck := outcomes[0], outcomes[1]
		if quick.answeredShare() != 1 || quick.inWindow != 3*800 || stuck.answeredShare() != 0 {
			t.Errorf("%v answered, %d in the window; of the stuck client's, %v", quick.answeredShare(), quick.inWindow, stuck.answeredShare())
		}
		quick.add(stuck)
		if quick.answeredShare() < 0.99 || math.Abs(quick.answeredByTime()-0.75) > 0.02 {
			t.Errorf("together, %v by count and %v by time", quick.answeredShare(), quick.answeredByTime())
		}
		if took := time.Since(start); took != loadLeadIn+loadWindow+loadTimeout {
			t.Errorf("a call with no deadline kept the loops for %v", took)
		}
	})
}

func TestClosedLoopsTakeNoLateAnswerAndHideNoError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := closedLoop{1, loadTimeout, func(context.Context) error { time.Sleep(loadTimeout + 1); return nil }}
		if o := testdev.Must(playLoops(t.Context(), 0, loadWindow, late))(t)[0]; o.answered != 0 {
			t.Errorf("%d late answers counted", o.answered)
		}
		failing := closedLoop{1, 0, func(context.Context) error { return io.EOF }}
		if _, err := playLoops(t.Context(), 0, loadWindow, late, failing); !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	})
}

func TestDrawsReachBothEndsAndNoFurther(t *testing.T) {
	b := between{1, 8}
	for name, draw := range map[string]func(*rand.PCG) int{"draw": b.draw, "drawScale": b.drawScale} {
		random, seen := rand.NewPCG(1, 2), between{math.MaxInt, 0}
		for range 1000 {
			n := draw(random)
			seen = between{min(seen.least, n), max(seen.most, n)}
		}
		if seen != b {
			t.Errorf("%s gave %v", name, seen)
		}
	}
}

func TestErraticDurationsAreLongOnceInFifty(t *testing.T) {
	next, sum := erraticDurations(), time.Duration(0)
	for range 500 {
		sum += next()
	}
	if want := 10*20*time.Millisecond + 490*briefKernel; sum != want {
		t.Errorf("500 take %v, not %v", sum, want)
	}
}
