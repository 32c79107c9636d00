package image

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

type fatbinHeader struct {
	_          [magicLen]byte
	Version    uint16
	HeaderSize uint16
	Size       uint64 // of the members that follow
}

// A memberHeader opens each member. The offsets count from its first byte, and
// what they point to lies within HeaderSize.
type memberHeader struct {
	Kind           uint16
	_              uint16
	HeaderSize     uint32
	Size           uint64 // of the payload, with padding
	CompressedSize uint32
	OptionsOffset  uint32 // of a textRange, or 0
	_              uint64 // code version and architecture
	Name           textRange
	Flags          uint64
	_              uint64
	ExpandedSize   uint64
}

type textRange struct{ Offset, Size uint32 }

const (
	fatbinVersion = 1

	memberPTX   = 1
	memberCubin = 2

	// compressedFlags has a bit for each method of compression.
	compressedFlags = 0xf000
)

func badFatbin(format string, args ...any) error {
	return errorf("the fatbin is truncated or damaged: "+format, args...)
}

// parseFatbin checks every member. It lists the kernels of the first readable
// PTX, which knows parameter types, or else of the first readable cubin.
func parseFatbin(b []byte) ([]Kernel, error) {
	header, ok := readStruct[fatbinHeader](b)
	if !ok || int(header.HeaderSize) < binary.Size(header) {
		return nil, badFatbin("its header is cut short")
	}
	if header.Version != fatbinVersion {
		return nil, errorf("the fatbin has the unknown format version %d", header.Version)
	}
	members, ok := within(b, uint64(header.HeaderSize), header.Size)
	if !ok {
		return nil, badFatbin("it declares %d bytes of code but is %d bytes long", header.Size, len(b))
	}
	if len(members) == 0 {
		return nil, errorf("the fatbin holds no code")
	}

	var kernels []Kernel
	fromPTX := false
	for i := 0; len(members) > 0; i++ {
		member, payload, problem := readMember(members)
		if problem != "" {
			return nil, badFatbin("member %d %s", i, problem)
		}
		members = members[int(member.HeaderSize)+len(payload):]
		found, err := memberKernels(member, payload)
		if err != nil {
			return nil, fmt.Errorf("%w (in member %d of the fatbin)", err, i)
		}
		if isPTX := member.Kind == memberPTX; found != nil && (kernels == nil || isPTX && !fromPTX) {
			kernels, fromPTX = found, isPTX
		}
	}
	return kernels, nil
}

// readMember reads the member that opens b, or says what is wrong with it.
func readMember(b []byte) (member memberHeader, payload []byte, problem string) {
	member, ok := readStruct[memberHeader](b)
	if !ok || int64(member.HeaderSize) < int64(binary.Size(member)) {
		return member, nil, "has a header that is cut short"
	}
	payload, ok = within(b, uint64(member.HeaderSize), member.Size)
	switch {
	case !ok || uint64(member.CompressedSize) > member.Size:
		problem = "ends outside the fatbin"
	case !member.textInside(b[:member.HeaderSize]):
		problem = "has a name or options outside its header"
	case member.compressed() && (member.CompressedSize == 0 || member.ExpandedSize == 0 || member.ExpandedSize > maxExpandedBytes):
		problem = "gives impossible sizes for its compressed code"
	}
	return member, payload, problem
}

// maxExpandedBytes bounds what the driver is asked to allocate for one member.
const maxExpandedBytes = 8 * MaxBytes

func (m memberHeader) compressed() bool { return m.Flags&compressedFlags != 0 }

func (m memberHeader) textInside(header []byte) bool {
	ranges := []textRange{m.Name}
	if m.OptionsOffset != 0 {
		options, ok := readTable[textRange](header, uint64(m.OptionsOffset), 1)
		if !ok {
			return false
		}
		ranges = append(ranges, options...)
	}
	for _, r := range ranges {
		if _, ok := within(header, uint64(r.Offset), uint64(r.Size)); !ok {
			return false
		}
	}
	return true
}

// memberKernels checks a payload and lists its kernels, if it can be read.
func memberKernels(member memberHeader, payload []byte) ([]Kernel, error) {
	switch {
	case member.compressed():
	case member.Kind == memberCubin:
		return parseCubin(payload)
	case member.Kind == memberPTX:
		text, _, terminated := bytes.Cut(payload, []byte{0})
		if !terminated {
			return nil, badFatbin("its PTX does not end in a NUL")
		}
		m, err := ParsePTX(string(text))
		if err != nil {
			return nil, err
		}
		return m.Kernels, nil
	}
	return nil, nil
}
