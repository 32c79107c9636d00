// Package torch runs PyTorch models as ops, with no Python at run time.
//
// A model is a package made by torch._inductor.aoti_compile_and_package, in PyTorch 2.10 or
// later. One exported for CUDA runs on a cuda device, and one for the CPU on the cpu device.
// A package is native code, which runs with all the rights of the process: load only one
// that you trust.
//
// It needs Linux, and the libtorch of the PyTorch that made the package. That is found on the
// loader's path or at GPUASYNC_LIBTORCH, which may be the lib folder of a pip or conda install.
//
// PyTorch allocates a model's weights and scratch memory itself, so a device's Stats and
// memory limit do not count them.
package torch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/ops"
)

// ErrNoLibtorch means that libtorch was not found, or does not suit the package.
var ErrNoLibtorch = errors.New("no suitable libtorch")

// A Model is a package that has been loaded on one device. It is safe for concurrent use.
type Model struct {
	name      string
	dev       *devctx.Device
	signature *signature
	// Every Forward reads token, so an op that writes token comes after them all.
	token *ops.Buffer[byte]
	// The end of lifetime, at Close or with the device, calls unload. The device makes that
	// call wait for other goroutines' captures, which freeing GPU memory could ruin.
	lifetime  *graph.Pool
	unloading sync.Once
	unloaded  chan struct{}

	mu        sync.RWMutex // held for reading across a run
	runner    runner       // mu; nil once unloaded
	folder    string       // the unpacked files
	removeErr error        // set before unloaded is closed
}

// A runner runs a model on one kind of device.
type runner interface {
	run(*ops.Session, *call) error
	// close waits for the runs on the device, and frees the model.
	close()
}

// Load unpacks the package at path into a temporary folder, and puts its weights on dev.
//
// A file that is not a sound, compiled package is refused with devctx.ErrInvalid, and so is one
// that would unpack to more than both 256 MiB and 20 times its own size. A package for another
// device or architecture, or with custom operators, is refused with [errors.ErrUnsupported].
func Load(ctx context.Context, dev *devctx.Device, path string) (*Model, error) {
	m := &Model{name: filepath.Base(path), dev: dev, unloaded: make(chan struct{})}
	if err := m.load(ctx, path); err != nil {
		m.token.Free()
		m.lifetime.Close()
		m.unload()
		return nil, fmt.Errorf("load %s: %w", path, err)
	}
	return m, nil
}

func (m *Model) load(ctx context.Context, path string) (err error) {
	if m.token, err = ops.Alloc[byte](m.dev, 1); err != nil {
		return err
	}
	if m.lifetime, err = graph.NewPool(m.dev); err != nil {
		return err
	}
	pkg, err := openArchive(path)
	if err != nil {
		return err
	}
	defer pkg.Close()
	info := m.dev.Info()
	if err := pkg.suits(info); err != nil {
		return err
	}
	if m.signature, err = pkg.signature(); err != nil {
		return err
	}
	lib, err := loadLibtorch()
	if err != nil {
		return err
	}
	if m.folder, err = os.MkdirTemp("", "gpuasync-model-"); err != nil {
		return err
	}
	file, err := pkg.unpack(ctx, m.folder)
	if err != nil {
		return err
	}
	if info.Provider == "cuda" {
		err = m.withRoom(func() (err error) {
			m.runner, err = loadOnGPU(lib, file, m.signature, info.Ordinal)
			return err
		})
	} else {
		m.runner, err = loadOnCPU(lib, file, m.signature)
	}
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return m.lifetime.HoldFunc(m.unload)
}

// withRoom calls try again if it runs out of memory, once the device has given back its spare.
func (m *Model) withRoom(try func() error) error {
	return (*resource.Buffer)(m.token).Store().WithRoom(try)
}

// Close waits for the ops that have been submitted, and frees the model and its unpacked
// files. Later ops fail with ops.ErrFreed. Closing the device also frees the model.
// Close may be called again.
func (m *Model) Close() error {
	if m == nil || m.lifetime == nil {
		return nil
	}
	// This fails only if the model or device has ended, and then no run is left to wait for.
	_, _ = m.token.Fill(0).Named("close "+m.name).Run(context.Background(), m.dev)
	m.token.Free()
	m.lifetime.Close()
	select {
	case <-m.unloaded:
	case <-m.dev.Done(): // a lost device ends nothing until it is closed
		m.unload()
	}
	return m.removeErr
}

// unload may be called again, and then returns once the first call has.
func (m *Model) unload() { m.unloading.Do(m.free) }

func (m *Model) free() {
	defer close(m.unloaded)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.runner != nil {
		m.runner.close()
		m.runner = nil
	}
	m.removeErr = os.RemoveAll(m.folder)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", devctx.ErrInvalid, fmt.Errorf(format, args...))
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %w", errors.ErrUnsupported, fmt.Errorf(format, args...))
}
