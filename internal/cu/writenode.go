package cu

import (
	"structs"
	"unsafe"
)

const memOpWriteValue64 = 5

// WriteParams is a CUDA_BATCH_MEM_OP_NODE_PARAMS, followed by its one operation.
type WriteParams struct {
	_     structs.HostLayout
	ctx   Context
	count uint32
	ops   *memOp
	_     uint32 // flags
	op    memOp
}

// memOp is the writeValue member of CUstreamBatchMemOpParams.
type memOp struct {
	_         structs.HostLayout
	operation uint32
	addr      uintptr
	value     uint64
	_         [3]uint64 // flags, alias, the rest of the union
}

// NewWriteParams describes graph nodes that act as WriteValue does at addr.
func NewWriteParams(ctx Context, addr uintptr) *WriteParams {
	w := &WriteParams{ctx: ctx, count: 1, op: memOp{operation: memOpWriteValue64, addr: addr}}
	w.ops = &w.op
	return w
}

// AddWriteNode adds a node that depends on after. SetWriteNode gives it its value.
func (a *API) AddWriteNode(g Graph, after GraphNode, w *WriteParams) (n GraphNode, err error) {
	err = a.call(cuGraphAddBatchMemOpNode, uintptr(unsafe.Pointer(&n)), uintptr(g),
		uintptr(unsafe.Pointer(&after)), 1, uintptr(unsafe.Pointer(w)))
	return n, err
}

// SetWriteNode affects later launches only. It changes w.
func (a *API) SetWriteNode(e GraphExec, n GraphNode, w *WriteParams, value uint64) error {
	f := newFrame()
	defer f.release()
	w.op.value = value
	return check(cuGraphExecBatchMemOpNodeSetParams,
		f.call(a, cuGraphExecBatchMemOpNodeSetParams, uintptr(e), uintptr(n), f.hold(unsafe.Pointer(w))))
}
