package cuda

// This file gathers what is known of the types of a module's parameters.

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/internal/image/cxxname"
	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

// declareFromSymbols reads the types in mangled symbols.
func (m *module) declareFromSymbols() {
	for symbol, f := range m.functions {
		f.declared = make([]declaration, len(f.params))
		f.declareCxx(cxxname.Split(cxxname.Demangle(symbol).Params))
	}
}

// declareFromCompiler asks for what symbols do not show: the types of extern "C" kernels, and the sizes of structs.
func (m *module) declareFromCompiler(compiler *nvrtc.Compiler, compiled nvrtc.Output) {
	spelt := map[string]string{}
	for name, symbol := range m.names.instances {
		spelt[symbol] = name
	}
	asked := map[string]*function{}
	for symbol, f := range m.functions {
		if !f.hasUnknownPointer() {
			continue
		}
		switch name := m.names.index().Shortest(symbol); {
		case spelt[symbol] != "":
			asked[spelt[symbol]] = f
		case !strings.ContainsAny(name, "<(") && !strings.HasPrefix(name, "_Z"): // other names may not be valid C++
			asked[name] = f
		}
	}
	if len(asked) == 0 {
		return
	}
	for name, types := range compiler.ParamTypes(compiled, slices.Sorted(maps.Keys(asked))) {
		asked[name].declareCxx(types)
	}
}

func (f *function) hasUnknownPointer() bool {
	for i, d := range f.declared {
		if d.text == "" && f.params[i].Size == wordBytes || d.isPointer && d.made == 0 && !d.isUntyped() {
			return true
		}
	}
	return false
}

// declareFromGo reads the kernels' Go forms, which may be nil functions.
func (m *module) declareFromGo(forms map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(forms)) {
		if f, err := m.find(name); err == nil {
			f.declareGo(reflect.TypeOf(forms[name]))
		}
	}
}
