package ops

import "github.com/gpuasync/gpuasync/internal/resource"

// Null is a null pointer, for a kernel's optional parameter. A Go kernel gets nil, and a
// WGSL kernel a placeholder of zeros. Anything but a launch refuses it with ErrInvalid.
var Null Memory = null[byte]{}

// NullOf is [Null] for code that takes a [Readable] or a [Writable], as generated code does.
func NullOf[T any]() Writable[T] { return null[T]{} }

type null[T any] struct{}

func (null[T]) access() resource.Access { return resource.NullAccess() }
func (null[T]) reads(T)                 {}
func (null[T]) writes(T)                {}

// marked is m as only read, or as written. Null stays Null.
func marked(m Memory, readOnly bool) Access { return Access(bufferOf(m).Access(readOnly)) }
