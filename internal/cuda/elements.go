package cuda

// This file checks an argument against the type that its parameter was declared with. PTX and
// cubins do not say what a pointer points to, but a C++ declaration or a Go form does.

import (
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// numbers is a set of kinds of number. Integers of one size are one kind, whatever their sign.
type numbers uint8

const (
	ints8 numbers = 1 << iota
	ints16
	ints32
	ints64
	floats16
	bfloats16
	floats32
	floats64

	integers = ints8 | ints16 | ints32 | ints64
	halves   = floats16 | bfloats16
)

// An element is what is known of a type. The zero element is untyped memory, which any other fits.
type element struct {
	// made is the numbers that the type is made of, or none if they are unknown.
	made numbers
	// size and align are in bytes, or 0 if unknown.
	size, align int
	isStruct    bool
}

// takes reports whether memory of a Go type's element may be used as e.
func (e element) takes(given element) bool {
	both := e.made | given.made
	switch {
	case given.made == 0:
		return true
	case e.isStruct && given.isStruct && e.size%given.size != 0 && given.size%e.size != 0:
		return false
	case e.made == 0, e.made&given.made != 0:
		return true
	case both&(floats32|floats64) != 0, both&halves == halves:
		return false
	}
	// Small numbers often travel as bits: a half as a uint16, or a uchar4 or half2 as a uint32.
	return e.size == given.size || both&^halves == ints16
}

// A declaration is a parameter's type.
type declaration struct {
	text      string // for errors
	isPointer bool
	element   // of the value, or of what the pointer points to
}

// check refuses an argument that has the parameter's size but another type.
func (d *declaration) check(arg *driver.Arg) error {
	switch {
	case d.text == "", arg.Null, arg.Signal:
		return nil
	case arg.IsBuffer() != d.isPointer: // an address may pass as an integer, either way
		if d.isPointer && goElement(arg.Type).made&^ints64 == 0 || !d.isPointer && d.made&^ints64 == 0 {
			return nil
		}
		return fmt.Errorf("its parameter is %s", d.text)
	case !d.takes(goElement(arg.Type)):
		if d.isPointer {
			return fmt.Errorf("its parameter is %s; pass a buffer of that element, or ops.Cast this one to bytes", d.text)
		}
		return fmt.Errorf("its parameter is %s", d.text)
	case d.isPointer && d.align > 0 && arg.Span.Len > 0 && arg.Span.Addr()%uintptr(d.align) != 0:
		return fmt.Errorf("it does not start at a multiple of the %d bytes that %s needs", d.align, d.text)
	}
	return nil
}

var goComposites sync.Map // reflect.Type to element

// goElement describes a Go type. Bytes are untyped memory.
func goElement(t reflect.Type) element {
	size := int(t.Size())
	switch t.Kind() {
	case reflect.Uint8:
		return element{}
	case reflect.Float32, reflect.Complex64:
		return element{made: floats32, size: size}
	case reflect.Float64, reflect.Complex128:
		return element{made: floats64, size: size}
	case reflect.Uint16, reflect.Array, reflect.Struct:
		known, ok := goComposites.Load(t)
		if !ok {
			known, _ = goComposites.LoadOrStore(t, goComposite(t))
		}
		return known.(element)
	}
	return element{made: integersOf(size), size: size}
}

func integersOf(size int) numbers { return numbers(size) } // the sizes are the constants' values

// goComposite describes the types that take too long to look at for each launch.
func goComposite(t reflect.Type) (e element) {
	switch t.Kind() {
	case reflect.Array:
		e = goElement(t.Elem())
		if e.isStruct || e.made == 0 {
			return e
		}
	case reflect.Struct:
		e.isStruct = true
		for field := range t.Fields() {
			if field.Name != "_" {
				e.made |= goElement(field.Type).made
			}
		}
	default:
		e.made = ints16
		if strings.HasSuffix(t.PkgPath(), "gpuasync/ops") {
			e.made = map[string]numbers{"Float16": floats16, "BFloat16": bfloats16}[t.Name()]
		}
	}
	e.size = int(t.Size())
	return e
}

// longSize is that of C's long, which CUDA takes from the host.
func longSize() int {
	if runtime.GOOS == "windows" {
		return 4
	}
	return 8
}

// cxxNumbers has the names of numbers, without "unsigned", "signed" or a vector's "u".
var cxxNumbers = map[string]element{
	"bool": {made: ints8, size: 1}, "char": {made: ints8, size: 1}, "short": {made: ints16, size: 2},
	"": {made: ints32, size: 4}, "int": {made: ints32, size: 4}, "long": {made: integersOf(longSize()), size: longSize()},
	"long long": {made: ints64, size: 8}, "longlong": {made: ints64, size: 8},
	"float": {made: floats32, size: 4}, "double": {made: floats64, size: 8},
	"__half": {made: floats16, size: 2}, "__nv_bfloat16": {made: bfloats16, size: 2},
	"__nv_fp8_e4m3": {made: ints8, size: 1}, "__nv_fp8_e5m2": {made: ints8, size: 1},
}

var (
	// cxxNoise is qualifiers and the lengths of arrays, neither of which changes the element.
	cxxNoise  = regexp.MustCompile(`\b(const|volatile)\b|\[\d*\]`)
	cxxSign   = regexp.MustCompile(`^(un)?signed\b ?`)
	cxxVector = regexp.MustCompile(`^u?(char|short|int|long|longlong|float|double|__half|__nv_bfloat16)([1-4])(_16a|_32a)?$`)
	// cxxSized is how nvrtc.Compiler.ParamTypes gives a struct.
	cxxSized = regexp.MustCompile(`^gpuasync::Sized<(.*), (\d+), (\d+)>\*$`)
)

// cxxDeclaration reads a type as package cxxname spells it.
func cxxDeclaration(text string) declaration {
	if match := cxxSized.FindStringSubmatch(text); match != nil {
		d := cxxDeclaration(match[1] + "*")
		d.size, _ = strconv.Atoi(match[2]) // these matched as numbers
		d.align, _ = strconv.Atoi(match[3])
		d.isStruct = d.made == 0
		if d.isStruct {
			d.text += fmt.Sprintf(", whose elements have %d bytes", d.size)
		}
		return d
	}
	name, isPointer := strings.CutSuffix(strings.TrimSpace(cxxNoise.ReplaceAllString(text, "")), "*")
	d := declaration{text: text, isPointer: isPointer}
	name = strings.TrimSpace(name)
	switch vector := cxxVector.FindStringSubmatch(name); {
	case strings.HasSuffix(name, "&"):
		return declaration{}
	case name == "char", name == "unsigned char": // C's untyped memory
	case strings.HasSuffix(name, "*"):
		d.element = element{made: ints64, size: wordBytes, align: wordBytes}
	case vector != nil:
		d.element = cxxNumbers[vector[1]]
		count := int(vector[2][0] - '0')
		d.size, d.align = count*d.size, min(count*d.size, 16)
		if count == 3 {
			d.align = d.size / count
		}
	default:
		d.element = cxxNumbers[cxxSign.ReplaceAllString(name, "")]
		d.align = d.size
	}
	return d
}

// isUntyped reports whether the C++ says that the pointer is to any memory.
func (d *declaration) isUntyped() bool {
	return strings.Contains(d.text, "void*") || strings.Contains(d.text, "char*")
}

// declareCxx takes in the parameters' C++ types, if the kernel has as many.
func (f *function) declareCxx(types []string) {
	if len(types) == len(f.declared) {
		for i, text := range types {
			f.declared[i] = cxxDeclaration(text)
		}
	}
}

// declareGo takes from the kernel's Go form the types that C++ has not given.
func (f *function) declareGo(form reflect.Type) {
	if form == nil || form.Kind() != reflect.Func || form.NumIn() != 1+len(f.declared) {
		return
	}
	for i := range f.declared {
		d, param := &f.declared[i], form.In(1+i)
		if param.Kind() != reflect.Slice {
			if d.text == "" && param.Kind() != reflect.Pointer && int(param.Size()) == f.params[i].Size {
				*d = declaration{text: fmt.Sprintf("%v in the Go form", param), element: goElement(param)}
			}
			continue
		}
		if param.Elem().Size() == 0 || d.made != 0 || d.isUntyped() {
			continue
		}
		inGo := goElement(param.Elem())
		if !d.isStruct {
			d.text, d.isPointer, d.size, d.isStruct = fmt.Sprintf("%v in the Go form", param), true, inGo.size, inGo.isStruct
		}
		d.made = inGo.made
	}
}
