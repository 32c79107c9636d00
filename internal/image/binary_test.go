package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"testing"
	"unsafe"
)

// binaryFixtures gives the kernels that can be read from each file.
var binaryFixtures = map[string][]Kernel{
	"sm75.cubin":        untypedKernels(),
	"sm90.cubin":        untypedKernels(),
	"sm100.cubin":       untypedKernels(),
	"sm120.cubin":       untypedKernels(),
	"relocatable.cubin": untypedKernels(),
	"plain.fatbin":      sampleKernels(),
	"default.fatbin":    sampleKernels(), // only its PTX is compressed
	"zstd.fatbin":       sampleKernels(),
	"lz4.fatbin":        sampleKernels(),
}

func untypedKernels() []Kernel {
	kernels := sampleKernels()
	for _, k := range kernels {
		for i := range k.Params {
			k.Params[i].Kind = Opaque
		}
	}
	return kernels
}

func TestCompilerBinaries(t *testing.T) {
	for file, want := range binaryFixtures {
		t.Run(file, func(t *testing.T) {
			original := fixture(t, file)
			misaligned := append([]byte{0}, original...)[1:]
			m, err := ParseBinary(misaligned, 75)
			if err != nil {
				t.Fatal(err)
			}
			clear(misaligned)
			wantKernels(t, m, want)
			if !bytes.Equal(m.Code, original) || uintptr(unsafe.Pointer(&m.Code[0]))%codeAlign != 0 {
				t.Error("Code is not an aligned copy")
			}
		})
	}
}

func TestEveryTruncatedBinaryIsRefused(t *testing.T) {
	for file := range binaryFixtures {
		b := fixture(t, file)
		// Directly, because copying each prefix is slow.
		parse := func(b []byte) (*Module, error) { return parseFatbin(b, 75) }
		if bytes.HasPrefix(b, []byte(elf.ELFMAG)) {
			parse = parseCubin
		}
		for n := 0; n < len(b) && !t.Failed(); n++ {
			_, err := parse(b[:n:n])
			wantError(t, err, "truncated")
		}
	}
}

func TestBinaryRefusesOtherFormats(t *testing.T) {
	ptx := string(fixture(t, "sm100.ptx"))
	for _, c := range []struct{ src, cause string }{
		{"", "empty"},
		{"\x7fEL", "neither a cubin nor a fatbin"},
		{elf.ELFMAG, "truncated"},
		{fatbinMagic, "truncated"},
		{ptx, "pass it as PTX"},
		{encodeUTF16(ptx, binary.LittleEndian), "pass it as PTX"},
		{string(fixture(t, "sample.cu")), "pass it as CUDA"},
	} {
		_, err := ParseBinary([]byte(c.src), 75)
		wantError(t, err, c.cause)
	}
}

// A damage overwrites bytes of a valid image.
type damage struct {
	at    int
	with  string
	cause string
}

// far is beyond any fixture as a 16-bit field or the low half of a longer one.
const far = "\xf0\xfe"

func wantRefused(t *testing.T, valid []byte, arch int, damages map[string]damage) {
	t.Helper()
	for name, d := range damages {
		t.Run(name, func(t *testing.T) {
			b := slices.Clone(valid)
			copy(b[d.at:], d.with)
			_, err := ParseBinary(b, arch)
			wantError(t, err, d.cause)
		})
	}
}

func TestDamagedCubin(t *testing.T) {
	b := fixture(t, "sm90.cubin")
	file, err := elf.NewFile(bytes.NewReader(b))
	if err != nil {
		t.Fatal(err)
	}
	segments, sections := int(binary.LittleEndian.Uint64(b[32:])), int(binary.LittleEndian.Uint64(b[40:]))
	header := func(name string) int { return sections + 64*slices.Index(file.Sections, file.Section(name)) }
	data := func(name string) int { return int(file.Section(name).Offset) }
	info := data(".nv.info.scalars")
	param := info + bytes.Index(b[info:], []byte{formatSized, attributeParam, 12, 0})
	symbols, err := file.Symbols()
	if err != nil {
		t.Fatal(err)
	}
	kernel := data(".symtab") + 24*(1+slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "none" }))

	wantRefused(t, b, 90, map[string]damage{
		"class":             {4, "\x01", "64-bit"},
		"machine":           {18, "\x3e", "EM_X86_64"},
		"segment table":     {32, far, "segment table"},
		"section table":     {40, far, "section table"},
		"record size":       {58, "\x01", "record sizes"},
		"section count":     {60, far, "section table"},
		"name table":        {62, far, "section names"},
		"segment size":      {segments + 32, far, "segment 0"},
		"section name":      {header(".text.none"), far, "name of section"},
		"section offset":    {header(".text.none") + 24, far, "ends outside"},
		"section size":      {header(".text.none") + 32, "\xff\xff\xff\xff\xff\xff\xff\xff", "ends outside"},
		"section link":      {header(".symtab") + 40, far, "does not exist"},
		"no symbols":        {header(".symtab") + 4, "\x01", "no symbol table"},
		"symbol record":     {header(".symtab") + 56, "\x10", "24-byte records"},
		"symbol name":       {kernel, far, "name of symbol"},
		"symbol section":    {kernel + 6, far, "does not exist"},
		"symbol size":       {kernel + 16, far, "outside its section"},
		"relocated section": {header(".rela.debug_frame") + 44, far, "does not exist"},
		"relocation offset": {data(".rela.debug_frame"), far, "relocation"},
		"relocation symbol": {data(".rela.debug_frame") + 12, far, "relocation"},
		"no description":    {header(".nv.info.none") + 4, "\x01", "no description"},
		"attribute size":    {param + 2, far, "cut short"},
		"parameter ordinal": {param + 8, far, "missing"},
		"parameter offset":  {param + 10, "\x00\x00", "overlapping"},
	})
}

func TestDamagedFatbin(t *testing.T) {
	const member = 16
	plain := fixture(t, "plain.fatbin")
	wantRefused(t, plain, 75, map[string]damage{
		"version":            {4, "\x02", "version 2"},
		"header size":        {6, "\x08", "cut short"},
		"no members":         {8, "\x00\x00\x00", "no code"},
		"member header size": {member + 4, "\x00", "cut short"},
		"member size":        {member + 8, far, "outside the fatbin"},
		"member options":     {member + 20, far, "outside its header"},
		"member name":        {member + 36, far, "outside its header"},
		"inner cubin":        {bytes.Index(plain, []byte(elf.ELFMAG)) + 40, far, "in member 0"},
	})
	wantRefused(t, plain, 90, map[string]damage{
		"inner PTX":        {bytes.Index(plain, []byte(".version")), "?", "in member 1"},
		"unterminated PTX": {len(plain) - 16, "                ", "NUL"},
	})
	wantRefused(t, fixture(t, "zstd.fatbin"), 75, map[string]damage{
		"compressed size": {member + 16, far, "outside the fatbin"},
		"expanded size":   {member + 60, far, "impossible sizes"},
	})
}

func TestCubinWithoutItsFinalZero(t *testing.T) {
	short := fixture(t, "cupy.cubin")
	m := mustParseBinary(t, short, 90)
	wantKernels(t, m, []Kernel{{Name: "only_900"}, {Name: "store", Params: []Param{{8, 8, Opaque}, {8, 8, Opaque}}}})
	if string(m.Code) != string(short)+"\x00" || uintptr(unsafe.Pointer(&m.Code[0]))%codeAlign != 0 {
		t.Error("Code is not the whole cubin, aligned")
	}
	ofNVCC := fixture(t, "sm90.cubin")
	if m := mustParseBinary(t, ofNVCC[:len(ofNVCC)-1], 90); string(m.Code) != string(ofNVCC) {
		t.Error("Code is not the whole of nvcc's cubin")
	}
	_, err := ParseBinary(short[:len(short)-1], 90)
	wantError(t, err, "truncated")
}

func mustParseBinary(t *testing.T, b []byte, arch int) *Module {
	t.Helper()
	m, err := ParseBinary(b, arch)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestShapesAndReferences(t *testing.T) {
	for word, m := range map[Param]*Module{
		{4, 4, Integer}: mustParsePTX(t, string(fixture(t, "shapes.ptx"))),
		{4, 4, Opaque}:  mustParseBinary(t, fixture(t, "shapes.cubin"), 90),
	} {
		wantKernels(t, m, []Kernel{
			{Name: "block", Shape: Shape{Threads: [3]int{32, 2, 1}}},
			{Name: "cluster", Shape: Shape{Threads: [3]int{128, 1, 1}, Cluster: [3]int{2, 3, 1}, ExplicitCluster: true}},
			{Name: "explicit", Shape: Shape{ExplicitCluster: true}},
			{Name: "rank", Shape: Shape{MaxClusterBlocks: 7}},
			{Name: "texture", Params: []Param{word, {Kind: Reference}, {Kind: Reference}, word}},
		})
	}
}

func TestImports(t *testing.T) {
	for _, c := range []struct {
		m    *Module
		want []string
	}{
		{mustParseBinary(t, fixture(t, "relocatable.cubin"), 75), []string{"malloc"}},
		{mustParseBinary(t, fixture(t, "sm75.cubin"), 75), nil},
		{mustParsePTX(t, ptxHeader+`.extern .shared .b8 s[]; .extern .func a(); .func b() { ret; }
			.extern .func .attribute(.unified(1, 2)) (.param .b64 result) c(.param .b64 x);`), []string{"a", "c"}},
	} {
		if !slices.Equal(c.m.Imports, c.want) {
			t.Errorf("the imports are %q, want %q", c.m.Imports, c.want)
		}
	}
}
