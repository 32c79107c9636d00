package plan

import (
	"fmt"
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/internal/staging"
)

// shortBytes is the most that a copy or fill may move and still be as quick as a short kernel.
const shortBytes = 64 << 10

// A frame is a composite whose parts are being laid out.
type frame struct {
	*composite
	next int
	kept bool
}

// Lay fills an empty plan from the op at root, and refuses one that s's device cannot run.
func (p *Plan) Lay(root *Node, s *resource.Store) error {
	if root == nil {
		return errZeroOp
	}
	p.Root, p.Cost, p.Short = root, 1, true
	for n, kept := root, true; n != nil; {
		if c := n.composite(); c != nil {
			if i := slices.Index(c.parts, nil); i >= 0 {
				return fmt.Errorf("part %d: %w", i, errZeroOp)
			}
			if more, ok := n.body.(*constrained); ok {
				if err := p.addConstraints(more, s); err != nil {
					return err
				}
			}
			p.Urgent = p.Urgent || c.urgent
			p.pending = append(p.pending, frame{composite: c, kept: kept})
		} else if err := p.addLeaf(n, kept, s); err != nil {
			return err
		}
		n, kept = p.nextPart()
	}
	p.Short = p.Short && p.Launches > 0
	p.addPeers()
	p.Hosts = distinct(p.Hosts)
	if p.rereads {
		return staging.CheckOrder(p.Transfers)
	}
	return nil
}

func (p *Plan) nextPart() (_ *Node, kept bool) {
	for ; len(p.pending) > 0; p.pending = p.pending[:len(p.pending)-1] {
		f := &p.pending[len(p.pending)-1]
		if f.next < len(f.parts) {
			f.next++
			return f.parts[f.next-1], f.kept && (f.keeps == keepAll || f.keeps == keepLast && f.next == len(f.parts))
		}
		*f = frame{}
	}
	return nil, false
}

func (p *Plan) addLeaf(n *Node, kept bool, s *resource.Store) error {
	position, firstUse := int32(len(p.leaves)), len(p.Uses)
	err := p.add(n, position, kept, s)
	if c, ok := n.body.(*custom); !ok || !c.Unlisted {
		p.leaves = append(p.leaves, leaf{n, firstUse, len(p.Uses)})
	}
	if err != nil {
		return inLeaf(p.Root, n, position, err)
	}
	return nil
}

func (p *Plan) add(n *Node, position int32, kept bool, s *resource.Store) error {
	known := len(p.Uses)
	step := Step{node: n, position: position, Transfer: None, Output: None}
	switch b := n.body.(type) {
	case *launch:
		p.addLaunch(step, b)
	case *upload:
		p.addTransfer(step, b.buffer, true, b.host)
	case *download:
		p.addTransfer(step, b.buffer, false, b.host)
	case *copying:
		p.addCopy(step, b)
	case *fill:
		p.use(b.buffer.Use(true))
		p.addCommand(step, driver.Command{Dst: b.buffer.Span(), Pattern: b.pattern}, b.commands(), fillKind)
	case *custom:
		if err := s.Domain.Require(b.Needs, b.NeedsFor); err != nil {
			return err
		}
		p.addCustom(step, &b.Custom, kept)
	case *refusal:
		return b.err
	case freshDownload:
		p.starts = append(p.starts, start{n, position, p.addTransfer(step, b.source(), false, nil), kept})
		p.Delivers = true
	}
	for _, u := range p.Uses[known:] {
		if u.Res.Store() != s {
			return u.Res.ForeignTo(s)
		}
	}
	return nil
}

func (p *Plan) addLaunch(step Step, l *launch) {
	p.use(l.kernel.Use())
	for _, u := range l.kernel.VariableUses() {
		p.use(u)
	}
	for i, b := range l.buffers[:l.count] {
		p.use(b.Use(l.written>>i&1 != 0))
	}
	if l.more != nil {
		for _, a := range l.more.buffers {
			p.use(a.Buffer().Use(!a.ReadOnly()))
		}
	}
	p.Steps, p.Commands = append(p.Steps, step), append(p.Commands, driver.Command{Launch: l.bound})
	p.Cost += l.kernel.Commands()
	p.Launches++
	p.addKind(l.kind)
	p.Short = p.Short && l.kernel.IsShort()
}

// addCommand adds a copy or a fill, unless it has no bytes.
func (p *Plan) addCommand(step Step, c driver.Command, cost int, kind uint64) {
	p.Short = p.Short && c.Dst.Len <= shortBytes
	if c.Dst.Len > 0 {
		p.Steps, p.Commands = append(p.Steps, step), append(p.Commands, c)
		p.Cost += cost
	}
	// A small one takes no time to speak of, whatever its size.
	if c.Dst.Len > shortBytes && (c.Pattern != nil || c.Dst.Mem.Pinned == c.Src.Mem.Pinned) {
		p.addKind(kindOf(kind, c.Dst.Len))
	}
}

func (p *Plan) addCopy(step Step, c *copying) {
	p.use(c.dst.Use(true))
	p.use(c.src.Use(false))
	dst, src := c.dst.Span(), c.src.Span()
	p.addCommand(step, driver.Command{Dst: dst, Src: src}, 1, copyKind)
	uploaded, downloaded := Crossing(dst, src, dst.Len)
	p.Uploaded, p.Downloaded = p.Uploaded+uploaded, p.Downloaded+downloaded
}

func (p *Plan) addTransfer(step Step, b *resource.Buffer, isUpload bool, host []byte) (index int32) {
	p.use(b.Use(isUpload))
	span := b.Span()
	p.Short = p.Short && span.Len <= shortBytes
	if span.Len == 0 {
		return None
	}
	step.Transfer = int32(len(p.Transfers))
	p.Transfers = append(p.Transfers, staging.Transfer{Span: span, Upload: isUpload, Host: host})
	p.Steps, p.Commands = append(p.Steps, step), append(p.Commands, driver.Command{})
	p.Cost += p.Transfers[step.Transfer].Commands()
	if isUpload {
		p.Uploaded += span.Len
		p.rereads = p.rereads || p.Downloaded > 0
	} else {
		p.Downloaded += span.Len
		p.Delivers = true
	}
	return step.Transfer
}

func (p *Plan) addCustom(step Step, c *Custom, kept bool) {
	for _, u := range c.Uses {
		p.use(u)
	}
	if c.Inline != nil {
		p.addInline(step, c)
		return
	}
	if c.Start != nil {
		step.Output = int32(len(p.starts))
		p.starts = append(p.starts, start{step.node, step.position, None, kept})
	}
	p.peerUses = append(p.peerUses, c.PeerUses...)
	p.Short, p.Effects = false, true
	p.Across = p.Across || c.UploadTo != nil || len(c.PeerUses) > 0
	p.UserCode = p.UserCode || c.UserCode
	p.Delivers = p.Delivers || c.UserCode || c.Start != nil
	if c.UploadTo != nil {
		p.starts[step.Output].transfer = p.addTransfer(step, c.UploadTo, true, nil)
		return
	}
	step.Custom = c
	p.Steps, p.Commands = append(p.Steps, step), append(p.Commands, driver.Command{})
	p.Customs++
	p.Cost += c.Commands
	if c.Kind != 0 {
		p.addKind(c.Kind)
	}
	p.Uploaded += c.Uploaded
	p.Downloaded += c.Downloaded
}

func (p *Plan) addInline(step Step, c *Custom) {
	inner := c.Inner
	for i, command := range c.Inline {
		p.Steps, p.Commands = append(p.Steps, step), append(p.Commands, command)
		if kind := inner.Steps[i].kind; kind != 0 {
			p.addKind(kind)
		}
	}
	p.Cost, p.Launches, p.Short = p.Cost+inner.Cost-1, p.Launches+inner.Launches, p.Short && inner.Short
	p.Uploaded, p.Downloaded = p.Uploaded+inner.Uploaded, p.Downloaded+inner.Downloaded
}

// fewUses is how many uses are quicker to scan than to index.
const fewUses = 16

func (p *Plan) use(u resource.Use) {
	key := u
	key.Write = false
	for i := range p.Uses[:min(len(p.Uses), fewUses)] {
		if known := &p.Uses[i]; known.Handle == u.Handle && known.Res == u.Res && known.Part == u.Part {
			known.Write = known.Write || u.Write
			return
		}
	}
	if len(p.Uses) >= fewUses {
		if i, ok := p.index[key]; ok {
			p.Uses[i].Write = p.Uses[i].Write || u.Write
			return
		}
		if p.index == nil {
			p.index = map[resource.Use]int{}
		}
		p.index[key] = len(p.Uses)
	}
	p.Uses = append(p.Uses, u)
	switch u.Res.Kind() {
	case resource.HostBuffer:
		p.Hosts = append(p.Hosts, u.Res)
		fallthrough
	case resource.DeviceBuffer, resource.ImportedBuffer, resource.SignalWord:
		p.Effects, p.Parts = true, p.Parts || u.Part != nil
		p.Signal = p.Signal || u.Res.Kind() == resource.SignalWord
	default:
		p.Effects = p.Effects || u.Write
	}
}
