package image

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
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
	_              uint32 // the version of the code
	Arch           uint32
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
	flagLZ4         = 0x2000
	flagZstd        = 0x8000

	// These mark the suffixes of sm_90a and sm_100f.
	flagThisArchOnly   = 0x100000
	flagThisFamilyOnly = 0x200000
)

func badFatbin(format string, args ...any) error {
	return errorf("the fatbin is truncated or damaged: "+format, args...)
}

// A member is the code for one architecture.
type member struct {
	memberHeader
	index   int
	payload []byte
}

// parseFatbin checks the headers of every member, and reads the one that the driver
// takes for arch. Members may differ in their kernels and in their parameters.
func parseFatbin(b []byte, arch int) (*Module, error) {
	members, err := readMembers(b)
	if err != nil {
		return nil, err
	}
	m := &Module{Code: b, Format: Fatbin, Unread: true}
	usable := slices.DeleteFunc(members, func(m member) bool { return !m.runsOn(arch) })
	if len(usable) == 0 {
		return m, nil
	}
	chosen := slices.MaxFunc(usable, comparePreference)
	inner, err := chosen.parse()
	if errors.Is(err, errUnreadable) {
		return m, nil
	} else if err != nil {
		return nil, fmt.Errorf("%w (in member %d of the fatbin)", err, chosen.index)
	}
	if chosen.Kind == memberCubin {
		learnFromPTX(inner, chosen, usable)
	}
	m.Kernels, m.Variables, m.Imports, m.Unread = inner.Kernels, inner.Variables, inner.Imports, false
	return m, nil
}

// runsOn reports whether a GPU can take the member. Machine code is for one major
// version, and PTX for every later one too, unless a suffix narrows them.
func (m member) runsOn(arch int) bool {
	target := int(m.Arch)
	switch {
	case m.Kind != memberCubin && m.Kind != memberPTX, target > arch:
		return false
	case m.Flags&flagThisArchOnly != 0:
		return target == arch
	case m.Flags&flagThisFamilyOnly != 0, m.Kind == memberCubin:
		return target/10 == arch/10
	}
	return true
}

// comparePreference puts machine code above PTX, then the later architecture, then
// the narrower suffix.
func comparePreference(a, b member) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Arch, b.Arch),
		cmp.Compare(a.Flags&flagThisArchOnly, b.Flags&flagThisArchOnly),
		cmp.Compare(a.Flags&flagThisFamilyOnly, b.Flags&flagThisFamilyOnly))
}

// learnFromPTX gives a cubin's kernels the types of their parameters, and their variables, from
// the PTX that the cubin was assembled from, if that is there. Other PTX may come from other declarations.
func learnFromPTX(cubin *Module, chosen member, members []member) {
	const suffixes = flagThisArchOnly | flagThisFamilyOnly
	arch := virtualArch(cubin.Code)
	i := slices.IndexFunc(members, func(m member) bool {
		return m.Kind == memberPTX && int(m.Arch) == arch && m.Flags&suffixes == chosen.Flags&suffixes
	})
	if i < 0 {
		return
	}
	ptx, err := members[i].parse()
	if err != nil {
		return // the driver will not read this member
	}
	typed := map[string][]Param{}
	for _, k := range ptx.Kernels {
		typed[k.Name] = k.Params
	}
	for i, k := range cubin.Kernels {
		params, known := typed[k.Name]
		if known && slices.EqualFunc(k.Params, params, func(a, b Param) bool { return a.Size == b.Size }) {
			cubin.Kernels[i].Params, cubin.Variables[k.Name] = params, ptx.Variables[k.Name]
		}
	}
}

func readMembers(b []byte) ([]member, error) {
	header, ok := readStruct[fatbinHeader](b)
	if !ok || int(header.HeaderSize) < binary.Size(header) {
		return nil, badFatbin("its header is cut short")
	}
	if header.Version != fatbinVersion {
		return nil, errorf("the fatbin has the unknown format version %d", header.Version)
	}
	rest, ok := within(b, uint64(header.HeaderSize), header.Size)
	if !ok {
		return nil, badFatbin("it declares %d bytes of code but is %d bytes long", header.Size, len(b))
	}
	if len(rest) == 0 {
		return nil, errorf("the fatbin holds no code")
	}

	var members []member
	for len(rest) > 0 {
		header, payload, problem := readMember(rest)
		if problem != "" {
			return nil, badFatbin("member %d %s", len(members), problem)
		}
		members = append(members, member{header, len(members), payload})
		rest = rest[int(header.HeaderSize)+len(payload):]
	}
	return members, nil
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

func (m member) parse() (*Module, error) {
	code, err := m.expand()
	if err != nil {
		return nil, err
	}
	if m.Kind == memberCubin {
		return parseCubin(code)
	}
	text, _, terminated := bytes.Cut(code, []byte{0})
	if !terminated && !m.compressed() {
		return nil, badFatbin("its PTX does not end in a NUL")
	}
	return ParsePTX(string(text))
}
