package webgpu

import "time"

// A notifier stands in for host functions, which WebGPU lacks: its goroutine
// advances the counters and calls their notify. It parks while no mark waits.
type notifier struct {
	queue  *queue
	wakeup chan struct{}
	quit   chan struct{}
	done   chan struct{}
}

func startNotifier(q *queue) *notifier {
	n := &notifier{queue: q, wakeup: make(chan struct{}, 1), quit: make(chan struct{}), done: make(chan struct{})}
	go n.run()
	return n
}

func (n *notifier) wake() {
	select {
	case n.wakeup <- struct{}{}:
	default:
	}
}

func (n *notifier) stop() {
	close(n.quit)
	<-n.done
}

func (n *notifier) run() {
	defer close(n.done)
	for {
		select {
		case <-n.wakeup:
			n.follow()
		case <-n.quit:
			return
		}
	}
}

// follow returns when no mark is left or the device is lost.
func (n *notifier) follow() {
	q := n.queue
	var advanced []*counter
	for since := time.Now(); ; advanced = advanced[:0] {
		q.lock()
		q.poll()
		q.reach(func(c *counter) { advanced = append(advanced, c) })
		q.mu.Unlock()
		for _, c := range advanced {
			c.notify()
		}
		if len(advanced) > 0 {
			since = time.Now()
		}
		if q.unreached.Load() == 0 {
			return
		}
		if q.nap(since) != nil && q.err() != nil {
			return
		}
	}
}
