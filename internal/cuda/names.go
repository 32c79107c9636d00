package cuda

import (
	"fmt"
	"strings"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/image/cxxname"
)

// kernelNames finds the symbol of a kernel that is asked for by its C++ name.
type kernelNames struct {
	index func() *cxxname.Index
	// instances are the names that the compiler was given, as they were spelt.
	instances map[string]string
	// fromSource says that the module came as CUDA C++.
	fromSource bool
}

func (n *kernelNames) resolve(name string) (symbol string, err error) {
	if symbol, ok := n.instances[name]; ok {
		return symbol, nil
	}
	index := n.index()
	switch found := index.Find(name); {
	case len(found) > 1:
		return "", fmt.Errorf("%w: it is overloaded: ask for one of %s", driver.ErrNotFound, n.describe(found))
	case len(found) == 1:
		return found[0], nil
	}

	err = driver.ErrNotFound
	switch alike := index.Alike(name); {
	case strings.Contains(name, "<"):
		err = fmt.Errorf("%w: a template has only the instances that were compiled: with CUDA C++, add %q to Source.Instances; "+
			`for PTX or a binary, instantiate it with "template __global__ void %[2]s(...);"`, err, name)
		if len(alike) > 0 {
			err = fmt.Errorf("%w; there is %s", err, n.describe(alike))
		}
	case len(alike) > 0:
		err = fmt.Errorf("%w: ask for %s", err, n.describe(alike))
	case n.fromSource:
		err = fmt.Errorf("%w (if it is a template, list it with its arguments in Source.Instances)", err)
	}
	return "", err
}

func (n *kernelNames) describe(symbols []string) string {
	names := make([]string, len(symbols))
	for i, symbol := range symbols {
		names[i] = `"` + n.index().Shortest(symbol) + `"`
	}
	return someOf(names)
}

// someOf lists the first few names.
func someOf(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
