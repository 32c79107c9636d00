package webgpu

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogpu/wgpu/hal"
)

// Blocking waits nap for an eighth of the time already waited, within these bounds.
const (
	shortestNap = 20 * time.Microsecond
	longestNap  = time.Millisecond
)

// A queue is the device's one queue. It numbers submissions from 1, finishes
// them in order, and turns their numbers into the streams' sequence numbers.
type queue struct {
	device hal.Device
	// probe is a fence that nothing signals. The library hides a loss from
	// PollCompleted, but waiting for a fence reports it.
	probe    hal.Fence
	notifier *notifier // nil if the counters are polled
	guard    *loopGuard

	lost      atomic.Pointer[error]
	submitted atomic.Uint64 // written under mu
	completed atomic.Uint64 // written under mu
	unreached atomic.Int32  // len(marks)
	blocked   atomic.Int32  // goroutines that wait for mu

	mu      sync.Mutex
	hal     hal.Queue
	marks   []mark // in order of submission
	buffers [1]hal.CommandBuffer
}

// A mark is a Signal: once the submission has ended, the counter goes to seq.
type mark struct {
	submission uint64
	counter    *counter
	seq        uint64
}

type counter struct {
	word   atomic.Uint64
	notify func()
}

// advance never lowers the word, which the engine may store to as well.
func (c *counter) advance(seq uint64) {
	for old := c.word.Load(); old < seq && !c.word.CompareAndSwap(old, seq); {
		old = c.word.Load()
	}
}

func newQueue(opened hal.OpenDevice, callback bool) (*queue, error) {
	probe, err := opened.Device.CreateFence()
	if err != nil {
		return nil, err
	}
	q := &queue{device: opened.Device, probe: probe, hal: opened.Queue}
	if callback {
		q.notifier = startNotifier(q)
	}
	return q, nil
}

// lock takes mu ahead of refresh, which is called in a tight loop.
func (q *queue) lock() {
	q.blocked.Add(1)
	q.mu.Lock()
	q.blocked.Add(-1)
}

// submit ends the commands of b, hands them to the device, and returns the
// number of the submission.
func (q *queue) submit(b *batch) (uint64, error) {
	commands, err := b.finish()
	q.lock()
	defer q.mu.Unlock()
	if lost := q.err(); lost != nil {
		return 0, lost
	}
	// Busy submitters keep refresh out, so they do its job.
	q.poll()
	var submission uint64
	if err == nil {
		q.buffers[0] = commands
		submission, err = q.hal.Submit(q.buffers[:])
	}
	if err != nil {
		// Accepted commands are gone, and the library would have the next
		// submission wait for this one. Earlier work must end before anyone
		// hears of the loss and frees its memory.
		return 0, q.lose("submitting commands", errors.Join(err, q.device.WaitIdle()))
	}
	q.submitted.Store(submission)
	return submission, nil
}

// signal has c advance to seq once everything submitted so far has ended.
func (q *queue) signal(c *counter, seq uint64) {
	q.lock()
	q.marks = append(q.marks, mark{q.submitted.Load(), c, seq})
	q.unreached.Add(1)
	q.mu.Unlock()
	if q.notifier != nil {
		q.notifier.wake()
	}
}

// refresh brings the counters up to date, unless that would mean waiting.
func (q *queue) refresh() {
	if q.unreached.Load() > 0 && q.blocked.Load() == 0 && q.mu.TryLock() {
		q.poll()
		q.mu.Unlock()
	}
}

// update is refresh for those who can wait.
func (q *queue) update() {
	q.lock()
	q.poll()
	q.mu.Unlock()
}

// poll asks how far the device has come. It needs mu. A notifier, if there is
// one, alone advances the counters, so that notify never runs inside a call
// from the engine.
func (q *queue) poll() {
	if last, submitted := q.completed.Load(), q.submitted.Load(); last < submitted && q.err() == nil {
		// A lost device may claim any progress, so none counts until the
		// device has been found healthy afterwards.
		switch reached := q.hal.PollCompleted(); {
		case reached > submitted:
			_ = q.lose("polling", errors.New("the device reports work that it was never given"))
		case reached > last && q.guard.tripped():
			// Later work must end before anyone hears of the loss and frees its memory.
			_ = q.lose("running kernels", errors.Join(errLoopsCut, q.device.WaitIdle()))
		case reached > last && q.check(0) == nil:
			q.completed.Store(reached)
		}
	}
	if q.notifier == nil {
		q.reach(func(*counter) {})
	}
}

// reach advances the counters whose marks the device has passed. It needs mu.
func (q *queue) reach(advanced func(*counter)) {
	n := 0
	for completed := q.completed.Load(); n < len(q.marks) && q.marks[n].submission <= completed; n++ {
		q.marks[n].counter.advance(q.marks[n].seq)
		advanced(q.marks[n].counter)
	}
	if n > 0 {
		q.marks = dropFront(q.marks, n)
		q.unreached.Add(int32(-n))
	}
}

// check reports a lost device, after napping in the driver for the given time.
func (q *queue) check(nap time.Duration) error {
	if err := q.err(); err != nil {
		return err
	}
	if _, err := q.device.Wait(q.probe, 0, nap); err != nil {
		return q.failed("waiting for the device", err)
	}
	return nil
}

// nap sleeps in the driver, which is more precise than a Go timer.
func (q *queue) nap(waitingSince time.Time) error {
	return q.check(min(max(time.Since(waitingSince)/8, shortestNap), longestNap))
}

// drain blocks until everything submitted so far has ended.
func (q *queue) drain() error {
	target, start := q.submitted.Load(), time.Now()
	for q.update(); q.completed.Load() < target; q.update() {
		if err := q.nap(start); err != nil {
			return err
		}
	}
	return q.err()
}

func (q *queue) close() {
	if q.notifier != nil {
		q.notifier.stop()
	}
	// A late refresh must find nothing to ask the destroyed device.
	q.lock()
	defer q.mu.Unlock()
	_ = q.device.WaitIdle() // It fails only on a lost device, which runs nothing.
	q.completed.Store(q.submitted.Load())
	q.marks = nil
	q.unreached.Store(0)
	q.device.DestroyFence(q.probe)
}

// dropFront removes the first n items of a FIFO. An emptied one keeps its array.
func dropFront[T any](fifo []T, n int) []T {
	clear(fifo[:n])
	if n == len(fifo) {
		return fifo[:0]
	}
	return fifo[n:]
}
