package conformance

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func sessionChecks() []check {
	checks := []check{
		{name: "SessionWorkIsOrdered", run: sessionWorkIsOrdered},
		{name: "SessionKnowsItsDeviceAndStream", run: sessionKnowsItsDeviceAndStream, once: true},
		{name: "SessionReachesOnlyDeclaredMemory", run: sessionReachesOnlyDeclaredMemory, once: true},
		{name: "SessionRestoresTheContextHoweverItEnds", run: sessionRestoresTheContextHoweverItEnds},
		{name: "KeptSessionIsRefused", run: keptSessionIsRefused, once: true},
		{name: "SessionCannotWaitForItsDevice", run: sessionCannotWaitForItsDevice, once: true},
		{name: "ScratchAndOutputLifetimes", run: scratchAndOutputLifetimes},
		{name: "CachedIsPerLaneUntilClose", run: cachedIsPerLaneUntilClose, once: true},
	}
	for i := range checks {
		checks[i].needs = devctx.Sessions
	}
	return checks
}

func sessionOp(fn func(*ops.Session) error, uses ...ops.Memory) ops.Op[ops.Void] {
	return ops.Raw("library", func(s *ops.Session) (ops.Void, error) { return ops.Void{}, fn(s) }, uses...)
}

// A library does real work in a session: through the CUDA driver, or on Go slices.
type library struct{ api *cu.API }

func (e *env) library() library {
	if !e.dev.Supports(devctx.RawStream) {
		return library{}
	}
	return library{testdev.Must(cu.Load())(e)}
}

func (l library) fill(s *ops.Session, dst *ops.Buffer[uint32], value uint32) error {
	if l.api == nil {
		words, err := ops.Elements(s, dst)
		copy(words, repeated(value, len(words)))
		return err
	}
	stream, streamErr := s.Stream()
	to, toErr := s.Pointer(dst, 4*dst.Len())
	if err := errors.Join(streamErr, toErr); err != nil {
		return err
	}
	return l.api.Memset(cu.Stream(stream), to, binary.LittleEndian.AppendUint32(nil, value), dst.Len())
}

func (l library) copy(s *ops.Session, dst, src *ops.Buffer[uint32]) error {
	if l.api == nil {
		to, toErr := ops.Elements(s, dst)
		from, fromErr := ops.Elements(s, src)
		copy(to, from)
		return errors.Join(toErr, fromErr)
	}
	stream, streamErr := s.Stream()
	to, toErr := s.Pointer(dst, 4*src.Len())
	from, fromErr := s.Pointer(src, 4*src.Len())
	if err := errors.Join(streamErr, toErr, fromErr); err != nil {
		return err
	}
	return l.api.Copy(cu.Stream(stream), to, from, 4*src.Len())
}

// current is the thread's CUDA context, or 0.
func (l library) current() (current cu.Context) {
	if l.api != nil {
		current, _ = l.api.CurrentContext() // 0 on an error
	}
	return current
}

// dropContext leaves the thread as a careless library might.
func (l library) dropContext() error {
	if l.api == nil {
		return nil
	}
	return l.api.SetContext(0)
}

func sessionWorkIsOrdered(e *env) {
	ctx, tools, lib, data := e.Context(), e.toolbox(), e.library(), noise(blockWords, 1)
	x, y := bufferWith(e, data), zeros[uint32](e, blockWords)
	copyOp := ops.Raw("copy", func(s *ops.Session) (string, error) { return "copied", lib.copy(s, y, x) }, ops.In(x), ops.Out(y))
	tools.slowAffine(x, 3, 1, 5*time.Millisecond).Submit(ctx, e.newStream())
	copied := ops.Then(tools.lag(2*time.Millisecond), copyOp).Submit(ctx, e.newStream())
	x.Fill(0).Submit(ctx, e.newStream())
	x.Free()
	wantContents(e, y, afterAffine(data, 3, 1))
	if value := testdev.Must(copied.Await(ctx))(e); value != "copied" {
		e.Errorf("the session's value is %q", value)
	}
}

func sessionKnowsItsDeviceAndStream(e *env) {
	stream := e.newStream()
	e.succeeds(testdev.ErrOf(sessionOp(func(s *ops.Session) error {
		if dev := s.Device(); dev != e.dev || !dev.Supports(devctx.Sessions|devctx.DeviceCopy) {
			return fmt.Errorf("the session is on %+v", dev.Info())
		}
		handle, err := s.Stream()
		if raw := s.Device().Supports(devctx.RawStream); handle != stream.Handle() || raw != (handle != 0) || raw != (err == nil) {
			e.Errorf("the stream is %#x (%v), want %#x", handle, err, stream.Handle())
		}
		return nil
	}).Run(e.Context(), stream)))
}

func sessionReachesOnlyDeclaredMemory(e *env) {
	lib, whole, undeclared := e.library(), zeros[uint32](e, 6), zeros[uint32](e, 6)
	declared, inside := testdev.Must(whole.Slice(1, 5))(e), testdev.Must(whole.Slice(2, 4))(e)
	foreign := testdev.Must(ops.Alloc[uint32](e.open(), 6))(e)
	e.perform(sessionOp(func(s *ops.Session) error {
		e.fails(lib.fill(s, undeclared, 9), devctx.ErrInvalid, "did not declare")
		e.fails(lib.fill(s, whole, 9), devctx.ErrInvalid, "did not declare")
		e.fails(lib.fill(s, foreign, 9), ops.ErrForeign)
		e.fails(lib.fill(s, nil, 9), devctx.ErrInvalid)
		e.fails(testdev.ErrOf(s.Pointer(declared, 17)), devctx.ErrInvalid, "17 bytes", "of 16")
		e.fails(testdev.ErrOf(s.Pointer(declared, -1)), devctx.ErrInvalid)
		return errors.Join(lib.fill(s, declared, 1), lib.fill(s, inside, 2))
	}, declared))
	wantContents(e, whole, []uint32{0, 1, 2, 2, 1, 0})

	never := func(*ops.Session) error { return errors.New("a refused session ran") }
	e.fails(e.attempt(sessionOp(never, foreign)), ops.ErrForeign)
	undeclared.Free()
	e.fails(e.attempt(sessionOp(never, undeclared)), ops.ErrFreed)
}

func sessionRestoresTheContextHoweverItEnds(e *env) {
	lib, witness, mine := e.library(), e.contextWitness(), errors.New("mine")
	for _, ending := range []struct {
		name string
		end  func() error
		want error
	}{
		{"success", func() error { return nil }, nil},
		{"an error", func() error { return mine }, mine},
		{"another device's loss", func() error { return devctx.ErrDeviceLost }, devctx.ErrDeviceLost},
		{"a panic", func() error { panic(mine) }, future.ErrPanic},
		{"Goexit", func() error { runtime.Goexit(); return nil }, future.ErrPanic},
	} {
		for _, pin := range []bool{false, true} {
			x, later := zeros[uint32](e, 1), zeros[uint32](e, 1)
			op := ops.Seq(sessionOp(func(s *ops.Session) error {
				if err := errors.Join(witness("in a session", true), lib.fill(s, x, 1), lib.dropContext()); err != nil {
					return err
				}
				return ending.end()
			}, x), later.Fill(1))
			// A Goexit may end the submitter, and then this future stands for the op.
			_, err := future.Go(e.Context(), func(context.Context) (ops.Void, error) {
				return e.runWatchingContext(lib, op, pin)
			}).Await(e.Context())
			if !errors.Is(err, ending.want) {
				e.Errorf("after %s the op gave %v", ending.name, err)
			}
			// If the submitter has ended, nobody has received the op's own error, and the next op on x brings it.
			if _, err := x.Download().Run(e.Context(), e.dev); err != nil && (ending.name != "Goexit" || !errors.Is(err, future.ErrPanic)) {
				e.Errorf("after %s the next op gave %v", ending.name, err)
			}
			wantContents(e, x, []uint32{1})
			if ran := resultOf(e, later.Download())[0] == 1; ran != (ending.want == nil) {
				e.Errorf("after %s, the next step ran: %t", ending.name, ran)
			}
			x.Free()
			later.Free()
		}
	}
	e.wantBuffers(0)
}

func (e *env) runWatchingContext(lib library, op ops.Op[ops.Void], pin bool) (ops.Void, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var on devctx.Target = e.dev
	if pin {
		pinned, err := e.dev.Pin()
		if err != nil {
			return ops.Void{}, err
		}
		defer pinned.Close()
		on = pinned
	}
	before := lib.current()
	defer func() {
		if after := lib.current(); after != before {
			e.Errorf("the thread's context went from %#x to %#x", before, after)
		}
	}()
	return op.Run(e.Context(), on)
}

func keptSessionIsRefused(e *env) {
	x := zeros[uint32](e, 1)
	kept := resultOf(e, ops.Raw("leak", func(s *ops.Session) (*ops.Session, error) { return s, nil }, x))
	e.perform(sessionOp(func(*ops.Session) error {
		for _, err := range []error{
			testdev.ErrOf(kept.Stream()), testdev.ErrOf(kept.Pointer(x, 4)), testdev.ErrOf(ops.Elements(kept, x)),
			testdev.ErrOf(ops.Scratch[uint32](kept, 1)), testdev.ErrOf(ops.Output[uint32](kept, 1)),
			testdev.ErrOf(ops.Cached(kept, func() (int, error) { return 0, nil }, nil)),
		} {
			e.fails(err, devctx.ErrClosed, "only inside its function")
		}
		return nil
	}, x))
	e.wantBuffers(1)
}

func sessionCannotWaitForItsDevice(e *env) {
	ctx, x, h := e.Context(), zeros[uint32](e, 1), hostWith(e, []uint32{0})
	e.perform(sessionOp(func(*ops.Session) error {
		for _, err := range []error{
			e.attempt(x.Fill(1)), testdev.ErrOf(x.Fill(1).Submit(ctx, e.dev).Await(ctx)), e.dev.WaitIdle(ctx), e.dev.Close(),
			h.Access(ctx, func([]uint32) error { return nil }),
		} {
			e.fails(err, devctx.ErrInvalid, "its own device")
		}
		return nil
	}, x, h))
	wantContents(e, x, []uint32{0})
}
