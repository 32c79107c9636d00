package driver

// A Capturer is a Device with native graphs. On any other, the engine replays a
// graph by enqueuing its commands again.
type Capturer interface {
	// BeginCapture starts recording on a private stream. The capture must not
	// disturb, or be disturbed by, calls on other threads.
	BeginCapture() (Capture, error)
}

// A Capture records commands instead of running them. It stays on one thread,
// and ends with exactly one call of End or Abort.
type Capture interface {
	Queue
	// LaunchNode is Launch for a node that replays can change. Such nodes are
	// numbered from 0.
	LaunchNode(Launch) error
	// End makes the graph, which may be empty. If it fails, Abort follows.
	End() (Graph, error)
	// Abort ends the capture if need be, and destroys the private stream.
	Abort()
}

// A Graph is a finished capture, safe for concurrent use.
type Graph interface {
	// Replay enqueues the graph on s. nodes holds the launch to use for each
	// LaunchNode; it differs from the one captured only in scalar arguments.
	Replay(s Stream, nodes []Launch) error
	// Destroy frees the graph and the stream it was captured on.
	Destroy() error
}
