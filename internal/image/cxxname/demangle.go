// Package cxxname finds kernels by their C++ names, given only the symbols that the
// Itanium ABI makes of them.
package cxxname

import (
	"slices"
	"strconv"
	"strings"
)

// A Name is as much of a kernel's declaration as its symbol shows and this package
// can read.
type Name struct {
	// Base has the namespaces, less the anonymous: "lib::scaled".
	Base string
	// Args are a template's arguments: "<float, 2>", or "<...>" if they cannot be read.
	Args string
	// Params are the parameters' types: "(const float*, int)", or empty if they cannot be read.
	Params string
}

const unreadArgs = "<...>"

func (n Name) String() string { return n.Base + n.Args + n.Params }

// Split gives the items of a list in brackets, such as Args or Params.
func Split(list string) (items []string) {
	depth, start := 0, 1
	for i, c := range list {
		switch c {
		case '(', '<':
			depth++
		case ')', '>':
			depth--
		}
		if (depth == 0 || depth == 1 && c == ',') && i > start {
			items, start = append(items, strings.TrimSpace(list[start:i])), i+1
		}
	}
	return items
}

// Demangle reads a function's symbol. Base is empty if that is not a C++ symbol.
func Demangle(symbol string) (name Name) {
	d := &demangler{rest: symbol, room: maxGrowth * len(symbol)}
	// nvcc puts a name for the file before what is static in relocatable code.
	if d.accept("__nv_static_") {
		d.rest = strings.Replace(d.rest, "_", "", 1)
		d.identifier()
		d.accept("_")
	}
	if !d.accept("_Z") {
		return name
	}
	nested := d.accept("N")
	base := d.identifier()
	for nested && !d.failed && !d.at("I") && !d.at("E") {
		base = qualify(d.remember(base), d.identifier())
	}
	if d.failed {
		return name
	}
	isTemplate := d.at("I")
	if isTemplate {
		d.remember(base)
		d.arguments = d.templateArguments()
		if d.failed {
			return Name{Base: base, Args: unreadArgs}
		}
		name.Args = bracket(d.arguments)
	}
	if nested && !d.accept("E") || d.rest == "" { // a member of a class template, or a variable
		return Name{}
	}
	name.Base = base
	if isTemplate {
		d.typ() // the result
	}
	if params := d.params(); !d.failed {
		name.Params = params
	}
	return name
}

// A demangler consumes a symbol. After a failure its results mean nothing.
type demangler struct {
	rest   string
	failed bool
	// seen are the names and types that later parts may refer to by number.
	seen []string
	// arguments are the function's template arguments, each as many types as a pack has.
	arguments [][]string
	depth     int
	// room bounds the bytes produced, since each reference can double them.
	room int
}

const maxDepth, maxGrowth = 200, 1000

func (d *demangler) fail() string {
	d.failed, d.rest = true, ""
	return ""
}

func (d *demangler) at(prefix string) bool { return strings.HasPrefix(d.rest, prefix) }

func (d *demangler) accept(prefix string) (ok bool) {
	d.rest, ok = strings.CutPrefix(d.rest, prefix)
	return ok
}

// until consumes the text before a mark, and the mark.
func (d *demangler) until(mark string) string {
	before, after, ok := strings.Cut(d.rest, mark)
	if !ok {
		return d.fail()
	}
	d.rest = after
	return before
}

func (d *demangler) spend(text string) string {
	if d.room -= len(text); d.room < 0 {
		return d.fail()
	}
	return text
}

func (d *demangler) remember(text string) string {
	d.seen = append(d.seen, d.spend(text))
	return text
}

func qualify(scope, name string) string {
	if scope == "" || name == "" {
		return scope + name
	}
	return scope + "::" + name
}

// identifier reads a name that is prefixed with its length.
func (d *demangler) identifier() string {
	d.accept("L") // internal linkage
	after := strings.TrimLeft(d.rest, "0123456789")
	length, err := strconv.Atoi(d.rest[:len(d.rest)-len(after)])
	if err != nil || length == 0 || length > len(after) {
		return d.fail()
	}
	d.rest = after[length:]
	if strings.HasPrefix(after, "_GLOBAL__N") { // an anonymous namespace
		return ""
	}
	return after[:length]
}

// reference reads the number of an entry in a table: nothing for the first, then from 0.
func (d *demangler) reference(base, entries int) (int, bool) {
	index := uint64(0)
	if digits := d.until("_"); digits != "" {
		n, err := strconv.ParseUint(digits, base, 31)
		if index = n + 1; err != nil {
			d.fail()
		}
	}
	if index >= uint64(entries) {
		d.fail()
	}
	return int(index), !d.failed
}

func (d *demangler) templateArguments() (arguments [][]string) {
	d.accept("I")
	for !d.failed && !d.accept("E") {
		var argument []string
		if d.accept("J") {
			for !d.failed && !d.accept("E") {
				argument = append(argument, d.argument())
			}
		} else {
			argument = []string{d.argument()}
		}
		arguments = append(arguments, argument)
	}
	return arguments
}

func bracket(arguments [][]string) string {
	return "<" + strings.Join(slices.Concat(arguments...), ", ") + ">"
}

// argument reads a type or a constant.
func (d *demangler) argument() string {
	if !d.accept("L") {
		return d.typ()
	}
	_, isBuiltin := builtins[d.rest[:min(len(d.rest), 1)]]
	typ := d.typ()
	value := strings.Replace(d.until("E"), "n", "-", 1)
	switch {
	case typ == "bool":
		return strconv.FormatBool(value != "0")
	case isBuiltin:
		return value
	}
	return "(" + typ + ")" + value
}

var builtins = map[string]string{
	"v": "void", "b": "bool", "c": "char", "a": "signed char", "h": "unsigned char", "w": "wchar_t",
	"s": "short", "t": "unsigned short", "i": "int", "j": "unsigned", "l": "long", "m": "unsigned long",
	"x": "long long", "y": "unsigned long long", "n": "__int128", "o": "unsigned __int128",
	"f": "float", "d": "double", "e": "long double", "g": "__float128", "Ds": "char16_t", "Di": "char32_t",
}

func (d *demangler) typ() string {
	if d.depth++; d.depth > maxDepth {
		return d.fail()
	}
	defer func() { d.depth-- }()
	for length := 1; length <= min(len(d.rest), 2); length++ {
		if name, ok := builtins[d.rest[:length]]; ok {
			d.rest = d.rest[length:]
			return name
		}
	}
	switch {
	case d.accept("P"):
		return d.remember(d.typ() + "*")
	case d.accept("R"):
		return d.remember(d.typ() + "&")
	case d.at("r"), d.at("V"), d.at("K"):
		return d.remember(d.qualified())
	case d.accept("A"):
		length := d.until("_")
		return d.remember(d.typ() + "[" + length + "]")
	case d.accept("T"):
		return d.remember(d.parameter())
	case d.accept("DpT"): // a pack, as it is
		return d.remember(d.remember(d.parameter()))
	case d.accept("N"):
		return d.class(true)
	}
	return d.class(false)
}

// parameter reads a reference to one of the function's template arguments.
func (d *demangler) parameter() string {
	if i, ok := d.reference(10, len(d.arguments)); ok {
		return d.spend(strings.Join(d.arguments[i], ", "))
	}
	return ""
}

func (d *demangler) qualified() string {
	d.accept("r") // restrict tells no two kernels apart
	var words []string
	if d.accept("V") {
		words = []string{"volatile"}
	}
	if d.accept("K") {
		words = slices.Insert(words, 0, "const")
	}
	inner := d.typ()
	if strings.HasSuffix(inner, "*") {
		return strings.Join(slices.Insert(words, 0, inner), " ")
	}
	return strings.Join(append(words, inner), " ")
}

// class reads the name of a struct or enum, or a reference to any earlier type.
func (d *demangler) class(nested bool) (name string) {
	switch {
	case d.accept("St"):
		name = d.remember("std::" + d.identifier())
	case d.accept("S"):
		if i, ok := d.reference(36, len(d.seen)); ok {
			name = d.spend(d.seen[i])
		}
	default:
		name = d.remember(d.identifier())
	}
	for !d.failed {
		switch {
		case d.at("I"):
			name = d.remember(name + bracket(d.templateArguments()))
		case !nested || d.accept("E"):
			return name
		default:
			name = d.remember(qualify(name, d.identifier()))
		}
	}
	return ""
}

// params reads the types that end a symbol.
func (d *demangler) params() string {
	var types []string
	for d.rest != "" {
		if typ := d.typ(); typ != "void" && typ != "" { // the latter is an empty pack
			types = append(types, typ)
		}
	}
	return "(" + strings.Join(types, ", ") + ")"
}
