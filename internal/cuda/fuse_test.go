package cuda

import (
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

var mayBlock = driver.Conditions{Blocking: driver.MayBlock}

// A ledger makes launches whose result shows a loss, a repeat or a change of order.
type ledger struct {
	*rig
	x, total  driver.Span
	wantX     uint32
	wantTotal uint64
	serial    uint32
}

func newLedger(r *rig) *ledger { return &ledger{rig: r, x: r.alloc(4), total: r.alloc(8)} }

func (l *ledger) affine() driver.Launch {
	l.serial++
	l.wantX = l.wantX*31 + l.serial
	return l.bind("affine", buffer(l.x), scalar(uint32(31)), scalar(l.serial), scalar(int32(1)))
}

func (l *ledger) tally2() driver.Launch {
	l.serial++
	l.wantTotal += 2 * uint64(l.serial)
	return l.bind("tally2", buffer(l.total), scalar(uint64(l.serial)))
}

func (l *ledger) affines(n int) (launches []driver.Launch) {
	for range n {
		launches = append(launches, l.affine())
	}
	return launches
}

// badLaunch has more threads than a block can hold.
func (l *ledger) badLaunch() driver.Launch {
	bad, err := l.function("empty").Bind(driver.Grid{Blocks: [3]int{1, 1, 1}, Threads: [3]int{1024, 2, 1}}, nil)
	l.ok(err)
	return bad
}

func (l *ledger) launchAll(launches []driver.Launch, wantFused int) {
	l.Helper()
	if done, fused, err := l.stream.launchAll(launches, mayBlock); done != len(launches) || fused != wantFused || err != nil {
		l.Fatalf("launchAll of %d = %d, %d, %v; want %d fused", len(launches), done, fused, err, wantFused)
	}
}

func (l *ledger) check() {
	l.Helper()
	wantValue(l.rig, l.x, l.wantX)
	wantValue(l.rig, l.total, l.wantTotal)
}

func TestFusingKeepsOrderAndArguments(t *testing.T) {
	l := newLedger(newRig(t))
	// On a GPU, the chains are then changed while earlier launches of them wait.
	l.ok(l.stream.Launch(l.bind("delay", scalar(uint64(20*time.Millisecond)))))
	for n := range 140 {
		launches := make([]driver.Launch, n)
		for i := range launches {
			switch (i + n) % 7 {
			case 0, 3:
				launches[i] = l.tally2()
			case 5:
				launches[i] = l.bind("empty")
			default:
				launches[i] = l.affine()
			}
		}
		l.launchAll(launches, n-n%shortestChain)
	}
	l.check()
}

func TestFusingDecomposition(t *testing.T) {
	l := newLedger(fakeRig(t))
	const graphs, sets, builds, plain = "cuGraphLaunch", "cuGraphExecKernelNodeSetParams_v2", "cuGraphInstantiateWithFlags", "cuLaunchKernel"
	l.wantCalls(map[string]int32{graphs: 6, builds: 5, sets: 64, plain: 3}, func() { l.launchAll(l.affines(191), 188) })
	l.wantCalls(map[string]int32{graphs: 2, builds: 0, sets: 20, plain: 1}, func() { l.launchAll(l.affines(21), 20) })
	l.check()

	same := []driver.Launch{l.bind("empty"), l.bind("empty"), l.bind("empty"), l.bind("empty")}
	l.launchAll(same, 4)
	same[2] = l.affine()
	l.wantCalls(map[string]int32{graphs: 1, sets: 1}, func() { l.launchAll(same, 4) })
	l.check()
}

func TestFusingFallsBack(t *testing.T) {
	for _, function := range []string{"cuGraphCreate", "cuGraphAddKernelNode_v2", "cuGraphInstantiateWithFlags", "cuGraphLaunch"} {
		t.Run(function, func(t *testing.T) {
			l := newLedger(fakeRig(t))
			l.fake.Fail(function, cudaffi.ErrOutOfMemory, 0, 1)
			l.launchAll(l.affines(8), 0)
			l.launchAll(l.affines(8), 8)
			l.check()
		})
	}
}

func TestFusingGivesUpOnAStream(t *testing.T) {
	l := newLedger(fakeRig(t))
	l.fake.Fail("cuGraphInstantiateWithFlags", cudaffi.ErrNotSupported, 0, standin.Always)
	l.wantCalls(map[string]int32{"cuGraphCreate": maxGraphFailures}, func() { l.launchAll(l.affines(640), 0) })
	l.check()
}

// pickyLedger has a tally2 that no graph node can be changed to.
func pickyLedger(t *testing.T) *ledger {
	r := fakeRig(t)
	r.module = r.load(driver.Source{PTX: kernels.PTX + "// tally2 is picky\n"})
	return newLedger(r)
}

func TestRefusedKernelIsRemembered(t *testing.T) {
	l := pickyLedger(t)
	l.launchAll(l.affines(8), 8)
	l.launchAll(append(l.affines(7), l.tally2()), 0)
	l.launchAll(append(append(l.affines(5), l.tally2()), l.affines(8)...), 12)
	l.check()
}

func TestClusterKernelIsNotFused(t *testing.T) {
	r := newRig(t)
	if r.dev.info.Major < 9 {
		t.Skip("this GPU has no clusters")
	}
	l := newLedger(r)
	f, err := r.load(driver.Source{PTX: ".version 7.8\n.target sm_90\n.address_size 64\n" +
		".visible .entry clustered() .explicitcluster .reqnctapercluster 2, 1, 1 { ret; }"}).Function("clustered")
	r.ok(err)
	clustered, err := f.Bind(driver.Grid{Blocks: [3]int{2, 1, 1}, Threads: [3]int{1, 1, 1}}, nil)
	r.ok(err)
	l.launchAll(append(append(l.affines(4), clustered, clustered, clustered, clustered), l.affines(4)...), 8)
	l.check()
}

func TestLaunchAllStopsAtTheBadLaunch(t *testing.T) {
	l := newLedger(newRig(t))
	l.launchAll(l.affines(8), 8)
	never := l.bind("tally", buffer(l.total), scalar(uint64(1)))
	done, fused, err := l.stream.launchAll(append(l.affines(5), l.badLaunch(), never, never), mayBlock)
	standin.WantError(t, err, driver.ErrDriver, "cuLaunchKernel")
	if done != 5 || fused != 0 {
		t.Errorf("%d done and %d fused, want 5 and 0", done, fused)
	}
	l.launchAll(append(l.affines(3), l.bind("empty")), 4)
	l.check()
}

func TestLaunchAllReportsALostDevice(t *testing.T) {
	l := newLedger(fakeRig(t))
	l.fake.Fail("cuGraphLaunch", cudaffi.ErrIllegalAddress, 1, 1)
	done, fused, err := l.stream.launchAll(l.affines(13), mayBlock)
	standin.WantError(t, err, driver.ErrDeviceLost)
	if done != 8 || fused != 8 || l.fake.Calls("cuLaunchKernel") != 0 {
		t.Errorf("%d done and %d fused, want 8 and 8 and no plain launch", done, fused)
	}
}

func TestChainsOutliveNoModule(t *testing.T) {
	l := newLedger(newRig(t))
	kept := l.module
	brief, err := l.dev.Load(driver.Source{PTX: kernels.PTX})
	l.ok(err)
	l.module = brief
	l.launchAll(l.affines(8), 8)
	l.module = kept
	l.launchAll(l.affines(8), 8)
	l.ok(l.stream.Sync(), brief.Unload())
	l.launchAll(l.affines(8), 8)
	l.check()
}
