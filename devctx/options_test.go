package devctx_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func TestBadOptionsAreNamed(t *testing.T) {
	for want, option := range map[string]devctx.Option{
		"WithPolicy(-1)":                devctx.WithPolicy(-1),
		"WithPolicy(3)":                 devctx.WithPolicy(3),
		"WithLanes(0)":                  devctx.WithLanes(0),
		"WithSpinBudget(-1ns)":          devctx.WithSpinBudget(-1),
		"WithSpinBudget(1h0m0s)":        devctx.WithSpinBudget(time.Hour),
		"WithCompletion(Completion(2))": devctx.WithCompletion(2),
		"WithQueueDepth(0)":             devctx.WithQueueDepth(0),
		"WithQueueDepth(769)":           devctx.WithQueueDepth(769),
		"WithMemoryLimit(-1)":           devctx.WithMemoryLimit(-1),
		"WithStagingBytes(8388607)":     devctx.WithStagingBytes(8<<20 - 1),
		"WithContextObserver(":          devctx.WithContextObserver[int](nil, nil),
		"WithObserver(":                 devctx.WithObserver(nil),
	} {
		for _, name := range []string{"cpu", "auto"} {
			wantError(t, testdev.ErrOf(devctx.Open(name, devctx.WithLanes(1), option)), devctx.ErrInvalid, want, "want ")
		}
	}
}

func TestOptionsAtTheirBoundsWork(t *testing.T) {
	for _, option := range []devctx.Option{
		{}, devctx.WithLogger(nil), devctx.WithLanes(1), devctx.WithSpinBudget(0), devctx.WithSpinBudget(time.Second),
		devctx.WithQueueDepth(1), devctx.WithQueueDepth(768), devctx.WithMemoryLimit(0), devctx.WithStagingBytes(8 << 20),
	} {
		dev := testdev.Open(t, "cpu", option)
		buf := testdev.Must(ops.Alloc[int32](dev, 1))(t)
		if got := testdev.Must(ops.Then(buf.Upload([]int32{7}), buf.Download()).Run(t.Context(), dev))(t); got[0] != 7 {
			t.Errorf("got %v", got)
		}
	}
}

func TestLanes(t *testing.T) {
	for want, options := range map[int][]devctx.Option{
		8: {devctx.WithLanes(100)},
		3: {devctx.WithLanes(5), devctx.WithLanes(3)},
		1: {devctx.WithPolicy(devctx.Single), devctx.WithLanes(4)},
	} {
		if dev := testdev.Open(t, "cpu", options...); dev.Info().Lanes != want || dev.Stats().Lanes != want {
			t.Errorf("%d lanes, want %d", dev.Info().Lanes, want)
		}
	}
}

func TestMemoryLimit(t *testing.T) {
	dev := testdev.Open(t, "cpu", devctx.WithMemoryLimit(100))
	all := testdev.Must(ops.Alloc[byte](dev, 100))(t)
	wantError(t, testdev.ErrOf(ops.Alloc[byte](dev, 1)), devctx.ErrOutOfMemory, "100")
	all.Free()
	testdev.Must(ops.Alloc[byte](dev, 100))(t).Free()
}

func TestSettingsComeFromOptionsThenVariablesThenDefaults(t *testing.T) {
	options := []devctx.Option{devctx.WithSpinBudget(time.Millisecond), devctx.WithCompletion(devctx.Flag)}
	for _, c := range []struct {
		spin, completion string
		options          []devctx.Option
		want             string
	}{
		{"", "", nil, "20µs flag"},
		{"0", "callback", nil, "0s callback"},
		{"75us", "flag", nil, "75µs flag"},
		{"75us", "callback", options, "1ms flag"},
		{"75us", "callback", options[:1], "1ms callback"},
		{"75us", "flag", []devctx.Option{devctx.WithSpinBudget(0), devctx.WithCompletion(devctx.Callback)}, "0s callback"},
		{"junk", "junk", options, "1ms flag"},
	} {
		t.Setenv("GPUASYNC_SPIN_BUDGET", c.spin)
		t.Setenv("GPUASYNC_COMPLETION", c.completion)
		dev := testdev.Open(t, "cpu", c.options...)
		if got := fmt.Sprint((*engine.Device)(dev).Config().SpinBudget, dev.Info().Completion); got != c.want {
			t.Errorf("%q, %q and %d options give %s, want %s", c.spin, c.completion, len(c.options), got, c.want)
		}
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for _, setting := range []string{
		"GPUASYNC_SPIN_BUDGET=20", "GPUASYNC_SPIN_BUDGET=-1us", "GPUASYNC_SPIN_BUDGET=2s", "GPUASYNC_SPIN_BUDGET=soon",
		"GPUASYNC_COMPLETION=Flag", "GPUASYNC_COMPLETION=poll",
	} {
		t.Run(setting, func(t *testing.T) {
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)
			for _, device := range []string{"cpu", "auto"} {
				wantError(t, testdev.ErrOf(devctx.Open(device)), devctx.ErrInvalid, fmt.Sprintf("%s=%q", name, value))
			}
		})
	}
}

func TestStrings(t *testing.T) {
	for want, value := range map[string]fmt.Stringer{
		"flag": devctx.Flag, "callback": devctx.Callback, "Completion(-1)": devctx.Completion(-1),
		"LeastLoaded": devctx.LeastLoaded, "RoundRobin": devctx.RoundRobin, "Single": devctx.Single, "Policy(9)": devctx.Policy(9),
		"completed": devctx.Completed, "failed": devctx.Failed, "cancelled": devctx.Cancelled, "Outcome(9)": devctx.Outcome(9),
		"NativeModules|RuntimeCompilation|GoKernels|WGSL": devctx.NativeModules | devctx.RuntimeCompilation | devctx.GoKernels | devctx.WGSL,
		"Sessions|RawStream|DeviceCopy|PeerCopy":          devctx.Sessions | devctx.RawStream | devctx.DeviceCopy | devctx.PeerCopy,
		"Graphs|HostBuffers|ForeignMemory":                devctx.Graphs | devctx.HostBuffers | devctx.ForeignMemory,
		"Timing|Feature(0x80000000)":                      devctx.Timing | 1<<31,
		"Feature(0x0)":                                    devctx.Feature(0),
	} {
		if got := value.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
