package cuda

// This file has cooperative launches and clusters. A cached graph's nodes have no attributes, so
// such kernels are never fused. A captured node keeps those that it was launched with.

import (
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/image"
)

const (
	// firstWithClusters is a major compute capability.
	firstWithClusters = 9
	// portableCluster is the most blocks in a cluster that a kernel may have unasked.
	portableCluster = 8

	errInvalidClusterSize cudaffi.Code = 912
)

func volume(size [3]int) int { return size[0] * size[1] * size[2] }

// applyShape turns what the kernel demands of its launches into limits. The driver knows
// of clusters even where the image could not be read.
func (f *function) applyShape(shape image.Shape) (err error) {
	attribute := func(attr cu.FunctionAttribute) (value int) {
		if err == nil && f.gpu.info.Major >= firstWithClusters {
			value, err = f.api.FunctionAttribute(f.handle, attr)
		}
		return value
	}
	if width := attribute(cu.RequiredClusterWidth); width != 0 {
		shape.Cluster = [3]int{width, max(attribute(cu.RequiredClusterWidth+1), 1), max(attribute(cu.RequiredClusterWidth+2), 1)}
	}
	needsCluster := shape.ExplicitCluster || attribute(cu.ClusterSizeMustBeSet) != 0
	if needsCluster || shape.Cluster[0] != 0 {
		f.unfusable.Store(true)
	}
	// Where a grid counts clusters, its sizes mean something else, and are left to the driver.
	if !shape.BlocksAreClusters {
		l := &f.limits
		l.ExactThreads, l.Cluster, l.ClusterBlocks = shape.Threads, shape.Cluster, shape.MaxClusterBlocks
		l.NeedsCluster, l.MustFit = needsCluster, shape.Cluster[0] != 0
	}
	return err
}

func (f *function) With(a driver.Attributes) (driver.Function, error) {
	switch info := &f.gpu.info; {
	case a.Cluster[0] != 0 && info.Major < firstWithClusters:
		return nil, fmt.Errorf("%w: %s has no clusters, which need compute capability %d.0", errors.ErrUnsupported, info.Name, firstWithClusters)
	case a.Cluster[0] == 0:
		a.Cluster = f.limits.Cluster
	}
	form := &function{
		api: f.api, gpu: f.gpu, handle: f.handle, name: f.name, params: f.params, declared: f.declared, limits: f.limits,
		registers: f.registers, staticShared: f.staticShared, attributes: &a,
	}
	form.limits.Cluster, form.limits.MustFit = a.Cluster, true
	form.unfusable.Store(true)
	// The driver sets up a grid's barrier on first use, and may wait for running kernels to do so.
	form.cold.Store(a.Cooperative || f.cold.Load())
	return form, nil
}

func (f *function) Fit(threads [3]int, sharedBytes int) (blocks int, err error) {
	defer f.api.SetCaptureMode(f.api.Relax())
	if f.attributes != nil && f.attributes.Cooperative {
		has, err := f.api.DeviceAttribute(f.gpu.handle, cu.CooperativeLaunch)
		if err != nil {
			return 0, err
		}
		if has == 0 {
			return 0, fmt.Errorf("%w: %s has no cooperative launches", errors.ErrUnsupported, f.gpu.info.Name)
		}
	}
	if f.limits.Cluster[0] != 0 {
		return f.fitClusters(threads, sharedBytes)
	}
	blocks, err = f.api.ActiveBlocks(f.handle, volume(threads), sharedBytes)
	return blocks * f.gpu.size.multiprocessors, err
}

// fitClusters also allows the kernel clusters beyond the portable size, if it needs them.
func (f *function) fitClusters(threads [3]int, sharedBytes int) (blocks int, err error) {
	cluster := f.limits.Cluster
	if volume(cluster) > portableCluster {
		if err := f.api.SetFunctionAttribute(f.handle, cu.NonPortableClusters, 1); err != nil {
			return 0, err
		}
	}
	one := cu.KernelParams{SharedBytes: uint32(sharedBytes)}
	for axis := range 3 {
		one.Blocks[axis], one.Threads[axis] = uint32(cluster[axis]), uint32(threads[axis])
	}
	config := new(cu.LaunchConfig)
	config.Set(&one, false, cluster)
	clusters, err := f.api.ActiveClusters(f.handle, config)
	if errors.Is(err, errInvalidClusterSize) {
		return 0, nil
	}
	return clusters * volume(cluster), err
}

// launchWith enqueues a launch that has attributes.
func (q *queue) launchWith(l *launch) error {
	if q.params.config == nil {
		q.params.config = new(cu.LaunchConfig)
	}
	q.params.config.Set(q.params.of(l), l.fn.attributes.Cooperative, l.fn.attributes.Cluster)
	return q.api.LaunchWith(q.handle, l.fn.handle, q.params.config)
}
