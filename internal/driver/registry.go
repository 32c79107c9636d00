package driver

import (
	"maps"
	"slices"
	"sync"
)

var registry struct {
	sync.Mutex
	providers map[string]Provider
}

// Register makes a provider available under name.
func Register(name string, p Provider) {
	registry.Lock()
	defer registry.Unlock()
	if registry.providers == nil {
		registry.providers = map[string]Provider{}
	}
	registry.providers[name] = p
}

// Lookup finds a registered provider.
func Lookup(name string) (Provider, bool) {
	registry.Lock()
	defer registry.Unlock()
	p, ok := registry.providers[name]
	return p, ok
}

// Names lists the registered providers, sorted.
func Names() []string {
	registry.Lock()
	defer registry.Unlock()
	return slices.Sorted(maps.Keys(registry.providers))
}
