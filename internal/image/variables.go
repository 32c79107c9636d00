package image

// This file finds which of a module's variables each kernel of some PTX reads and may write.
//
// A function that names a variable reads it. To find writes, each function's registers form a
// graph of which value is made from which, with no regard to the order of instructions. What
// the function does with a value is then passed back along that graph to the variables.
// Memory that is reached by a pointer kept in a variable counts as part of that variable.

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// compilerData matches the symbols of what compilers keep beside the user's variables and never
// write: strings, tables of the math library, virtual tables, the tag objects of libcu++ and
// Thrust, and Triton's messages.
var compilerData = regexp.MustCompile(`\$_?str|^(__unnamed_\d|__cudart_|__const[_.$]|_ZTV)|__(PRETTY_FUNCTION|func)__|` +
	`_INTERNAL_\w+(4cuda|6thrust|2nv6target)|^(assert(Message|File|Func)|printf(Format|Prefix))_\d`)

// A usage is a set of things that a function does with an address.
type usage uint8

const (
	readThrough usage = 1 << iota
	writtenThrough
	// handedOn: the address goes to memory or to another function, where it cannot be traced.
	handedOn
	// followed goes with readThrough or writtenThrough: what was used is a pointer loaded from the address.
	followed
)

// A definition is a kernel, function or variable, and the symbols that it refers to.
type definition struct {
	isVariable, isConstant bool
	// isUsers marks a variable that is not compilerData.
	isUsers bool
	// The code or the initial value is in the text from body to end. Without one, body is 0.
	body, end int
	uses      map[string]usage
}

// anyFunction is what an indirect call refers to. Its uses are the functions whose address is taken.
const anyFunction = "(any function)"

// definitions holds a module's symbols.
type definitions map[string]*definition

// variablesOf lists the variables that each kernel uses, by the kernel's symbol.
func (defs definitions) variablesOf(text string, kernels []Kernel) map[string][]driver.Variable {
	variables := map[string][]driver.Variable{}
	for _, k := range kernels {
		variables[k.Name] = nil
	}
	anyUsers := false
	for name, def := range defs {
		def.isUsers = def.isVariable && !compilerData.MatchString(name)
		anyUsers = anyUsers || def.isUsers
	}
	if !anyUsers {
		return variables
	}
	defs[anyFunction] = &definition{uses: map[string]usage{}}
	for _, def := range defs {
		if def.body != 0 {
			def.uses = defs.readBody(text, def)
		}
	}
	// A pointer that is loaded from a variable may point to any variable whose address was handed on.
	pointedTo := map[string]bool{}
	for _, def := range defs {
		for name, use := range def.uses {
			if use&handedOn != 0 && defs[name].isUsers {
				pointedTo[name] = true
			}
		}
	}

	written, changes := map[string]map[string]bool{}, map[string]bool{}
	for _, k := range kernels {
		written[k.Name] = defs.reach(k.Name, pointedTo)
		for name, isWritten := range written[k.Name] {
			changes[name] = changes[name] || isWritten
		}
	}
	for kernel, used := range written {
		for _, name := range slices.Sorted(maps.Keys(used)) {
			variables[kernel] = append(variables[kernel], driver.Variable{Name: name, Written: used[name], Changes: changes[name]})
		}
	}
	return variables
}

// reach finds the variables that a kernel uses, itself or by its calls, and whether it may write each.
func (defs definitions) reach(kernel string, pointedTo map[string]bool) map[string]bool {
	written, seen := map[string]bool{}, map[string]bool{kernel: true}
	var pointers usage // what is done with pointers loaded from variables
	for pending := []string{kernel}; len(pending) > 0; pending = pending[1:] {
		for name, use := range defs[pending[0]].uses {
			switch def := defs[name]; {
			case !def.isVariable && !seen[name]:
				seen[name], pending = true, append(pending, name)
			case def.isUsers:
				written[name] = written[name] || use&(writtenThrough|handedOn) != 0 && (!def.isConstant || use&followed != 0)
				if use&followed != 0 {
					pointers |= use
				}
			}
		}
	}
	if pointers != 0 {
		for name := range pointedTo {
			written[name] = written[name] || pointers&writtenThrough != 0 && !defs[name].isConstant
		}
	}
	return written
}

// readBody finds what a function's code, or a variable's initial value, does with each symbol.
func (defs definitions) readBody(text string, def *definition) map[string]usage {
	f := &flow{defs: defs, sources: map[string][]source{}, usages: map[string]usage{}}
	s := &scanner{text: text[def.body:def.end]}
	s.advance()
	if def.isVariable {
		for s.token != "" {
			if name := s.take(); defs[name] != nil {
				f.takeAddress(name)
				f.usages[name] |= handedOn
			}
		}
		return f.usages
	}
	for s.token != "" {
		if !s.accept("{") && !s.accept("}") {
			f.add(readInstruction(s))
		}
	}
	f.spread()
	maps.DeleteFunc(f.usages, func(name string, _ usage) bool { return defs[name] == nil })
	return f.usages
}

// An instruction is a statement in a function's body.
type instruction struct {
	opcode    string
	modifiers []string
	operands  []operand
}

// An operand is the names in one of an instruction's operands, which may be a vector or a sum.
type operand struct {
	names     []string
	isAddress bool
}

// readInstruction passes a statement. For a label or a directive, it gives no operands.
func readInstruction(s *scanner) (in instruction) {
	if s.token == ".loc" || s.token == "#" { // these end with their line
		s.skipLine()
		return in
	}
	if s.accept("@") {
		s.accept("!")
		s.advance()
	}
	in.opcode = s.take()
	if in.opcode == ";" || s.accept(":") {
		return in
	}
	for s.token != "" && (s.token[0] == '.' || s.token == ":") {
		if s.accept(":") { // as in ".L2::128B"
			s.accept(":")
		}
		in.modifiers = append(in.modifiers, s.take())
	}
	var current operand
	for depth := 0; s.token != ""; {
		switch token := s.take(); {
		case token == ";":
			if in.opcode[0] != '.' {
				in.operands = append(in.operands, current)
			}
			return in
		case token == "," && depth == 0:
			in.operands, current = append(in.operands, current), operand{}
		case token == "[" || token == "{" || token == "(":
			current.isAddress = current.isAddress || token == "["
			depth++
		case token == "]" || token == "}" || token == ")":
			depth--
		case isNameByte(token[0]) && !isDigit(token[0]):
			current.names = append(current.names, token)
		}
	}
	return in
}

func (in instruction) has(modifiers ...string) bool {
	return slices.ContainsFunc(in.modifiers, func(m string) bool { return slices.Contains(modifiers, m) })
}

// A flow is how values pass between the registers and symbols of one function.
type flow struct {
	defs    definitions
	sources map[string][]source // of each register
	usages  map[string]usage
}

// A source is a value that a register is computed from or, if loaded, the address that it is read from.
type source struct {
	name   string
	loaded bool
}

func (f *flow) add(in instruction) {
	if in.opcode == ".callprototype" || in.opcode == ".calltargets" {
		f.usages[anyFunction] = 0
	}
	if len(in.operands) == 0 {
		return
	}
	first := in.operands[0]
	for i, o := range in.operands {
		for _, name := range o.names {
			if f.defs[name] != nil {
				f.usages[name] |= 0 // to name a symbol is to use it
				if in.opcode != "call" {
					f.takeAddress(name)
				}
			}
			switch {
			case o.isAddress && in.writesThrough(i):
				f.usages[name] |= writtenThrough
			case o.isAddress:
				f.usages[name] |= readThrough
				if in.has(".u64", ".b64", ".s64") && !first.isAddress {
					f.derive(first, source{name, true})
				}
			case in.opcode == "call", first.isAddress && in.has(".param"):
				f.usages[name] |= handedOn | writtenThrough
			case first.isAddress, in.opcode == "atom" && i > 0:
				f.usages[name] |= handedOn
			case i > 0 && in.keepsAddress(i):
				f.derive(first, source{name, false})
			}
		}
	}
}

// writesThrough reports whether the instruction may write to the address in operand i.
func (in instruction) writesThrough(i int) bool {
	return in.opcode == "atom" || i == 0 && !strings.HasPrefix(in.opcode, "prefetch") && !in.has(".prefetch")
}

// keepsAddress reports whether the result may still be an address, if operand i is one.
func (in instruction) keepsAddress(i int) bool {
	switch in.opcode {
	case "mul", "shl", "div", "rem", "setp":
		return false
	case "mad":
		return i == 3 // the addend
	}
	return true
}

func (f *flow) derive(result operand, from source) {
	for _, name := range result.names {
		f.sources[name] = append(f.sources[name], from)
	}
}

// takeAddress notes that an indirect call may reach the symbol, if it is a function.
func (f *flow) takeAddress(name string) {
	if !f.defs[name].isVariable {
		f.defs[anyFunction].uses[name] = 0
	}
}

// spread passes each value's usage back to its sources. A usage only grows, and has few bits,
// so the time is linear in the function's length.
func (f *flow) spread() {
	pending := slices.Collect(maps.Keys(f.usages))
	for ; len(pending) > 0; pending = pending[1:] {
		for _, from := range f.sources[pending[0]] {
			use := f.usages[pending[0]]
			if from.loaded {
				// To copy a value out of a variable does nothing to the variable.
				if use &= readThrough | writtenThrough; use != 0 {
					use |= followed
				}
			}
			if use&^f.usages[from.name] != 0 {
				f.usages[from.name] |= use
				pending = append(pending, from.name)
			}
		}
	}
}
