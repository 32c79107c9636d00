package driver

// Info describes a device.
type Info struct {
	Provider string
	Ordinal  int
	Name     string
	// UUID names the physical GPU. Devices that share a non-empty one share
	// their faults.
	UUID         string
	MemoryBytes  int64
	Major, Minor int // compute capability
	Driver       string
	// Software marks a driver that imitates a GPU on the host's processors.
	Software bool
	// Queues is how many streams can run without blocking one another.
	Queues   int
	Features Feature
	// The range of an open device's stream priorities. Both are 0 if it has none.
	MinPriority, MaxPriority int
	// FreeStalls says that freeing an open device's memory waits for running kernels.
	FreeStalls bool
	// Callback says that an open device completes by host function, and
	// CallbackReason why.
	Callback       bool
	CallbackReason string
}

// Feature is a set of things a device can do.
type Feature uint32

// The features. Their values are part of the public API.
const (
	NativeModules Feature = 1 << iota
	RuntimeCompilation
	GoKernels
	WGSL
	Sessions
	RawStream
	DeviceCopy
	PeerCopy
	Graphs
	HostBuffers
	ForeignMemory
	Timing
)
