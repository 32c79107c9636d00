package stress

import (
	"math/rand/v2"
	"runtime"
	"time"
)

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// A menu is a weighted choice.
type menu[T any] []struct {
	weight int
	item   T
}

func (m menu[T]) pickIndex(rng *rand.Rand) int {
	total := 0
	for _, entry := range m {
		total += entry.weight
	}
	i := 0
	for n := rng.IntN(total); n >= m[i].weight; i++ {
		n -= m[i].weight
	}
	return i
}

func (m menu[T]) pick(rng *rand.Rand) T { return m[m.pickIndex(rng)].item }

// moment is up to limit, and about as likely to be of one magnitude as another.
func moment(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)>>rng.IntN(10) + 1))
}

// dawdle waits for less than a timer can.
func dawdle(d time.Duration) {
	for start := time.Now(); time.Since(start) < d; {
		runtime.Gosched()
	}
}
