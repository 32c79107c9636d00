package torch

// A package's library does not say what inputs it takes, and by default it does not check
// them: a wrong one gives a wrong result or a fault. The checks that AOTI_RUNTIME_CHECK_INPUTS
// turns on refuse a batch of 1, and before PyTorch 2.14 they miss a wrong rank and inputs that
// disagree. But a package also holds its C++ source, so the inputs are read from that.

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A signature is what a model takes and gives.
type signature struct {
	inputs  []parameter
	outputs int // their layouts are known only from a run
	// usesHost says that the model makes tensors in host memory, which a graph would not remake.
	usesHost bool
}

type parameter struct {
	dtype string
	axes  []axis
}

type axis struct {
	// The bounds are equal for a fixed size. Without a limit, most is math.MaxInt.
	least, most int
	stride      int // 0 unless it is fixed
	// A dynamic size that has no formula follows from another, but the source does not say which.
	formulas []formula
}

// A formula says that a size is scale × symbol + offset, which is all that an export allows.
type formula struct {
	symbol        string
	scale, offset int
}

var (
	countsPattern  = regexp.MustCompile(`AOTInductorModelBase\((\d+),\s*(\d+),`)
	inputPattern   = regexp.MustCompile(`ConstantHandle (\w+) = ConstantHandle\(input_handles\[(\d+)\]\)`)
	dtypePattern   = regexp.MustCompile(`int32_t (\w+)_expected_dtype = aoti_torch_dtype_(\w+)\(`)
	fixedPattern   = regexp.MustCompile(`if \((\d+) != (\w+)_(size|stride)\[(\d\d?)\]\)`)
	boundPattern   = regexp.MustCompile(`if \((\w+)_size\[(\d\d?)\] ([<>]) (\d+)\)`)
	symbolPattern  = regexp.MustCompile(`int64_t (\w+) = (\w+)_size\[(\d\d?)\];`)
	assertPattern  = regexp.MustCompile(`assert_size_stride\((\w+), \{([^}]*)\}`)
	formulaPattern = regexp.MustCompile(`^(?:([+-]?\d+)\+)?(?:([1-9]\d*)\*)?(s\d+)([+-]\d+)?$`)
	hostPattern    = regexp.MustCompile(`aoti_torch_empty_strided\w*\([^;]*device_type_cpu`)
)

func parseSignature(source []byte) (*signature, error) {
	text := string(source)
	matches := func(pattern *regexp.Regexp) [][]string { return pattern.FindAllStringSubmatch(text, -1) }
	unreadable := unsupported("the package's source does not describe its inputs; export it with PyTorch 2.10 or later, and only tensors as inputs")

	counts, declared := countsPattern.FindStringSubmatch(text), matches(inputPattern)
	if counts == nil || number(counts[1]) != len(declared) {
		return nil, unreadable
	}
	sig := &signature{inputs: make([]parameter, len(declared)), outputs: number(counts[2]), usesHost: hostPattern.MatchString(text)}
	byName := map[string]*parameter{}
	for i, m := range declared {
		byName[m[1]] = &sig.inputs[i]
	}
	// input gives a spare parameter for a name that is not an input's.
	input := func(name string) *parameter { return cmp.Or(byName[name], new(parameter)) }

	for _, m := range matches(dtypePattern) {
		input(m[1]).dtype = m[2]
	}
	for _, m := range matches(fixedPattern) {
		a, value := input(m[2]).axis(number(m[4])), number(m[1])
		if m[3] == "size" {
			a.least, a.most = value, value
		} else {
			a.stride = value
		}
	}
	for _, m := range matches(boundPattern) {
		a := input(m[1]).axis(number(m[2]))
		if m[3] == "<" {
			a.least = number(m[4])
		} else {
			a.most = number(m[4])
		}
	}
	for _, m := range matches(symbolPattern) {
		a := input(m[2]).axis(number(m[3]))
		a.formulas = append(a.formulas, formula{symbol: m[1], scale: 1})
	}
	for _, m := range matches(assertPattern) { // from PyTorch 2.14 on
		input(m[1]).addFormulas(m[2])
	}
	if slices.ContainsFunc(sig.inputs, func(p parameter) bool { return p.dtype == "" }) {
		return nil, unreadable
	}
	return sig, nil
}

// number reads digits that a pattern matched. None is 0, and too many are math.MaxInt.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// axis returns axis i, and raises the parameter's rank to include it.
func (p *parameter) axis(i int) *axis {
	for len(p.axes) <= i {
		p.axes = append(p.axes, axis{least: 2, most: math.MaxInt})
	}
	return &p.axes[i]
}

// addFormulas takes a shape such as "2L*s31, 1L + s27, 8L".
func (p *parameter) addFormulas(shape string) {
	sizes := strings.Split(strings.NewReplacer(" ", "", "L", "", "(", "", ")", "").Replace(shape), ",")
	for i, size := range sizes[:min(len(sizes), len(p.axes))] {
		m := formulaPattern.FindStringSubmatch(size)
		if m == nil {
			continue
		}
		f := formula{symbol: m[3], scale: max(number(m[2]), 1), offset: number(m[1]) + number(m[4])}
		if a := &p.axes[i]; !slices.Contains(a.formulas, f) {
			a.formulas = append(a.formulas, f)
		}
	}
}

// check refuses a call whose inputs the model was not compiled for.
func (sig *signature) check(c *call) error {
	if len(c.inputs) != len(sig.inputs) || len(c.outputs) != sig.outputs {
		return invalid("the model has %d inputs and %d outputs, not %d and %d", len(sig.inputs), sig.outputs, len(c.inputs), len(c.outputs))
	}
	var known symbols
	for i, t := range c.inputs {
		if err := sig.inputs[i].check(i, t.layout, &known); err != nil {
			return invalid("input %d is %v, but %w", i, t.layout, err)
		}
	}
	return nil
}

func (p *parameter) check(input int, given layout, known *symbols) error {
	if given.dtype != p.dtype || len(given.shape) != len(p.axes) {
		return fmt.Errorf("the model takes %s of rank %d", p.dtype, len(p.axes))
	}
	for i, size := range given.shape {
		if err := known.fit(p, i, size, input); err != nil {
			return fmt.Errorf("axis %d %w", i, err)
		}
	}
	for i, stride := range given.strides() {
		if want := p.axes[i].stride; want != 0 && want != stride && given.shape[i] > 1 {
			return fmt.Errorf("the model wants a stride of %d on axis %d; export it with an example that is contiguous", want, i)
		}
	}
	return nil
}

// symbols are the dynamic sizes that the inputs so far have set.
type symbols []symbol

type symbol struct {
	name         string
	value        int
	input, index int   // where it was set
	axis         *axis // the same
	size         int   // that axis's
}

// fit checks the size of one axis against its bounds and the symbols, and sets those that are new.
func (known *symbols) fit(p *parameter, index, size, input int) error {
	a := &p.axes[index]
	if a.least == a.most {
		if size != a.least {
			return fmt.Errorf("must be %d", a.least)
		}
		return nil
	}
	isFree := true
	for _, f := range a.formulas {
		at := slices.IndexFunc(*known, func(s symbol) bool { return s.name == f.symbol })
		switch {
		case at >= 0:
			s := (*known)[at]
			if want := f.scale*s.value + f.offset; size != want {
				return s.mismatch(want)
			}
			isFree = isFree && s.axis == a
		case (size-f.offset)%f.scale != 0:
			return fmt.Errorf("must be %d×n%+d for a whole n", f.scale, f.offset)
		default:
			*known = append(*known, symbol{f.symbol, (size - f.offset) / f.scale, input, index, a, size})
		}
	}
	if a.isUnexplained() {
		if guessed, err := known.likely(p, index).guess(a, size); guessed {
			return err
		}
	}
	// PyTorch compiles a dynamic size as at least 2, and then allows 1 too.
	least := a.least
	if least == 2 {
		least = 1
	}
	switch {
	case isFree && size < least:
		return fmt.Errorf("must be at least %d", least)
	case isFree && size > a.most:
		return fmt.Errorf("must be at most %d", a.most)
	}
	return nil
}

func (a axis) isUnexplained() bool { return a.least != a.most && len(a.formulas) == 0 }

// likely gives the symbols that an unexplained axis may follow from. An input with several such
// axes, as a mask has, is taken to be shaped like an earlier input: with equal bounds on those
// axes, nothing else would tell its rows from its columns.
func (known symbols) likely(p *parameter, index int) symbols {
	a := p.axes[index]
	elsewhere := func(s symbol) bool { return s.index != index || s.axis.least != a.least || s.axis.most != a.most }
	hasOthers := slices.ContainsFunc(p.axes[:index], axis.isUnexplained) || slices.ContainsFunc(p.axes[index+1:], axis.isUnexplained)
	if inPlace := slices.DeleteFunc(slices.Clone(known), elsewhere); hasOthers && len(inPlace) > 0 {
		return inPlace
	}
	return known
}

// guess checks an axis that has no formula. It must follow from one of the symbols whose
// bounds map onto its own. guess reports false if there is no such symbol.
func (known symbols) guess(a *axis, size int) (guessed bool, err error) {
	for _, s := range known {
		scale := 1
		if from := s.axis; from.least != a.least || from.most != a.most {
			if max(from.most, a.most) == math.MaxInt || (a.most-a.least)%(from.most-from.least) != 0 {
				continue
			}
			scale = (a.most - a.least) / (from.most - from.least)
		}
		want := a.least + scale*(s.size-s.axis.least)
		if size == want {
			return true, nil
		}
		guessed, err = true, cmp.Or(err, s.mismatch(want))
	}
	return guessed, err
}

func (s symbol) mismatch(want int) error {
	return fmt.Errorf("must be %d, to match axis %d of input %d", want, s.index, s.input)
}
