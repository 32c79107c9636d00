package admit

import (
	"time"

	"github.com/gpuasync/gpuasync/internal/estimate"
)

// A Class says how an op waits, and what it competes for.
type Class uint8

// The classes.
const (
	// Brief ops take microseconds. They go in batches that share one completion, and run side by side.
	Brief Class = iota
	// Narrow ops keep a lane busy, but leave most of the device free.
	Narrow
	// Wide ops keep a lane busy, and delay the ops on other lanes too.
	Wide
	classes
)

// A Need is what is known of an op before it runs.
type Need struct {
	estimate.Forecast
	// Bytes is how much it copies between the host and the device.
	Bytes int
	// Short is the user's word that the op is brief, and Signal says that a kernel of it takes a signal.
	Short, Signal bool
	// Abreast is how many such ops can run at once, if they are brief and small.
	Abreast int64
}

// A Cost is an op's class and price. Times are in nanoseconds.
type Cost struct {
	// Takes is how long the op keeps its lane busy, copies included.
	Takes int64
	// DeviceTime is the op's time multiplied by its part of the device, or 0 for a Narrow op.
	DeviceTime int64
	// Bytes is what the op copies, or 0 if that is too little to hold up other copies.
	Bytes int64
	// Fraction is the op's part of the device.
	Fraction float32
	Class    Class
	// Endless says that the op may be waiting for the host, and so for any time.
	Endless bool
}

const (
	// An op is Brief if it takes less than briefTime, and a batch of 64 such ops keeps the whole
	// device busy for only a few milliseconds.
	briefTime, briefDevice = int64(500 * time.Microsecond), int64(50 * time.Microsecond)
	// quickTime is about the trip to the device and back, which the time of every op includes.
	quickTime = int64(25 * time.Microsecond)
	// leastDevice is about the host's time to send an op, which bounds the ops that do nothing.
	leastDevice = 250
	// MostAbreast is how many kernels a GPU runs at once, however small they are.
	MostAbreast = 128
	// An op is Wide if it takes more than wideFraction of the device.
	wideFraction = 1.0 / 8
	// bytesPerNanosecond prices a copy, on the host and the bus together.
	bytesPerNanosecond = 10
)

// CopyTime is the price of copying between the host and the device.
func CopyTime(bytes int64) int64 { return bytes / bytesPerNanosecond }

// Price works out an op's class, once for all who need it.
func Price(n Need) Cost {
	copying := CopyTime(int64(n.Bytes))
	if n.Short && !n.Trusted {
		n.Mean = min(n.Mean, briefDevice/4)
	}
	c := Cost{Takes: n.Mean + copying, Fraction: float32(n.Fraction), Endless: n.Signal}
	c.DeviceTime = int64(float64(n.Mean) * max(n.Fraction, 1.0/MostAbreast))
	learnedBrief := n.Trusted && n.Mean+n.Spread < briefTime && c.DeviceTime+copying < briefDevice
	switch {
	case !n.Signal && (n.Short || learnedBrief):
		c.DeviceTime = max(max(c.DeviceTime, n.Mean/n.Abreast)+copying, leastDevice)
		return c
	case n.Fraction > wideFraction:
		c.Class = Wide
	default:
		c.Class, c.DeviceTime = Narrow, 0
	}
	if copying >= briefDevice {
		c.Bytes = int64(n.Bytes)
	}
	return c
}

// Quick reports whether the op takes little more than one that does nothing.
func (c *Cost) Quick() bool { return c.Takes < quickTime }

// Saturates reports whether other kernels must wait for the op's.
func (c *Cost) Saturates() bool { return c.Class == Wide && c.Fraction > 0.5 }
