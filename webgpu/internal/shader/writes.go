package shader

import (
	"fmt"

	"github.com/gogpu/naga/ir"
)

// paramSet holds the pointer parameters that a function may write through.
type paramSet map[uint32]bool

type writeFinder struct {
	module  *ir.Module
	globals map[ir.GlobalVariableHandle]bool
	callees map[ir.FunctionHandle]paramSet // nil while the callee is being scanned
	err     error
}

// writtenGlobals finds the variables that the module's one entry point may
// write. It refuses recursion, which WGSL forbids and naga does not notice.
func writtenGlobals(m *ir.Module) (map[ir.GlobalVariableHandle]bool, error) {
	f := writeFinder{module: m, globals: map[ir.GlobalVariableHandle]bool{}, callees: map[ir.FunctionHandle]paramSet{}}
	f.scan(&m.EntryPoints[0].Function)
	return f.globals, f.err
}

func (f *writeFinder) callee(h ir.FunctionHandle) paramSet {
	fn := &f.module.Functions[h]
	if params, seen := f.callees[h]; !seen {
		f.callees[h] = nil
		f.callees[h] = f.scan(fn)
	} else if params == nil {
		f.err = fmt.Errorf("function %s is recursive", fn.Name)
	}
	return f.callees[h]
}

func (f *writeFinder) scan(fn *ir.Function) paramSet {
	params := paramSet{}
	walk(fn.Body, func(statement ir.StatementKind) {
		switch s := statement.(type) {
		case ir.StmtStore:
			f.noteWrite(fn, s.Pointer, params)
		case ir.StmtAtomic:
			if _, load := s.Fun.(ir.AtomicLoad); !load {
				f.noteWrite(fn, s.Pointer, params)
			}
		case ir.StmtCall:
			for param := range f.callee(s.Function) {
				f.noteWrite(fn, s.Arguments[param], params)
			}
		}
	})
	return params
}

// noteWrite follows pointer back to the variable or parameter it points into.
func (f *writeFinder) noteWrite(fn *ir.Function, pointer ir.ExpressionHandle, params paramSet) {
	switch e := fn.Expressions[pointer].Kind.(type) {
	case ir.ExprAccess:
		f.noteWrite(fn, e.Base, params)
	case ir.ExprAccessIndex:
		f.noteWrite(fn, e.Base, params)
	case ir.ExprGlobalVariable:
		f.globals[e.Variable] = true
	case ir.ExprFunctionArgument:
		params[e.Index] = true
	}
}

// walk visits every statement of block, nested ones included.
func walk(block ir.Block, visit func(ir.StatementKind)) {
	for _, statement := range block {
		visit(statement.Kind)
		switch s := statement.Kind.(type) {
		case ir.StmtBlock:
			walk(s.Block, visit)
		case ir.StmtIf:
			walk(s.Accept, visit)
			walk(s.Reject, visit)
		case ir.StmtLoop:
			walk(s.Body, visit)
			walk(s.Continuing, visit)
		case ir.StmtSwitch:
			for _, c := range s.Cases {
				walk(c.Body, visit)
			}
		}
	}
}
