package shader

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gogpu/naga/ir"
)

const sizeProbe = "gpuasync_workgroup_size"

var (
	sizeAttribute = regexp.MustCompile(`@\s*workgroup_size\s*\(`)
	overrideWord  = regexp.MustCompile(`(@\s*id\s*\([^)]*\)\s*)?\boverride\b`)
)

// spellOutWorkgroupSizes rewrites each @workgroup_size with plain numbers. naga
// silently reads most other expressions there as 1, untyped constants included.
func spellOutWorkgroupSizes(text string) (string, error) {
	text = stripComments(text)
	// Overrides keep their defaults, so they can be evaluated as constants.
	scope := overrideWord.ReplaceAllString(text, "const")
	var out strings.Builder
	for {
		at := sizeAttribute.FindStringIndex(text)
		if at == nil {
			return out.String() + text, nil
		}
		out.WriteString(text[:at[1]])
		var args []string
		args, text = splitArguments(text[at[1]:])
		for i, arg := range args {
			n, err := evaluate(scope, arg)
			if err != nil {
				return "", fmt.Errorf("@workgroup_size: cannot evaluate %s: %w", arg, err)
			}
			args[i] = strconv.FormatUint(n, 10)
		}
		out.WriteString(strings.Join(args, ", "))
	}
}

// splitArguments cuts text at its first unmatched ")", and what precedes that at
// the outermost commas.
func splitArguments(text string) (args []string, rest string) {
	depth, start := 0, 0
	for i, c := range text {
		switch {
		case c == '(':
			depth++
		case c == ')' && depth > 0:
			depth--
		case c == ')', c == ',' && depth == 0:
			if arg := strings.TrimSpace(text[start:i]); arg != "" {
				args = append(args, arg)
			}
			if start = i + 1; c == ')' {
				return args, text[i:]
			}
		}
	}
	return nil, text
}

// evaluate has naga fold expression as a constant at the end of scope.
func evaluate(scope, expression string) (uint64, error) {
	if n, err := strconv.ParseUint(strings.TrimRight(expression, "iu"), 0, 32); err == nil {
		return n, nil
	}
	m, err := lower(fmt.Sprintf("%s\nconst %s: u32 = u32(%s);", scope, sizeProbe, expression))
	if err != nil {
		return 0, err
	}
	if i := slices.IndexFunc(m.Constants, func(c ir.Constant) bool { return c.Name == sizeProbe }); i >= 0 {
		if literal, ok := m.GlobalExpressions[m.Constants[i].Init].Kind.(ir.Literal); ok {
			if n, ok := literal.Value.(ir.LiteralU32); ok {
				return uint64(n), nil
			}
		}
	}
	return 0, fmt.Errorf("%s is not a constant integer", expression)
}

// stripComments turns comments into spaces, and keeps the line breaks.
func stripComments(text string) string {
	out := []byte(text)
	depth, inLine := 0, false
	for i := 0; i < len(text); i++ {
		switch rest := text[i:]; {
		case text[i] == '\n':
			inLine = false
		case inLine:
			out[i] = ' '
		case strings.HasPrefix(rest, "/*"):
			depth++
			i += copy(out[i:], "  ") - 1
		case depth > 0 && strings.HasPrefix(rest, "*/"):
			depth--
			i += copy(out[i:], "  ") - 1
		case depth > 0:
			out[i] = ' '
		case strings.HasPrefix(rest, "//"):
			inLine, out[i] = true, ' '
		}
	}
	return string(out)
}
