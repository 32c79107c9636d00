package image

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// symbolIsKernel is the bit of a symbol's Other field that marks an entry point.
const symbolIsKernel = 0x10

func parseCubin(b []byte) (*Module, error) {
	sections, err := readELF(b)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(sections, func(s section) bool { return s.kind() == elf.SHT_SYMTAB })
	if i < 0 {
		return nil, badCubin("it has no symbol table")
	}
	symbols, err := readRecords[elf.Sym64](sections[i])
	if err != nil {
		return nil, err
	}
	if err := checkRelocations(sections, symbols); err != nil {
		return nil, err
	}
	described, err := readFunctionInfo(sections)
	if err != nil {
		return nil, err
	}

	m := &Module{Code: b, Format: Cubin}
	header, _ := readStruct[elf.Header64](b)
	names := string(sections[sections[i].Link].data)
	var variables []driver.Variable
	for i, symbol := range symbols {
		name, ok := stringAt(names, symbol.Name)
		if !ok {
			return nil, badCubin("the name of symbol %d is outside its table", i)
		}
		home := elf.SectionIndex(symbol.Shndx)
		if home < elf.SHN_LORESERVE && int(home) >= len(sections) {
			return nil, badCubin("symbol %d is in a section that does not exist", i)
		}
		if elf.ST_TYPE(symbol.Info) != elf.STT_FUNC {
			if home < elf.SHN_LORESERVE && symbol.Size > 0 {
				variables = withVariable(variables, name, sections[home])
			}
			continue
		}
		if home == elf.SHN_UNDEF && elf.Type(header.Type) == elf.ET_REL {
			m.Imports = append(m.Imports, name)
		}
		if symbol.Other&symbolIsKernel == 0 || home == elf.SHN_UNDEF {
			continue
		}
		if home < elf.SHN_LORESERVE {
			if _, ok := within(sections[home].data, symbol.Value, symbol.Size); !ok {
				return nil, badCubin("kernel %.80q ends outside its section", name)
			}
		}
		kernel, ok := described[name]
		if !ok {
			return nil, badCubin("kernel %.80q has no description of its parameters", name)
		}
		m.Kernels = append(m.Kernels, kernel)
	}
	m.Variables = map[string][]driver.Variable{}
	for _, k := range m.Kernels {
		m.Variables[k.Name] = variables
	}
	return m, nil
}

// withVariable takes in a symbol of data. Machine code is not read, so every kernel counts as
// using every variable, and as writing all that are not constant. One variable stands for them all.
func withVariable(known []driver.Variable, name string, home section) []driver.Variable {
	writable, constant := strings.HasPrefix(home.name, ".nv.global"), home.name == ".nv.constant3"
	if len(known) > 0 && known[0].Written || !writable && !constant || compilerData.MatchString(name) {
		return known
	}
	return []driver.Variable{{Name: name, Written: writable, Changes: writable}}
}

// lacksFinalZero recognises a cubin that was taken for a C string and
// saved without its last byte, as CuPy does. That byte ends a table of headers, as
// the top of a 64-bit alignment or size, so it can only have been zero.
func lacksFinalZero(b []byte) bool {
	h, ok := readStruct[elf.Header64](b)
	segmentsEnd := h.Phoff + uint64(h.Phnum)*uint64(h.Phentsize)
	sectionsEnd := h.Shoff + uint64(h.Shnum)*uint64(h.Shentsize)
	return ok && max(segmentsEnd, sectionsEnd) == uint64(len(b))+1
}

// virtualArch is the architecture of the PTX that a cubin was assembled from, or 0.
func virtualArch(cubin []byte) int {
	// From this version of the format on, it is in a note instead of the flags.
	const notedVersion = 8
	header, _ := readStruct[elf.Header64](cubin)
	if header.Ident[elf.EI_ABIVERSION] < notedVersion {
		return int(header.Flags >> 16 & 0xff)
	}
	sections, _ := readELF(cubin)
	i := slices.IndexFunc(sections, func(s section) bool { return s.name == ".note.nv.cuinfo" })
	if i < 0 {
		return 0
	}
	note, _ := readStruct[struct {
		_    [26]byte // the note's header, its owner's name, and a version
		Arch uint16
	}](sections[i].data)
	return int(note.Arch)
}

// checkRelocations bounds the places that the driver will patch.
func checkRelocations(sections []section, symbols []elf.Sym64) error {
	for _, s := range sections {
		relocations, err := readRelocations(s)
		if err != nil {
			return err
		}
		for _, r := range relocations {
			if int64(elf.R_SYM64(r.Info)) >= int64(len(symbols)) || r.Off >= sections[s.Info].Size {
				return badCubin("section %.80q has a relocation out of range", s.name)
			}
		}
	}
	return nil
}

// readRelocations returns a section's relocations, if any, without their addends.
func readRelocations(s section) ([]elf.Rel64, error) {
	switch s.kind() {
	case elf.SHT_REL:
		return readRecords[elf.Rel64](s)
	case sectionAddendRelocations:
		records, err := readRecords[elf.Rela64](s)
		relocations := make([]elf.Rel64, len(records))
		for i, r := range records {
			relocations[i] = elf.Rel64{Off: r.Off, Info: r.Info}
		}
		return relocations, err
	}
	return nil, nil
}
