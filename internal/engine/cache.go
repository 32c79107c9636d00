package engine

import (
	"errors"
	"reflect"
	"slices"
	"sync"

	"github.com/gpuasync/gpuasync/internal/promise"
)

// A cache holds what sessions keep for one stream, such as a library's handle.
type cache struct {
	mu      sync.Mutex
	entries []cacheEntry // mu
}

type cacheEntry struct {
	key     reflect.Type
	value   any
	destroy func()
}

// Cached returns the stream's R, made on first use.
func Cached[R any](s *Session, create func() (R, error), destroy func(R)) (value R, err error) {
	if err := s.Check(); err != nil {
		return value, err
	}
	if create == nil {
		return value, errNoFunction
	}
	key := reflect.TypeFor[R]()
	if known, ok := s.cache.find(key); ok {
		value, _ = known.(R)
		return value, nil
	}
	if value, err = create(); err != nil {
		return value, err
	}
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	s.cache.entries = append(s.cache.entries, cacheEntry{key, value, func() {
		if destroy != nil {
			destroy(value)
		}
	}})
	return value, nil
}

func (c *cache) find(key reflect.Type) (any, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if e.key == key {
			return e.value, true
		}
	}
	return nil, false
}

// destroy runs the destructors, newest first.
func (c *cache) destroy() error {
	c.mu.Lock()
	entries := c.entries
	c.entries = nil
	c.mu.Unlock()
	var errs []error
	for _, e := range slices.Backward(entries) {
		errs = append(errs, promise.Guard(func() error { e.destroy(); return nil }))
	}
	return errors.Join(errs...)
}
