package nvrtc

// This file stands in for the standard headers, which NVRTC lacks.

import (
	"embed"
	"strings"
	"sync"
)

//go:embed include
var included embed.FS

// prelude declares what nvcc does without being asked.
const prelude = "nvcc_prelude.h"

// cxxPrefix opens the name under which a C++ header is given to the compiler. Under its own name,
// it would also take the place of the files that libcu++ includes as "limits" or "cstddef".
const cxxPrefix = "gpuasync/"

// fromLibcu lists the C++ headers that device code uses, and that libcu++ has as cuda::std.
const fromLibcu = "array bit complex concepts functional initializer_list iterator limits numbers numeric " +
	"optional ratio span tuple type_traits utility variant"

// standIns has the text of each header, by the name that the compiler is given.
var standIns = sync.OnceValue(func() map[string]string {
	headers := map[string]string{}
	entries, _ := included.ReadDir("include") // embedded, so it cannot fail
	for _, entry := range entries {
		name := entry.Name()
		text, _ := included.ReadFile("include/" + name)
		base, isC := strings.CutSuffix(name, ".h")
		if !isC {
			headers[cxxPrefix+name] = string(text)
			continue
		}
		headers[name] = string(text)
		if name != prelude {
			headers[cxxPrefix+"c"+base] = "#include <" + name + ">\n"
		}
	}
	for name := range strings.FieldsSeq(fromLibcu) {
		headers[cxxPrefix+name] = "#include <cuda/std/" + name + ">\nnamespace std { using namespace ::cuda::std; }\n"
	}
	return headers
})

// standInFor is the name of the stand-in for a standard header, or empty.
func standInFor(header string) string {
	for _, name := range []string{header, cxxPrefix + header} {
		if _, ok := standIns()[name]; ok {
			return name
		}
	}
	return ""
}
