package plan

import (
	"hash/maphash"
	"math/bits"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/estimate"
)

// A kind is a hash of what a step does and of about how large it is. Steps of one kind tend to
// take equally long. Copies between the host and the device have no kind, as their bytes price them.

// The seeds of steps that have no kernel's id. Ids count up from 1.
const (
	copyKind = ^uint64(iota)
	fillKind
	cloneKind
)

// kindOf treats sizes as the same if they agree in their first three bits.
func kindOf(seed uint64, size int) uint64 {
	dropped := max(bits.Len(uint(size))-3, 0)
	hi, lo := bits.Mul64(seed^0xa0761d6478bd642f, uint64(size>>dropped<<dropped)^0xe7037ed1a0b428db)
	return hi ^ lo
}

var nameSeed = maphash.MakeSeed()

// KindOfName is the kind of a step that is known by its name and the bytes that it uses.
func KindOfName(name string, bytes int) uint64 { return kindOf(maphash.String(nameSeed, name), bytes) }

// mostKinds is how many steps of one op are learned apart. A longer op is learned as a whole,
// since one time says little of so many steps.
const mostKinds = 8

// addKind gives the plan's last step a kind.
func (p *Plan) addKind(kind uint64) {
	p.Steps[len(p.Steps)-1].kind = kind
	p.Kind += kind
	p.kinds++
}

// AppendKinds appends what is known of the op's steps.
func (p *Plan) AppendKinds(to estimate.Steps, table *estimate.Table, device driver.Device) estimate.Steps {
	if p.kinds > mostKinds {
		return append(to, table.Kind(p.Kind, func() float64 { return p.share(0, len(p.Steps), device) }))
	}
	for i := range p.Steps {
		if kind := p.Steps[i].kind; kind != 0 {
			to = append(to, table.Kind(kind, func() float64 { return p.share(i, i+1, device) }))
		}
	}
	return to
}

// share is the largest part of the device that any of the steps from lo up to hi takes.
func (p *Plan) share(lo, hi int, device driver.Device) (most float64) {
	for i := lo; i < hi; i++ {
		switch c := p.Steps[i].Custom; {
		case p.Commands[i].Launch != nil:
			most = max(most, device.Share(p.Commands[i].Launch))
		case c != nil && c.Inner != nil:
			most = max(most, c.Inner.share(0, len(c.Inner.Steps), device))
		case c != nil && c.UserCode:
			most = max(most, device.Share(nil))
		}
	}
	return most
}
