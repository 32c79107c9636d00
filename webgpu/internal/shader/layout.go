package shader

import (
	"reflect"
	"sync"

	"github.com/gogpu/naga/ir"
)

// A layout checks that a Go struct or array of a WGSL type's size also has its numbers in the same
// places. WGSL aligns vectors more strictly than Go does, so equal sizes prove little.
type layout struct {
	module *ir.Module
	of     ir.TypeHandle
	known  sync.Map // from a reflect.Type to whether it matches
}

// A word is what four bytes of a type hold.
type word int

const (
	padding word = iota
	integer
	float
	// packed is Go numbers of under four bytes, which a kernel may take as any word.
	packed
)

func (l *layout) matches(t reflect.Type) bool {
	ok, known := l.known.Load(t)
	if !known {
		ok, _ = l.known.LoadOrStore(t, l.compare(t))
	}
	return ok.(bool)
}

// compare lets either side give its padding a name. If both seem to, a field is out of place.
func (l *layout) compare(t reflect.Type) bool {
	var unread, unset bool
	for offset := 0; offset < int(t.Size()); offset += 4 {
		switch given, taken := goWord(t, offset), wgslWord(l.module, l.of, offset); {
		case given == taken || given == packed:
		case taken == padding:
			unread = true
		case given == padding:
			unset = true
		default:
			return false
		}
	}
	return !unread || !unset
}

func goWord(t reflect.Type, offset int) word {
	switch t.Kind() {
	case reflect.Array:
		return goWord(t.Elem(), offset%int(t.Elem().Size()))
	case reflect.Struct:
		for field := range t.Fields() {
			if within := offset - int(field.Offset); within >= 0 && within < int(field.Type.Size()) && field.Name != "_" {
				return goWord(field.Type, within)
			}
		}
		return padding
	case reflect.Float32, reflect.Complex64:
		return float
	}
	if t.Size() < 4 {
		return packed
	}
	return integer // a number of 64 bits can reach a kernel only as its bits
}

func wgslWord(m *ir.Module, h ir.TypeHandle, offset int) word {
	if offset >= int(ir.TypeSize(m, h)) {
		return padding
	}
	switch t := m.Types[h].Inner.(type) {
	case ir.ArrayType:
		return wgslWord(m, t.Base, offset%int(t.Stride))
	case ir.StructType:
		for _, member := range t.Members {
			if within := offset - int(member.Offset); within >= 0 && within < int(ir.TypeSize(m, member.Type)) {
				return wgslWord(m, member.Type, within)
			}
		}
		return padding
	case ir.MatrixType:
		if t.Rows == 3 && offset%16 == 12 {
			return padding
		}
	}
	if shapeOf(m, h).kind == reflect.Float32 {
		return float
	}
	return integer
}
