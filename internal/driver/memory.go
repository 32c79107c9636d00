package driver

// Memory is one allocation. The engine never changes it.
type Memory struct {
	// Addr is the address kernels see, or 0 where the provider has no addresses.
	Addr uintptr
	Size int
	// Bytes is the memory itself, if the host can reach it.
	Bytes []byte
	// Pinned marks memory from AllocHost.
	Pinned bool
	// Native is for the provider's own use.
	Native any
}

// A Span is a range of bytes inside an allocation. Mem is nil only if Len is 0.
type Span struct {
	Mem      *Memory
	Off, Len int
}

// Whole is the span of all of m.
func (m *Memory) Whole() Span { return Span{Mem: m, Len: m.Size} }

// Sub is the n bytes of s that start at off.
func (s Span) Sub(off, n int) Span { return Span{Mem: s.Mem, Off: s.Off + off, Len: n} }

// Addr is the device address of the first byte.
func (s Span) Addr() uintptr {
	if s.Mem == nil {
		return 0
	}
	return s.Mem.Addr + uintptr(s.Off)
}

// Bytes is the span as the host sees it. The memory must be reachable.
func (s Span) Bytes() []byte {
	if s.Mem == nil {
		return nil
	}
	return s.Mem.Bytes[s.Off : s.Off+s.Len : s.Off+s.Len]
}

// Overlaps reports whether the spans share a byte.
func (s Span) Overlaps(t Span) bool {
	return s.Mem == t.Mem && max(s.Off, t.Off) < min(s.Off+s.Len, t.Off+t.Len)
}
