package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/gpuasync/gpuasync/ops"
)

// oddSizes sets requests whose sizes in and out are drawn apart, from 1 B to 4 KiB,
// against requests that all have about their mean size. Both sides are the library.
func (r *rig) oddSizes(key string) error {
	var sides []side
	for _, sizes := range []between{{1, largestOddSize}, exactly(512)} {
		clients := make([]byteClient, 256)
		for i := range clients {
			if err := clients[i].prepare(r, i, sizes); err != nil {
				return err
			}
		}
		sides = append(sides, requesting(clients, r.window(briefWindow), (*byteClient).request))
	}
	return r.compare(key, perSecond, r.fewRounds(), sides[0], sides[1])
}

const largestOddSize = 4 << 10

// A byteClient's kernel changes the whole words of a request in place. The bytes after
// them come back as they went.
type byteClient struct {
	rig     *rig
	sizes   between
	random  rand.PCG
	words   *ops.Buffer[uint32]
	bytes   *ops.Buffer[byte] // the same memory
	in, out []byte
	_       [64]byte // keeps neighbours off this cache line
}

func (c *byteClient) prepare(r *rig, seed int, sizes between) (err error) {
	c.rig, c.sizes, c.in, c.out = r, sizes, make([]byte, largestOddSize), make([]byte, largestOddSize)
	c.random.Seed(uint64(seed), 5)
	if c.words, err = ops.AllocUnzeroed[uint32](r.dev, largestOddSize/4); err != nil {
		return err
	}
	c.bytes, err = ops.Cast[byte](c.words)
	return err
}

func (c *byteClient) request() error {
	in, out := c.in[:c.sizes.drawScale(&c.random)], c.out[:c.sizes.drawScale(&c.random)]
	first, words := uint32(c.random.Uint64()), len(in)/4
	for i := 0; i < len(in); i += 4 {
		binary.LittleEndian.PutUint32(c.in[i:], first+uint32(i))
	}
	factor := first | 1
	ctx, cancel := newDeadline()
	defer cancel()
	op := ops.Seq(
		c.bytes.Range(0, len(in)).Upload(in),
		c.rig.affine.Launch(ops.Grid1D(words, 256), c.words, factor, uint32(1), int32(words)),
		c.bytes.Range(0, len(out)).DownloadTo(out))
	if err := byRun(ctx, op, c.rig.dev); err != nil {
		return err
	}
	for i := 0; i < 4*words; i += 4 {
		binary.LittleEndian.PutUint32(in[i:], (first+uint32(i))*factor+1)
	}
	if n := min(len(in), len(out)); !bytes.Equal(out[:n], in[:n]) {
		return fmt.Errorf("%w: an answer of %d bytes to a request of %d", errWrongResult, len(out), len(in))
	}
	return nil
}
