package gen

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/internal/image/cxxname"
	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

// A declaration is a parameter as the compiler saw it. Its name may be empty.
type declaration struct {
	name string
	typ  dwarf.Type
}

// declarations compiles a debug build, and returns the parameters of each kernel by symbol.
func declarations(compiler compiler, program nvrtc.Program, kernels []kernel) (map[string][]declaration, error) {
	cubin, err := compiler.debugCubin(program)
	if err != nil {
		return nil, err
	}
	declared, err := readDeclarations(cubin, kernels)
	if err != nil {
		return nil, err
	}

	// The compiler leaves out the fields of a struct that is only pointed to.
	var probes []string
	for _, k := range kernels {
		if !slices.ContainsFunc(declared[k.compiled.Name], pointsToHollowStruct) || strings.HasPrefix(k.Name, "_Z") {
			continue
		}
		signature := "decltype(" + k.Name + ")"
		if strings.HasSuffix(k.Name, ")") { // one of several overloads
			signature = "void" + cxxname.Demangle(k.compiled.Name).Params
		}
		probes = append(probes, "gpuasync_gen::probe<"+signature+">")
	}
	if len(probes) == 0 {
		return declared, nil
	}
	program.Source, program.Instances = program.Source+probeSource, slices.Concat(program.Instances, probes)
	if cubin, err = compiler.debugCubin(program); err != nil {
		return declared, nil // such a parameter is then untyped memory
	}
	return readDeclarations(cubin, kernels)
}

// probeSource has a kernel that steps each pointer in a signature, which needs the
// definition of what it points to.
const probeSource = `

namespace gpuasync_gen {
template <class T, class = void> struct Param { static __device__ void step() {} };
template <class T> struct Param<T *, decltype(void(sizeof(T)))> {
    static __device__ void step() { T *volatile p = 0; p = p + 1; }
};
template <class F> struct Signature;
template <class... P> struct Signature<void(P...)> {
    static __device__ void step() { int each[] = {(Param<P>::step(), 0)...}; (void)each; }
};
template <class F> __global__ void probe() { Signature<F>::step(); }
}
`

func pointsToHollowStruct(d declaration) bool {
	pointee, isPointer := pointeeOf(d.typ)
	if !isPointer {
		return false
	}
	bare, _ := plain(pointee)
	_, isVoid := bare.(*dwarf.VoidType)
	return !isVoid && bare.Size() <= 0
}

// attrLinkageName is where DWARF before version 4 has a function's symbol.
const attrLinkageName dwarf.Attr = 0x2007

func readDeclarations(cubin []byte, kernels []kernel) (map[string][]declaration, error) {
	file, err := elf.NewFile(bytes.NewReader(asPlainELF(cubin)))
	if err != nil {
		return nil, err
	}
	data, err := file.DWARF()
	if err != nil {
		return nil, err
	}
	functions := map[string][]declaration{}
	for _, k := range kernels {
		functions[k.compiled.Name] = nil
	}
	for r := data.Reader(); ; {
		entry, err := r.Next()
		if entry == nil {
			return functions, err
		}
		symbol, named := entry.Val(attrLinkageName).(string)
		if !named {
			symbol, _ = entry.Val(dwarf.AttrLinkageName).(string)
		}
		symbol = withSteadyNames(symbol)
		if _, wanted := functions[symbol]; wanted && entry.Tag == dwarf.TagSubprogram && entry.Children {
			if functions[symbol], err = readParameters(data, r); err != nil {
				return nil, err
			}
		}
	}
}

// asPlainELF changes what package elf refuses in a cubin's header: CUDA 12 puts its own version
// there, and the relocations of code that is not yet linked are NVIDIA's. Types need none of those.
func asPlainELF(cubin []byte) []byte {
	var header elf.Header64
	if _, err := binary.Decode(cubin, binary.LittleEndian, &header); err == nil {
		header.Version, header.Type = uint32(elf.EV_CURRENT), uint16(elf.ET_EXEC)
		_, _ = binary.Encode(cubin, binary.LittleEndian, header) // it fitted a moment ago
	}
	return cubin
}

// readParameters passes the children of the function that r has just read.
func readParameters(data *dwarf.Data, r *dwarf.Reader) (params []declaration, err error) {
	for {
		child, err := r.Next()
		if child == nil || child.Tag == 0 {
			return params, err
		}
		r.SkipChildren()
		if child.Tag != dwarf.TagFormalParameter {
			continue
		}
		offset, ok := child.Val(dwarf.AttrType).(dwarf.Offset)
		if !ok {
			return nil, errors.New("a parameter has no type")
		}
		var param declaration
		param.name, _ = child.Val(dwarf.AttrName).(string)
		if param.typ, err = data.Type(offset); err != nil {
			return nil, err
		}
		params = append(params, param)
	}
}
