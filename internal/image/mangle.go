package image

import (
	"strconv"
	"strings"
)

// Demangles reports whether symbol is an Itanium-mangled C++ function called
// name, whatever its namespaces and template arguments. name may carry the
// innermost of those namespaces, as in "blas::scale". Kernels are never members
// of a class, so the first template arguments are taken to end the name.
func Demangles(symbol, name string) bool {
	rest, ok := strings.CutPrefix(symbol, "_Z")
	if !ok {
		return false
	}
	rest, nested := strings.CutPrefix(rest, "N")
	qualified := ""
	for {
		// L marks internal linkage.
		part, after, ok := cutIdentifier(strings.TrimPrefix(rest, "L"))
		if !ok {
			break
		}
		qualified, rest = qualified+"::"+part, after
		if !nested {
			break
		}
	}
	if nested {
		rest = strings.TrimPrefix(rest, "E")
	}
	// A variable has no parameter types after its name.
	return rest != "" && strings.HasSuffix(qualified, "::"+name)
}

// cutIdentifier splits off an identifier that is prefixed with its length.
func cutIdentifier(s string) (identifier, rest string, ok bool) {
	rest = strings.TrimLeft(s, "0123456789")
	length, err := strconv.Atoi(s[:len(s)-len(rest)])
	if err != nil || length == 0 || length > len(rest) {
		return "", s, false
	}
	return rest[:length], rest[length:], true
}
