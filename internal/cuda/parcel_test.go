package cuda

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// issue gives the stream one batch of brief works, each of some launches.
func (r *rig) issue(when driver.Conditions, follows bool, each ...[]driver.Launch) []*driver.Work {
	r.Helper()
	var works []*driver.Work
	for _, launches := range each {
		r.lastSeq++
		w := &driver.Work{Seq: r.lastSeq, Brief: true, Follows: follows}
		for _, l := range launches {
			w.Commands = append(w.Commands, driver.Command{Launch: l})
		}
		works = append(works, w)
	}
	batch := driver.Batch{Works: works, Conditions: when}
	if r.stream.Issue(&batch); len(batch.Works) > 0 {
		r.Fatalf("%d works were not issued", len(batch.Works))
	}
	return works
}

func TestBranchesKeepEachWorksOrderAndArguments(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 1))
	ledgers := make([]*ledger, longestChain)
	for i := range ledgers {
		ledgers[i] = newLedger(r)
	}
	for n := 2; n <= len(ledgers); n++ {
		var each [][]driver.Launch
		for _, l := range ledgers[:n] {
			each = append(each, l.affines(1+random.IntN(1+n%4)))
		}
		for i, w := range r.issue(mayBlock, false, each...) {
			if w.Err != nil || !w.Fused {
				t.Fatalf("work %d of %d: fused %v, error %v", i, n, w.Fused, w.Err)
			}
		}
	}
	for _, l := range ledgers {
		l.check()
	}
}

func TestWorksThatFollowEachOtherAreOneChain(t *testing.T) {
	l := newLedger(newRig(t))
	var each [][]driver.Launch
	for range 20 {
		each = append(each, l.affines(2))
	}
	l.issue(mayBlock, true, each...)
	l.check()
	for of := range l.stream.graphs.byShape {
		if of.width != 1 {
			t.Errorf("they went as %+v", of)
		}
	}
}

func TestAnErrorInAParcelBelongsToItsOwnWork(t *testing.T) {
	r := newRig(t)
	before, after := newLedger(r), newLedger(r)
	works := r.issue(mayBlock, false, before.affines(2), []driver.Launch{before.badLaunch()}, after.affines(2))
	if works[0].Err != nil || works[1].Err == nil || works[2].Err != nil {
		t.Errorf("the errors are %v, %v and %v", works[0].Err, works[1].Err, works[2].Err)
	}
	before.check()
	after.check()
}

// request is a work that uploads in, has launches run, and downloads to out.
func (l *ledger) request(in, out driver.Span, launches ...driver.Launch) *driver.Work {
	l.lastSeq++
	w := &driver.Work{Seq: l.lastSeq, Brief: true, Commands: []driver.Command{{Dst: l.x, Src: in}}}
	for _, launch := range launches {
		w.Commands = append(w.Commands, driver.Command{Launch: launch})
	}
	w.Commands = append(w.Commands, driver.Command{Dst: out, Src: l.x})
	return w
}

// serve issues a batch of independent requests, each of so many launches, and checks their answers.
func (r *rig) serve(requests, launches int, quick bool) []*driver.Work {
	r.Helper()
	works, ledgers, outs := make([]*driver.Work, requests), make([]*ledger, requests), make([]driver.Span, requests)
	for i := range works {
		l, in := newLedger(r), r.pinned(4)
		in.Bytes()[0], l.wantX = byte(7+i), uint32(7+i)
		ledgers[i], outs[i] = l, r.pinned(4)
		works[i] = l.request(in, outs[i], l.affines(launches)...)
		works[i].Quick = quick
	}
	r.stream.Issue(&driver.Batch{Works: works, Conditions: mayBlock})
	for i, w := range works {
		if w.Err != nil || w.Done != len(w.Commands) {
			r.Errorf("%d commands of request %d are done, and the error is %v", w.Done, i, w.Err)
		}
		wantValue(r, outs[i], ledgers[i].wantX)
	}
	if got := r.stream.Counter().Word.Load(); got != r.lastSeq {
		r.Errorf("the counter is %d, want %d", got, r.lastSeq)
	}
	return works
}

func TestOnlyALoneRequestOrAFewQuickOnesAreAChain(t *testing.T) {
	for _, c := range []struct {
		requests, launches int
		quick              bool
		wantWidth          int
	}{
		{requests: 1, launches: 8, wantWidth: 1},
		{requests: 4, launches: 1, quick: true, wantWidth: 1},
		{requests: 2, launches: 2, quick: true, wantWidth: 1},
		{requests: 2, launches: 1, wantWidth: 2},
		{requests: 2, launches: 3, quick: true, wantWidth: 2},
		{requests: 5, launches: 1, quick: true, wantWidth: 5},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			r, callsForBranches := fakeRig(t), int32(min(c.wantWidth-1, 1))
			for range 2 { // the graph is built, and then changed
				r.wantCalls(map[string]int32{"cuGraphLaunch": 1, "cuGraphUpload": callsForBranches, "cuLaunchKernel": callsForBranches},
					func() { r.serve(c.requests, c.launches, c.quick) })
			}
			for of := range r.stream.graphs.byShape {
				if of.width != c.wantWidth {
					t.Errorf("they went as %+v", of)
				}
			}
		})
	}
}

func TestRequestsRunOnceWhicheverCallOfTheirParcelFails(t *testing.T) {
	for function, requests := range map[string][]int{"cuGraphUpload": {2}, "cuLaunchKernel": {2}, "cuGraphLaunch": {1, 2}} {
		for _, n := range requests {
			t.Run(fmt.Sprint(function, n), func(t *testing.T) {
				r := fakeRig(t)
				r.fake.Fail(function, cudaffi.ErrOutOfMemory, 0, 1)
				if works := r.serve(n, 2, false); works[0].Fused {
					t.Error("the parcel went after all")
				}
			})
		}
	}
}

func TestARequestStopsAtItsBadLaunch(t *testing.T) {
	l := newLedger(newRig(t))
	in, out := l.pinned(4), l.pinned(4)
	w := l.request(in, out, l.affine(), l.badLaunch())
	if l.stream.Issue(&driver.Batch{Works: []*driver.Work{w}, Conditions: mayBlock}); w.Err == nil || w.Done != 2 {
		t.Errorf("%d commands are done, and the error is %v", w.Done, w.Err)
	}
	l.check()
	wantValue(l.rig, out, uint32(0))
}

func TestNoGraphIsBuiltBesideALengthyKernel(t *testing.T) {
	r := newRig(t)
	a, b := newLedger(r), newLedger(r)
	r.issue(driver.Conditions{Blocking: driver.MayBlock, Lengthy: true}, false, a.affines(5), b.affines(5))
	if nodes := r.stream.graphs.nodes; nodes != 0 {
		t.Errorf("%d nodes were built", nodes)
	}
	a.check()
	b.check()
}

func TestAnOrderOfKernelsGetsAGraphOnceThatPays(t *testing.T) {
	l := newLedger(newRig(t))
	graphsAfter := func(rounds int) int {
		for range rounds {
			l.launchAll(l.affines(4), 4)
			l.launchAll([]driver.Launch{l.tally2(), l.tally2(), l.tally2(), l.tally2()}, 4)
		}
		return len(l.stream.graphs.byShape[chainOf(4)].graphs)
	}
	if early, late := graphsAfter(buildCost/2), graphsAfter(2*buildCost); early != 1 || late != 2 {
		t.Errorf("there were %d graphs, and then %d", early, late)
	}
	l.check()
}

func TestCachedGraphsStayBoundedWithHundredsOfKernels(t *testing.T) {
	var cache graphCache
	kernels, random := make([]function, 500), rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		of := shape{width: 1 + random.IntN(32), depth: 1 + random.IntN(mostLaunchesInWork)}
		run := make([]driver.Launch, of.width*of.depth)
		for i := range run {
			run[i] = &launch{fn: &kernels[random.IntN(len(kernels))]}
		}
		cache.launches++
		if _, build := cache.choose(of, run); build && cache.makeRoom(len(run)) {
			cache.add(of, len(run)).usedAt = cache.launches
		}
		if cache.nodes > mostNodes {
			t.Fatalf("the graphs have %d nodes", cache.nodes)
		}
	}
	if cache.nodes < mostNodes/2 {
		t.Errorf("the cache was never under pressure: it has %d nodes", cache.nodes)
	}
}
