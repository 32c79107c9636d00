// Package ops describes work for a device: buffers, copies, kernel launches and
// raw sessions, and the ways to compose them.
//
// An [Op] does nothing until it is submitted. A mistake in building one, such as
// a wrong argument, is kept in the op and reported then. A composed op is checked
// whole before any of it is enqueued, so a refused op has changed nothing.
//
// Ops that touch the same allocation take effect in submission order, on whatever
// lanes they run, unless both only read it or they touch different parts of it; see
// [Buffer.Split]. [Op.After] and [Op.Using] add to that order.
package ops

import (
	"context"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// An Op is an immutable description of work with a result of type T. It may be
// submitted any number of times, from any number of goroutines at once.
type Op[T any] plan.Op[T]

// Void is the result of an op that has none.
type Void = struct{}

// A Step is an Op of any result type.
type Step interface{ steps() *plan.Node }

func (o Op[T]) steps() *plan.Node { return plan.Op[T](o).Node() }

func nodeOf(s Step) *plan.Node {
	if s == nil || resource.IsNilPointer(s) {
		return nil
	}
	return s.steps()
}

// Run submits the op and waits for its result. If ctx ends first, the op is
// cancelled as by [Op.Submit].
//
// While the device has enough work ahead, the op waits on the host, where it can still be dropped.
// Under load, one that would miss ctx's deadline is passed over, and fails at that deadline
// with [ErrNotStarted].
func (o Op[T]) Run(ctx context.Context, on devctx.Target) (T, error) {
	return engine.Run(ctx, engine.TargetOf(on), plan.Op[T](o))
}

// Submit returns once the op is on its lane, or with a future that has already
// failed. If the work ahead threatens ctx's deadline, it waits as [Op.Run] does. Otherwise it
// waits only while the lane or the staging memory is full.
//
// Ending ctx cancels the op, as does cancelling the future. Neither waits for the
// device: an op already on its lane runs to its end and keeps what it uses alive,
// but its result is dropped and buffers it would have returned are freed. An op
// cancelled before that never runs, and its error wraps [ErrNotStarted].
func (o Op[T]) Submit(ctx context.Context, on devctx.Target) *future.Future[T] {
	return (*future.Future[T])(engine.Submit(ctx, engine.TargetOf(on), plan.Op[T](o), driver.MayBlock))
}

// TrySubmit is Submit that fails with [devctx.ErrBusy] rather than wait for room,
// or for a lane that a session's function or the driver is holding up.
func (o Op[T]) TrySubmit(ctx context.Context, on devctx.Target) *future.Future[T] {
	return (*future.Future[T])(engine.Submit(ctx, engine.TargetOf(on), plan.Op[T](o), driver.NonBlocking))
}

func storeOf(dev *devctx.Device) *resource.Store { return (*engine.Device)(dev).Store() }

func deviceOf(s *resource.Store) *devctx.Device { return (*devctx.Device)(engine.DeviceOf(s)) }

// Name is the op's name in errors and events. A composed op is named after its
// first few distinct parts, as in "upload+saxpy+download".
func (o Op[T]) Name() string { return o.steps().Name() }

// Named returns the op under another name.
func (o Op[T]) Named(name string) Op[T] { return Op[T](plan.Named(plan.Op[T](o), name)) }

// Urgent returns the op marked to go before others that wait for the device, until urgent ops have
// had eight times their time. On a Device it also
// takes a lane of the highest priority, unless the policy is Single. It still comes after the
// earlier ops on its buffers. An op with an urgent part is urgent.
func (o Op[T]) Urgent() Op[T] { return Op[T](plan.Urgent(plan.Op[T](o))) }

// Seq runs steps in order, on one lane and with one completion. Their results are
// dropped, and buffers among them freed. Runs of launches are fused.
//
// An error names its step. Among like steps it gives the position too, counting from 0 through any nested ops.
func Seq(steps ...Step) Op[Void] {
	return Op[Void](plan.Seq(len(steps), func(i int) *plan.Node { return nodeOf(steps[i]) }))
}

// Then is like Seq of first and last, but has last's result.
func Then[T any](first Step, last Op[T]) Op[T] {
	return Op[T](plan.Then(nodeOf(first), plan.Op[T](last)))
}

// A Pair is the result of [Zip].
type Pair[A, B any] struct {
	First  A
	Second B
}

// Zip is like Seq of first and second, but has both results.
func Zip[A, B any](first Op[A], second Op[B]) Op[Pair[A, B]] {
	join := func(a A, b B) Pair[A, B] { return Pair[A, B]{a, b} }
	return Op[Pair[A, B]](plan.Zip(plan.Op[A](first), plan.Op[B](second), join))
}

// A Timing is the result of [Timed].
type Timing[T any] struct {
	Value T
	// Elapsed is measured on the device, from the op's start to its end.
	Elapsed time.Duration
}

// Timed runs op between two timing events.
func Timed[T any](op Op[T]) Op[Timing[T]] {
	join := func(value T, elapsed time.Duration) Timing[T] { return Timing[T]{value, elapsed} }
	return Op[Timing[T]](plan.Timed(plan.Op[T](op), join))
}
