package faulty

import "github.com/gpuasync/gpuasync/internal/driver"

type capturingDevice struct {
	*device
	capturer driver.Capturer
}

func (d *capturingDevice) BeginCapture() (driver.Capture, error) {
	inner, err := acquire(d.p, "Device.BeginCapture", &d.p.live.Captures, d.capturer.BeginCapture)
	if err != nil {
		return nil, err
	}
	return &capture{queue{d.p, "Capture", inner}, inner}, nil
}

type capture struct {
	queue
	inner driver.Capture
}

func (c *capture) LaunchNode(l driver.Launch) error {
	return c.p.do("Capture.LaunchNode", func() error { return c.inner.LaunchNode(l) })
}

// End leaves the capture live if it fails, for the Abort that must follow.
func (c *capture) End() (driver.Graph, error) {
	inner, err := acquire(c.p, "Capture.End", &c.p.live.Graphs, c.inner.End)
	if err != nil {
		return nil, err
	}
	c.p.count(&c.p.live.Captures, -1)
	return &graph{c.p, inner}, nil
}

func (c *capture) Abort() {
	c.inner.Abort()
	c.p.count(&c.p.live.Captures, -1)
}

type graph struct {
	p     *Provider
	inner driver.Graph
}

func (g *graph) Replay(s driver.Stream, nodes []driver.Launch) error {
	return g.p.do("Graph.Replay", func() error { return g.inner.Replay(unwrapStream(s), nodes) })
}

func (g *graph) Destroy() error {
	return g.p.release("Graph.Destroy", &g.p.live.Graphs, g.inner.Destroy)
}
