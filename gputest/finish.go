package gputest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// patience is how long work may run on once its test has ended.
const patience = time.Minute

// finish closes the device and says what the test left behind.
func (c *Control) finish() error {
	c.releaseForGood()
	closed := make(chan error, 1)
	go func() { closed <- c.close() }()
	select {
	case err := <-closed:
		c.mu.Lock()
		defer c.mu.Unlock()
		return errors.Join(c.writtenInput, err)
	case <-time.After(patience):
		return fmt.Errorf("the device is still busy %v after the test: a kernel, session or observer has not returned", patience)
	}
}

func (c *Control) close() error {
	err := c.engine.Shutdown(context.Background())
	if errors.Is(err, devctx.ErrDeviceLost) && c.faulted.Load() {
		err = nil // the test knows
	}
	<-c.engine.Freed() // the test's own Shutdown may have given up
	if failed := c.engine.Domain().WaitIdle(context.Background()); failed != nil {
		// Even closed graphs keep their buffers now, so the census proves nothing.
		return err
	}
	return errors.Join(err, c.leaks())
}

func (c *Control) noteWrittenInput(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writtenInput = cmp.Or(c.writtenInput, err)
}

// takeCensus notes what is alive, the first time it is called.
func (c *Control) takeCensus() {
	c.census.Do(func() {
		if c.engine != nil { // nil if Open is failing
			c.unfreed = c.engine.Stats()
		}
	})
}

func (c *Control) leaks() error {
	var kinds []string
	s := c.unfreed
	if s.Buffers > 0 {
		kinds = append(kinds, fmt.Sprintf("%s (%s)", count(s.Buffers, "buffer"), count(s.DeviceBytes, "byte")))
	}
	if s.HostBuffers > 0 {
		kinds = append(kinds, fmt.Sprintf("%s (%s)", count(s.HostBuffers, "host buffer"), count(s.HostBytes, "byte")))
	}
	if s.Graphs > 0 {
		kinds = append(kinds, count(s.Graphs, "graph"))
	}
	if s.Signals > 0 {
		kinds = append(kinds, count(s.Signals, "signal"))
	}
	if len(kinds) == 0 {
		return nil
	}
	return errors.New("unfreed when the device closed: " + strings.Join(kinds, ", "))
}

func count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
