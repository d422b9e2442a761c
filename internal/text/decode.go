package text

import (
	"bytes"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// BOM is the byte order mark with which some editors start a file.
const BOM = "\ufeff"

// Decode undoes a byte order mark, and the UTF-16 that it may announce. Other
// data comes back as it is.
func Decode(data []byte) []byte {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return data
	}
	return decoded
}

// IsUTF16 reports whether data starts with a byte order mark of UTF-16.
func IsUTF16(data []byte) bool {
	return bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff})
}

// TrimLines is Decode for a parser that is strict about lines. Each ends in one
// LF, without blanks around it or the mark of a file that was joined on.
func TrimLines(data []byte) (clean []byte) {
	for line := range bytes.Lines(bytes.ReplaceAll(Decode(data), []byte(BOM), nil)) {
		clean = append(append(clean, bytes.TrimSpace(line)...), '\n')
	}
	return clean
}
