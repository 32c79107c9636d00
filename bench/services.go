package bench

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// A service sets up the handler of an overload case, whose kernels fill the device.
type service func(*rig) (handler, error)

// A sender takes an op to a target and waits for its end.
type sender func(context.Context, voidOp, devctx.Target) error

func byRun(ctx context.Context, op voidOp, on devctx.Target) error {
	_, err := op.Run(ctx, on)
	return err
}

// bySelect waits as the README does.
func bySelect(submit func(voidOp, context.Context, devctx.Target) *voidFuture) sender {
	return func(ctx context.Context, op voidOp, on devctx.Target) error {
		f := submit(op, ctx, on)
		select {
		case <-f.Done():
			_, err := f.Result()
			return err
		case <-ctx.Done():
			f.Cancel()
			return ctx.Err()
		}
	}
}

// launching answers with a kernel alone.
func launching(send sender) service {
	return func(r *rig) (handler, error) {
		grid, err := fillingGrid(r.delay, 1)
		return func(ctx context.Context, length time.Duration) error {
			return send(ctx, r.delay.Launch(grid, uint64(length)), r.dev)
		}, err
	}
}

// copyingKernel outlasts its request's copies, so that kernels set the capacity.
const copyingKernel = 5 * time.Millisecond

// copying answers with copies of so many MiB in all, half each way.
func copying(mebibytes int) service {
	return func(r *rig) (handler, error) {
		words := r.wordsIn(mebibytes) / 2
		return r.copyingHandler(copyingKernel, words, func() (up, down int) { return words, words })
	}
}

// wordsIn is the words in so many MiB, or fewer in a session whose copies are made smaller.
func (s *session) wordsIn(mebibytes int) int { return mebibytes * (s.copyBytes / 256) / 4 }

// varyingSizes draws the sizes in and out apart, from 64 B to 64 KiB.
func varyingSizes(r *rig) (handler, error) {
	words := between{64 / 4, 64 << 10 / 4}
	var requests atomic.Uint64
	return r.copyingHandler(time.Millisecond, words.most, func() (up, down int) {
		random := rand.NewPCG(requests.Add(1), 4)
		return words.drawScale(random), words.drawScale(random)
	})
}

func (r *rig) copyingHandler(usualLength time.Duration, mostWords int, sizes func() (up, down int)) (handler, error) {
	grid, err := fillingGrid(r.slowScale, 1)
	if err != nil {
		return nil, err
	}
	// Three times as many calls wait at once as a GPU answers within a deadline, and by chance more.
	d, err := r.newDesk(int(5*loadTimeout/usualLength), mostWords)
	return func(ctx context.Context, length time.Duration) error {
		up, down := sizes()
		return d.ask(ctx, question{grid: grid, length: length, up: up, down: down})
	}, err
}

// erraticDurations are 20 µs, but for one at a random place in each 50, which is 20 ms.
func erraticDurations() durations {
	const period = 50
	random := rand.New(rand.NewPCG(5, 6))
	var drawn, longAt int
	return func() time.Duration {
		place := drawn % period
		drawn++
		if place == 0 {
			longAt = random.IntN(period)
		}
		if place == longAt {
			return 20 * time.Millisecond
		}
		return briefKernel
	}
}
