package stress

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/ops"
)

// pipeChunk is the most that one op of UploadFrom or DownloadInto moves.
const pipeChunk = 1 << 20

func (w *worker) smallPipe() error { return w.pipe(w.n) }

// largePipe may have more chunks than are in flight at once.
func (w *worker) largePipe() error {
	return w.inBulk(func() error { return w.pipe((pipeChunk + w.rng.IntN(5*pipeChunk)) / 4) })
}

// pipe uploads from a reader, which may end early, and downloads into a writer. Each comes behind a slow write.
func (w *worker) pipe(n int) error {
	buf, err := ops.Alloc[uint32](w.dev, n)
	if err != nil {
		return err
	}
	defer buf.Free()
	w.ledgerOf(w.rig).unseen += 2 * uint64(1+4*n/pipeChunk)
	old, data := ramp{base: w.rng.Uint32()}, randomRamp(w.rng)
	if err := issue(w, w.sureStyle(), job[ops.Void]{op: w.slowAffineOf(buf, n, 1, old.base)}); err != nil {
		return err
	}

	src, _ := binary.Append(nil, binary.NativeEndian, data.make(n)) // fails only for other types
	src = src[:oneOf(w.rng, 4*n, 4*n, w.rng.IntN(4*n))]
	sent, cancelled, err := w.transfer("UploadFrom", len(src)&^3, func(ctx context.Context) (int64, error) {
		reader := &slowReader{Reader: bytes.NewReader(src), loan: w.newLoan()}
		defer reader.end()
		sent, err := ops.UploadFrom(ctx, w.target(), buf, reader)
		switch short := len(src) < 4*n; {
		case short && err == nil:
			return sent, violation("a reader ended early, and UploadFrom did not say so")
		case short && errors.Is(err, io.ErrUnexpectedEOF):
			return sent, nil
		}
		return sent, err
	})
	if err != nil {
		return err
	}

	mul, add := w.anyAffine()
	if err := issue(w, w.sureStyle(), job[ops.Void]{op: w.slowAffineOf(buf, n, mul, add)}); err != nil {
		return err
	}
	dst := sink{loan: w.newLoan()}
	taken, _, err := w.transfer("DownloadInto", 4*n, func(ctx context.Context) (int64, error) {
		defer dst.end()
		return ops.DownloadInto(ctx, w.target(), &dst, buf)
	})
	if err != nil {
		return err
	}
	// A cancelled upload may have done more than it knew of.
	unsure := sent
	if cancelled {
		unsure = len(src)
	}
	return dst.check(taken, data.affine(mul, add), old.affine(mul, add), sent/4, unsure/4)
}

// transfer makes a call that must move want bytes, unless its context ends.
func (w *worker) transfer(name string, want int, call func(context.Context) (int64, error)) (moved int, cancelled bool, _ error) {
	var n int64
	cancelled, err := w.underContext(name, func(ctx context.Context) (err error) {
		n, err = call(ctx)
		return err
	})
	if err == nil && (n > int64(want) || (!cancelled && n < int64(want))) {
		err = violation("%s moved %d bytes, want %d", name, n, want)
	}
	return int(n), cancelled, err
}

// A loan is the time for which a call may use a reader or a writer.
type loan struct {
	run   *run
	delay time.Duration // of each use, so that a context may end meanwhile
	ended atomic.Bool
}

func (w *worker) newLoan() *loan { return &loan{run: w.round.run, delay: moment(w.rng, longestPause)} }

func (l *loan) end() { l.ended.Store(true) }

func (l *loan) use() {
	dawdle(l.delay)
	if l.ended.Load() {
		l.run.fail(violation("a reader or a writer was in use after its call had returned"))
	}
}

type slowReader struct {
	io.Reader
	*loan
}

func (r *slowReader) Read(p []byte) (int, error) {
	r.use()
	return r.Reader.Read(p)
}

// A sink is a writer whose bytes can be checked.
type sink struct {
	bytes []byte
	*loan
}

func (s *sink) Write(p []byte) (int, error) {
	s.use()
	s.bytes = append(s.bytes, p...)
	return len(p), nil
}

// check wants the elements to be data's up to sure, old's from unsure on, and either's in between.
func (s *sink) check(taken int, data, old ramp, sure, unsure int) error {
	if len(s.bytes) != taken {
		return violation("a writer has %d bytes, and is said to have taken %d", len(s.bytes), taken)
	}
	for i := range len(s.bytes) / 4 {
		got := binary.NativeEndian.Uint32(s.bytes[4*i:])
		if (got != data.at(i) || i >= unsure) && (got != old.at(i) || i < sure) {
			return violation("wrong data: element %d for a writer is %#x, with %d to %d read from a reader", i, got, sure, unsure)
		}
	}
	return nil
}
