package nvrtc

import (
	"fmt"
	"strings"
	"text/scanner"
)

// maxDepth bounds the operators and open brackets in one expression. The compiler recurses for
// each, and its time grows with their square.
const maxDepth = 50_000

// checkDepth refuses text that has a deeper expression. It does not expand macros.
func checkDepth(file, text string) error {
	if len(text) <= maxDepth {
		return nil
	}
	var s scanner.Scanner
	s.Init(strings.NewReader(text))
	s.Mode &^= scanner.ScanRawStrings
	s.Error = func(*scanner.Scanner, string) {} // what is not also Go is for the compiler to judge
	depth, opened := 0, []int{0}                // the depth just inside each open bracket
	for token := s.Scan(); token != scanner.EOF; token = s.Scan() {
		switch token {
		case '(', '[', '{':
			depth++
			opened = append(opened, depth)
		case ')', ']', '}':
			if last := len(opened) - 1; last > 0 {
				depth, opened = opened[last]-1, opened[:last]
			}
		case ';', ',', '#':
			depth = opened[len(opened)-1]
		case '+', '-', '*', '/', '%', '&', '|', '^', '<', '>', '=', '!', '~', '?':
			depth++
		}
		if depth > maxDepth {
			return fmt.Errorf("%s(%d): an expression has more than %d operators or levels of brackets; split it into statements",
				file, s.Line, maxDepth)
		}
	}
	return nil
}
