package flow

import "github.com/gpuasync/gpuasync/devctx"

// A Mode is where a run's values live.
type Mode string

// The modes.
const (
	// InProcess runs steps with no device.
	InProcess Mode = "in-process"
	// DeviceResident gives every step the backend's device.
	DeviceResident Mode = "device-resident"
)

// A Backend is a run's mode and device. The zero value is OnHost().
type Backend struct {
	resident bool
	dev      *devctx.Device
}

// OnHost is the backend for [InProcess] runs.
func OnHost() Backend { return Backend{} }

// OnDevice is the backend for [DeviceResident] runs on dev.
func OnDevice(dev *devctx.Device) Backend { return Backend{resident: true, dev: dev} }

// Mode is the mode of the backend's runs.
func (b Backend) Mode() Mode {
	if b.resident {
		return DeviceResident
	}
	return InProcess
}

// Device is the device that steps get, and nil for [InProcess].
func (b Backend) Device() *devctx.Device { return b.dev }
