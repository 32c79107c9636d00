package image

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ErrEmpty is the error for text that is nothing but white space.
var ErrEmpty = errorf("the source is empty")

// Text normalises source text: it decodes UTF-16, drops byte-order marks and a
// final NUL with any padding after it, and ends lines with LF. The result holds no
// NUL. Bytes of a legacy code page, which compilers accept in comments, are left as
// they are.
func Text(src string) (string, error) {
	text, err := decodeText(src)
	if err == nil {
		err = checkIsText(text)
	}
	if err != nil {
		return "", err
	}
	return text, nil
}

// terminators may end a text: C's NUL, and the Ctrl-Z that copy appends on Windows.
const terminators = "\x00\x1a"

func decodeText(src string) (string, error) {
	if err := checkSize(len(src)); err != nil {
		return "", err
	}
	if format := binaryFormat(src); format != "" {
		return "", errorf("the source is %s, not text: pass it as Binary", format)
	}
	text, err := decode(src)
	if err != nil {
		return "", err
	}
	return newlines.Replace(cutTerminator(strings.TrimLeft(text, "\ufeff"))), nil
}

// cutTerminator drops a terminator that has only padding after it.
func cutTerminator(text string) string {
	end := len(strings.TrimRight(text, terminators+" \t\r\n"))
	if i := strings.IndexAny(text[end:], terminators); i >= 0 {
		return text[:end+i]
	}
	return text
}

// decode converts UTF-16 to UTF-8. Without a byte-order mark it relies on source
// code opening with two ASCII characters.
func decode(src string) (string, error) {
	opensASCII := func(low, high int) bool {
		return len(src) >= 4 && src[low] != 0 && src[low+2] != 0 && src[high] == 0 && src[high+2] == 0
	}
	switch {
	case strings.HasPrefix(src, "\xff\xfe\x00\x00"), strings.HasPrefix(src, "\x00\x00\xfe\xff"):
		return "", errorf("the source is UTF-32: save it as UTF-8")
	case strings.HasPrefix(src, "\xff\xfe"), opensASCII(0, 1):
		return decodeUTF16([]byte(src), binary.LittleEndian)
	case strings.HasPrefix(src, "\xfe\xff"), opensASCII(1, 0):
		return decodeUTF16([]byte(src), binary.BigEndian)
	}
	return src, nil
}

func decodeUTF16(b []byte, order binary.ByteOrder) (string, error) {
	if len(b)%2 == 1 && b[len(b)-1] != 0 { // an odd NUL is a C terminator
		return "", errorf("the source is UTF-16 that ends in the middle of a character")
	}
	units := make([]uint16, len(b)/2)
	for i := range units {
		units[i] = order.Uint16(b[2*i:])
	}
	return string(utf16.Decode(units)), nil
}

func checkIsText(text string) error {
	if strings.TrimSpace(text) == "" {
		return ErrEmpty
	}
	// Compilers take control bytes in comments, so after one opens they are the judge.
	anyASCII, commented := false, false
	for i := range len(text) {
		switch c := text[i]; {
		case c == 0:
			return errorf("the source has a NUL byte on line %d, so it is binary or damaged", lineAt(text, i))
		case c < ' ' && !isSpace(c) && !commented:
			return errorf("the source has the control byte %#02x on line %d, so it is binary or damaged", c, lineAt(text, i))
		case c > ' ' && c <= '~':
			anyASCII = true
			commented = commented || strings.HasPrefix(text[i:], "//") || strings.HasPrefix(text[i:], "/*")
		}
	}
	if !anyASCII {
		return errorf("the source is binary data, not text")
	}
	return nil
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }

func isSpace(c byte) bool { return c == ' ' || '\t' <= c && c <= '\r' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
