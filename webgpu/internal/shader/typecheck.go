package shader

import (
	"errors"
	"fmt"
	"strings"
)

// The SPIR-V opcodes that are checked, or that bound a range that is.
const (
	opExtInst           = 12
	opTypeVoid          = 19
	opTypeBool          = 20
	opTypeInt           = 21
	opTypeFloat         = 22
	opTypeVector        = 23
	opTypeMatrix        = 24
	opTypeStruct        = 30
	opTypePointer       = 32
	opFunction          = 54
	opStore             = 62
	opAccessChain       = 65
	opIAdd              = 128
	opFMod              = 141
	opLogicalEqual      = 164
	opLogicalAnd        = 167
	opSelect            = 169
	opIEqual            = 170
	opLastComparison    = 191
	opBitwiseOr         = 197
	opBitwiseAnd        = 199
	opBranchConditional = 250
	opReturn            = 253
	opReturnValue       = 254

	extFMin       = 37 // the GLSL.std.450 functions from here
	extSmoothStep = 49 // to here take operands of the result's type
	headerWords   = 5
)

// A typeChecker finds the common type errors in a kernel. naga lets them through
// as invalid SPIR-V, on which a driver may compute nonsense or crash.
type typeChecker struct {
	names    map[uint32]string // of types
	pointers map[uint32]pointerType
	typeOf   map[uint32]uint32 // of values
	returns  string            // for the function being read
}

type pointerType struct{ space, pointee uint32 }

func checkTypes(code []uint32) error {
	c := typeChecker{names: map[uint32]string{}, pointers: map[uint32]pointerType{}, typeOf: map[uint32]uint32{}}
	for code = code[headerWords:]; len(code) > 0; {
		op, words := code[0]&0xffff, code[0]>>16
		operands := code[1:words]
		c.declare(op, operands)
		if err := c.check(op, operands); err != nil {
			return fmt.Errorf("type error: %w", err)
		}
		code = code[words:]
	}
	return nil
}

func (c *typeChecker) declare(op uint32, w []uint32) {
	switch {
	case op == opTypeVoid:
		c.names[w[0]] = "nothing"
	case op == opTypeBool:
		c.names[w[0]] = "bool"
	case op == opTypeInt:
		c.names[w[0]] = fmt.Sprintf("%c%d", "ui"[w[2]], w[1])
	case op == opTypeFloat:
		c.names[w[0]] = fmt.Sprintf("f%d", w[1])
	case op == opTypeVector:
		c.names[w[0]] = fmt.Sprintf("vec%d<%s>", w[2], c.names[w[1]])
	case op >= opTypeMatrix && op <= opTypeStruct:
		c.names[w[0]] = "a matrix, array or struct"
	case op == opTypePointer:
		c.names[w[0]] = "a pointer"
		c.pointers[w[0]] = pointerType{space: w[1], pointee: w[2]}
	case len(w) >= 2 && c.names[w[0]] != "":
		// Only an instruction that makes a value starts with a type.
		c.typeOf[w[1]] = w[0]
	}
}

func (c *typeChecker) name(value uint32) string { return c.names[c.typeOf[value]] }

func (c *typeChecker) check(op uint32, w []uint32) error {
	switch {
	case op == opFunction:
		c.returns = c.names[w[0]]
	case op == opReturn:
		return expect("returned", c.returns, "nothing")
	case op == opReturnValue:
		return expect("returned", c.returns, c.name(w[0]))
	case op == opStore:
		return expect("assigned", c.names[c.pointers[c.typeOf[w[0]]].pointee], c.name(w[1]))
	case op == opBranchConditional:
		return expect("as a condition", "bool", c.name(w[0]))
	case op == opAccessChain:
		return c.checkAccess(w[0], w[2], w[3:])
	case op == opSelect:
		return c.checkAlike(w[3:])
	case op == opExtInst && w[3] >= extFMin && w[3] <= extSmoothStep:
		return c.checkAlike(w[4:])
	case op >= opIAdd && op <= opFMod, op >= opLogicalEqual && op <= opLogicalAnd,
		op >= opIEqual && op <= opLastComparison, op >= opBitwiseOr && op <= opBitwiseAnd:
		return c.checkAlike(w[2:])
	}
	return nil
}

func (c *typeChecker) checkAccess(result, base uint32, indexes []uint32) error {
	if c.pointers[result].space != c.pointers[c.typeOf[base]].space {
		return errors.New("the compiler cannot index this pointer; use the variable itself, not a pointer parameter")
	}
	for _, index := range indexes {
		if name := c.name(index); name != "i32" && name != "u32" {
			return fmt.Errorf("want an integer as an index, got %s", name)
		}
	}
	return nil
}

// checkAlike lets signed and unsigned mix, as SPIR-V does and naga's own code may.
func (c *typeChecker) checkAlike(operands []uint32) error {
	unsigned := func(value uint32) string { return strings.ReplaceAll(c.name(value), "i32", "u32") }
	for _, other := range operands[1:] {
		if unsigned(operands[0]) != unsigned(other) {
			return fmt.Errorf("an operation mixes %s and %s", c.name(operands[0]), c.name(other))
		}
	}
	return nil
}

func expect(role, want, got string) error {
	if want != got {
		return fmt.Errorf("want %s %s, got %s", want, role, got)
	}
	return nil
}
