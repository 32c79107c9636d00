package cu

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// takesMemory begins the names of the calls that take device memory for the driver's own use, such
// as code, stacks and graphs, and have no effect if they fail. Calls that allocate a buffer are
// not among them, since their caller makes room on the one GPU that is full.
var takesMemory = []string{
	"cuDevicePrimaryCtxRetain", "cuStreamCreate", "cuEventCreate", "cuMemset",
	"cuModuleLoad", "cuModuleGet", "cuFunc", "cuLaunchKernel",
	"cuGraphAdd", "cuGraphInstantiate", "cuGraphUpload", "cuGraphExecKernelNodeSetParams", "cuGraphLaunch",
}

// roomPatience bounds the wait for spare memory. On a GPU without pools, freeing waits for every
// thread that is issuing work, and the caller may be one.
const roomPatience = 10 * time.Second

// Spares is the holders of spare memory on a GPU.
func (a *API) Spares(ordinal int) *driver.Spares { return a.spares[ordinal] }

// madeRoomFor follows a call that ran out of memory, and reports whether to make it again.
func (a *API) madeRoomFor(s symbol) bool {
	if !slices.ContainsFunc(takesMemory, func(prefix string) bool { return strings.HasPrefix(symbols[s].name, prefix) }) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), roomPatience)
	defer cancel()
	return driver.MakeRoom(ctx, a.spares...)
}
