package stress

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSeededRun(t *testing.T) {
	var log bytes.Buffer
	cfg := Config{Device: testdev.Name(), Seed: 1, Duration: time.Second, Ops: 5000, Stall: testdev.Patience, Log: &log}
	totals, err := Run(t.Context(), cfg)
	t.Log("\n", &log)
	if err != nil {
		t.Fatal(err)
	}
	if totals.Rounds < len(cycle) || totals.Ops < cfg.Ops || totals.Elapsed < cfg.Duration {
		t.Errorf("the run ended early: %+v", totals)
	}
	if totals.Cancelled == 0 || totals.Failed == 0 ||
		totals.Ops != totals.Completed+totals.Cancelled+totals.Failed {
		t.Errorf("totals: %+v", totals)
	}
	for _, actions := range []menu[action]{commonActions, bulkActions, wideActions, loneActions, floodActions, requestActions, unmarkedActions, scarceActions, sharingActions, servingActions} {
		for _, a := range actions {
			if name := " " + a.item.name + "="; !strings.Contains(log.String(), name) || strings.Contains(log.String(), name+"0") {
				t.Errorf("%s never had a turn", a.item.name)
			}
		}
	}
	if strings.Contains(log.String(), " 0 ops urgent") {
		t.Error("no op was urgent")
	}
	wantReport(t, log.String(), "no violation", "seed 1", "heap ", "device pool ")
}

// wantReport checks that the log has the phrases, and ends with the totals and verdict.
func wantReport(t *testing.T, log, verdict string, phrases ...string) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(log), "\n")
	if last := lines[len(lines)-1]; !strings.HasPrefix(last, "totals:") || !strings.HasSuffix(last, verdict) {
		t.Errorf("the last line is %q, want totals and %q", last, verdict)
	}
	for _, phrase := range phrases {
		if !strings.Contains(log, phrase) {
			t.Errorf("no %q in:\n%s", phrase, log)
		}
	}
}

func TestRunThatCannotStart(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx  context.Context
		cfg  Config
		want error
	}{
		"nil context":       {nil, Config{}, devctx.ErrInvalid},
		"negative duration": {t.Context(), Config{Duration: -1}, devctx.ErrInvalid},
		"negative stall":    {t.Context(), Config{Stall: -1}, devctx.ErrInvalid},
		"short stall":       {t.Context(), Config{Stall: time.Millisecond}, devctx.ErrInvalid},
		"absent device":     {t.Context(), Config{Device: "cpu:1"}, devctx.ErrUnavailable},
		"ended context":     {ended, Config{Device: "cpu", Duration: time.Hour}, context.Canceled},
	} {
		if _, err := Run(c.ctx, c.cfg); !errors.Is(err, c.want) || errors.Is(err, ErrViolation) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestSeedFixesThePlans(t *testing.T) {
	plans := func(seed uint64) (all string) {
		for index := range cycle {
			all += planRound(Config{Seed: seed}, index, false).String()
		}
		return all
	}
	if first := plans(1); first != plans(1) || first == plans(2) {
		t.Errorf("the plans do not follow the seed: %s", first)
	}
}
