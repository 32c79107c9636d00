package stress

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"

	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/ops"
)

// An action is one thing that a worker does.
type action struct {
	name string
	do   func(*worker) error
}

var (
	loneActions     = menu[action]{{1, action{"lone", (*worker).loneTally}}}
	floodActions    = menu[action]{{1, action{"flood", (*worker).floodTally}}}
	requestActions  = menu[action]{{1, action{"request", (*worker).request}}}
	unmarkedActions = menu[action]{{1, action{"unmarked", (*worker).runUnmarked}}}
	scarceActions   = menu[action]{{1, action{"alloc-wait", (*worker).allocWait}}}
	sharingActions  = menu[action]{
		{5, action{"fleeting", (*worker).visitFleeting}},
		{2, action{"scratch", (*worker).serveOnScratch}},
		{1, action{"shared-replay", (*worker).replayShared}},
	}
	impatientActions = menu[action]{{1, action{"serve", (*worker).serve}}}
	servingActions   = menu[action]{
		{16, action{"serve", (*worker).serve}},
		{8, action{"scratch", (*worker).serveOnScratch}},
		{2, action{"serve-shared", (*worker).serveShared}},
		{1, action{"shared-add", (*worker).addToShared}},
		{2, action{"fleeting", (*worker).visitFleeting}},
		{1, action{"spoil", (*worker).spoil}},
		{2, action{"shared-replay", (*worker).replayShared}},
	}

	// An action of weight 0 is so slow that it gets only its one turn in a round.
	commonActions = menu[action]{
		{600, action{"compute", (*worker).compute}},
		{300, action{"request", (*worker).request}},
		{100, action{"serve", (*worker).serve}},
		{100, action{"fleeting", (*worker).visitFleeting}},
		{100, action{"piecemeal", (*worker).piecemeal}},
		{100, action{"after", (*worker).chain}},
		{40, action{"signal", (*worker).signal}},
		{40, action{"ended", (*worker).ended}},
		{3, action{"import-host", (*worker).importHost}},
		{10, action{"outwait", (*worker).outwait}},
		{60, action{"fuse", (*worker).fuse}},
		{300, action{"download", (*worker).download}},
		{200, action{"download-to", (*worker).downloadTo}},
		{60, action{"clone", (*worker).clone}},
		{60, action{"host-access", (*worker).accessHost}},
		{60, action{"audit", (*worker).audit}},
		{150, action{"shared-add", (*worker).addToShared}},
		{80, action{"shared-read", (*worker).readShared}},
		{100, action{"tally", func(w *worker) error { return w.addToTally(w.anyStyle()) }}},
		{20, action{"burst", (*worker).burst}},
		{80, action{"free-in-flight", (*worker).freeInFlight}},
		{30, action{"drop", (*worker).drop}},
		{1, action{"collect", func(*worker) error { runtime.GC(); return nil }}},
		{30, action{"misuse", (*worker).useFreed}},
		{30, action{"session-output", (*worker).sessionOutput}},
		{20, action{"session-failure", (*worker).sessionFailure}},
		{60, action{"spoil", (*worker).spoil}},
		{20, action{"free-spoiled", (*worker).freeSpoiled}},
		{60, action{"shared-replay", (*worker).replayShared}},
		{40, action{"relay", (*worker).relay}},
		{20, action{"graph", (*worker).captureAndReplay}},
		{30, action{"change-lane", (*worker).changeLane}},
		{0, action{"close-module", (*worker).closeModule}},
		{0, action{"trim", (*worker).trim}},
		{0, action{"abandon-copy", (*worker).abandonCopy}},
	}
	bulkActions = menu[action]{
		{4, action{"large-copy", (*worker).largeCopy}},
		{3, action{"oversize-copy", (*worker).oversizeCopy}},
	}
	wideActions = menu[action]{
		{60, action{"copy-across", (*worker).copyAcross}},
		{40, action{"exchange", (*worker).exchange}},
		{40, action{"shared-across", (*worker).readSharedAcross}},
		{40, action{"pipe", (*worker).smallPipe}},
		{0, action{"large-pipe", (*worker).largePipe}},
		{60, action{"flow", (*worker).runFlow}},
		{20, action{"import", (*worker).importVector}},
		{10, action{"foreign", (*worker).useForeign}},
	}
)

// mixedActions skews the weights, so that rare actions are common in some rounds.
func mixedActions(rng *rand.Rand, wide, bulk bool) menu[action] {
	actions := slices.Clone(commonActions)
	if wide {
		actions = append(actions, wideActions...)
	}
	if bulk {
		actions = append(actions, bulkActions...)
	}
	for i := range actions[1:] {
		actions[1+i].weight *= oneOf(rng, 0, 1, 1, 1, 1, 4)
	}
	return actions
}

func (w *worker) compute() error {
	r, err := w.recipeOf(allSteps, oneOf(w.rng, 1, 1, 1, 2, 3, 5))
	if err != nil {
		return err
	}
	return w.cook(w.anyStyle(), r)
}

func (w *worker) fuse() error {
	r, err := w.recipeOf(launchSteps, 4+w.rng.IntN(oneOf(w.rng, 8, 8, 80)))
	if err != nil {
		return err
	}
	return w.cook(w.anyStyle(), r)
}

// burst piles ops up behind a slow one, until a small queue pushes back.
func (w *worker) burst() error {
	if err := issue(w, inPassing, job[ops.Void]{op: w.delay.Launch(oneThread, 4*w.pause())}); err != nil {
		return err
	}
	for range maxDeferred {
		s := w.anyStyle()
		s.entry, s.sequel = oneOf(w.rng, bySubmit, byTrySubmit), oneOf(w.rng, awaitsLater, abandons, cancels)
		if err := w.addToTally(s); err != nil {
			return err
		}
	}
	return nil
}

// freeInFlight follows a free with an allocation that may get the same memory.
// That one must read as zero, and writing it must harm nothing.
func (w *worker) freeInFlight() error {
	r := new(recipe)
	if err := w.temporaryStep(r); err != nil {
		return err
	}
	if err := w.cook(w.anyStyle(), r); err != nil {
		return err
	}
	next, err := ops.Alloc[uint32](w.dev, w.n)
	if err != nil {
		return err
	}
	defer next.Free()
	value := w.rng.Uint32()
	return issue(w, w.anyStyle(), job[[]uint32]{
		op: ops.Then(w.affineOf(next, 1, value), next.Download()), resolved: w.expecting([]ramp{{base: value}}),
	})
}

// trim gives spare memory back to the driver, just after freeing a buffer that an op has yet to read.
func (w *worker) trim() error {
	temp, err := ops.Alloc[uint32](w.dev, w.n)
	if err != nil {
		return err
	}
	defer temp.Free()
	v, value, r := w.anyVector(), w.rng.Uint32(), new(recipe)
	if err := issue(w, plainly, job[ops.Void]{op: temp.Fill(value)}); err != nil {
		return err
	}
	r.add(ops.Seq(w.delay.Launch(oneThread, uint64(longestDeadline)), w.mixOf(v, temp, 0)),
		func(m *world) { m[v] = m[v].mix(ramp{base: value}, 0) })
	if err := w.cook(inPassing, r); err != nil {
		return err
	}
	temp.Free()
	return w.dev.Trim()
}

// drop leaves a buffer in use to the garbage collector.
func (w *worker) drop() error {
	r := new(recipe)
	if _, err := w.throughTemporary(r); err != nil {
		return err
	}
	w.ledgerOf(w.rig).dropped++
	return w.cook(w.anyStyle(), r)
}

func (w *worker) useFreed() error {
	freed, err := w.bufs[w.anyVector()].Retain()
	if err != nil {
		return err
	}
	freed.Free()
	return w.refuse(freed.Fill(0), ops.ErrFreed)
}

// refuse puts a bad step after good ones, none of which may run.
func (w *worker) refuse(bad ops.Step, refusal error) error {
	r, err := w.recipeOf(allSteps, 2)
	if err != nil {
		return err
	}
	r.add(bad, nil)
	return issue(w, w.anyStyle(), job[ops.Void]{op: r.op(), refusal: refusal, placed: w.placing(r)})
}

// captureAndReplay frees the graph's temporaries at once, and ends it in flight.
func (w *worker) captureAndReplay() error {
	r, err := w.recipeOf(capturableSteps, 1+w.rng.IntN(4))
	if err != nil {
		return err
	}
	v := w.anyVector()
	mul, initial := w.anyAffine()
	param := graph.NewParam(initial)
	g, err := graph.Capture(w.dev, ops.Seq(r.op(), w.affine.Launch(gridFor(w.n), w.bufs[v], mul, param, int32(w.n))))
	r.cleanUp()
	if err != nil {
		return err
	}
	if w.rng.IntN(8) == 0 {
		w.ledgerOf(w.rig).dropped++
	} else {
		defer g.Close()
	}
	for range 1 + w.rng.IntN(4) {
		add, replay := initial, g.Replay()
		if w.rng.IntN(4) > 0 {
			add = w.rng.Uint32()
			replay = g.Replay(param.Is(add))
		}
		once := &recipe{steps: []ops.Step{replay}, effects: []func(*world){r.apply, affineEffect(v, mul, add)}}
		if err := w.cook(w.anyStyle(), once); err != nil {
			return err
		}
	}
	return nil
}

// changeLane closes the worker's stream, adopted stream, share or pinned context with work on it.
func (w *worker) changeLane() error {
	if err := w.leaveLane(); err != nil {
		return err
	}
	if w.rng.IntN(4) == 0 {
		return w.takeShare()
	}
	if w.cuda != nil && w.rng.IntN(3) == 0 {
		return w.adopt()
	}
	if w.rng.IntN(2) == 0 {
		stream, err := w.dev.NewStream(w.rng.IntN(2))
		if err == nil {
			w.lane = stream
		}
		return err
	}
	pinned, err := w.dev.Pin()
	if err == nil {
		w.lane = pinned
	}
	return err
}

func (w *worker) accessHost() error {
	var wrong error
	err := w.host.Access(context.Background(), func(elements []uint32) error {
		wrong = w.worlds.observe(hostVector, w.n, elements)
		if w.rng.IntN(2) == 0 {
			data := randomRamp(w.rng)
			data.write(elements)
			w.worlds.apply(surely, setEffect(hostVector, data))
		}
		return nil
	})
	if wrong != nil {
		return wrong
	}
	return err
}
