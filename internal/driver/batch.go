package driver

// A Command is a launch if it has one, else a fill if it has a pattern, else a copy.
// Its fields are the arguments of the Queue method of that name.
type Command struct {
	Launch   Launch
	Dst, Src Span
	Pattern  []byte
}

// Enqueue gives the command to q.
func (c *Command) Enqueue(q Queue) error {
	switch {
	case c.Launch != nil:
		return q.Launch(c.Launch)
	case c.Pattern != nil:
		return q.Fill(c.Dst, c.Pattern)
	}
	return q.Copy(c.Dst, c.Src)
}

// Work is the commands of one op, or of a piece of one.
type Work struct {
	Commands []Command
	// Seq is what the counter must reach once the commands have ended, even if some
	// failed. It is 0 for a piece that more of its op will follow.
	Seq uint64
	// Brief says that the work takes only microseconds, and may share one signal with the Brief
	// works beside it. Any other must be signalled without waiting for later works.
	Brief bool
	// Quick says that a Brief work's kernels take about as little time as it takes to start them.
	Quick bool
	// Follows says that the work must not start before the earlier ones have ended.
	Follows bool

	// Issue sets the rest.

	// Done is how many of the commands are on the stream.
	Done int
	// Err is why Commands[Done] failed or, if all are done, why the signal did.
	Err error
	// Unsignalled says that no signal stands for the work.
	Unsignalled bool
	// Fused says that launches of the work went to the driver in a graph.
	Fused bool
}

// Left is the commands still to be issued.
func (w *Work) Left() []Command {
	if w.Err != nil {
		return nil
	}
	return w.Commands[w.Done:]
}

// A Batch is works for one stream. A failure in one does not stop the others.
type Batch struct {
	Works []*Work
	Conditions
}

// Blocking says whether a call may keep its caller waiting for the device or for room.
type Blocking bool

// The two kinds of call.
const (
	NonBlocking Blocking = false
	MayBlock    Blocking = true
)

// Conditions are what a stream must know of its caller and of the device, to choose how to issue.
type Conditions struct {
	Blocking Blocking
	// Idle says that the stream has nothing else to run, so starting soon beats issuing cheaply.
	Idle bool
	// Crowded says that long work fills the device, so a kernel of the provider's own would have to wait.
	Crowded bool
	// Lengthy says that a kernel may run for long yet. A call that waits for running kernels, and
	// holds up other streams meanwhile, must then be done without if it can.
	Lengthy bool
}

// NextGroup is the works from the head of the batch that share a signal.
func (b *Batch) NextGroup() []*Work {
	n := 1
	for b.Works[0].Brief && n < len(b.Works) && b.Works[n].Brief {
		n++
	}
	return b.Works[:n]
}

// SignalGroup ends the batch's next group with its signal, and takes the group off the batch.
func (b *Batch) SignalGroup(signal func(seq uint64) error) {
	group := b.NextGroup()
	b.Works = b.Works[len(group):]
	seq := group[len(group)-1].Seq
	if seq == 0 {
		return
	}
	if err := signal(seq); err != nil {
		for _, w := range group {
			if w.Unsignalled = true; w.Err == nil {
				w.Err = err
			}
		}
	}
}

// IssueSingly is Stream.Issue for a stream that never blocks, and has no cheaper way
// than one command at a time.
func (b *Batch) IssueSingly(q Queue, signal func(seq uint64) error) {
	for len(b.Works) > 0 {
		for _, w := range b.NextGroup() {
			for len(w.Left()) > 0 {
				if w.Err = w.Commands[w.Done].Enqueue(q); w.Err == nil {
					w.Done++
				}
			}
		}
		b.SignalGroup(signal)
	}
}

// BatchLimits is how much is worth giving to one call of Issue. A single op may exceed it.
type BatchLimits struct {
	Commands, Launches int
	// Signals bounds the works that are not Brief. It is small, as the first work's
	// submitter cannot return before the last is issued.
	Signals int
	// Queue is how many commands the stream takes at once. Past that, issuing may take any time.
	Queue int
	// BranchLaunches is the most launches of a Brief work that runs side by side with the independent
	// works of its batch. It is 0 if a batch runs its works in turn.
	BranchLaunches int
}

// PlainLimits suits a stream with no cheaper way than one command at a time.
var PlainLimits = BatchLimits{Commands: 256, Launches: 64, Signals: 8, Queue: 1024}
