package gen

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"go/format"
	"text/template"
)

// receiver is the name of the methods' receiver in the template.
const receiver = "set"

//go:embed binding.go.tmpl
var bindingTemplate string

func (b *binding) render() ([]byte, error) {
	var code bytes.Buffer
	if err := template.Must(template.New("binding").Parse(bindingTemplate)).Execute(&code, b); err != nil {
		return nil, err
	}
	return format.Source(code.Bytes())
}

// InMethod is the parameter's type in the typed method.
func (p param) InMethod() string {
	switch {
	case p.Kind == signal:
		return "*ops.Signal"
	case p.Type == "":
		return "ops.Memory"
	}
	return fmt.Sprintf(map[paramKind]string{
		scalar: "%s", graphParam: "graph.Param[%s]", readBuffer: "ops.Readable[%s]", writtenBuffer: "ops.Writable[%s]",
	}[p.Kind], p.Type)
}

// InGoForm is the parameter's type in a kernel for the cpu device.
func (p param) InGoForm() string {
	switch p.Kind {
	case readBuffer, writtenBuffer:
		return "[]" + cmp.Or(p.Type, "byte")
	case signal:
		return "*atomic.Uint64"
	}
	return p.Type
}

// Argument is what the method passes to Launch.
func (p param) Argument() string {
	if p.Kind == readBuffer {
		return "ops.In(" + p.Name + ")"
	}
	return p.Name
}
