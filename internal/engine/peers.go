package engine

// An op may read the memory of another device, its peer. It then has a place in that device's
// order too, and edges go from one device's lanes to the other's, in both directions. It takes
// both places in one step, so every edge still points backwards and no two copies can deadlock.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// startAcross has the Close of each peer wait for the op, and starts the op's steps. Those wait for
// the other device, so the op does this before it takes room on its own.
func (s *submission) startAcross(ctx context.Context) (err error) {
	d := s.draft
	for _, peer := range d.plan.Peers {
		if err := peer.Domain.MayWait(ctx); err != nil {
			return err
		}
		if err := peer.Domain.Begin(); err != nil {
			return err
		}
		d.peersEntered++
	}
	d.outputs, err = d.plan.Start(ctx, s.dev.store, s.blocking(), d.outputs)
	return err
}

func (d *draft) leavePeers() {
	for _, peer := range d.plan.Peers[:d.peersEntered] {
		peer.Domain.Active.Leave()
	}
	d.peersEntered = 0
}

// manyOrderings is held by whoever holds the Ordering of more than one store.
var manyOrderings sync.Mutex

// lockPeers takes the Ordering of the batch's peers. The batch's own is taken after them.
func lockPeers(batch []*submission) (peers []*resource.Store) {
	for _, s := range batch {
		for _, peer := range s.draft.plan.Peers {
			if !slices.Contains(peers, peer) {
				peers = append(peers, peer)
			}
		}
	}
	if len(peers) > 0 {
		manyOrderings.Lock()
	}
	for _, peer := range peers {
		peer.Ordering.Lock()
	}
	return peers
}

func unlockPeers(peers []*resource.Store) {
	for _, peer := range peers {
		peer.Ordering.Unlock()
	}
	if len(peers) > 0 {
		manyOrderings.Unlock()
	}
}

// waitAcross makes the stream wait for an op of another device. It may block.
//
// A device that has failed is not waited for. If it is the source of a copy, the copy fails.
// If it is the destination, nobody will see what the copy read.
func (i *issuer) waitAcross(s *submission, other *lane, edge order.Point) {
	theirs := other.dev.domain
	if theirs.Failure() != nil {
		return
	}
	other.progress.await(edge.Seq, driver.MayBlock)
	// While its op is pending the device has not drained, and now it will not before this returns.
	theirs.Active.Enter()
	defer theirs.Active.Leave()
	if !edge.Pending() || theirs.Failure() != nil {
		return
	}

	var err error
	event := other.events.after(edge.Seq, other.progress.seq.Load())
	if event == nil {
		if err = theirs.Call(func() error { return other.recordEvent(&event) }); event != nil {
			defer func() { _ = theirs.GiveBack(event.Destroy) }() // the wait stands either way
		}
	}
	if err == nil {
		i.charge(s, 1)
		i.noteCrossing(crossing{s.entry.Seq, edge})
		err = i.dev.domain.Checked(i.stream.Wait(event))
	}
	if err != nil && theirs.Failure() == nil {
		// Later ops count on this one to come after the edge, failed or not.
		_ = theirs.GiveBack(func() error { other.sync(); return nil }) // sync deals with a failure
		s.draft.edgeErr = cmp.Or(s.draft.edgeErr, err)
	}
}

// A crossing is an op, by its number, that waits on its stream for one of another device.
type crossing struct {
	seq      uint64
	waitsFor order.Point
}

func (l *lane) noteCrossing(c crossing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.crossings = append(l.pendingCrossings(), c)
}

// pendingCrossings drops the crossings that are over. The caller holds mu.
func (l *lane) pendingCrossings() []crossing {
	l.crossings = slices.DeleteFunc(l.crossings, func(c crossing) bool {
		return !c.waitsFor.Pending() || l.order.Counter.Load() >= c.seq
	})
	return l.crossings
}

// checkCrossings loses the device if the stream waits for a lost one. Nothing can take such a
// wait back, and the driver does not promise to end it.
func (l *lane) checkCrossings() {
	l.mu.Lock()
	crossings := slices.Clone(l.pendingCrossings())
	l.mu.Unlock()
	for _, c := range crossings {
		if err := c.waitsFor.Lane.Owner.(*lane).dev.domain.Failure(); errors.Is(err, driver.ErrDeviceLost) {
			l.dev.domain.Lose(fmt.Errorf("a copy across has it waiting for %w", err))
			return
		}
	}
}
