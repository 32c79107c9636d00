package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/internal/staging"
)

// A Plan is an op laid out flat, with what a submission needs to know of it.
type Plan struct {
	Root *Node
	// Steps and Commands go side by side. A command is zero for a custom step, and for
	// a transfer until it has its staging.
	Steps     []Step
	Commands  []driver.Command
	Transfers []staging.Transfer
	// Uses has one entry for each handle, and Hosts one for each host buffer among them.
	Uses  []resource.Use
	Hosts []*resource.Resource
	// After is the futures that the op comes after, and Awaited the places of those among them
	// that the device is to wait for, which the engine finds.
	After   []promise.Untyped
	Awaited []order.Point
	// Peers is the other devices whose memory Uses has, each once.
	Peers []*resource.Store
	Summary

	peerUses []resource.Use
	using    []resource.Access // what was given to Using
	leaves   []leaf
	starts   []start
	pending  []frame
	index    map[resource.Use]int // of Uses, keyed without Write, once there are many
}

// A Summary is the totals of a plan.
type Summary struct {
	// Cost is in driver commands, the signal included.
	Cost                 int
	Launches, Customs    int
	Uploaded, Downloaded int
	// Kind is the sum of the steps' kinds, and kinds how many steps have one.
	Kind  uint64
	kinds int
	// Effects: it has memory, a signal or a custom step, so other ops may come to wait for it.
	Effects bool
	// Parts: it uses a part of a split buffer.
	Parts bool
	// Short: it has launches of short kernels, and nothing else but small copies and fills.
	Short  bool
	Urgent bool
	// Signal: it uses a signal, and so may wait for the host.
	Signal bool
	// Across: starting it waits for another device.
	Across bool
	// rereads: it has an upload after a download.
	rereads bool
	// UserCode: enqueuing it may call the user's function.
	UserCode bool
	// Delivers: ending it takes more than the reactor may do.
	Delivers bool
}

// A Step is a launch, a fill or a copy, unless it is custom or a transfer.
type Step struct {
	node *Node
	// Custom is set if the step enqueues itself.
	Custom *Custom
	// Transfer and Output are indexes, or None.
	Transfer, Output int32
	position         int32  // among the leaves
	kind             uint64 // or 0
}

// None is an absent index.
const None = -1

// Params is how to bind the step again, if it is a launch with params.
func (s *Step) Params() *Rebinding {
	if l, ok := s.node.body.(*launch); ok && l.more != nil {
		return l.more.params
	}
	return nil
}

// A start is a step that has an output.
type start struct {
	node               *Node
	position, transfer int32
	kept               bool // it is part of the result
}

// Retain takes a reference for each use, or for none.
func (p *Plan) Retain() error {
	for i, u := range p.Uses {
		if err := u.Retain(); err != nil {
			for _, taken := range p.Uses[:i] {
				taken.Res.Release()
			}
			return p.inUse(i, err)
		}
	}
	return nil
}

// Start appends the outputs of the steps, as far as they can be made.
func (p *Plan) Start(ctx context.Context, s *resource.Store, blocking driver.Blocking, outputs []Output) ([]Output, error) {
	for _, st := range p.starts {
		var out Output
		if c, ok := st.node.body.(*custom); ok {
			var err error
			if out, err = c.Start(ctx, s, blocking); err != nil {
				return outputs, inLeaf(p.Root, st.node, st.position, err)
			}
		} else {
			out = st.node.body.(freshDownload).newSlice()
		}
		if outputs = append(outputs, out); st.transfer != None {
			p.Transfers[st.transfer].Late = out.(SliceOutput)
		}
	}
	return outputs, nil
}

// Kept reports whether output i is part of the op's result.
func (p *Plan) Kept(i int) bool { return i < len(p.starts) && p.starts[i].kept }

// Prepend puts a custom step that has no output before the others.
func (p *Plan) Prepend(c *Custom) {
	p.Steps = slices.Insert(p.Steps, 0, Step{node: p.Root, Custom: c, Transfer: None, Output: None})
	p.Commands = slices.Insert(p.Commands, 0, driver.Command{})
}

// Append is Prepend for after the others.
func (p *Plan) Append(c *Custom) {
	p.Steps = append(p.Steps, Step{node: p.Root, Custom: c, Transfer: None, Output: None})
	p.Commands = append(p.Commands, driver.Command{})
}

var zeroByte = []byte{0}

// ZeroFirst puts a fill of each buffer with zeros before the steps, unless the op begins by
// overwriting all of it. It appends to first the buffer that each of the leading steps
// initialises, or nil for one that initialises none.
func (p *Plan) ZeroFirst(buffers, first []*resource.Resource) (_ []*resource.Resource, added int) {
	buffers = distinct(buffers)
	var overwritten [4]*resource.Resource
	for i := range min(len(overwritten), len(p.Commands)) {
		c := &p.Commands[i]
		// A source in device memory may be one of the buffers.
		if c.Dst.Len == 0 || (c.Pattern == nil && !c.Src.Mem.Pinned) {
			break
		}
		if j := slices.IndexFunc(buffers, func(res *resource.Resource) bool { return res.Whole() == c.Dst }); j >= 0 {
			overwritten[i] = buffers[j]
			buffers = slices.Delete(buffers, j, j+1)
		}
	}

	p.Steps = slices.Grow(p.Steps, len(buffers))[:len(p.Steps)+len(buffers)]
	p.Commands = slices.Grow(p.Commands, len(buffers))[:len(p.Steps)]
	copy(p.Steps[len(buffers):], p.Steps)
	copy(p.Commands[len(buffers):], p.Commands)
	for i, res := range buffers {
		p.Steps[i] = Step{node: p.Root, Transfer: None, Output: None}
		p.Commands[i] = driver.Command{Dst: res.Whole(), Pattern: zeroByte}
	}
	return append(append(first, buffers...), overwritten[:]...), len(buffers)
}

func distinct(resources []*resource.Resource) []*resource.Resource {
	slices.SortFunc(resources, func(a, b *resource.Resource) int { return cmp.Compare(a.ID(), b.ID()) })
	return slices.Compact(resources)
}

// Uncapturable says which step a graph cannot hold and why, or is nil.
func (p *Plan) Uncapturable() error {
	refuse := func(n *Node, why string) error {
		return fmt.Errorf("%s %w: %s", stepName(n), driver.ErrNotCapturable, why)
	}
	if len(p.After) > 0 {
		return fmt.Errorf("a wait for a future %w: call After on the replay instead", driver.ErrNotCapturable)
	}
	for _, st := range p.starts {
		if c, ok := st.node.body.(*custom); ok && c.Uncapturable != "" {
			return refuse(st.node, c.Uncapturable)
		}
	}
	for _, s := range p.Steps {
		if s.Transfer != None {
			return refuse(s.node, "it copies a Go slice; copy from or to a HostBuffer instead")
		}
	}
	return nil
}

func stepName(n *Node) string {
	name, _ := n.ownName()
	return name
}

// Reset empties the plan, and keeps its memory.
func (p *Plan) Reset() {
	// Clearing a map takes as long as its largest size.
	if len(p.index) > 1024 {
		p.index = nil
	}
	clear(p.index)
	p.Steps, p.Commands, p.Transfers = emptied(p.Steps), emptied(p.Commands), emptied(p.Transfers)
	p.Uses, p.Hosts, p.starts, p.pending = emptied(p.Uses), emptied(p.Hosts), emptied(p.starts), emptied(p.pending)
	p.After, p.Awaited, p.leaves = emptied(p.After), emptied(p.Awaited), emptied(p.leaves)
	p.Root, p.Summary, p.Peers, p.peerUses, p.using = nil, Summary{}, nil, nil, emptied(p.using)
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}
