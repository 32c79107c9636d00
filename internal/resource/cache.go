package resource

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// A Cache holds what sessions keep for one stream, such as a library's handle.
type Cache struct {
	mu      sync.Mutex
	entries []cacheEntry // mu
}

type cacheEntry struct {
	key     reflect.Type
	value   any
	destroy func() error
}

// Cached returns the cache's R, made on first use.
func Cached[R any](d *domain.Domain, c *Cache, create func() (R, error), destroy func(R)) (value R, err error) {
	if create == nil {
		return value, domain.ErrNoFunction
	}
	key := reflect.TypeFor[R]()
	if known, ok := c.find(key); ok {
		value, _ = known.(R)
		return value, nil
	}
	if !isOwnType(key) {
		return value, fmt.Errorf("%w: any library might cache a %s, and get this one; define a type of your own, such as: type handle %[2]s",
			driver.ErrInvalid, key)
	}
	if value, err = create(); err != nil {
		return value, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = append(c.entries, cacheEntry{key, value, func() error {
		if destroy == nil {
			return nil
		}
		return d.RunCleanup(func() { destroy(value) })
	}})
	return value, nil
}

// opsPackage defines buffers, which two libraries are as likely to cache as a uintptr.
const opsPackage = "github.com/gpuasync/gpuasync/ops"

// isOwnType reports whether t is, or is made of, a concrete type that the caller can have defined.
func isOwnType(t reflect.Type) bool {
	if t.Name() != "" {
		return t.Kind() != reflect.Interface && !slices.Contains([]string{"", "unsafe", opsPackage}, t.PkgPath())
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Chan:
		return isOwnType(t.Elem())
	case reflect.Map:
		return isOwnType(t.Key()) || isOwnType(t.Elem())
	}
	return false
}

func (c *Cache) find(key reflect.Type) (any, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if e.key == key {
			return e.value, true
		}
	}
	return nil, false
}

// Empty reports whether Destroy has nothing to do.
func (c *Cache) Empty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.entries) == 0
}

// Destroy runs the destructors, newest first.
func (c *Cache) Destroy() error {
	c.mu.Lock()
	entries := c.entries
	c.entries = nil
	c.mu.Unlock()
	var errs []error
	for _, e := range slices.Backward(entries) {
		errs = append(errs, e.destroy())
	}
	return errors.Join(errs...)
}
