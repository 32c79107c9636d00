package staging

import (
	"flag"
	"reflect"
	"slices"
	"testing"

	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

// sizes favours the neighbours of powers of two, at every scale up to most.
func sizes(most int) *rapid.Generator[int] {
	nearPower := rapid.Custom(func(t *rapid.T) int {
		size := 1<<rapid.IntRange(0, 26).Draw(t, "shift") + rapid.IntRange(-1, 1).Draw(t, "offset")
		return min(max(size, 1), most)
	})
	return rapid.OneOf(nearPower, rapid.IntRange(1, most))
}

func overlapsAny(held []block, off, size int) bool {
	return slices.ContainsFunc(held, func(b block) bool { return off < b.off+b.size() && b.off < off+size })
}

func blockSizeFor(size int) int {
	rounded := 1 << smallestShift
	for rounded < size {
		rounded *= 2
	}
	return rounded
}

func TestBuddy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slabs := rapid.IntRange(1, 3).Draw(t, "slabs")
		a := newBuddy(slabs)
		var held []block
		take := func(t *rapid.T) {
			size := sizes(SlabBytes).Draw(t, "size")
			want := blockSizeFor(size)
			b, ok := a.take(size)
			if !ok {
				for off := 0; off < slabs*SlabBytes; off += want {
					if !overlapsAny(held, off, want) {
						t.Fatalf("refused, with room at %d", off)
					}
				}
				return
			}
			if b.size() != want || b.off%want != 0 || b.off < 0 || b.off+want > slabs*SlabBytes || overlapsAny(held, b.off, want) {
				t.Fatalf("got %+v, with %+v held", b, held)
			}
			held = append(held, b)
		}
		t.Repeat(map[string]func(*rapid.T){
			"take": take, "take more": take,
			"put": func(t *rapid.T) {
				if len(held) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(held)-1).Draw(t, "block")
				a.put(held[i])
				held = slices.Delete(held, i, i+1)
			},
		})

		for _, b := range held {
			a.put(b)
		}
		whole := newBuddy(slabs)
		for order, free := range a.free {
			if len(free)+len(whole.free[order]) > 0 && !reflect.DeepEqual(free, whole.free[order]) {
				t.Fatalf("with everything back, order %d has %v free", order, free)
			}
		}
	})
}
