package image

import (
	"debug/elf"
	"slices"
)

// symbolIsKernel is the bit of a symbol's Other field that marks an entry point.
const symbolIsKernel = 0x10

func parseCubin(b []byte) ([]Kernel, error) {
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
	params, err := readKernelParams(sections)
	if err != nil {
		return nil, err
	}

	var kernels []Kernel
	names := string(sections[sections[i].Link].data)
	for i, symbol := range symbols {
		name, ok := stringAt(names, symbol.Name)
		if !ok {
			return nil, badCubin("the name of symbol %d is outside its table", i)
		}
		home := elf.SectionIndex(symbol.Shndx)
		if home < elf.SHN_LORESERVE && int(home) >= len(sections) {
			return nil, badCubin("symbol %d is in a section that does not exist", i)
		}
		if elf.ST_TYPE(symbol.Info) != elf.STT_FUNC || symbol.Other&symbolIsKernel == 0 || home == elf.SHN_UNDEF {
			continue
		}
		if home < elf.SHN_LORESERVE {
			if _, ok := within(sections[home].data, symbol.Value, symbol.Size); !ok {
				return nil, badCubin("kernel %.80q ends outside its section", name)
			}
		}
		list, ok := params[name]
		if !ok {
			return nil, badCubin("kernel %.80q has no description of its parameters", name)
		}
		kernels = append(kernels, Kernel{Name: name, Params: list})
	}
	return kernels, nil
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
