package cuda

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A parcel is works that go to the driver as one graph, copies and signals included:
//
//	         ┌─▶ kernels of one work ─────┐
//	gather ──┼─▶ kernels of another ──────┼─▶ scatter and signal
//	         └─▶ …                  ──────┘
//
// Works that are independent are branches, which the GPU runs side by side. Their gather stays outside
// the graph, since a changed graph with branches needs a plain launch before it anyway: see executable.launch.
// Works that each follow the last make one chain, and so do a few quick ones.
//
// The helpers that gather and scatter need a free multiprocessor, where a copy engine or a counter
// write would not, so parcels are only for brief works on a device that is not crowded.

const (
	// A longer run of launches starts sooner in pieces.
	mostLaunchesInWork   = 16
	mostMovesInWork      = 8
	mostLaunchesInParcel = longestChain
	// A graph with many roots takes twice as long to launch as one whose branches follow an empty kernel.
	mostRoots = 2
	// So many launches of quick works run in turn in less time than branches would add to the parcel.
	mostQuickInTurn = 4
)

// A request is a work of the form: small uploads, launches, small downloads.
type request struct{ gather, launches, scatter []driver.Command }

func requestOf(w *driver.Work) (r request, ok bool) {
	if !w.Brief || w.Seq == 0 || w.Done > 0 || w.Err != nil {
		return r, false
	}
	rest := w.Commands
	take := func(is func(*driver.Command) bool) (taken []driver.Command) {
		n := 0
		for n < len(rest) && is(&rest[n]) {
			n++
		}
		taken, rest = rest[:n], rest[n:]
		return taken
	}
	r = request{take(isGather), take(isFusable), take(isScatter)}
	return r, len(rest) == 0 && len(r.launches) > 0 && len(r.launches) <= mostLaunchesInWork &&
		mayMoveAtOnce(r.gather) && mayMoveAtOnce(r.scatter)
}

func isFusable(c *driver.Command) bool {
	return c.Launch != nil && c.Launch.(*launch).fn.fusable()
}

func mayMoveAtOnce(moves []driver.Command) bool {
	if len(moves) > mostMovesInWork {
		return false
	}
	for i := range moves {
		for j := range i {
			// By address, since two imports may be of the same memory.
			if a, b := moves[i].Dst, moves[j].Dst; a.Addr() < b.Addr()+uintptr(b.Len) && b.Addr() < a.Addr()+uintptr(a.Len) {
				return false
			}
		}
	}
	return true
}

// A parcel is built in memory that its stream reuses.
type parcel struct {
	works           []*driver.Work
	requests        []request
	chained         bool // the requests run in turn
	gather, scatter []move
	// gatherer does the gather before the graph, or is nil. launches is the graph.
	gatherer *launch
	launches []driver.Launch
}

// pack takes as many of the first works as fit in one parcel, and reports how many.
func (p *parcel) pack(works []*driver.Work) int {
	p.requests = p.requests[:0]
	follows := len(works) > 1 && works[1].Follows
	launches, gathers, scatters, quick := 0, 0, 0, true
	for i, w := range works {
		r, ok := requestOf(w)
		// A work's uploads would come before the works that it follows, and their downloads after it.
		if i > 0 && (w.Follows != follows || (follows && len(r.gather)+scatters > 0)) {
			break
		}
		launches, gathers, scatters = launches+len(r.launches), gathers+len(r.gather), scatters+len(r.scatter)
		if !ok || launches > mostLaunchesInParcel || max(gathers, scatters) > mostMoves {
			break
		}
		p.requests, quick = append(p.requests, r), quick && w.Quick && launches <= mostQuickInTurn
	}
	p.works, p.chained = works[:len(p.requests)], follows || quick || len(p.requests) == 1
	return len(p.works)
}

func appendMoves(moves []move, commands []driver.Command) []move {
	for i := range commands {
		moves = append(moves, moveOf(&commands[i]))
	}
	return moves
}

// padded rounds up to three significant bits, so that few shapes of graph are needed.
func padded(n int) int {
	step := 1 << max(bits.Len(uint(n))-3, 0)
	return (n + step - 1) / step * step
}

// layOut lists the parcel's launches for a graph of the shape that it returns. Unless seq is 0, the last writes it to the counter.
func (s *stream) layOut(p *parcel, seq uint64) (of shape) {
	p.gatherer, p.launches, p.gather, p.scatter = nil, p.launches[:0], p.gather[:0], p.scatter[:0]
	for _, r := range p.requests {
		p.gather, p.scatter = appendMoves(p.gather, r.gather), appendMoves(p.scatter, r.scatter)
	}
	if len(p.gather) > 0 {
		p.gatherer = s.mover(&s.movers().first, p.gather, 0)
	}
	padding := &s.dev.helpers.nothing
	switch {
	case p.chained && p.gatherer != nil:
		of.head, p.launches, p.gatherer = true, append(p.launches, p.gatherer), nil
	case !p.chained && len(p.requests) > mostRoots:
		of.head, p.launches = true, append(p.launches, padding)
	}
	first := len(p.launches)
	if p.chained {
		for _, r := range p.requests {
			p.launches = appendLaunches(p.launches, r.launches)
		}
		of.width, of.depth = 1, padded(len(p.launches)-first)
	} else {
		of.width, of.depth = p.layBranches(padding)
	}
	p.padTo(first+of.width*of.depth, padding)
	if of.tail = seq != 0 || len(p.scatter) > 0; of.tail {
		p.launches = append(p.launches, s.mover(&s.movers().last, p.scatter, seq))
	}
	return of
}

// layBranches makes every branch as deep as the longest request. Shorter requests share a branch,
// since a node of padding costs as much to send as any other.
func (p *parcel) layBranches(padding *launch) (width, depth int) {
	left := p.requests
	slices.SortStableFunc(left, func(a, b request) int { return len(b.launches) - len(a.launches) })
	for depth = len(left[0].launches); len(left) > 0; width++ {
		end := len(p.launches) + depth
		p.launches, left = appendLaunches(p.launches, left[0].launches), left[1:]
		for len(left) > 0 && len(p.launches)+len(left[len(left)-1].launches) <= end {
			p.launches, left = appendLaunches(p.launches, left[len(left)-1].launches), left[:len(left)-1]
		}
		p.padTo(end, padding)
	}
	return padded(width), depth
}

func (p *parcel) padTo(launches int, padding *launch) {
	for len(p.launches) < launches {
		p.launches = append(p.launches, padding)
	}
}

// send enqueues all of the packed parcel or none, except perhaps its gather, which does no harm if it is
// repeated. Its only error is errWouldBlock: after any other, plain commands follow and report whatever is wrong.
func (s *stream) send(seq uint64, signals bool, when driver.Conditions) (sent bool, _ error) {
	p := &s.parcel
	if len(p.works) == 0 {
		return false, nil
	}
	if !signals {
		seq = 0
	}
	of := s.layOut(p, seq)
	defer func() { clear(p.launches); clear(p.requests) }()
	if len(p.launches) < 2 {
		return false, nil
	}
	s.graphs.mu.Lock()
	defer s.graphs.mu.Unlock()
	if s.graphs.failures >= maxGraphFailures {
		return false, nil
	}
	refused, err := s.launchGraph(of, p.gatherer, p.launches, when)
	if err != nil {
		s.suspect = refused
		if errors.Is(err, errWouldBlock) {
			return false, err
		}
		return false, nil
	}
	for _, w := range p.works {
		w.Done, w.Fused = len(w.Commands), true
	}
	_ = s.flush() // a fault that it meets is met again by the next call
	return true, nil
}
