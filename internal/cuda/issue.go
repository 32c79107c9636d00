package cuda

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// errWouldBlock stops a non-blocking batch before a call that may wait for running kernels.
var errWouldBlock = errors.New("the driver may block")

// queueCommands leaves room, under the 1,021 commands at which the driver blocks, for one op's waits and event.
const queueCommands = 896

func (*stream) BatchLimits() driver.BatchLimits {
	return driver.BatchLimits{Commands: 4 * longestChain, Launches: longestChain, Signals: 8, Queue: queueCommands, BranchLaunches: mostLaunchesInWork}
}

func (s *stream) Issue(b *driver.Batch) {
	for len(b.Works) > 0 {
		if s.issueGroup(b) != nil {
			return
		}
	}
}

func (s *stream) forgetLaunches() {
	clear(s.launches)
	s.launches = s.launches[:0]
}

// issueGroup takes the works that share the batch's next signal. Its only error is errWouldBlock.
func (s *stream) issueGroup(b *driver.Batch) error {
	group := b.NextGroup()
	seq := group[len(group)-1].Seq
	if len(group) > 1 && !slices.ContainsFunc(group[1:], func(w *driver.Work) bool { return w.Follows }) {
		group = s.byKernel(group)
		defer clear(group)
	}
	for len(group) > 0 {
		n, sent := len(group), false
		if !b.Crowded && s.dev.helpers != nil {
			n = max(s.parcel.pack(group), 1)
			// The group's last parcel writes the counter itself, unless a host function must.
			signals := n == len(group) && s.listener == nil
			var err error
			if sent, err = s.send(seq, signals, b.Conditions); err != nil {
				return err
			}
			if sent && signals {
				b.SignalGroup(func(uint64) error { return nil }) // the parcel has signalled already
				return nil
			}
		}
		if !sent {
			if err := s.issuePlainly(group[:n], b); err != nil {
				return err
			}
			s.suspect = nil
		}
		group = group[n:]
	}
	b.SignalGroup(s.Signal)
	return nil
}

// byKernel returns a copy of the group with works of the same kernel side by side.
// A fused launch costs three times as much if its place last held another kernel.
func (s *stream) byKernel(group []*driver.Work) []*driver.Work {
	s.keyed, s.sorted = s.keyed[:0], s.sorted[:0]
	for i, w := range group {
		key := keyedWork{index: i}
		if at := slices.IndexFunc(w.Commands, func(c driver.Command) bool { return c.Launch != nil }); at >= 0 {
			key.kernel = w.Commands[at].Launch.(*launch).fn.handle
		}
		s.keyed = append(s.keyed, key)
	}
	slices.SortFunc(s.keyed, func(a, b keyedWork) int { return cmp.Compare(a.kernel, b.kernel) })
	for _, key := range s.keyed {
		s.sorted = append(s.sorted, group[key.index])
	}
	return s.sorted
}

type keyedWork struct {
	kernel cu.Function
	index  int
}

// headStarts are how many launches at a time an idle stream gets at first, so that the
// device runs each piece while the host prepares the next. The rest goes whole.
var headStarts = []int{16, 16, 32}

// issuePlainly enqueues the works' commands in order, with no helper and no signal. Runs of
// launches are fused, also from one work to the next.
func (s *stream) issuePlainly(works []*driver.Work, b *driver.Batch) error {
	pieces := headStarts
	for len(works) > 0 {
		w := works[0]
		switch left := w.Left(); {
		case len(left) == 0:
			works = works[1:]
		case left[0].Launch == nil:
			if b.Blocking == driver.NonBlocking && s.isSlowToEnqueue(&left[0]) {
				return errWouldBlock
			}
			if w.Err = left[0].Enqueue(s); w.Err == nil {
				w.Done++
			}
		default:
			s.listRun(works)
			run := s.launches
			if b.Idle && len(pieces) > 0 && len(run) > pieces[0] {
				run, pieces = run[:pieces[0]], pieces[1:]
			}
			done, fused, err := s.launchAll(run, b.Conditions)
			s.forgetLaunches()
			failed := credit(works, done, fused > 0)
			if errors.Is(err, errWouldBlock) {
				return err
			} else if err != nil {
				failed.Err = err
			}
		}
	}
	return nil
}

// isSlowToEnqueue reports whether a copy or a fill may keep its caller for long.
func (s *stream) isSlowToEnqueue(c *driver.Command) bool {
	const fewCalls = 16 // a fill takes up to a call for each byte of its pattern
	return len(c.Pattern) > fewCalls || (isHostCopy(c) && s.dev.helpers == nil)
}

// listRun lists the launches that come next in the works.
func (s *stream) listRun(works []*driver.Work) {
	for _, w := range works {
		before := len(s.launches)
		if s.launches = appendLaunches(s.launches, w.Left()); len(s.launches)-before < len(w.Left()) {
			return
		}
	}
}

// appendLaunches appends the launches that commands begin with.
func appendLaunches(launches []driver.Launch, commands []driver.Command) []driver.Launch {
	for i := 0; i < len(commands) && commands[i].Launch != nil; i++ {
		launches = append(launches, commands[i].Launch)
	}
	return launches
}

// credit counts commands as done, and returns the work whose command is next, or nil.
func credit(works []*driver.Work, commands int, fused bool) *driver.Work {
	for _, w := range works {
		n := min(commands, len(w.Left()))
		w.Done, w.Fused, commands = w.Done+n, w.Fused || (fused && n > 0), commands-n
		if len(w.Left()) > 0 {
			return w
		}
	}
	return nil
}
