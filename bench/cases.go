package bench

import (
	"fmt"
	"strings"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// A benchCase is measurements that share a device.
type benchCase struct {
	// keys are what Config.Only is matched against. The first names the case.
	keys    []string
	measure func(*rig) error
	options []devctx.Option
	procs   int  // GOMAXPROCS, or 0 to leave it
	long    bool // Config.Brief leaves it out
}

func (c benchCase) name() string { return c.keys[0] }

func allCases() []benchCase {
	keyed := func(measure func(*rig) error, keys ...string) benchCase {
		return benchCase{keys: keys, measure: measure}
	}
	wait := func(name string, count int, lengths func() durations) benchCase {
		return benchCase{
			keys:    []string{name, name + "_cores", name + "_latency"},
			measure: func(r *rig) error { return r.wait(name, count, lengths) },
		}
	}
	overload := func(name, drainKey string, lengths func() durations) benchCase {
		return keyed(func(r *rig) error { return r.overload(name, drainKey, overloadWindow, lengths, launching(byRun)) }, name, drainKey)
	}
	overloadOf := func(name string, lengths func() durations, service service) benchCase {
		return keyed(func(r *rig) error { return r.overload(name, name+"_drain_ms", loadWindow, lengths, service) }, name)
	}
	named := func(name string, procs int, measure func(r *rig, key string) error) benchCase {
		return benchCase{keys: []string{name}, procs: procs, measure: func(r *rig) error { return measure(r, name) }}
	}
	work := func(name string, clients int, length time.Duration) benchCase {
		return keyed(func(r *rig) error { return r.workOneBlock(name, clients, length) }, name)
	}
	variant := func(name string, procs int, options ...devctx.Option) benchCase {
		return benchCase{
			keys: []string{name}, procs: procs, options: options,
			measure: func(r *rig) error { return r.variant(name) },
		}
	}
	requests := func(name string, clients int, shape requestShape) benchCase {
		return keyed(func(r *rig) error { return r.requestRate(name, clients, shape) }, name)
	}
	return []benchCase{
		// The process never gives back the reactor's slots or the runtime's threads,
		// so these three come first.
		keyed((*rig).pendingBytes, "pending_bytes"),
		keyed((*rig).extraThreads, "extra_threads"),
		named("gate_unload_threads", 0, (*rig).unloadThreads),
		keyed((*rig).idleCores, "idle_cores"),
		keyed((*rig).runAllocs, "run_allocs"),
		keyed((*rig).launchAllocs, "launch_allocs"),
		keyed((*rig).requestAllocs, "request_allocs"),

		keyed((*rig).requestLatency, "request_latency"),
		requests("request_16", 16, shortRequest),
		requests("request_256", 256, shortRequest),
		requests("request_4096", 4096, shortRequest),
		requests("request_alloc_256", 256, allocatingRequest),
		requests("request_unmarked_256", 256, unmarkedRequest),
		keyed((*rig).requestCPU, "request_16_cpu"),
		{keys: []string{"request_4_cores"}, measure: (*rig).requestFewCores, procs: fewCores},
		work("work_20us_256", 256, 20*time.Microsecond),
		work("work_20us_4096", 4096, 20*time.Microsecond),
		work("work_100us_256", 256, 100*time.Microsecond),
		work("work_100us_4096", 4096, 100*time.Microsecond),
		named("work_8x5us_256", 0, (*rig).workInLayers),
		named("work_graph_256", 0, (*rig).workInGraphs),
		named("work_mixed_256", 0, (*rig).workMixed),
		named("work_filling_256", 0, (*rig).workFilling),
		keyed((*rig).model256, "model_256"),
		keyed((*rig).observe, "observe_256", "observe_sampling"),
		keyed((*rig).batch4096, "batch_4096"),
		keyed((*rig).batchOverload, "batch_overload"),
		keyed((*rig).batchLatency, "batch_latency"),
		keyed((*rig).batchDelayError, "batch_delay_error_us"),
		keyed((*rig).gemmLatency, "gemm_latency"),

		overload("overload_1ms", "overload_drain_ms", always(time.Millisecond)),
		overload("overload_10ms", "overload_10ms_drain_ms", always(10*time.Millisecond)),
		overload("overload_mixed", "overload_mixed_drain_ms", randomDurations),
		overloadOf("overload_submit", always(time.Millisecond), launching(bySelect(voidOp.Submit))),
		overloadOf("overload_try_submit", always(time.Millisecond), launching(bySelect(voidOp.TrySubmit))),
		overloadOf("overload_copies_24m", always(copyingKernel), copying(24)),
		overloadOf("overload_copies_32m", always(copyingKernel), copying(32)),
		overloadOf("overload_sizes", always(time.Millisecond), varyingSizes),
		overloadOf("overload_erratic", erraticDurations, launching(byRun)),
		keyed((*rig).underload, "underload_missed"),
		named("room_after_warm_up", 0, (*rig).roomAfterWarmUp),
		named("room_scalar", 0, (*rig).roomScalar),
		named("room_no_deadline", 0, (*rig).roomBesideNoDeadline),
		named("room_busy_1", 1, (*rig).roomOnBusyCores),
		named("room_busy_4", 4, (*rig).roomOnBusyCores),
		named("room_tenant", 0, (*rig).roomBesideTenant),
		named("room_signal", 0, (*rig).roomBesideSignal),
		named("room_signal_stream", 0, (*rig).roomBesideSignalOnStream),
		named("gate_shares_error", 0, (*rig).weightedShares),
		named("gate_urgent_us", 0, (*rig).urgentBesideCopies),
		named("gate_urgent_flood", 0, (*rig).urgentFlood),
		named("gate_sizes", 0, (*rig).oddSizes),
		named("gate_try_fill_us", 0, (*rig).tryOddFill),
		named("gate_try_stalled_us", 0, (*rig).tryStalledLane),
		named("gate_cpu_streams", 0, (*rig).manyStreams),
		keyed((*rig).besideShort, "beside_short_us"),
		keyed((*rig).besideStream, "beside_stream_us"),
		keyed((*rig).besideUrgent, "beside_urgent_us"),

		keyed((*rig).awaitLatency, "await_latency"),
		keyed((*rig).selectLatency, "select_latency"),
		keyed((*rig).replayLatency, "replay_latency"),
		wait("wait_1ms", 200, always(time.Millisecond)),
		wait("wait_10ms", 30, always(10*time.Millisecond)),
		{
			keys:    []string{"wait_10ms_thrifty", "wait_10ms_thrifty_cores", "wait_10ms_thrifty_latency"},
			measure: (*rig).thriftyWait, options: []devctx.Option{devctx.WithSpinBudget(0)},
		},
		wait("wait_random", 60, randomDurations),
		keyed((*rig).signalStop, "signal_stop_us"),
		keyed((*rig).ceiling, "ceiling"),
		keyed((*rig).plain256, "plain_256"),
		keyed((*rig).sweepPlain16, "sweep_plain_16"),
		keyed((*rig).fused4096, "fused_4096", "fused_4096_fresh_ops"),
		keyed((*rig).fusedSeq, "fused_seq", "fused_seq_fresh_ops"),
		keyed((*rig).sliceCopies, "upload_slice", "download_slice"),
		keyed((*rig).copySizes, copySizesKeys()...),
		keyed((*rig).pinnedCopies, "copy_pinned"),
		keyed(func(r *rig) error { return r.fragmentation("fragmentation", smallLasting) }, "fragmentation"),
		keyed(func(r *rig) error { return r.fragmentation("fragmentation_medium", mediumLasting) }, "fragmentation_medium"),

		variant("callback", 0, devctx.WithCompletion(devctx.Callback)),
		variant("gomaxprocs_1", 1),
		variant("gomaxprocs_2", 2),
		keyed((*rig).busyCores, "busy"),
		keyed((*rig).besideLong, "beside_7", "beside_8"),
		keyed((*rig).reactorAlone, "reactor"),
		{keys: []string{"sweep"}, measure: (*rig).sweep, long: true},
	}
}

func caseKeys() string {
	var keys []string
	for _, c := range allCases() {
		keys = append(keys, c.keys...)
	}
	return strings.Join(keys, ", ")
}

// A target is a bound that a key's value should keep to.
type target struct {
	bound   float64
	atLeast bool
}

var nearlyAll = target{bound: 0.98, atLeast: true}

var targets = map[string]target{
	"request_latency":      {bound: 1.15},
	"request_16":           {bound: 1.1, atLeast: true},
	"request_256":          {bound: 2.2, atLeast: true},
	"request_4096":         {bound: 3.2, atLeast: true},
	"request_alloc_256":    {bound: 1.8, atLeast: true},
	"request_unmarked_256": {bound: 1.3, atLeast: true},
	"model_256":            {bound: 0.8, atLeast: true},
	"observe_sampling":     {bound: 0.97, atLeast: true},
	"batch_4096":           {bound: 5, atLeast: true},
	"batch_overload":       {bound: 0.9, atLeast: true},
	"batch_latency":        {bound: 1.3},
	"batch_delay_error_us": {bound: 50},
	"gemm_latency":         {bound: 1.05},
	"fused_4096_fresh_ops": {bound: 2.2, atLeast: true},
	"fused_seq_fresh_ops":  {bound: 4, atLeast: true},
	"sweep_plain_16":       {bound: 1, atLeast: true},
	"copy_sizes":           {bound: 1, atLeast: true},
	"launch_allocs":        {bound: 4},
	"request_allocs":       {bound: 8},

	"work_20us_256":    {bound: 2, atLeast: true},
	"work_20us_4096":   {bound: 2.8, atLeast: true},
	"work_100us_256":   {bound: 1.3, atLeast: true},
	"work_100us_4096":  {bound: 2.4, atLeast: true},
	"work_8x5us_256":   {bound: 5, atLeast: true},
	"work_graph_256":   {bound: 0.7, atLeast: true},
	"work_mixed_256":   {bound: 3, atLeast: true},
	"work_filling_256": {bound: 0.95, atLeast: true},
	"request_16_cpu":   {bound: 1.15},
	"request_4_cores":  {bound: 1.5, atLeast: true},

	"overload_submit":     {bound: 0.85, atLeast: true},
	"overload_try_submit": {bound: 0.85, atLeast: true},
	"overload_copies_24m": {bound: 0.8, atLeast: true},
	"overload_copies_32m": {bound: 0.8, atLeast: true},
	"overload_sizes":      {bound: 0.8, atLeast: true},
	"overload_erratic":    {bound: 0.7, atLeast: true},

	"room_after_warm_up":         nearlyAll,
	"room_scalar":                nearlyAll,
	"room_scalar_by_time":        nearlyAll,
	"room_no_deadline":           nearlyAll,
	"room_busy_1":                nearlyAll,
	"room_busy_4":                nearlyAll,
	"room_tenant":                nearlyAll,
	"room_signal":                nearlyAll,
	"room_signal_by_time":        nearlyAll,
	"room_signal_stream":         nearlyAll,
	"room_signal_stream_by_time": nearlyAll,

	"gate_shares_error":   {bound: 0.1},
	"gate_urgent_us":      {bound: 2000},
	"gate_urgent_flood":   {bound: 0.1, atLeast: true},
	"gate_sizes":          {bound: 0.8, atLeast: true},
	"gate_try_fill_us":    {bound: 1000},
	"gate_try_stalled_us": {bound: 1000},
	"gate_cpu_streams":    {bound: 20},
	"gate_unload_threads": {bound: 32},

	"overload_1ms":            {bound: 0.9, atLeast: true},
	"overload_10ms":           {bound: 0.9, atLeast: true},
	"overload_mixed":          {bound: 0.9, atLeast: true},
	"underload_missed":        {bound: 0.005},
	"overload_drain_ms":       {bound: 50},
	"beside_short_us":         {bound: 200},
	"beside_stream_us":        {bound: 200},
	"beside_urgent_us":        {bound: 300},
	"signal_stop_us":          {bound: 1000},
	"wait_10ms_thrifty_cores": {bound: 0.02},

	"await_latency":        {bound: 1.15},
	"select_latency":       {bound: 1.35},
	"plain_256":            {bound: 1, atLeast: true},
	"fused_4096":           {bound: 2, atLeast: true},
	"fused_seq":            {bound: 5, atLeast: true},
	"wait_1ms_cores":       {bound: 0.15},
	"wait_1ms_latency":     {bound: 1.03},
	"wait_10ms_cores":      {bound: 0.05},
	"wait_10ms_latency":    {bound: 1.01},
	"wait_random_cores":    {bound: 0.15},
	"wait_random_latency":  {bound: 1.03},
	"upload_slice":         {bound: 2, atLeast: true},
	"download_slice":       {bound: 1.3, atLeast: true},
	"copy_pinned":          {bound: 0.95, atLeast: true},
	"fragmentation":        {bound: 0},
	"fragmentation_medium": {bound: 0},
	"replay_latency":       {bound: 1.05},
	"run_allocs":           {bound: 2},
	"pending_bytes":        {bound: 512},
	"extra_threads":        {bound: 16},
	"idle_cores":           {bound: 0.001},
}

func (t target) metBy(value float64) bool {
	if t.atLeast {
		return value >= t.bound
	}
	return value <= t.bound
}

func (t target) verdict(value float64) string {
	if t.metBy(value) {
		return "met"
	}
	return "MISSED"
}

func (t target) String() string {
	if t.atLeast {
		return fmt.Sprintf("≥ %g", t.bound)
	}
	return fmt.Sprintf("≤ %g", t.bound)
}
