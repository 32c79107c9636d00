package gen

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/gpuasync/gpuasync/internal/image"
	"github.com/gpuasync/gpuasync/internal/image/cxxname"
)

// A binding is everything that the Go file says.
type binding struct {
	Package, Type   string
	Source, PTXFile string
	Notes           []string
	Kernels         []kernel
	Structs         []structType
}

type kernel struct {
	compiled image.Kernel
	// Name finds the kernel in its module.
	Name, Method string
	Params       []param
}

type param struct {
	Name string
	// Type is the scalar's, or the buffer's element's. It is empty for untyped memory.
	Type string
	Kind paramKind
}

type paramKind int

const (
	scalar paramKind = iota
	graphParam
	readBuffer
	writtenBuffer
	signal
)

// The names that the file declares, which are exported if Type is.

func (b *binding) GoType() string     { return b.Type + "Go" }
func (b *binding) SourceFunc() string { return b.Type + "Source" }
func (b *binding) LoadFunc() string   { return b.verb("load") }
func (b *binding) FindFunc() string   { return b.verb("find") }
func (b *binding) PTXVar() string     { return withFirst(unicode.ToLower, b.Type) + "PTX" }

func (b *binding) verb(verb string) string {
	if token.IsExported(b.Type) {
		verb = withFirst(unicode.ToUpper, verb)
	}
	return verb + withFirst(unicode.ToUpper, b.Type)
}

// Field is where the kernel itself is kept.
func (k kernel) Field() string { return k.Method + "Kernel" }

// splitRequest reads an entry of Config.Kernels. method may be empty.
func splitRequest(request string) (method, name string) {
	if method, name, ok := strings.Cut(request, "="); ok && token.IsIdentifier(method) {
		return method, strings.TrimSpace(name)
	}
	return "", strings.TrimSpace(request)
}

// libraryKernel matches the kernels that CUB, Thrust and libcu++ have for their own host code to launch.
var libraryKernel = regexp.MustCompile(`^_ZN(3cub|6thrust|4cuda)`)

// nameKernels names the kernels that get a method, and their methods. requests is Config.Kernels,
// and instances gives the symbols of the templates among them.
func nameKernels(compiled []image.Kernel, requests []string, instances map[string]string) ([]kernel, error) {
	symbols := make([]string, len(compiled))
	for i, k := range compiled {
		symbols[i] = k.Name
	}
	index := cxxname.NewIndex(symbols)
	names := make([]string, len(compiled))
	for i, symbol := range symbols {
		names[i] = index.Shortest(symbol)
	}
	members, requested := memberSet{"Module": true}, map[string]string{} // the latter has methods by symbol
	for _, request := range requests {
		method, name := splitRequest(request)
		symbol := name
		if found := index.Find(name); len(found) == 1 {
			symbol = found[0]
		}
		symbol = cmp.Or(instances[name], symbol)
		if !slices.Contains(symbols, symbol) {
			return nil, fmt.Errorf("-kernel %s is none of the kernels: %s", name, strings.Join(names, "; "))
		}
		if method != "" && members.unique(method) != method {
			return nil, fmt.Errorf("-kernel %s: the Go name %s is taken", request, method)
		}
		requested[symbol] = cmp.Or(method, requested[symbol])
	}

	var kernels []kernel
	for i, k := range compiled {
		method, isRequested := requested[k.Name]
		if !isRequested && libraryKernel.MatchString(k.Name) {
			continue
		}
		if method == "" {
			readable := names[i]
			if readable == k.Name { // the symbol may be mangled, with arguments that cannot be spelt
				readable = cmp.Or(cxxname.Demangle(k.Name).Base, k.Name)
			}
			method = members.unique(exported(readable))
		}
		kernels = append(kernels, kernel{compiled: k, Name: names[i], Method: method})
	}
	return kernels, nil
}

// A memberSet is the names of the fields and methods of the generated type.
type memberSet map[string]bool

// unique takes a method's name and its field's or, if either is taken, those with a number.
func (s memberSet) unique(method string) string {
	k := kernel{Method: method}
	for n := 2; s[k.Method] || s[k.Field()]; n++ {
		k.Method = method + strconv.Itoa(n)
	}
	s[k.Method], s[k.Field()] = true, true
	return k.Method
}

// addKernels maps the kernels' parameters.
func (b *binding) addKernels(kernels []kernel, declared map[string][]declaration, cfg Config) error {
	types := &mapper{
		prefix: b.Type, known: map[*dwarf.StructType]goType{},
		names: nameSet{b.GoType(): true, b.SourceFunc(): true, b.PTXVar(): true},
	}
	for _, k := range kernels {
		if got, want := len(declared[k.compiled.Name]), len(k.compiled.Params); got != want {
			return fmt.Errorf("kernel %s has %d parameters, but %d in a debug build", k.Name, want, got)
		}
		k.Params = types.params(k.compiled, declared[k.compiled.Name])
		b.Kernels = append(b.Kernels, k)
	}
	b.Structs = types.structs
	var errs []error
	for _, name := range cfg.Params {
		errs = append(errs, b.takeAsParam(name))
	}
	for _, name := range cfg.Signals {
		errs = append(errs, b.takeAsSignal(name))
	}
	return errors.Join(errs...)
}

func (m *mapper) params(compiled image.Kernel, declared []declaration) []param {
	names := nameSet{receiver: true, "grid": true, "ops": true}
	params := make([]param, len(declared))
	for i, d := range declared {
		params[i] = m.param(d.typ, int64(compiled.Params[i].Size))
		name := d.name
		if name == "_" || !token.IsIdentifier(name) && !token.IsKeyword(name) {
			name = fmt.Sprint("arg", i)
		}
		params[i].Name = names.unique(name)
	}
	return params
}

// param maps the type of a parameter that has size bytes.
func (m *mapper) param(t dwarf.Type, size int64) param {
	if isReference(t) {
		return param{Kind: writtenBuffer}
	}
	pointee, isPointer := pointeeOf(t)
	if !isPointer {
		value := m.value(t)
		if value.size != size {
			value = bytesOf(size)
		}
		return param{Type: value.code, Kind: scalar}
	}
	p := param{Kind: writtenBuffer}
	if isConst(pointee) {
		p.Kind = readBuffer
	}
	if element := m.value(pointee); element.size > 0 {
		p.Type = element.code
	}
	return p
}

func (b *binding) takeAsParam(name string) error {
	var scalars []string
	for _, k := range b.Kernels {
		for i, p := range k.Params {
			if p.Kind != scalar && p.Kind != graphParam {
				continue
			}
			if scalars = append(scalars, k.Method+"."+p.Name); name == scalars[len(scalars)-1] {
				k.Params[i].Kind = graphParam
				return nil
			}
		}
	}
	return fmt.Errorf("-param %s is none of the scalars: %s", name, strings.Join(scalars, ", "))
}

func (b *binding) takeAsSignal(name string) error {
	var words []string
	for _, k := range b.Kernels {
		for i, p := range k.Params {
			if p.Kind == scalar || p.Kind == graphParam || p.Type != "uint64" {
				continue
			}
			if words = append(words, k.Method+"."+p.Name); name == words[len(words)-1] {
				k.Params[i].Kind = signal
				return nil
			}
		}
	}
	return fmt.Errorf("-signal %s is none of the pointers to unsigned 64-bit words: %s", name, strings.Join(words, ", "))
}

// UsesGraph reports whether the file must import package graph.
func (b *binding) UsesGraph() bool { return b.takes(graphParam) }

// UsesAtomic reports whether the file must import package atomic.
func (b *binding) UsesAtomic() bool { return b.takes(signal) }

func (b *binding) takes(kind paramKind) bool {
	return slices.ContainsFunc(b.Kernels, func(k kernel) bool {
		return slices.ContainsFunc(k.Params, func(p param) bool { return p.Kind == kind })
	})
}
