package bench

import (
	"errors"
	"fmt"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

// manyStreams gives how many times longer ten times the streams take to write one buffer
// in turn. It always measures the cpu device, whose streams cost no hardware queue.
func (r *rig) manyStreams(key string) error {
	dev, err := devctx.Open("cpu")
	if err != nil {
		return err
	}
	few := r.count(100)
	err = r.compare(key, micros, r.fewRounds(), r.writingInTurn(dev, 10*few), r.writingInTurn(dev, few))
	return errors.Join(err, dev.Close())
}

// writingInTurn times a fill from each of n new streams.
func (r *rig) writingInTurn(dev *devctx.Device, n int) side {
	return func() (_ round, err error) {
		word, err := ops.Alloc[int64](dev, 1)
		if err != nil {
			return round{}, err
		}
		defer word.Free()
		streams := make([]*devctx.Stream, n)
		for i := range streams {
			if streams[i], err = dev.NewStream(0); err != nil {
				return round{}, err
			}
			defer func() { err = errors.Join(err, streams[i].Close()) }()
		}
		start, fills := time.Now(), make([]*voidFuture, n)
		for i, stream := range streams {
			fills[i] = word.Fill(int64(i+1)).Submit(r.ctx, stream)
		}
		if err := awaitAll(fills); err != nil {
			return round{}, err
		}
		took := time.Since(start)
		last, err := word.Download().Run(r.ctx, dev)
		if err == nil && last[0] != int64(n) {
			err = fmt.Errorf("%w: stream %d of %d wrote last", errWrongResult, last[0], n)
		}
		return round{samples: []float64{microseconds(took)}}, err
	}
}
