package image

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"
)

// An .nv.info section is a run of attributes, and .nv.info.NAME describes the
// function NAME.
const (
	sectionInfo elf.SectionType = 0x70000000

	// formatSized marks an attribute whose Value counts the bytes that follow it.
	formatSized = 4

	attributeParam      = 0x17
	attributeLargeParam = 0x45 // used when the parameters pass about 4 KiB
)

type attributeHeader struct {
	Format, ID uint8
	Value      uint16
}

type paramRecord struct {
	_               uint32
	Ordinal, Offset uint16
	// Packed holds the size: in the top 14 bits, or the low 16 for a large one.
	Packed uint32
}

type placedParam struct{ ordinal, offset, size int }

// readKernelParams checks every .nv.info section, and returns the parameters of
// each function by name.
func readKernelParams(sections []section) (map[string][]Param, error) {
	params := map[string][]Param{}
	for _, s := range sections {
		if s.kind() != sectionInfo {
			continue
		}
		placed, ok := readAttributes(s.data)
		if !ok {
			return nil, badCubin("section %.80q has an attribute that is cut short", s.name)
		}
		list, ok := orderParams(placed)
		if !ok {
			return nil, badCubin("section %.80q has parameters that are missing, empty or overlapping", s.name)
		}
		if name, ok := strings.CutPrefix(s.name, ".nv.info."); ok {
			params[name] = list
		}
	}
	return params, nil
}

func readAttributes(b []byte) ([]placedParam, bool) {
	var placed []placedParam
	for len(b) > 0 {
		header, ok := readStruct[attributeHeader](b)
		if !ok {
			return nil, false
		}
		b = b[binary.Size(header):]
		if header.Format != formatSized {
			continue
		}
		body, ok := within(b, 0, uint64(header.Value))
		if !ok {
			return nil, false
		}
		b = b[len(body):]
		if header.ID != attributeParam && header.ID != attributeLargeParam {
			continue
		}
		record, ok := readStruct[paramRecord](body)
		if !ok {
			return nil, false
		}
		size := record.Packed >> 18
		if header.ID == attributeLargeParam {
			size = record.Packed & 0xffff
		}
		placed = append(placed, placedParam{int(record.Ordinal), int(record.Offset), int(size)})
	}
	return placed, true
}

func orderParams(placed []placedParam) ([]Param, bool) {
	slices.SortFunc(placed, func(a, b placedParam) int { return cmp.Compare(a.ordinal, b.ordinal) })
	var params []Param
	end := 0
	for i, p := range placed {
		if p.ordinal != i || p.offset < end || p.size == 0 {
			return nil, false
		}
		params = append(params, Param{Size: p.size, Align: inferAlign(p, end)})
		end = p.offset + p.size
	}
	return params, true
}

// inferAlign is the natural alignment that p's offset and size allow, raised to
// explain any padding since the end of the parameter before.
func inferAlign(p placedParam, previousEnd int) int {
	const widestScalar = 8
	bits := p.offset | p.size | widestScalar
	align := bits & -bits
	for align <= p.offset-previousEnd {
		align *= 2
	}
	return align
}
