package kernels

import (
	_ "embed"
	"strconv"
)

// FamilySize is the number of kernels in the family.
const FamilySize = 32

// FamilyPTX holds a family of distinct kernels, for compute capability 7.5 and later.
// Member k is slow_scale for a grid of one block, with y = x*factor + 1 + k.
//
//go:embed family.ptx
var FamilyPTX string

// FamilyName is the name of member k.
func FamilyName(k int) string { return "slow_scale_" + strconv.Itoa(k) }

// FamilyGo returns the family for the cpu device.
func FamilyGo() map[string]any {
	family := map[string]any{}
	for k := range FamilySize {
		family[FamilyName(k)] = func(g Grid, x, y []uint32, factor uint32, n int32, ns uint64) {
			slowScale(g, x, y, factor, n, ns)
			for i := range n {
				y[i] += uint32(k)
			}
		}
	}
	return family
}
