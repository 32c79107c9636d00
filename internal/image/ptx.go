package image

import (
	"strconv"
	"strings"
)

// ParsePTX normalises PTX and reads its version and the kernels it defines. It
// leaves the code inside kernels for the driver to judge, at the same line numbers.
func ParsePTX(src string) (*Module, error) {
	text, err := decodeText(src)
	if err != nil {
		return nil, err
	}
	// The driver stops at the first NUL, so a saved buffer may hold anything after it.
	if code, _, cut := strings.Cut(text, "\x00"); cut && strings.Contains(code, ".version") {
		text = cutTerminator(code)
	}
	if err := checkIsText(text); err != nil {
		return nil, err
	}
	p := ptxParser{newScanner(text), definitions{}}
	// A preprocessor leaves line markers ahead of .version.
	for p.token == "#" {
		p.skipLine()
	}
	if !p.accept(".version") {
		return nil, p.notPTX()
	}
	m := &Module{Code: p.code, PTXVersion: p.version()}
	p.declarations(m)
	if p.err != nil {
		return nil, p.err
	}
	m.Variables = p.defs.variablesOf(text, m.Kernels)
	return m, nil
}

// A ptxParser reads the declarations of a module. After an error its methods see
// the end of the text, and their results mean nothing.
type ptxParser struct {
	*scanner
	defs definitions
}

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

// declarations adds the module's kernels and imports to m.
func (p ptxParser) declarations(m *Module) {
	for p.token != "" {
		switch token := p.take(); token {
		case "{":
			p.skipBlock()
		case ".entry":
			kernel := Kernel{Name: p.name("a kernel name"), Params: p.params()}
			if p.body(kernel.Name, &kernel.Shape) {
				m.Kernels = append(m.Kernels, kernel)
			}
		case ".func":
			p.body(p.declaredName("a function name"), new(Shape))
		case ".global", ".const":
			p.variables(token)
		case ".extern":
			if p.accept(".func") {
				m.Imports = append(m.Imports, p.declaredName("a function name"))
			}
		}
	}
}

// variables reads the rest of a declaration of variables in a state space.
func (p ptxParser) variables(space string) {
	for more := true; more && p.token != ""; more = p.take() == "," {
		def := &definition{isVariable: true, isConstant: space == ".const"}
		p.defs[p.declaredName("a variable name")] = def
		for depth := 0; depth > 0 || p.token != "" && p.token != ";" && p.token != ","; {
			switch p.take() {
			case "=":
				def.body = p.start
			case "{":
				depth++
			case "}":
				depth--
			case "":
				p.expected(`"}"`)
				return
			}
		}
		def.end = p.start
	}
}

// declaredName passes the attributes, type or results that come before a name.
func (p ptxParser) declaredName(what string) string {
	for depth := 0; p.token != "" && (depth > 0 || !isNameByte(p.token[0]) || isDigit(p.token[0])); {
		switch p.take() {
		case "(":
			depth++
		case ")":
			depth--
		}
	}
	return p.name(what)
}

func (p ptxParser) name(what string) string {
	if p.token == "" || !isNameByte(p.token[0]) || isDigit(p.token[0]) {
		p.expected(what)
	}
	return strings.Clone(p.take()) // or the name would keep the whole text alive
}

// body reads the directives that follow a parameter list into shape, passes the
// code, and reports whether that was a definition rather than a declaration.
func (p ptxParser) body(name string, shape *Shape) bool {
	for !p.accept(";") {
		switch {
		case p.accept("{"):
			start := p.start
			p.skipBlock()
			p.defs[name] = &definition{body: start, end: p.start}
			return true
		case p.accept(".reqntid"):
			shape.Threads = extent(p.sizes())
		case p.accept(".reqnctapercluster"):
			shape.Cluster = extent(p.sizes())
		case p.accept(".explicitcluster"):
			shape.ExplicitCluster = true
		case p.accept(".blocksareclusters"):
			shape.BlocksAreClusters = true
		case p.accept(".maxclusterrank"):
			shape.MaxClusterBlocks = p.sizes()[0]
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

// sizes reads up to three numbers. The driver judges them, and whatever else is there.
func (p ptxParser) sizes() (sizes [3]int) {
	for axis := range sizes {
		n, err := parseInteger(p.token)
		if err != nil {
			break
		}
		sizes[axis] = int(n)
		if p.advance(); !p.accept(",") {
			break
		}
	}
	return sizes
}

// skipBlock passes the rest of a block whose opening brace has been taken, and notes the
// variables that the block declares.
func (p ptxParser) skipBlock() {
	for depth, token := 1, "{"; depth > 0; {
		opensStatement := token == "{" || token == "}" || token == ";"
		switch token = p.take(); token {
		case ".global", ".const":
			if opensStatement {
				p.variables(token)
				token = ";"
			}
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
