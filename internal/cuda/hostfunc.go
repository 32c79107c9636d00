package cuda

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A host function's one argument is a token: a listener's id, then the low bits
// of a sequence number.
const (
	seqBits = 40
	idBits  = 64 - seqBits
)

// maxHostFuncs leaves room under the depth at which driver 580 blocks the caller:
// 57 host functions that follow kernels, or 27 that follow graphs.
const maxHostFuncs = 24

// trampoline is the only callback of the process, because they are never freed.
var trampoline = sync.OnceValue(func() uintptr { return purego.NewCallback(deliver) })

// A listener is the counter of a stream that completes by host function.
type listener struct {
	id     uint64
	word   atomic.Uint64
	notify func()
}

var listeners struct {
	byID sync.Map // uint64 to *listener
	// Ids go round, so that a destroyed stream's late call finds nobody.
	lastID atomic.Uint64
}

func newListener(notify func()) (*listener, error) {
	l := &listener{notify: notify}
	for range 1 << idBits {
		l.id = listeners.lastID.Add(1) % (1 << idBits)
		if _, taken := listeners.byID.LoadOrStore(l.id, l); !taken {
			return l, nil
		}
	}
	return nil, fmt.Errorf("%w: %d streams are open", driver.ErrOutOfMemory, 1<<idBits)
}

func (l *listener) close() { listeners.byID.Delete(l.id) }

func (l *listener) token(seq uint64) uintptr { return uintptr(l.id<<seqBits | seq%(1<<seqBits)) }

// deliver runs on a driver thread, where it must not call CUDA. Windows requires
// a callback to have a result.
func deliver(token uintptr) uintptr {
	if found, ok := listeners.byID.Load(uint64(token) >> seqBits); ok {
		l := found.(*listener)
		l.advance(uint64(token))
		if l.notify != nil {
			l.notify()
		}
	}
	return 0
}

// advance moves the word to the nearest number with the token's low bits. It never
// moves back, because the engine may have stored a later number itself.
func (l *listener) advance(token uint64) {
	for {
		now := l.word.Load()
		ahead := int64((token-now)<<idBits) >> idBits
		if ahead <= 0 || l.word.CompareAndSwap(now, now+uint64(ahead)) {
			return
		}
	}
}
