package batch

import (
	"context"
	"time"

	"github.com/gpuasync/gpuasync/internal/batchwatch"
)

// A batchContext ends with another context, and hides that one's values. An inline batch ends
// with its caller's context, and a function must not see values then that it lacks under load.
type batchContext struct {
	context.Context
	watched batchwatch.Batch
}

func (c *batchContext) Value(key any) any {
	if key == (batchwatch.Key{}) {
		return &c.watched
	}
	return nil
}

// AfterFunc spares a goroutine for each context that is derived from this one.
func (c *batchContext) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.Context, f) }

// untilLatestDeadline makes a context with the latest deadline of the items, if each has one.
func untilLatestDeadline[In, Out any](items []*item[In, Out]) (context.Context, context.CancelFunc) {
	var latest time.Time
	for _, it := range items {
		if it.deadline.IsZero() {
			return context.WithCancel(context.Background())
		}
		if it.deadline.After(latest) {
			latest = it.deadline
		}
	}
	return context.WithDeadline(context.Background(), latest)
}
