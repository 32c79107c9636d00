package batch

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// maxWorkers is the number of bits in the mask of free workers.
const maxWorkers = 64

// Config says how items of type In are put into batches. Only MaxSize is required.
type Config[In any] struct {
	// Name tells the batcher from others in the traces and metrics of package otel.
	Name string

	// MaxSize is the most that the items of a batch may weigh together.
	MaxSize int
	// Weight gives an item's weight, from 1 to MaxSize, such as its rows or tokens.
	// If it is nil each item weighs 1.
	Weight func(In) int
	// MaxItems is the most items in a batch, whatever they weigh. By default only MaxSize
	// and Queue limit them.
	MaxItems int
	// Sizes are the sizes that [Batch.Size] rounds up to, beside MaxSize, so that one
	// captured graph can serve each. No batch waits to reach one.
	Sizes []int
	// Key, if not nil, keeps items apart, as by length or by tenant. A batch has items of one
	// key, which [Batch.Key] gives, and the keys that are waiting get a batch each in turn.
	// A key is any comparable value, and costs nothing while no item has it.
	Key func(In) any

	// Workers is how many batches may run at once, up to 64. The default is 1, which leaves
	// a GPU idle between batches: use three for each GPU, each with its own buffers.
	Workers int
	// Queue is how many items may wait for a batch, and so the most that one can have. The
	// default is twice MaxItems, or without that and a Weight twice MaxSize, and at least 1,024.
	Queue int
	// MaxDelay is how long an item waits for others, while a worker is free and the batch
	// is not full. An item with a deadline waits for at most half of the time that a batch
	// would leave it. By default no item waits.
	MaxDelay time.Duration
	// Urgent, if not nil, picks the items that go before the others and wait for no delay.
	// At most eight in a row pass an ordinary item.
	Urgent func(In) bool

	// Inline promises that the function returns as soon as its context ends, as one does
	// that waits only in calls such as Op.Run. A caller of [Batcher.Run] who finds a free
	// worker and an empty queue then calls the function itself, which saves waking two
	// goroutines. A runtime.Goexit in the function then ends that caller's goroutine.
	// Inline has no effect with a MaxDelay.
	Inline bool
}

// completed checks c, and returns it with its defaults and with Sizes in order.
func (c Config[In]) completed() (Config[In], error) {
	switch {
	case c.MaxSize < 1 || c.MaxSize > math.MaxInt32:
		return c, invalid("MaxSize %d is not between 1 and %d", c.MaxSize, math.MaxInt32)
	case c.Workers < 0 || c.Workers > maxWorkers:
		return c, invalid("Workers %d is not between 0 and %d", c.Workers, maxWorkers)
	case c.MaxItems < 0:
		return c, invalid("MaxItems %d is negative", c.MaxItems)
	case c.Queue < 0:
		return c, invalid("Queue %d is negative", c.Queue)
	case c.MaxDelay < 0:
		return c, invalid("MaxDelay %v is negative", c.MaxDelay)
	}
	for _, size := range c.Sizes {
		if size < 1 || size > c.MaxSize {
			return c, invalid("size %d is not between 1 and MaxSize, %d", size, c.MaxSize)
		}
	}
	if len(c.Sizes) > 0 {
		c.Sizes = append(slices.Sorted(slices.Values(c.Sizes)), c.MaxSize)
	}
	c.Workers = cmp.Or(c.Workers, 1)
	if c.Weight == nil {
		c.MaxItems = cmp.Or(c.MaxItems, c.MaxSize)
	}
	c.MaxItems = min(c.MaxItems, c.MaxSize)
	c.Queue = min(cmp.Or(c.Queue, max(2*c.MaxItems, 1024)), math.MaxInt32)
	c.MaxItems = min(cmp.Or(c.MaxItems, c.Queue), c.Queue)
	c.Inline = c.Inline && c.MaxDelay == 0
	return c, nil
}

// sizeFor is the size of a batch of the given weight.
func (c *Config[In]) sizeFor(weight int) int {
	if len(c.Sizes) == 0 {
		return weight
	}
	i, _ := slices.BinarySearch(c.Sizes, weight)
	return c.Sizes[i]
}

func invalid(format string, values ...any) error {
	return fmt.Errorf("batch: %w: %s", devctx.ErrInvalid, fmt.Sprintf(format, values...))
}
