package webgpu

import (
	"sync"

	"github.com/gogpu/wgpu/hal"

	"github.com/gpuasync/gpuasync/internal/driver"
)

const (
	scratchBytes = 16 << 10
	// scratchAlignment is the most that Vulkan may ask of a uniform's offset.
	scratchAlignment = 256
	maxSpareBatches  = 64
)

// A batch is the commands of one submission, and owns all that is made for them.
// So a launch holds no resource of its own.
type batch struct {
	dev        *device
	encoder    hal.CommandEncoder
	commands   []hal.CommandBuffer // set by finish
	submission uint64
	started    bool // a command has been encoded since the last reset
	groups     []hal.BindGroup
	scratch    []*driver.Memory // for uniforms and fill patterns
	unused     driver.Span      // the end of the last scratch

	// The bind group of the batch's first launch outlives a reset, for when the
	// same op comes again. If it does, its buffers are still alive.
	keptFor   *launch
	keptGroup hal.BindGroup
}

// keep makes the newest group the one that outlives a reset.
func (b *batch) keep(l *launch) {
	newest := len(b.groups) - 1
	group := b.groups[newest]
	b.groups = b.groups[:newest]
	b.dropKept()
	b.keptFor, b.keptGroup = l, group
}

// dropKept leaves the kept group to the next reset.
func (b *batch) dropKept() {
	if b.keptGroup != nil {
		b.groups = append(b.groups, b.keptGroup)
	}
	b.keptFor, b.keptGroup = nil, nil
}

// reserve returns n bytes of pinned memory that last until the batch has run.
func (b *batch) reserve(n int) (driver.Span, error) {
	padded := roundUp(n, scratchAlignment)
	if b.unused.Len < padded {
		m, err := b.dev.AllocHost(max(padded, scratchBytes))
		if err != nil {
			return driver.Span{}, err
		}
		b.scratch = append(b.scratch, m)
		b.unused = m.Whole()
	}
	span := b.unused.Sub(0, n)
	b.unused = b.unused.Sub(padded, b.unused.Len-padded)
	return span, nil
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

func (b *batch) newGroup(desc *hal.BindGroupDescriptor) (hal.BindGroup, error) {
	b.dev.groupMu.Lock()
	group, err := b.dev.hal.CreateBindGroup(desc)
	b.dev.groupMu.Unlock()
	if err != nil {
		return nil, b.dev.queue.failed("binding arguments", err)
	}
	b.groups = append(b.groups, group)
	return group, nil
}

func (b *batch) finish() (hal.CommandBuffer, error) {
	commands, err := b.encoder.EndEncoding()
	if err == nil {
		b.commands = append(b.commands, commands)
	}
	return commands, err
}

// reset empties a batch that the device is done with. It keeps one scratch.
func (b *batch) reset() {
	b.started = false
	b.encoder.ResetAll(b.commands)
	b.commands = dropFront(b.commands, len(b.commands))
	b.dev.groupMu.Lock()
	for _, group := range b.groups {
		b.dev.hal.DestroyBindGroup(group)
	}
	b.dev.groupMu.Unlock()
	b.groups = dropFront(b.groups, len(b.groups))
	if len(b.scratch) > 0 && b.scratch[0].Size == scratchBytes {
		b.keepScratch(1)
		b.unused = b.scratch[0].Whole()
	} else {
		b.keepScratch(0)
		b.unused = driver.Span{}
	}
}

func (b *batch) keepScratch(n int) {
	for _, m := range b.scratch[n:] {
		b.dev.release(m)
	}
	b.scratch = b.scratch[:n]
}

func (b *batch) destroy() {
	b.dropKept()
	b.reset()
	b.keepScratch(0)
	b.encoder.Destroy()
}

// A batchPool recycles batches. Submitters do that while the device runs what they
// have submitted, which keeps it off the polling goroutine and out of their latency.
type batchPool struct {
	dev *device

	mu       sync.Mutex
	inFlight []*batch // roughly in order of submission
	spare    []*batch
}

// begin returns a batch that is ready for commands.
func (p *batchPool) begin() (*batch, error) {
	b, err := p.take()
	if err == nil {
		if err = b.encoder.BeginEncoding(""); err == nil {
			return b, nil
		}
		b.destroy()
	}
	return nil, p.dev.queue.failed("starting a command buffer", err)
}

func (p *batchPool) take() (*batch, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.spare) - 1; last >= 0 {
		b := p.spare[last]
		p.spare = p.spare[:last]
		return b, nil
	}
	encoder, err := p.dev.hal.CreateCommandEncoder(&hal.CommandEncoderDescriptor{})
	if err != nil {
		return nil, err
	}
	// Otherwise the encoder gives its command pool away after one use.
	encoder.(interface{ SetPoolManaged(bool) }).SetPoolManaged(true)
	return &batch{dev: p.dev, encoder: encoder}, nil
}

// submit sends b to the device and takes it over, even on failure.
func (p *batchPool) submit(b *batch) (err error) {
	if b.submission, err = p.dev.queue.submit(b); err != nil {
		b.destroy()
		return err
	}
	p.mu.Lock()
	p.inFlight = append(p.inFlight, b)
	p.reclaim(p.dev.queue.completed.Load(), maxSpareBatches)
	p.mu.Unlock()
	return nil
}

// reclaim takes back the batches up to a submission, and leaves at most keep
// spare. It needs mu.
func (p *batchPool) reclaim(submission uint64, keep int) {
	n := 0
	for ; n < len(p.inFlight) && p.inFlight[n].submission <= submission; n++ {
		p.inFlight[n].reset()
	}
	p.spare = append(p.spare, p.inFlight[:n]...)
	p.inFlight = dropFront(p.inFlight, n)
	for ; len(p.spare) > keep; p.spare = p.spare[:len(p.spare)-1] {
		p.spare[len(p.spare)-1].destroy()
	}
}

// trim destroys every batch that has run.
func (p *batchPool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reclaim(p.dev.queue.completed.Load(), 0)
}
