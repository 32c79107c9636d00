package image

import (
	"strings"
	"unicode/utf8"
)

// A scanner splits PTX into tokens. As it goes it builds the text for the driver,
// whose assembler refuses non-ASCII bytes even in comments and strings.
type scanner struct {
	text string
	// code is text with those bytes replaced, and a NUL. It is nil in a second pass over the text.
	code []byte
	// token is the current token, found at start. It is empty at the end of the
	// text and after an error.
	token      string
	start, end int
	// err is the first error met.
	err error
}

func newScanner(text string) *scanner {
	s := &scanner{text: text, code: make([]byte, len(text)+1)}
	copy(s.code, text)
	s.advance()
	return s
}

// fail records an error at the current token and stops the scan.
func (s *scanner) fail(format string, args ...any) {
	if s.err == nil {
		s.err = errorf("PTX line %d: "+format, append([]any{lineAt(s.text, s.start)}, args...)...)
	}
	s.token, s.end = "", len(s.text)
}

// take returns the current token and moves on.
func (s *scanner) take() string {
	token := s.token
	s.advance()
	return token
}

// accept moves on if the current token is the one given.
func (s *scanner) accept(token string) bool {
	if s.token != token {
		return false
	}
	s.advance()
	return true
}

func (s *scanner) skipLine() {
	line, _, _ := strings.Cut(s.text[s.start:], "\n")
	for end := s.start + len(line); s.token != "" && s.start < end; {
		s.advance()
	}
}

func (s *scanner) advance() {
	s.token, s.start = "", s.end
	for s.token == "" && s.end < len(s.text) {
		s.start = s.end
		switch rest := s.text[s.start:]; {
		case isSpace(rest[0]):
			s.end++
		case strings.HasPrefix(rest, "//"):
			comment, _, _ := strings.Cut(rest, "\n")
			s.passFreeText(len(comment))
		case strings.HasPrefix(rest, "/*"):
			comment, _, closed := strings.Cut(rest[2:], "*/")
			if !closed {
				s.fail("a comment is never closed")
				return
			}
			s.passFreeText(len(comment) + len("/**/"))
		case rest[0] == '"':
			s.passFreeText(stringLen(rest))
			s.token = s.text[s.start:s.end]
		case rest[0] >= utf8.RuneSelf:
			r, _ := utf8.DecodeRuneInString(rest)
			s.fail("the character %#U is outside a comment, where only ASCII is allowed", r)
		default:
			s.end += tokenLen(rest)
			s.token = s.text[s.start:s.end]
		}
	}
}

// passFreeText moves past a comment or string of n bytes, making it ASCII.
func (s *scanner) passFreeText(n int) {
	s.end += n
	for i := s.start; i < min(s.end, len(s.code)); i++ {
		if s.code[i] > '~' {
			s.code[i] = '?'
		}
	}
}

// stringLen measures the string that opens text. PTX has no escapes, so a Windows
// path may end in a backslash.
func stringLen(text string) int {
	if i := strings.IndexByte(text[1:], '"'); i >= 0 {
		return i + len(`""`)
	}
	return 1
}

// tokenLen measures the directive, name, number or punctuation that opens text.
// Only a number holds a dot, so ".ptr.global" is two tokens and "7.8" is one.
func tokenLen(text string) int {
	if text[0] != '.' && !isNameByte(text[0]) {
		return 1
	}
	n := 1
	for n < len(text) && (isNameByte(text[n]) || text[n] == '.' && isDigit(text[0]) && n+1 < len(text) && isDigit(text[n+1])) {
		n++
	}
	return n
}

func isNameByte(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || isDigit(c) || c == '_' || c == '$' || c == '%'
}
