package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"strings"
)

// Section types of NVIDIA's that, like SHT_NOBITS, have a size but no contents.
const (
	sectionGlobal         elf.SectionType = 0x70000007
	sectionLocal          elf.SectionType = 0x70000009
	sectionShared         elf.SectionType = 0x7000000a
	sectionReservedShared elf.SectionType = 0x70000015
)

const sectionAddendRelocations = elf.SHT_RELA //nolint:misspell // the name that ELF gives it

type section struct {
	elf.Section64
	name string
	data []byte
}

func (s section) kind() elf.SectionType { return elf.SectionType(s.Type) }

func badCubin(format string, args ...any) error {
	return errorf("the cubin is truncated or damaged: "+format, args...)
}

// readELF checks the headers of a cubin and returns its sections.
func readELF(b []byte) ([]section, error) {
	header, ok := readStruct[elf.Header64](b)
	switch {
	case !ok:
		return nil, badCubin("%d bytes cannot hold an ELF header", len(b))
	case !bytes.HasPrefix(b, []byte(elf.ELFMAG)):
		return nil, badCubin("it is not an ELF file")
	case elf.Machine(header.Machine) != elf.EM_CUDA:
		return nil, errorf("the binary is an ELF file for %v, not a cubin: build it with nvcc -cubin or -fatbin", elf.Machine(header.Machine))
	case elf.Class(b[elf.EI_CLASS]) != elf.ELFCLASS64, elf.Data(b[elf.EI_DATA]) != elf.ELFDATA2LSB:
		return nil, errorf("the cubin is not 64-bit little-endian")
	case int(header.Ehsize) != binary.Size(header),
		int(header.Shentsize) != binary.Size(elf.Section64{}),
		int(header.Phentsize) != binary.Size(elf.Prog64{}) && header.Phnum > 0:
		return nil, badCubin("the ELF header gives wrong record sizes")
	}
	if err := checkSegments(b, header); err != nil {
		return nil, err
	}
	return readSections(b, header)
}

func checkSegments(b []byte, header elf.Header64) error {
	segments, ok := readTable[elf.Prog64](b, header.Phoff, uint64(header.Phnum))
	if !ok {
		return badCubin("the segment table ends outside its %d bytes", len(b))
	}
	for i, segment := range segments {
		if _, ok := within(b, segment.Off, segment.Filesz); !ok {
			return badCubin("segment %d ends outside its %d bytes", i, len(b))
		}
	}
	return nil
}

func readSections(b []byte, header elf.Header64) ([]section, error) {
	count, namesIndex := uint64(header.Shnum), uint64(header.Shstrndx)
	// Values too large for the header are kept in section 0.
	if first, ok := readTable[elf.Section64](b, header.Shoff, 1); ok {
		if count == 0 {
			count = first[0].Size
		}
		if namesIndex == uint64(elf.SHN_XINDEX) {
			namesIndex = uint64(first[0].Link)
		}
	}
	headers, ok := readTable[elf.Section64](b, header.Shoff, count)
	if !ok {
		return nil, badCubin("the section table ends outside its %d bytes", len(b))
	}
	sections := make([]section, count)
	for i, h := range headers {
		s := &sections[i]
		s.Section64 = h
		infoIsLink := elf.SectionFlag(h.Flags)&elf.SHF_INFO_LINK != 0 || s.kind() == elf.SHT_REL || s.kind() == sectionAddendRelocations
		if uint64(h.Link) >= count || infoIsLink && uint64(h.Info) >= count {
			return nil, badCubin("section %d refers to a section that does not exist", i)
		}
		switch s.kind() {
		case elf.SHT_NULL, elf.SHT_NOBITS, sectionGlobal, sectionLocal, sectionShared, sectionReservedShared:
			continue
		}
		if s.data, ok = within(b, h.Off, h.Size); !ok {
			return nil, badCubin("section %d ends outside its %d bytes", i, len(b))
		}
	}
	if namesIndex >= count {
		return nil, badCubin("it has no table of section names")
	}
	names := string(sections[namesIndex].data)
	for i := range sections {
		if sections[i].name, ok = stringAt(names, sections[i].Name); !ok {
			return nil, badCubin("the name of section %d is outside its table", i)
		}
	}
	return sections, nil
}

// stringAt reads a NUL-terminated string from a string table.
func stringAt(table string, offset uint32) (string, bool) {
	if uint64(offset) >= uint64(len(table)) {
		return "", false
	}
	name, _, terminated := strings.Cut(table[offset:], "\x00")
	return name, terminated
}

// readRecords decodes a section that is an array of T.
func readRecords[T any](s section) ([]T, error) {
	var record T
	size := uint64(binary.Size(record))
	records, ok := readTable[T](s.data, 0, s.Size/size)
	if !ok || s.Entsize != size || s.Size%size != 0 {
		return nil, badCubin("section %.80q is not made of %d-byte records", s.name, size)
	}
	return records, nil
}
