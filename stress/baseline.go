package stress

import (
	"errors"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/reactor"
)

// heapSlack allows for what the process keeps for good, such as the slot pool
// and the runtime's records of goroutines and threads.
const heapSlack = 16 << 20

// A baseline is the process before a run.
type baseline struct {
	reactor    reactor.Stats
	goroutines []string
	heap       int64
}

func readBaseline() baseline {
	b := baseline{reactor: reactor.ReadStats(), heap: liveHeap()}
	for _, stack := range ownGoroutines() {
		b.goroutines = append(b.goroutines, goroutineID(stack))
	}
	return b
}

func (b baseline) checkReactor() error {
	now := reactor.ReadStats()
	return errors.Join(
		same("slots in use", now.SlotsInUse, b.reactor.SlotsInUse),
		same("lanes that the reactor watches", now.BusyLanes, b.reactor.BusyLanes))
}

func (b baseline) checkProcess() error {
	// The first is the caller.
	for _, stack := range ownGoroutines()[1:] {
		if !slices.Contains(b.goroutines, goroutineID(stack)) {
			return violation("a goroutine outlived the last Close:\n%s", stack)
		}
	}
	if grown := liveHeap() - b.heap; grown > heapSlack {
		return violation("the heap has grown by %s", mebibytes(grown))
	}
	return nil
}

// ownGoroutines returns the stacks that pass through this module. A plain count
// would include a goroutine for each driver thread that has ever called back.
func ownGoroutines() []string {
	module := path.Dir(reflect.TypeFor[baseline]().PkgPath()) + "/"
	return slices.DeleteFunc(strings.Split(allStacks(), "\n\n"), func(stack string) bool {
		return !strings.Contains(stack, module)
	})
}

func goroutineID(stack string) string {
	id, _, _ := strings.Cut(stack, " [")
	return id
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its contents through one
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func same[T comparable](what string, got, want T) error {
	if got != want {
		return violation("%s: %v, want %v", what, got, want)
	}
	return nil
}
