package resource

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/spoil"
	"github.com/gpuasync/gpuasync/internal/thread"
)

// A hostLock orders the host's use of pinned memory with the device's. Each op
// holds a share until its work has ended, and the host takes them all.
type hostLock struct {
	shares *semaphore.Weighted
	holder thread.Owner // the goroutine inside Access
}

const allShares = math.MaxInt64

func newHostLock() *hostLock { return &hostLock{shares: semaphore.NewWeighted(allShares)} }

func lockHost(ctx context.Context, res *Resource, shares int64) error {
	if res.host.shares.TryAcquire(shares) {
		return nil
	}
	if res.host.holder.IsCaller() {
		return fmt.Errorf("%w: %s is used from inside its own Access", driver.ErrInvalid, res)
	}
	return res.store.Domain.Block(ctx, func(ctx context.Context) error { return res.host.shares.Acquire(ctx, shares) })
}

// ShareHosts takes an op's share of each host buffer, or of none.
func ShareHosts(ctx context.Context, hosts []*Resource, blocking driver.Blocking) error {
	for i, res := range hosts {
		if res.host.shares.TryAcquire(1) {
			continue
		}
		if UnshareHosts(hosts[:i]); blocking == driver.NonBlocking {
			return driver.ErrBusy
		}
		return awaitHosts(ctx, hosts, res)
	}
	return nil
}

// firstPatience is how long an op at first keeps some buffers while it waits for others.
const firstPatience = time.Millisecond

// awaitHosts waits for one buffer with empty hands, and keeps it while it gathers the rest,
// or it could wait for ever for all to be free at once. But an Access that it waits for may
// itself be waiting for what it keeps. So it lets go after a time, which doubles.
func awaitHosts(ctx context.Context, hosts []*Resource, first *Resource) error {
	for patience := firstPatience; ; patience *= 2 {
		if err := lockHost(ctx, first, 1); err != nil || len(hosts) == 1 {
			return err
		}
		brief, cancel := context.WithTimeout(ctx, patience)
		missing, err := gatherHosts(brief, hosts, first)
		cancel()
		switch {
		case !errors.Is(err, context.DeadlineExceeded):
			return err
		case ctx.Err() != nil:
			return promise.ContextError(ctx)
		}
		first = missing
	}
}

// gatherHosts takes all but the one that the caller has. If it fails, it gives that back too.
func gatherHosts(ctx context.Context, hosts []*Resource, had *Resource) (missing *Resource, _ error) {
	taken := []*Resource{had}
	for _, res := range hosts {
		if res == had {
			continue
		}
		if err := lockHost(ctx, res, 1); err != nil {
			UnshareHosts(taken)
			return res, err
		}
		taken = append(taken, res)
	}
	return nil, nil
}

// UnshareHosts undoes ShareHosts.
func UnshareHosts(hosts []*Resource) {
	for _, res := range hosts {
		res.host.shares.Release(1)
	}
}

// AccessHost calls fn with a host buffer's elements, once the device has
// finished with them. Ops on the buffer wait until fn returns.
func AccessHost[T any](ctx context.Context, b *Buffer, fn func([]T) error) error {
	if err := b.Exists(); err != nil {
		return err
	}
	if fn == nil {
		return domain.ErrNoFunction
	}
	res, err := b.Share()
	if err != nil {
		return err
	}
	defer res.Release()
	if res.host == nil {
		return fmt.Errorf("%w: %s is not host memory", driver.ErrInvalid, res)
	}
	if err := res.store.Domain.MayWait(ctx); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return promise.ContextError(ctx)
	}
	if err := lockHost(ctx, res, allShares); err != nil {
		return err
	}
	defer res.host.shares.Release(allShares)
	// This also refuses a lost device, whose ops let go without having ended.
	if err := res.lend(); err != nil {
		return err
	}
	defer res.endLoan()
	if cause := res.Spoiled.Find(b.span.Off, b.span.Off+b.span.Len, spoil.Now()); cause != nil {
		return spoil.Receive(fmt.Errorf("an earlier op was to write %s, and failed: %s: %w", res, cause.Culprit(), cause))
	}

	res.host.holder.Enter()
	defer res.host.holder.Leave()
	return promise.Guard(func() error { return fn(SliceOf[T](b.span.Bytes())) })
}

// PeekHost copies a host buffer's elements to dst, without waiting for the work on them.
func PeekHost[T any](b *Buffer, dst []T) error {
	res, err := b.Share()
	if err != nil {
		return err
	}
	defer res.Release()
	if res.host == nil {
		return fmt.Errorf("%w: %s is not host memory", driver.ErrInvalid, res)
	}
	if len(dst) != b.Len() {
		return fmt.Errorf("%w: the slice has %d elements, and the buffer %d", driver.ErrInvalid, len(dst), b.Len())
	}
	// The loan keeps Close from unpinning the memory during the copy.
	if err := res.lend(); err != nil {
		return err
	}
	defer res.endLoan()
	copy(BytesOf(dst), b.span.Bytes())
	return nil
}
