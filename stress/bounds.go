package stress

// This file checks that memory comes back, and that what the process holds levels off.

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

const (
	// warmUp is how long caches get to fill. What is held later may be twice the most held by then, plus levelSlack.
	warmUp     = 30 * time.Second
	levelSlack = 256 << 20
	// spareLife is a little more than the longest that unused spare memory is kept.
	spareLife = 5 * time.Second
	// leastPinnedBound is what host buffers may keep pinned, however little they use.
	leastPinnedBound = 4 << 20
)

// memoryBounds is what the checks keep from one progress line to the next.
type memoryBounds struct {
	warm map[string]int64
	// drifted is a device that nothing but drift uses, and driftedAt when drift last did.
	drifted   *devctx.Device
	driftedAt time.Time
	peakHost  int64
}

// checkMemory runs between rounds, before the progress line that resets r.held.
func (r *run) checkMemory() {
	b := &r.bounds
	levels := map[string]int64{"the devices' pools": r.held.reserved, "pinned memory": r.held.pinned}
	if rss, ok := residentBytes(); ok {
		levels["resident memory"] = rss
	}
	r.fail(b.checkLevels(time.Since(r.began), levels))
	if b.drifted == nil {
		var err error
		if b.drifted, err = devctx.Open(r.cfg.Device); err != nil {
			r.fail(err)
			return
		}
	} else if time.Since(b.driftedAt) < spareLife {
		return
	}
	r.expect(func() error { return checkNoSpare(b.drifted.Stats()) })
	r.fail(b.drift(rand.New(rand.NewPCG(r.cfg.Seed, r.snapshot().Ops)), r.beat))
}

func (b *memoryBounds) checkLevels(elapsed time.Duration, levels map[string]int64) error {
	if b.warm == nil {
		b.warm = map[string]int64{}
	}
	for what, bytes := range levels {
		warm, known := b.warm[what]
		if elapsed < warmUp || !known {
			b.warm[what] = max(warm, bytes)
		} else if bytes > 2*warm+levelSlack {
			return violation("%s grew from %s to %s", what, mebibytes(warm), mebibytes(bytes))
		}
	}
	return nil
}

func checkNoSpare(s devctx.Stats) error {
	return errors.Join(same("bytes in the pool of a device long unused", s.ReservedBytes, 0),
		same("bytes pinned by a device long unused", s.PinnedBytes, 0))
}

// drift copies between buffers whose sizes keep growing, so that none can reuse an earlier one's memory.
func (b *memoryBounds) drift(rng *rand.Rand, beat func()) error {
	defer func() { b.driftedAt = time.Now() }()
	for size := 256 << 10; size < 8<<20; size += rng.IntN(size/4) &^ 4095 {
		host, hostErr := ops.AllocHost[byte](b.drifted, size)
		x, err := ops.AllocUnzeroed[byte](b.drifted, size)
		if err = errors.Join(hostErr, err); err == nil {
			_, err = ops.Copy(x, host).Run(context.Background(), b.drifted)
		}
		err = errors.Join(err, b.checkPinned(b.drifted.Stats()))
		host.Free()
		x.Free()
		if err != nil {
			return err
		}
		beat()
	}
	return nil
}

// checkPinned is for a device that has no staging.
func (b *memoryBounds) checkPinned(s devctx.Stats) error {
	b.peakHost = max(b.peakHost, s.HostBytes)
	if s.PinnedBytes > max(2*b.peakHost, leastPinnedBound) {
		return violation("%s are pinned, for host buffers that never held over %s", mebibytes(s.PinnedBytes), mebibytes(b.peakHost))
	}
	return nil
}
