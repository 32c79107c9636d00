package conformance

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func partChecks() []check {
	return []check{
		{name: "PartsOverlapAndTheWholeWaits", run: partsOverlapAndTheWholeWaits},
		{name: "RandomPartsMatchTheModel", run: randomPartsMatchTheModel},
		{name: "PartsOfAFreshBufferAreZero", run: partsOfAFreshBufferAreZero},
		{name: "AGraphKeepsItsPartsApart", run: aGraphKeepsItsPartsApart, needs: devctx.Graphs, once: true},
		{name: "SplitRefusals", run: splitRefusals, once: true},
		{name: "RangesAreBorrowed", run: rangesAreBorrowed, once: true},
		{name: "RangesOfHostBuffers", run: rangesOfHostBuffers, needs: devctx.HostBuffers, once: true},
		{name: "CastsShareBytesAndOrder", run: castsShareBytesAndOrder},
	}
}

func split[T any](e *env, b *ops.Buffer[T], lengths ...int) []*ops.Buffer[T] {
	e.Helper()
	parts := testdev.Must(b.Split(lengths...))(e)
	for _, part := range parts {
		e.Cleanup(part.Free)
	}
	return parts
}

// threeStreams leaves hardware queues for them all, and skips the check on a device that has one.
func (e *env) threeStreams() (_, _, _ *devctx.Stream) {
	e.Helper()
	if e.dev.Info().Queues == 1 {
		e.Skipf("%s has one queue, on which nothing overlaps", e.dev)
	}
	e.reopen(devctx.WithLanes(1))
	return e.newStream(), e.newStream(), e.newStream()
}

func partsOverlapAndTheWholeWaits(e *env) {
	first, second, third := e.threeStreams()
	ctx, tools, plug := e.Context(), e.toolbox(), e.newPlug(e.dev)
	x := zeros[uint32](e, 3*blockWords)
	halves := split(e, x, blockWords, 2*blockWords)
	inner := split(e, halves[1], blockWords, blockWords)
	e.perform(zeros[uint32](e, 1).Fill(1), tools.affine(zeros[uint32](e, 1), 1, 1))

	held := ops.Seq(plug, tools.affine(inner[0], 1, 1)).Submit(ctx, first)
	for i, other := range []*ops.Buffer[uint32]{halves[0], inner[1]} {
		e.succeeds(testdev.ErrOf(tools.affine(other, 1, uint32(2+i)).Run(ctx, second)))
	}
	whole := tools.affine(x, 10, 0).Submit(ctx, third)
	e.succeeds(testdev.ErrOf(tools.lag(5*time.Millisecond).Run(ctx, second)))
	if !unresolved(held) {
		e.Error("ops on other parts waited for the first")
	} else if !unresolved(whole) {
		e.Error("the op on the whole did not wait for a part")
	}
	tools.affine(inner[1], 1, 5).Submit(ctx, second)
	plug.pull()
	wantContents(e, x, slices.Concat(repeated[uint32](20, blockWords), repeated[uint32](10, blockWords), repeated[uint32](35, blockWords)))
}

// Affine steps do not commute, so any two that overlap and are out of order show.
func randomPartsMatchTheModel(e *env) {
	const blocks = 12
	type handle struct {
		*ops.Buffer[uint32]
		lo int
	}
	random, tools := rand.New(rand.NewPCG(17, 1)), e.toolbox()
	want := noise(blocks*blockWords, 4)
	x := bufferWith(e, want)
	handles := []handle{{x, 0}}
	for len(handles) < 24 {
		h := handles[random.IntN(len(handles))]
		if h.Len() == blockWords {
			continue
		}
		cut := (1 + random.IntN(h.Len()/blockWords-1)) * blockWords
		if random.IntN(4) == 0 {
			handles = append(handles, handle{h.Range(cut, h.Len()), h.lo + cut})
			continue
		}
		parts := split(e, h.Buffer, cut, h.Len()-cut)
		handles = append(handles, handle{parts[0], h.lo}, handle{parts[1], h.lo + cut})
	}

	targets := []devctx.Target{e.dev, e.newStream(), e.newStream(), e.newStream()}
	for i := range 400 {
		h, on := handles[random.IntN(len(handles))], targets[random.IntN(len(targets))]
		model := want[h.lo : h.lo+h.Len()]
		if random.IntN(5) == 0 {
			read, then := h.Download().Submit(e.Context(), on), slices.Clone(model)
			defer func() { wantElements(e, "a part", testdev.Must(read.Await(e.Context()))(e), then) }()
			continue
		}
		tools.slowAffine(h.Buffer, 3, uint32(i), time.Duration(random.IntN(3)*40)*time.Microsecond).Submit(e.Context(), on)
		copy(model, afterAffine(model, 3, uint32(i)))
	}
	wantContents(e, x, want)
}

func partsOfAFreshBufferAreZero(e *env) {
	e.churn(2 * blockWords)
	x := zeros[uint32](e, 2*blockWords)
	parts := split(e, x, blockWords, 0, blockWords)
	x.Free()
	parts[0].Fill(1).Submit(e.Context(), e.newStream())
	wantContents(e, parts[2], make([]uint32, blockWords))
	wantContents(e, parts[0], repeated[uint32](1, blockWords))
	wantContents(e, parts[1], []uint32{})
	for _, part := range parts {
		e.wantBuffers(1)
		part.Free()
	}
	e.wantBuffers(0)
}

func aGraphKeepsItsPartsApart(e *env) {
	first, second, third := e.threeStreams()
	ctx, tools, plug := e.Context(), e.toolbox(), e.newPlug(e.dev)
	x := zeros[uint32](e, 3*blockWords)
	parts := split(e, x, blockWords, blockWords, blockWords)
	g := testdev.Must(graph.Capture(e.dev, ops.Seq(tools.affine(parts[0], 1, 1), tools.affine(parts[1], 1, 1))))(e)
	defer g.Close()
	e.perform(g.Replay())

	held := ops.Seq(plug, g.Replay()).Submit(ctx, first)
	e.succeeds(testdev.ErrOf(tools.affine(parts[2], 1, 7).Run(ctx, second)))
	tools.affine(parts[1], 10, 0).Submit(ctx, third)
	e.succeeds(testdev.ErrOf(tools.lag(5*time.Millisecond).Run(ctx, second)))
	if !unresolved(held) {
		e.Error("an op on another part waited for the replay")
	}
	plug.pull()
	wantContents(e, x, slices.Concat(repeated[uint32](2, blockWords), repeated[uint32](20, blockWords), repeated[uint32](7, blockWords)))
}

func splitRefusals(e *env) {
	x := zeros[uint32](e, 10)
	e.fails(testdev.ErrOf(x.Split(4, -1, 7)), devctx.ErrInvalid, "part 1 has length -1")
	e.fails(testdev.ErrOf(x.Split(4, 7)), devctx.ErrInvalid, "part 1 has length 7, with 6")
	e.fails(testdev.ErrOf(x.Split(4, 5)), devctx.ErrInvalid, "9 of the buffer's 10")
	e.fails(testdev.ErrOf(x.Split()), devctx.ErrInvalid, "0 of the buffer's 10")
	e.fails(testdev.ErrOf(new(ops.Buffer[byte]).Split()), devctx.ErrInvalid, "unallocated")
	x.Free()
	e.fails(testdev.ErrOf(x.Split(10)), ops.ErrFreed)
	e.wantBuffers(0)
}

func rangesAreBorrowed(e *env) {
	x := bufferWith(e, []uint32{1, 2, 3, 4})
	tail := x.Range(1, 4)
	tail.Free()
	e.perform(tail.Range(1, 2).Fill(9))
	wantContents(e, x, []uint32{1, 2, 9, 4})
	view := testdev.Must(tail.ReadOnly())(e)
	wantElements(e, "a view's range", resultOf(e, view.Range(0, 2).Download()), []uint32{2, 9})

	for _, bad := range []*ops.Buffer[uint32]{x.Range(3, 5), x.Range(3, 5).Range(0, 0)} {
		e.fails(e.attempt(x.Fill(0), bad.Fill(0)), devctx.ErrInvalid, "range [3:5] of a buffer of 4 elements")
		e.fails(e.attempt(e.toolbox().affineKernel.Launch(over(x), bad, uint32(0), uint32(0), int32(0))), devctx.ErrInvalid, "range [3:5]")
		if bad.Len() != 0 {
			e.Errorf("a bad range has %d elements", bad.Len())
		}
	}
	wantContents(e, x, []uint32{1, 2, 9, 4})

	x.Free()
	e.fails(e.attempt(tail.Fill(0)), ops.ErrFreed)
	view.Free()
	e.wantBuffers(0)
}

func rangesOfHostBuffers(e *env) {
	h := hostWith(e, []uint32{1, 2, 3})
	e.perform(ops.Copy(h.Range(0, 1), bufferWith(e, []uint32{7})))
	head := h.Range(0, 2)
	wantHostContents(e, head, []uint32{7, 2})
	h.Free()
	e.fails(head.Access(e.Context(), func([]uint32) error { return nil }), ops.ErrFreed)
}

func castsShareBytesAndOrder(e *env) {
	x := zeros[float32](e, blockWords)
	words := testdev.Must(ops.Cast[uint32](x))(e)
	ops.Seq(e.toolbox().lag(2*time.Millisecond), x.Fill(1)).Submit(e.Context(), e.newStream())
	wantContents(e, words, repeated[uint32](0x3f800000, blockWords))

	bytes := testdev.Must(ops.Cast[byte](words))(e)
	e.fails(testdev.ErrOf(ops.Cast[uint32](bytes.Range(0, 6))), devctx.ErrInvalid, "6 bytes", "uint32")
	e.fails(testdev.ErrOf(ops.Cast[uint32](bytes.Range(2, 6))), devctx.ErrInvalid, "not aligned")
	e.fails(testdev.ErrOf(ops.Cast[[4]float32](x.Range(1, 5))), devctx.ErrInvalid, "not aligned", "16 bytes", "[4]float32")
	e.fails(testdev.ErrOf(ops.Cast[complex64](x.Range(1, 5))), devctx.ErrInvalid, "not aligned", "8 bytes")
	parts := testdev.Must(x.Split(2, 4, blockWords-6))(e)
	e.fails(testdev.ErrOf(ops.Cast[[4]float32](parts[1])), devctx.ErrInvalid, "not aligned")
	for _, part := range parts {
		part.Free()
	}
	testdev.Must(ops.Cast[[4]float32](x.Range(4, 8)))(e).Free()
	testdev.Must(ops.Cast[[3]float32](x.Range(1, 4)))(e).Free()
	e.fails(testdev.ErrOf(ops.Cast[*int](x)), devctx.ErrInvalid, "*int")
	x.Free()
	bytes.Free()
	e.perform(words.Fill(2))
	words.Free()
	e.wantBuffers(0)
}
