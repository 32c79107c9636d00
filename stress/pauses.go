package stress

import (
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/pause"
)

// longestPause is time enough for other goroutines to run several ops from start to end.
const longestPause = time.Millisecond

// pauses says how a round holds up goroutines where the library hands work over.
type pauses struct {
	// One hand-over in every is paused. With 0, none is.
	every uint64
	// Only about one place in amongPlaces pauses at all, so that what follows that place is
	// overtaken by code that runs at full speed.
	amongPlaces uint64
}

func randomPauses(rng *rand.Rand) pauses {
	return oneOf(rng, pauses{}, pauses{every: 300, amongPlaces: 1}, pauses{every: 30, amongPlaces: 1}, pauses{every: 6, amongPlaces: 4})
}

// start makes the pauses, in the whole process, until stop is called.
func (p pauses) start(seed uint64) (stop func()) {
	if p.every == 0 {
		return func() {}
	}
	var handOvers atomic.Uint64
	pause.Set(func() {
		var dice rand.PCG
		dice.Seed(seed, handOvers.Add(1))
		if dice.Uint64()%p.every != 0 {
			return
		}
		var place [1]uintptr
		runtime.Callers(3, place[:]) // the caller of pause.Here
		if rand.NewPCG(seed, uint64(place[0])).Uint64()%p.amongPlaces != 0 {
			return
		}
		rng := rand.New(rand.NewPCG(dice.Uint64(), 0))
		oneOf(rng, dawdle, time.Sleep)(moment(rng, longestPause))
	})
	return func() { pause.Set(nil) }
}
