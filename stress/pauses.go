package stress

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/pause"
)

const (
	// longestPause is time enough for other goroutines to run several ops from start to end.
	longestPause = time.Millisecond
	// spellLength is how many hand-overs in a row have the same odds of a pause.
	spellLength = 256
)

// pauseOdds says that one hand-over in every is paused, at about one place in amongPlaces. With few
// places, what follows a pause is overtaken by code that runs at full speed.
type pauseOdds struct{ every, amongPlaces int }

var spells = []pauseOdds{{300, 1}, {30, 1}, {6, 3}, {2, 8}}

// An ambush is the parent of contexts that are due to end soon. It ends them as a pause begins, so that
// their ops' submitters leave in the middle of a hand-over.
type ambush struct {
	ctx    context.Context
	cancel context.CancelFunc
}

func newAmbush() *ambush {
	ctx, cancel := context.WithCancel(context.Background())
	return &ambush{ctx, cancel}
}

// startPauses holds up goroutines where the library hands work over, in the whole process, until stop is called.
func (rd *round) startPauses() (stop func()) {
	var handOvers atomic.Uint64
	seed := rd.seed
	rd.ambush.Store(newAmbush())
	pause.Set(func() {
		count := handOvers.Add(1)
		spell, rng := rand.New(rand.NewPCG(seed, count/spellLength)), rand.New(rand.NewPCG(^seed, count))
		odds := oneOf(spell, spells...)
		if rng.IntN(odds.every) != 0 {
			return
		}
		var place [1]uintptr
		runtime.Callers(3, place[:]) // the caller of pause.Here
		switch {
		case rand.NewPCG(spell.Uint64(), uint64(place[0])).Uint64()%uint64(odds.amongPlaces) != 0:
		case rng.IntN(8) == 0:
			rd.ambush.Swap(newAmbush()).cancel()
			time.Sleep(longestPause)
		default:
			oneOf(rng, dawdle, time.Sleep)(moment(rng, longestPause))
		}
	})
	return func() { pause.Set(nil) }
}
