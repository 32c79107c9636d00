package cpu

import (
	"fmt"
	"runtime/debug"
	"time"

	"github.com/gpuasync/gpuasync/internal/promise"
)

type commandKind uint8

const (
	launchCommand commandKind = iota // launch
	fillCommand                      // dst, and src as the pattern
	copyCommand                      // dst, src
	hostCommand                      // host
	signalCommand                    // seq
	stampCommand                     // event
	waitCommand                      // after
)

// A command is one flat value, so that queueing it allocates nothing.
type command struct {
	kind     commandKind
	launch   *launch
	dst, src []byte
	host     func() bool
	seq      uint64
	event    *event
	after    point
}

func (c *command) String() string {
	switch c.kind {
	case launchCommand:
		return fmt.Sprintf("kernel %q", c.launch.kernel.name)
	case hostCommand:
		return "host function"
	default:
		return "stream command"
	}
}

// A batch is a run of commands. A stream has two: one fills while the other
// runs, and they swap, so both stop growing once they fit the load.
type batch struct {
	commands []command
	patterns []byte
}

// keep returns a copy of pattern that lasts until the batch has run.
func (b *batch) keep(pattern []byte) []byte {
	b.patterns = append(b.patterns, pattern...)
	return b.patterns[len(b.patterns)-len(pattern):]
}

// A worker is the state private to a stream's goroutine.
type worker struct {
	*stream
	running  batch
	next     int     // index in running
	current  command // the last one started
	skipping bool    // a host function returned false since the last signal

	following    point   // dev.mu; the last point that the worker waited for
	nextFollower *worker // dev.mu; another that waits for that point
}

// serve runs commands until the stream is destroyed or the device is lost.
func (s *stream) serve() {
	debug.SetPanicOnFault(true) // a kernel may write a read-only mapping
	w := &worker{stream: s}
	returned := false
	defer func() {
		if !returned {
			s.dev.Fault(fmt.Errorf("%v: %w", &w.current, promise.Panicked(recover())))
		}
		s.exit()
	}()
	s.dev.mu.Lock()
	for w.start() {
		s.dev.mu.Unlock()
		w.run()
		w.current = command{} // an idle stream keeps no buffer alive
		s.dev.mu.Lock()
		s.ended++
		s.wakeFollowers(s.ended)
		s.dev.changed.Broadcast()
	}
	s.dev.mu.Unlock()
	returned = true
}

// start waits until the next command may start and makes it current, or reports
// that none ever will. The caller holds dev.mu.
func (w *worker) start() bool {
	d := w.dev
	for !w.destroyed && d.lost() == nil {
		if w.next == len(w.running.commands) {
			w.refill()
			continue
		}
		c := &w.running.commands[w.next]
		if !c.after.passed() {
			w.waitFor(c.after)
			continue
		}
		if d.holds > 0 {
			d.changed.Wait()
			continue
		}
		w.current, *c = *c, command{}
		w.next++
		w.mark()
		return true
	}
	return false
}

// waitFor sleeps until p has passed, or the stream is woken for another reason. The caller holds dev.mu.
func (w *worker) waitFor(p point) {
	if w.following != p {
		w.following, w.nextFollower = p, p.stream.followers[p.count]
		p.stream.followers[p.count] = w
	}
	w.work.Wait()
}

// wakeFollowers wakes only the streams that wait for this many commands to end. Waking all at
// each command would take time in the square of the streams. The caller holds dev.mu.
func (s *stream) wakeFollowers(count uint64) {
	for follower := s.followers[count]; follower != nil; follower = follower.nextFollower {
		follower.work.Signal()
	}
	delete(s.followers, count)
}

// refill swaps the spent batch for the pending one, or waits for that to fill.
func (w *worker) refill() {
	if len(w.pending.commands) == 0 {
		w.work.Wait()
		return
	}
	w.running, w.pending = w.pending, batch{w.running.commands[:0], w.running.patterns[:0]}
	w.next = 0
}

// mark does the part of the current command that needs dev.mu. The counter
// moves here so that it is still once Hold or Fault has returned.
func (w *worker) mark() {
	switch c := &w.current; c.kind {
	case signalCommand:
		w.skipping = false
		w.counter.word.Store(c.seq)
	case stampCommand:
		// A later Record of the event supersedes this one.
		if c.event.point == (point{w.stream, w.ended + 1}) {
			c.event.time = time.Now()
		}
	}
}

// run does the rest of the current command, with no lock held.
func (w *worker) run() {
	if w.skipping {
		return
	}
	switch c := &w.current; c.kind {
	case launchCommand:
		c.launch.call()
	case fillCommand:
		repeat(c.dst, c.src)
	case copyCommand:
		copy(c.dst, c.src)
	case hostCommand:
		w.skipping = !c.host()
	case signalCommand:
		if w.notify != nil {
			w.notify()
		}
	}
}

// exit releases whoever waits for commands that will now never run.
func (s *stream) exit() {
	d := s.dev
	d.mu.Lock()
	s.gone, s.pending = true, batch{}
	for count := range s.followers {
		s.wakeFollowers(count)
	}
	delete(d.streams, s)
	d.changed.Broadcast()
	d.mu.Unlock()
	close(s.exited)
}
