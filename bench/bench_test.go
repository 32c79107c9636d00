package bench

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// BenchmarkCases reports each case's keys as metrics, for benchstat. Only the
// first run of a process has cold pools for pending_bytes, and no spare threads
// for extra_threads.
func BenchmarkCases(b *testing.B) {
	for _, c := range allCases() {
		b.Run(c.name(), func(b *testing.B) {
			cfg := Config{Device: testdev.Name(), Only: regexp.MustCompile("^" + c.name() + "$")}
			sums := map[string]float64{}
			for b.Loop() {
				for key, value := range testdev.Must(Run(b.Context(), cfg))(b).Results {
					sums[key] += value
				}
			}
			if len(sums) == 0 {
				b.Skip("does not apply to", cfg.Device)
			}
			b.ReportMetric(0, "ns/op") // the length of a case says nothing
			for key, sum := range sums {
				b.ReportMetric(sum/float64(b.N), key)
			}
		})
	}
}

// tiny is a session that does as little as it can in each case.
func tiny(t *testing.T, device, only string) *session {
	t.Helper()
	s := testdev.Must(newSession(t.Context(), Config{Device: device, Only: regexp.MustCompile(only), Scale: 0.002}))(t)
	s.rounds, s.copyBytes = 1, 1<<20
	return s
}

func wantKeys(t *testing.T, r Report, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if value := r.Results[key]; !(value > 0) {
			t.Errorf("%s is %v", key, value)
		}
	}
}

func TestEveryCase(t *testing.T) {
	procs := runtime.GOMAXPROCS(0)
	s := tiny(t, testdev.Name(), "")
	if err := s.run(); err != nil {
		t.Fatal(err)
	}
	needsNoBaseline := regexp.MustCompile("^(wait|idle).*_cores$|_(allocs|us)$|^(overload|underload|room|gate)_|^work_graph_256$|^pending_bytes$|^extra_threads$")
	for key := range targets {
		isRatio := !needsNoBaseline.MatchString(key)
		want := !isRatio || s.raw != nil || key == "batch_latency" || key == "batch_overload" || key == "observe_sampling"
		if key == "gemm_latency" && want {
			want = testdev.ErrOf(s.raw.Driver.OpenLibrary("cublas")) == nil
		}
		if _, has := s.report.Results[key]; has != want {
			t.Errorf("on %s, the presence of %s is %v", s.report.Device, key, has)
		}
	}
	wantKeys(t, s.report, "pending_bytes", "total_threads", "await_latency_library_p99_us", "fused_4096_library_per_s",
		"fused_seq_fresh_ops_library_per_s", "download_slice_library_gb_per_s", "callback_await_latency_library_us",
		"gomaxprocs_1_plain_256_library_per_s", "busy_wait_1ms_latency_library_us", "beside_8_library_us",
		"reactor_100000_library_ns", "sweep_short_4096_library_per_s",
		"request_latency_library_p99_us", "request_4096_library_per_s", "request_alloc_256_library_p99_us",
		"request_unmarked_256_library_per_s", "model_256_library_per_s", "copy_sizes_4k_up_library_gb_per_s",
		"copy_sizes_1m_down_library_p99_us", "launch_allocs_context", "request_allocs_context", "idle_cores_process",
		"overload_1ms_capacity", "overload_10ms_capacity", "overload_mixed_capacity", "underload_p99_us",
		"work_20us_4096_library_p99_us", "work_mixed_256_library_per_s", "work_filling_256_library_per_s",
		"request_16_cpu_rate_library_per_s", "request_4_cores_library_per_s", "overload_copies_32m_capacity",
		"room_after_warm_up_p99_us", "room_signal_stream_calls", "gate_urgent_us", "gate_sizes", "gate_try_stalled_us",
		"beside_short_us", "beside_stream_p99_us", "beside_urgent_long_per_s", "wait_10ms_thrifty_latency_library_us")
	seen := map[string]bool{}
	for _, row := range s.report.rows {
		if seen[row.key] {
			t.Errorf("%s is reported twice", row.key)
		}
		seen[row.key] = true
	}
	if n := s.report.Results["pending_futures"]; n < 1000 {
		t.Errorf("pending_bytes was measured over %v futures", n)
	}
	if _, err := json.Marshal(s.report); err != nil {
		t.Error(err)
	}
	if now := runtime.GOMAXPROCS(0); now != procs {
		t.Errorf("GOMAXPROCS was left at %d, not %d", now, procs)
	}
}

func TestBaselinesLeaveNothingInTheDriver(t *testing.T) {
	driver := standin.Install(t)
	t.Setenv("GPUASYNC_LIBCUBLAS", t.TempDir()) // a real cuBLAS cannot use the stand-in
	// What the library keeps for the process is there after any run.
	if err := tiny(t, "cuda", "run_allocs").run(); err != nil {
		t.Fatal(err)
	}
	live, refs := driver.Live(), driver.ContextRefs(0)

	// The stand-in cannot hold a kernel, which the first two cases need.
	s := tiny(t, "cuda", "latency|ceiling|plain|fused_seq|slice|pinned|beside|request|model|copy_sizes|_allocs|idle|overload|underload|batch|^work_|^room_|^gate_")
	if err := s.run(); err != nil {
		t.Fatal(err)
	}
	wantKeys(t, s.report, "await_latency", "select_latency", "replay_latency", "wait_random_latency", "plain_256",
		"fused_seq", "upload_slice", "download_slice", "copy_pinned", "beside_8", "ceiling_8_baseline_per_s",
		"request_latency", "request_16", "request_256", "request_4096", "request_alloc_256", "request_unmarked_256",
		"request_256_baseline_p99_us", "request_plain_1x1_baseline_per_s", "request_plain_8x64_baseline_per_s", "request_4096_library_cpu_us",
		"batch_4096", "model_256", "sweep_plain_16", "fused_seq_fresh_ops", "copy_sizes", "idle_cores_driver_alone",
		"overload_1ms_capacity", "overload_mixed_capacity", "underload_p99_us", "beside_short_us", "beside_stream_us",
		"beside_urgent_p99_us", "wait_10ms_thrifty_latency", "work_20us_256", "work_100us_4096", "work_8x5us_256", "work_graph_256",
		"work_mixed_256", "work_mixed_256_plain_16x64_baseline_per_s", "work_filling_256", "request_16_cpu", "request_4_cores")
	results := s.report.Results
	if want := max(0, results["idle_cores_process"]-results["idle_cores_driver_alone"]); results["idle_cores"] != want {
		t.Errorf("idle_cores is %v, not %v", results["idle_cores"], want)
	}
	worst := math.Inf(1)
	for _, size := range []string{"4k", "16k", "64k", "256k", "1m"} {
		worst = min(worst, results["copy_sizes_"+size+"_up"], results["copy_sizes_"+size+"_down"])
	}
	if results["copy_sizes"] != worst {
		t.Errorf("copy_sizes is %v, but the worst is %v", results["copy_sizes"], worst)
	}
	if driver.Live() != live || driver.ContextRefs(0) != refs {
		t.Errorf("%d objects and %d context references, not %d and %d", driver.Live(), driver.ContextRefs(0), live, refs)
	}
}

func TestFailuresReachTheCaller(t *testing.T) {
	for _, c := range []struct {
		name, only, function string
		code                 cudaffi.Code
		want                 error
	}{
		{"a lost graph launch", "fused_seq", "cuGraphLaunch", 0, errWrongResult},
		{"a lost baseline copy", "upload_slice", "cuMemcpyDtoH_v2", 0, errWrongResult},
		{"a lost copy of one size", "copy_sizes", "cuMemcpyHtoD_v2", 0, errWrongResult},
		{"a lost plain launch", "request_256", "cuLaunchKernel", 0, errWrongResult},
		{"a lost plain launch of work", "work_mixed_256", "cuLaunchKernel", 0, errWrongResult},
		{"a lost graph of a model", "model_256", "cuGraphLaunch", 0, errWrongResult},
		{"a baseline error", "ceiling", "cuLaunchKernel", cudaffi.ErrNotSupported, cudaffi.ErrNotSupported},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.only == "model_256" {
				t.Setenv("GPUASYNC_COMPLETION", "callback") // or the lost graph would take its op's signal with it
			}
			standin.Install(t).Fail(c.function, c.code, 0, standin.Always)
			s := tiny(t, "cuda", c.only)
			standin.WantError(t, s.run(), c.want, c.only)
			if len(s.report.Results) > 0 {
				t.Errorf("a failed case reported %v", s.report.Results)
			}
		})
	}
}

func TestARunOutlivesCasesThatFailOrHang(t *testing.T) {
	var progress strings.Builder
	s, release := tiny(t, "cpu", ""), make(chan struct{})
	defer close(release)
	s.cfg.Progress = &progress
	reporting := func(key string, then func(*rig) error) benchCase {
		return benchCase{keys: []string{key}, measure: func(r *rig) error {
			r.report.addValue(key, 1)
			return then(r)
		}}
	}
	s.cases = []benchCase{
		reporting("fails", func(*rig) error { return io.EOF }),
		reporting("hangs", func(*rig) error { <-release; return nil }),
		reporting("run_allocs", func(*rig) error { return nil }),
	}
	s.cfg.Limit = time.Second
	if err := s.run(); !errors.Is(err, io.EOF) || !errors.Is(err, errOverLimit) {
		t.Errorf("the error is %v", err)
	}
	if want := map[string]float64{"run_allocs": 1}; !maps.Equal(s.report.Results, want) {
		t.Errorf("reported %v", s.report.Results)
	}
	for _, want := range []string{"fails FAILED: EOF\n", "hangs FAILED: given up", "run_allocs 1 (≤ 2 met)\n"} {
		if !strings.Contains(progress.String(), want) {
			t.Errorf("no %q in:\n%s", want, &progress)
		}
	}
}

func TestTotalsCatchOneLaunch(t *testing.T) {
	for name, spoil := range map[string]func(*tallier) error{
		"lost":     func(t *tallier) error { t.want += t.launch(0).adds; return nil },
		"repeated": func(t *tallier) error { return t.load.run(t.launch(0).op) },
	} {
		t.Run(name, func(t *testing.T) {
			r := testdev.Must(newRig(tiny(t, "", ""), testdev.Open(t, testdev.Name())))(t)
			load := testdev.Must(r.newTallyLoad(3, longSeq))(t)
			testdev.Must(load.side(t.Context(), 3, 0, (*tallier).prebuiltOp)())(t)
			if err := errors.Join(load.verify(), spoil(load.talliers[2])); err != nil {
				t.Fatal(err)
			}
			standin.WantError(t, load.verify(), errWrongResult, "goroutine 2")
		})
	}
}

func TestOneWrongWordFailsARequestCase(t *testing.T) {
	isRequest := regexp.MustCompile("^(request|model|launch)_|^batch_(4096|latency)|^work_[^m]|^room_after_warm_up$")
	for _, c := range allCases() {
		if !isRequest.MatchString(c.name()) {
			continue
		}
		t.Run(c.name(), func(t *testing.T) {
			var launches atomic.Int64
			scale := func(_ ops.Grid, x, y []uint32, factor uint32, n int32) {
				for i := range n {
					y[i] = x[i]*factor + 1
				}
				if launches.Add(1) == 3 {
					y[requestWords/2]++
				}
			}
			slowScale := func(g ops.Grid, x, y []uint32, factor uint32, n int32, _ uint64) { scale(g, x, y, factor, n) }
			r := testdev.Must(newRig(tiny(t, "cpu", ""), testdev.Open(t, "cpu")))(t)
			r.report.Results = map[string]float64{}
			module := testdev.Must(ops.Load(t.Context(), r.dev, ops.Source{Go: map[string]any{"scale": scale, "slow_scale": slowScale}}))(t)
			defer module.Close()
			r.scale, r.slowScale = testdev.Must(module.Kernel("scale"))(t), testdev.Must(module.Kernel("slow_scale"))(t)
			standin.WantError(t, c.measure(r), errWrongResult, "word 128")
		})
	}
}

func TestBriefLeavesOutOnlyAnUnselectedSweep(t *testing.T) {
	all := len(allCases())
	for name, c := range map[string]struct {
		cfg   Config
		cases int
		sweep bool
	}{
		"zero":     {Config{}, all, true},
		"brief":    {Config{Brief: true}, all - 1, false},
		"selected": {Config{Brief: true, Only: regexp.MustCompile("^sweep$")}, 1, true},
		"a point":  {Config{Brief: true, Only: regexp.MustCompile("^sweep_plain_16$")}, 1, false},
	} {
		cases := testdev.Must(newSession(t.Context(), c.cfg))(t).cases
		sweep := slices.ContainsFunc(cases, func(c benchCase) bool { return c.name() == "sweep" })
		if len(cases) != c.cases || sweep != c.sweep {
			t.Errorf("%s: %d cases, and the presence of the sweep is %v", name, len(cases), sweep)
		}
	}
}

func TestOnlySelectsPartOfACase(t *testing.T) {
	s := tiny(t, "cpu", "^(fused_seq_fresh_ops|copy_sizes_16k)$")
	if err := s.run(); err != nil {
		t.Fatal(err)
	}
	var keys []string
	for _, row := range s.report.rows {
		keys = append(keys, row.key)
	}
	if want := []string{"fused_seq_fresh_ops", "copy_sizes_16k_up", "copy_sizes_16k_down"}; !slices.Equal(keys, want) {
		t.Errorf("measured %q, not %q", keys, want)
	}
}

func TestRunRefuses(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx  context.Context
		cfg  Config
		want error
	}{
		"nil context":    {nil, Config{}, devctx.ErrInvalid},
		"ended context":  {ended, Config{Device: "cpu"}, context.Canceled},
		"negative scale": {t.Context(), Config{Scale: -1}, devctx.ErrInvalid},
		"NaN scale":      {t.Context(), Config{Scale: math.NaN()}, devctx.ErrInvalid},
		"negative limit": {t.Context(), Config{Limit: -1}, devctx.ErrInvalid},
		"no case":        {t.Context(), Config{Only: regexp.MustCompile("frob")}, devctx.ErrInvalid},
		"no device":      {t.Context(), Config{Device: "cpu:9"}, devctx.ErrUnavailable},
	} {
		if _, err := Run(c.ctx, c.cfg); !errors.Is(err, c.want) {
			t.Errorf("%s: %v, want %v", name, err, c.want)
		}
	}
}
