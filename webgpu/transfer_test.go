package webgpu

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/gpuasync/gpuasync/internal/driver"
)

func randomBytes(rng *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

func TestWholeBuffersOfAnySize(t *testing.T) {
	r := newRig(t, driver.Config{})
	l, rng := r.lane(), rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{1, 2, 3, 4, 5, 7, 255, 257, 4<<20 + 1} {
		up, buf, down, zeroed := r.pinned(size), r.alloc(size), r.pinned(size), r.pinned(size)
		want := randomBytes(rng, size)
		copy(up.Bytes(), want)
		check(t, l.Copy(buf, up), l.Copy(down, buf), l.Fill(buf, []byte{0}), l.Copy(zeroed, buf), l.finish())
		if !bytes.Equal(down.Bytes(), want) {
			t.Errorf("%d bytes did not come back", size)
		}
		if bytes.Count(zeroed.Bytes(), []byte{0}) != size {
			t.Errorf("%d bytes were not all zeroed", size)
		}
	}
}

// Each command depends on earlier ones, between device and pinned memory alike.
func TestFillsAndCopiesMatchAModel(t *testing.T) {
	const size = 70_001
	r := newRig(t, driver.Config{})
	l, rng, result := r.lane(), rand.New(rand.NewPCG(2, 2)), r.pinned(size)
	spans := []driver.Span{r.alloc(size), r.alloc(size), r.pinned(size)}
	model := map[*driver.Memory][]byte{}
	for _, s := range spans {
		model[s.Mem] = make([]byte, size)
		check(t, l.Fill(s, []byte{0}))
	}
	pick := func(n int) driver.Span { return spans[rng.IntN(len(spans))].Sub(rng.IntN(size-n+1), n) }
	modelOf := func(s driver.Span) []byte { return model[s.Mem][s.Off : s.Off+s.Len] }
	for round := range 60 {
		for range 20 {
			most := []int{8, 300, size / 2}[rng.IntN(3)]
			n := 1 + rng.IntN(most)
			if rng.IntN(3) == 0 {
				if dst, src := pick(n), pick(n); !dst.Overlaps(src) {
					check(t, l.Copy(dst, src))
					copy(modelOf(dst), modelOf(src))
				}
				continue
			}
			pattern := randomBytes(rng, min(n, []int{1, 2, 3, 4, 12, seedBytes + 1, scratchBytes + 1}[rng.IntN(7)]))
			if rng.IntN(3) == 0 {
				clear(pattern)
			}
			dst := pick(n - n%len(pattern))
			check(t, l.Fill(dst, pattern))
			copy(modelOf(dst), bytes.Repeat(pattern, n/len(pattern)))
		}
		for i, s := range spans {
			check(t, l.Copy(result, s), l.finish())
			if !bytes.Equal(result.Bytes(), modelOf(s)) {
				t.Fatalf("round %d: buffer %d differs from the model", round, i)
			}
		}
	}
}

// The library's blocking Map returns wrong data under this load.
func TestEightGoroutinesDownloadAtOnce(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		const workers, size = 8, 16<<10 + 1
		slab, errs := r.pinned(workers*size), make(chan error)
		for w := range workers {
			l, buf, staged := r.lane(), r.alloc(size), slab.Sub(w*size, size)
			go func() { errs <- downloadRepeatedly(l, buf, staged, w) }()
		}
		var all []error
		for range workers {
			all = append(all, <-errs)
		}
		check(t, all...)
	})
}

func downloadRepeatedly(l *lane, buf, staged driver.Span, worker int) error {
	for round := range 100 {
		value := []byte{byte(worker*31 + round)}
		if err := errors.Join(l.Fill(buf, value), l.Copy(staged, buf), l.finish()); err != nil {
			return err
		}
		if n := bytes.Count(staged.Bytes(), value); n != staged.Len {
			return fmt.Errorf("worker %d, round %d: %d of %d bytes are right", worker, round, n, staged.Len)
		}
	}
	return nil
}
