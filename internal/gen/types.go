package gen

import (
	"cmp"
	"debug/dwarf"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/internal/image/cxxname"
)

// A goType is a Go type with the same bytes as a C++ type.
type goType struct {
	code        string
	size, align int64
}

// A structType is a struct to declare.
type structType struct{ Name, CName, Body string }

// A mapper turns C++ types into Go's, and collects the structs that those need.
type mapper struct {
	// prefix opens the name of each struct, and names holds what the package declares.
	prefix  string
	names   nameSet
	structs []structType
	known   map[*dwarf.StructType]goType
}

// plain strips typedefs and qualifiers. alias is the innermost typedef's name.
func plain(t dwarf.Type) (bare dwarf.Type, alias string) {
	for {
		switch wrapper := t.(type) {
		case *dwarf.QualType:
			t = wrapper.Type
		case *dwarf.TypedefType:
			t, alias = wrapper.Type, wrapper.Name
		default:
			return t, alias
		}
	}
}

func isConst(t dwarf.Type) bool {
	switch t := t.(type) {
	case *dwarf.QualType:
		return t.Qual == "const" || isConst(t.Type)
	case *dwarf.TypedefType:
		return isConst(t.Type)
	case *dwarf.ArrayType:
		return isConst(t.Type)
	}
	return false
}

// pointeeOf is what a pointer to data points to.
func pointeeOf(t dwarf.Type) (_ dwarf.Type, isPointer bool) {
	bare, _ := plain(t)
	pointer, ok := bare.(*dwarf.PtrType)
	if !ok {
		return nil, false
	}
	bare, _ = plain(pointer.Type)
	_, isFunction := bare.(*dwarf.FuncType)
	return pointer.Type, !isFunction
}

func isReference(t dwarf.Type) bool {
	bare, _ := plain(t)
	other, ok := bare.(*dwarf.UnsupportedType)
	return ok && (other.Tag == dwarf.TagReferenceType || other.Tag == dwarf.TagRvalueReferenceType)
}

// value maps a type that is passed, or held in a buffer, as its bytes. The size is 0 for void, and
// for a type that is not defined.
func (m *mapper) value(t dwarf.Type) goType {
	bare, alias := plain(t)
	switch t := bare.(type) {
	case *dwarf.BoolType:
		return goType{"bool", 1, 1}
	case *dwarf.IntType, *dwarf.CharType:
		return number("int", t, 1, 2, 4, 8)
	case *dwarf.UintType, *dwarf.UcharType:
		return number("uint", t, 1, 2, 4, 8)
	case *dwarf.FloatType:
		return number("float", t, 4, 8)
	case *dwarf.EnumType:
		return number(enumKind(t), t, 1, 2, 4, 8)
	case *dwarf.ArrayType:
		return arrayOf(max(t.Count, 0), m.value(t.Type))
	case *dwarf.StructType:
		return m.aggregate(t, alias)
	case *dwarf.PtrType:
		return address
	}
	if isReference(bare) {
		return address
	}
	return bytesOf(bare.Size())
}

// address is a pointer that is kept in memory.
var address = goType{"uint64", 8, 8}

// bytesOf stands for a type that Go has no way to spell.
func bytesOf(size int64) goType { return arrayOf(max(size, 0), goType{"byte", 1, 1}) }

func number(kind string, t dwarf.Type, sizes ...int64) goType {
	if !slices.Contains(sizes, t.Size()) {
		return bytesOf(t.Size())
	}
	return goType{fmt.Sprint(kind, 8*t.Size()), t.Size(), t.Size()}
}

// enumKind goes by the values, as the debug information has no underlying type.
func enumKind(t *dwarf.EnumType) string {
	negative := slices.ContainsFunc(t.Val, func(v *dwarf.EnumValue) bool { return v.Val < 0 })
	large := slices.ContainsFunc(t.Val, func(v *dwarf.EnumValue) bool { return v.Val > math.MaxInt32 })
	if negative || t.Size() == 4 && !large {
		return "int"
	}
	return "uint"
}

func arrayOf(count int64, element goType) goType {
	return goType{fmt.Sprintf("[%d]%s", count, element.code), count * element.size, element.align}
}

var (
	halves = map[string]string{"__half": "ops.Float16", "__nv_bfloat16": "ops.BFloat16"}
	vector = regexp.MustCompile(`^((u?(char|short|int|long|longlong)|float|double)[1-4](_16a|_32a)?|__half2|__nv_bfloat162)$`)
)

// nameOf is a struct's name without its namespaces, or empty if it has none.
func nameOf(t *dwarf.StructType) string {
	name := withSteadyNames(t.StructName)
	// The compiler mangles the name of a struct that has none and, in CUDA 12.0, of any in a namespace.
	if strings.HasPrefix(name, "_Z") {
		read := cxxname.Demangle(name + "v") // as if it were a function's
		name = read.Base[strings.LastIndex(read.Base, ":")+1:] + read.Args
	}
	return strings.ReplaceAll(name, "__nv_bool", "bool")
}

func (m *mapper) aggregate(t *dwarf.StructType, alias string) goType {
	if known, ok := m.known[t]; ok {
		return known
	}
	cName := cmp.Or(nameOf(t), alias)
	switch {
	case t.Incomplete || t.Size() <= 0:
		return bytesOf(0)
	case halves[cName] != "":
		return goType{halves[cName], 2, 2}
	case vector.MatchString(cName) && len(t.Field) > 0:
		if array := arrayOf(int64(len(t.Field)), m.value(t.Field[0].Type)); array.size == t.Size() {
			return array
		}
	}
	result, ok := m.fields(t)
	if !ok {
		result = bytesOf(t.Size())
	}
	if cName != "" {
		name := m.names.unique(m.prefix + exported(cName))
		m.structs = append(m.structs, structType{Name: name, CName: cName, Body: result.code})
		result.code = name
	}
	m.known[t] = result
	return result
}

// fields spells out a struct, with padding wherever Go would not put it unasked. Go cannot spell
// a union, a bit-field, or fields that are packed more tightly than their alignment.
func (m *mapper) fields(t *dwarf.StructType) (_ goType, ok bool) {
	if t.Kind == "union" {
		return goType{}, false
	}
	var body strings.Builder
	var end, align int64 = 0, 1
	pad := func(to, natural int64) {
		if (end+natural-1)/natural*natural < to {
			fmt.Fprintf(&body, "_ [%d]byte\n", to-end)
		}
	}
	names := nameSet{}
	for _, field := range t.Field {
		name := field.Name
		bare, _ := plain(field.Type)
		// The compiler lists a base class as a field.
		if base, ok := bare.(*dwarf.StructType); ok && strings.HasPrefix(name, "__b_") {
			if len(base.Field) == 0 {
				continue
			}
			name = base.StructName
		}
		typ := m.value(field.Type)
		if typ.size == 0 { // Go would pad a struct that ends in such a field
			continue
		}
		if field.BitSize != 0 || field.ByteOffset < end || field.ByteOffset%typ.align != 0 || t.Size()%typ.align != 0 {
			return goType{}, false
		}
		pad(field.ByteOffset, typ.align)
		fmt.Fprintf(&body, "%s %s\n", names.unique(exported(name)), typ.code)
		end, align = field.ByteOffset+typ.size, max(align, typ.align)
	}
	pad(t.Size(), align)
	return goType{"struct {\n" + body.String() + "}", t.Size(), align}, end <= t.Size()
}
