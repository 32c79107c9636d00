package nvrtc

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/internal/image/cxxname"
)

// typesProbe has a template whose symbol spells out the parameters of a function type.
const typesProbe = `

namespace gpuasync {
template <class T, int Size, int Align> struct Sized;
template <bool> struct If {};
template <> struct If<true> { typedef void type; };
template <class T, class = void> struct Shown { typedef T type; };
template <class T> struct Shown<T *, typename If<(__is_class(T) && sizeof(T) > 0)>::type> {
    typedef Sized<T, sizeof(T), alignof(T)> *type;
};
template <class R, class... P> struct Shown<R (*)(P...)> { typedef void *type; };
template <class... P> struct List;
template <class F> struct Params { typedef void type; };
template <class... P> struct Params<void(P...)> { typedef List<typename Shown<P>::type...> type; };
template <class L> __global__ void probe() {}
namespace absent {}
}
using namespace gpuasync::absent;
`

// ParamTypes gives the types of the parameters of the kernels that have these C++ names, which an
// extern "C" symbol does not show. A pointer to a struct T is spelt "gpuasync::Sized<T, size, alignment>*".
// It compiles the program again, and leaves out a kernel that the name does not find.
func (c *Compiler) ParamTypes(compiled Output, kernels []string) map[string][]string {
	j := compiled.job
	var absent strings.Builder
	j.instances = nil
	for _, name := range kernels {
		// An extern "C" kernel may be in any namespace. This is what its name then finds, in place of an error.
		if cxxname.IsIdentifier(name) {
			fmt.Fprintf(&absent, "extern __device__ int %s;\n", name)
			name = "::" + name
		}
		j.instances = append(j.instances, "gpuasync::probe<gpuasync::Params<decltype("+name+")>::type>")
	}
	j.source += strings.Replace(typesProbe, "absent {", "absent {\n"+absent.String(), 1)
	// Stopping at the code for the linker saves most of the time. Debug builds refuse that.
	if !slices.ContainsFunc(j.options, func(o string) bool { return o == "-G" || o == "--device-debug" }) {
		j.options = slices.Concat(j.options, []string{"-dlto"})
	}
	out, _, err := c.run(j)
	if err != nil {
		return nil
	}
	types := map[string][]string{}
	for i, name := range kernels {
		if list, ok := strings.CutPrefix(cxxname.Demangle(out.Symbols[j.instances[i]]).Args, "<gpuasync::List"); ok {
			types[name] = cxxname.Split(strings.TrimSuffix(list, ">"))
		}
	}
	return types
}
