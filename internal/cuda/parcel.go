package cuda

// A parcel is works that go to the driver as one graph launch, copies and signals included:
//
//	gather ─▶ kernels of each work ─▶ scatter and signal
//
// The helpers need a free multiprocessor where a copy engine or a counter write would not,
// so only brief works on a calm device are parcelled.

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
)

const (
	// A longer run of launches starts sooner in pieces.
	mostLaunchesInWork = 16
	mostMovesInWork    = 8
	longestParcel      = 80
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
	gather, scatter []move
	launches        []driver.Launch
	helpers         []*helperLaunch
	helpersUsed     int
	padding         launch
}

// pack takes as many of the first works as fit in one parcel, and reports how many.
func (p *parcel) pack(works []*driver.Work) int {
	p.requests = p.requests[:0]
	nodes, gathers, scatters := 2, 0, 0
	for _, w := range works {
		r, ok := requestOf(w)
		// Its uploads would come before the earlier works, or their downloads after it.
		jumps := w.Follows && len(p.requests) > 0 && (len(r.gather) > 0 || scatters > 0)
		nodes, gathers, scatters = nodes+len(r.launches), gathers+len(r.gather), scatters+len(r.scatter)
		if !ok || jumps || nodes > longestParcel || max(gathers, scatters) > mostMoves {
			break
		}
		p.requests = append(p.requests, r)
	}
	p.works = works[:len(p.requests)]
	return len(p.works)
}

func (p *parcel) helper() *helperLaunch {
	if p.helpersUsed == len(p.helpers) {
		p.helpers = append(p.helpers, new(helperLaunch))
	}
	p.helpersUsed++
	return p.helpers[p.helpersUsed-1]
}

func appendMoves(moves []move, commands []driver.Command) []move {
	for i := range commands {
		moves = append(moves, moveOf(&commands[i]))
	}
	return moves
}

// paddedLength rounds up to three significant bits, so that few lengths of chain are needed.
func paddedLength(n int) int {
	step := 1 << max(bits.Len(uint(n))-3, 0)
	return (n + step - 1) / step * step
}

// layOut lists the parcel's launches. Unless it is 0, sharedSeq ends a parcel of Short works.
func (s *stream) layOut(p *parcel, sharedSeq uint64) {
	p.launches, p.helpersUsed, p.gather, p.scatter = p.launches[:0], 0, p.gather[:0], p.scatter[:0]
	for _, r := range p.requests {
		p.gather = appendMoves(p.gather, r.gather)
	}
	if len(p.gather) > 0 {
		p.launches = append(p.launches, s.mover(p.helper(), p.gather, 0))
	}
	for _, r := range p.requests {
		p.launches, p.scatter = appendLaunches(p.launches, r.launches), appendMoves(p.scatter, r.scatter)
	}
	if sharedSeq != 0 || len(p.scatter) > 0 {
		p.launches = append(p.launches, s.mover(p.helper(), p.scatter, sharedSeq))
	}
	// The padding goes before the last node, which so keeps its kernel whatever the count.
	p.padding = launch{fn: s.dev.helpers.nothing, blocks: [3]uint32{1, 1, 1}, threads: [3]uint32{1, 1, 1}}
	for want := paddedLength(len(p.launches)); len(p.launches) < want; {
		p.launches = slices.Insert(p.launches, len(p.launches)-1, driver.Launch(&p.padding))
	}
}

// send enqueues all of the packed parcel or none. Its only error is errWouldBlock: after
// any other, plain commands follow and report whatever is wrong.
func (s *stream) send(sharedSeq uint64, when driver.Conditions) (sent bool, _ error) {
	p := &s.parcel
	s.layOut(p, sharedSeq)
	defer func() { clear(p.launches); clear(p.requests) }()
	if len(p.launches) < 2 {
		return false, nil
	}
	s.chains.mu.Lock()
	defer s.chains.mu.Unlock()
	if s.chains.failures >= maxChainFailures {
		return false, nil
	}
	refused, err := s.launchChain(p.launches, when)
	if err != nil {
		if s.suspect = refused; errors.Is(err, errWouldBlock) {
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
