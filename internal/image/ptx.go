package image

import (
	"strconv"
	"strings"
)

// ParsePTX normalises PTX and reads its version and the kernels it defines. It
// leaves the code inside kernels for the driver to judge, at the same line numbers.
func ParsePTX(src string) (*Module, error) {
	text, err := Text(src)
	if err != nil {
		return nil, err
	}
	p := ptxParser{newScanner(text)}
	// A preprocessor leaves line markers ahead of .version.
	for p.token == "#" {
		p.skipLine()
	}
	if !p.accept(".version") {
		return nil, p.notPTX()
	}
	m := &Module{Code: p.code, PTXVersion: p.version(), Kernels: p.kernels()}
	if p.err != nil {
		return nil, p.err
	}
	return m, nil
}

// A ptxParser reads the declarations of a module. After an error its methods see
// the end of the text, and their results mean nothing.
type ptxParser struct{ *scanner }

func (p ptxParser) notPTX() error {
	if looksLikeCUDA(p.text) {
		return errorf("the source is CUDA C++, not PTX: pass it as CUDA, or compile it with nvcc -ptx")
	}
	if name := strings.TrimSpace(p.text); strings.HasSuffix(name, ".ptx") && !strings.Contains(name, "\n") {
		return errorf("%.200q is a file name, not PTX: pass the file's contents", name)
	}
	p.expected("the .version directive that opens PTX")
	return p.err
}

func looksLikeCUDA(text string) bool {
	return strings.Contains(text, "__global__") || strings.Contains(text, "__device__") || strings.Contains(text, "#include")
}

func (p ptxParser) expected(what string) {
	if p.token == "" {
		p.fail("expected %s, but the text ends: is it truncated?", what)
		return
	}
	p.fail("expected %s, found %.40q", what, p.token)
}

func (p ptxParser) require(token string) {
	if !p.accept(token) {
		p.expected(strconv.Quote(token))
	}
}

func (p ptxParser) skipLine() {
	line, _, _ := strings.Cut(p.text[p.start:], "\n")
	for end := p.start + len(line); p.token != "" && p.start < end; {
		p.advance()
	}
}

func (p ptxParser) version() [2]int {
	before, after, _ := strings.Cut(p.token, ".")
	major, errMajor := strconv.Atoi(before)
	minor, errMinor := strconv.Atoi(after)
	if errMajor != nil || errMinor != nil {
		p.expected("a version such as 7.8")
	}
	p.advance()
	return [2]int{major, minor}
}

func (p ptxParser) kernels() []Kernel {
	var kernels []Kernel
	for p.token != "" {
		switch p.take() {
		case "{":
			p.skipBlock()
		case ".entry":
			kernel := Kernel{Name: p.name("a kernel name"), Params: p.params()}
			if p.skipBody() {
				kernels = append(kernels, kernel)
			}
		}
	}
	return kernels
}

func (p ptxParser) name(what string) string {
	if p.token == "" || !isNameByte(p.token[0]) || isDigit(p.token[0]) {
		p.expected(what)
	}
	return strings.Clone(p.take()) // or the name would keep the whole text alive
}

// skipBody passes what follows a parameter list, and reports whether that was a
// definition rather than a declaration.
func (p ptxParser) skipBody() bool {
	for !p.accept(";") {
		switch {
		case p.accept("{"):
			p.skipBlock()
			return true
		case p.accept(".pragma"):
			for p.token != "" && p.take() != ";" {
			}
		case p.token == "":
			p.expected("a kernel body")
			return false
		default:
			p.advance()
		}
	}
	return false
}

// skipBlock passes the rest of a block whose opening brace has been taken.
func (p ptxParser) skipBlock() {
	for depth := 1; depth > 0; {
		switch p.take() {
		case "{":
			depth++
		case "}":
			depth--
		case "":
			p.expected(`"}"`)
			return
		}
	}
}
