package stress

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/promise"
)

const (
	// maxDeferred is how many futures a worker leaves to be looked at later.
	maxDeferred = 24
	maxCanaries = 32
)

// A worker is one goroutine of a round, with buffers of its own and a model of them.
type worker struct {
	*rig
	round *round
	id    int
	rng   *rand.Rand

	// live can be cancelled, but is not until the round is over.
	live context.Context
	end  context.CancelFunc
	// lane is a stream, share or pinned context of the worker's own, or nil.
	lane interface {
		devctx.Target
		Close() error
	}

	vectors
	tallies  byCertainty[*tally]
	deferred []func() error
	canaries [][]uint32
	mappings []*mapping
	ledgers  []ledger // by rig
	acted    []uint64 // by action
	// residentLedger is for the resident device, in a round that is not played on it.
	residentLedger ledger
}

func newWorker(rd *round, id int) *worker {
	w := &worker{
		rig: rd.rigs[id%len(rd.rigs)], round: rd, id: id, rng: rand.New(rand.NewPCG(rd.seed, uint64(id))),
		ledgers: make([]ledger, len(rd.rigs)), acted: make([]uint64, len(rd.actions)),
	}
	w.live, w.end = context.WithCancel(context.Background())
	return w
}

func (w *worker) ledgerOf(g *rig) *ledger {
	if i := slices.Index(w.round.rigs, g); i >= 0 {
		return &w.ledgers[i]
	}
	return &w.residentLedger
}

func (w *worker) work() {
	toured := sync.OnceFunc(w.round.toured.Done)
	defer toured()
	w.attempt(func() error {
		if err := w.setUp(); err != nil {
			return fmt.Errorf("set up: %w", err)
		}
		// However short the round or slow the device, each action gets a turn.
		for i := w.id; i < len(w.round.actions); i += w.round.workers {
			if err := w.act(i); err != nil {
				return err
			}
		}
		// Waiting here keeps the others' progress from hiding one that is stuck.
		toured()
		w.round.toured.Wait()
		for !w.round.stopping.Load() {
			if err := w.act(w.round.actions.pickIndex(w.rng)); err != nil {
				return err
			}
		}
		return nil
	})
	for len(w.deferred) > 0 && !w.round.run.hasFailed() {
		w.attempt(func() error { return w.catchUp(0) })
	}
	w.attempt(w.auditTallies)
	w.attempt(w.audit)
	w.attempt(w.tearDown)
}

// attempt reports fn's error, unless Close has only cut it short.
func (w *worker) attempt(fn func() error) {
	err := promise.Guard(fn)
	cutShort := w.closedBy(err) && !errors.Is(err, ErrViolation)
	if err != nil && !cutShort {
		w.round.run.fail(fmt.Errorf("worker %d: %w", w.id, err))
	}
}

// closedBy reports whether err comes from a Close that the round has made under load.
func (w *worker) closedBy(err error) bool {
	return w.round.closing.Load() && errors.Is(err, devctx.ErrClosed)
}

func (w *worker) setUp() (err error) {
	for i := range w.tallies {
		if w.tallies[i], err = newTally(w); err != nil {
			return err
		}
	}
	if w.round.kind == serving && w.rng.IntN(2) == 0 {
		if err := w.takeShare(); err != nil {
			return err
		}
	}
	if w.round.kind == mixed || w.round.kind == serving {
		return w.allocVectors()
	}
	return nil
}

func (w *worker) tearDown() error {
	for _, t := range w.tallies {
		if t != nil {
			t.buf.Free()
		}
	}
	w.freeVectors()
	return w.leaveLane()
}

func (w *worker) act(i int) error {
	if w.round.lulls {
		w.round.lull.RLock()
		defer w.round.lull.RUnlock()
	}
	a := w.round.actions[i].item
	w.acted[i]++
	if err := a.do(w); err != nil {
		return fmt.Errorf("%s: %w", a.name, err)
	}
	w.round.run.beat()
	// A look at once catches an op that takes its place in the order only after its submitter has left.
	if len(w.worlds) > maxWorlds || (w.round.impatient && len(w.worlds) > 1) {
		return w.audit()
	}
	return w.catchUp(maxDeferred)
}

// catchUp looks at the oldest deferred futures, until only keep are left.
func (w *worker) catchUp(keep int) error {
	for len(w.deferred) > keep {
		look := w.deferred[0]
		w.deferred = slices.Delete(w.deferred, 0, 1)
		if err := look(); err != nil {
			return err
		}
	}
	return nil
}

// target moves about, so that the ops on one buffer cross lanes.
func (w *worker) target() devctx.Target {
	switch n := w.rng.IntN(8); {
	case w.round.kind == serving && w.lane != nil:
		return w.lane
	case w.round.kind == flood, w.round.kind == serving:
	case n == 0:
		return w.stream
	case n < 4 && w.lane != nil:
		return w.lane
	}
	return w.dev
}

func (w *worker) takeShare() error {
	share, err := w.dev.NewShare(oneOf(w.rng, 1, 3, 100))
	if err == nil {
		w.lane = share
	}
	return err
}

func (w *worker) leaveLane() error {
	if w.lane == nil {
		return nil
	}
	lane := w.lane
	w.lane = nil
	return lane.Close()
}

// guard takes a slice whose op has resolved, and watches it for a while.
func (w *worker) guard(slice []uint32) error {
	canary.write(slice)
	if w.canaries = append(w.canaries, slice); len(w.canaries) <= maxCanaries {
		return nil
	}
	oldest := w.canaries[0]
	w.canaries = slices.Delete(w.canaries, 0, 1)
	return checkCanary(oldest)
}

// retire follows the end of all the round's work, abandoned work included.
func (w *worker) retire() error {
	w.end()
	for _, m := range w.mappings {
		if err := m.retire(); err != nil {
			return err
		}
	}
	for _, slice := range w.canaries {
		if err := checkCanary(slice); err != nil {
			return err
		}
	}
	return nil
}
