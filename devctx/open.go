package devctx

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/cpu"
	"github.com/gpuasync/gpuasync/internal/cuda"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/engine"
)

func init() {
	driver.Register("cuda", cuda.Provider{})
	driver.Register("cpu", cpu.Provider{})
}

// byPreference lists the providers: cuda first and cpu last.
func byPreference() []string {
	others := slices.DeleteFunc(driver.Names(), func(name string) bool { return name == "cuda" || name == "cpu" })
	return slices.Concat([]string{"cuda"}, others, []string{"cpu"})
}

// List describes the devices that can be opened, in the order "auto" prefers. The
// error says why a provider has none; the list is valid all the same.
func List() ([]Info, error) {
	var all, software []Info
	var errs []error
	for _, name := range byPreference() {
		provider, _ := driver.Lookup(name)
		infos, err := provider.List()
		errs = append(errs, wrap(name, err))
		for _, info := range infos {
			if info.Software {
				software = append(software, infoOf(info))
			} else {
				all = append(all, infoOf(info))
			}
		}
	}
	return append(all, software...), errors.Join(errs...)
}

// Open opens a device by name: "cuda", "cpu" or "webgpu", with an optional
// ordinal as in "cuda:1". A named device never falls back to another.
//
// "auto" opens the device that GPUASYNC_DEVICE names. Without that it takes the first of cuda and
// webgpu (if its package is imported) that has a GPU, or else cpu, and [Info.Reason] says why.
// A GPU that is there but cannot be used, as with a broken driver, is an error.
func Open(name string, options ...Option) (*Device, error) {
	cfg, err := engine.Configure(options)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", name, err)
	}
	cfg.Reason = "opened by name"
	if name != "auto" {
		return open(name, cfg)
	}
	if name := os.Getenv("GPUASYNC_DEVICE"); name != "" && name != "auto" {
		cfg.Reason = "GPUASYNC_DEVICE names it"
		d, err := open(name, cfg)
		return d, wrap("GPUASYNC_DEVICE", err)
	}

	cfg.Reason = "the first choice of auto"
	var passedOver []string
	for _, name := range byPreference() {
		absence := noGPU(name)
		if absence == nil {
			return open(name, cfg)
		}
		passedOver = append(passedOver, wrap("open "+name, absence).Error())
		cfg.Reason = strings.Join(passedOver, "; ")
	}
	return nil, fmt.Errorf("open auto: %w: %s", ErrUnavailable, cfg.Reason)
}

// noGPU says why auto passes over a provider. It is nil for one that has a device, and for a CUDA
// driver that is broken or badly set, so that opening it reports the fault.
func noGPU(name string) error {
	provider, _ := driver.Lookup(name)
	infos, err := provider.List()
	notInstalled := errors.Is(err, os.ErrNotExist) && os.Getenv("GPUASYNC_LIBCUDA") == ""
	switch {
	case len(infos) > 0 && infos[0].Software:
		return fmt.Errorf("%s only imitates a GPU", infos[0].Name)
	case name == "cuda" && !notInstalled && !errors.Is(err, cudaffi.ErrNoDevice):
		return nil
	}
	return err
}

func open(name string, cfg engine.Config) (*Device, error) {
	provider, ordinal, err := parseName(name)
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", name, err)
	}
	d, err := engine.Open(provider, ordinal, cfg)
	return (*Device)(d), wrap("open "+name, err)
}

func parseName(name string) (provider driver.Provider, ordinal int, err error) {
	kind, number, hasNumber := strings.Cut(name, ":")
	if hasNumber {
		if ordinal, err = strconv.Atoi(number); err != nil || ordinal < 0 {
			return nil, 0, fmt.Errorf("%w: the ordinal must be a number from 0, as in %s:0", ErrInvalid, kind)
		}
	}
	provider, ok := driver.Lookup(kind)
	switch {
	case ok:
		return provider, ordinal, nil
	case kind == "auto":
		return nil, 0, fmt.Errorf("%w: auto takes no ordinal; name a provider, as in cuda:%d", ErrInvalid, ordinal)
	case kind == "webgpu":
		return nil, 0, fmt.Errorf(`%w: import _ "github.com/gpuasync/gpuasync/webgpu" to add it`, ErrUnavailable)
	}
	return nil, 0, fmt.Errorf("%w: no such provider; use auto, %s", ErrInvalid, strings.Join(byPreference(), ", "))
}
