package array

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	npyMagic     = "\x93NUMPY"
	maxNPYHeader = 1 << 20
)

// npyField matches one entry of the Python dictionary in a header.
var npyField = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`['"](descr|fortran_order|shape)['"]\s*:\s*('[^']*'|"[^"]*"|\([^)]*\)|True|False|\[)`)
})

// ReadNPYHeader reads up to the data of a .npy file, and returns how many bytes that was.
func ReadNPYHeader(r io.Reader) (Layout, int64, error) {
	truncated := errors.New("is truncated within its header")
	var start [12]byte
	if _, err := io.ReadFull(r, start[:8]); err != nil {
		return Layout{}, 0, truncated
	}
	if string(start[:6]) != npyMagic {
		return Layout{}, 0, errors.New("is not a .npy array")
	}
	prefix := 12
	switch version := start[6]; version {
	case 1:
		prefix = 10
	case 2, 3:
	default:
		return Layout{}, 0, fmt.Errorf("has .npy version %d; kiln reads 1 to 3", version)
	}
	if _, err := io.ReadFull(r, start[8:prefix]); err != nil {
		return Layout{}, 0, truncated
	}
	length := int64(binary.LittleEndian.Uint32(start[8:]))
	if length > maxNPYHeader {
		return Layout{}, 0, fmt.Errorf("has a header of %d bytes; the limit is %d", length, maxNPYHeader)
	}
	header := make([]byte, length)
	if _, err := io.ReadFull(r, header); err != nil {
		return Layout{}, 0, truncated
	}
	layout, err := parseNPYHeader(string(header))
	return layout, int64(prefix) + length, err
}

func parseNPYHeader(header string) (layout Layout, err error) {
	fields := map[string]string{}
	for _, match := range npyField().FindAllStringSubmatch(header, -1) {
		fields[match[1]] = match[2]
	}
	damaged := fmt.Errorf("has a damaged header: %.80q", header)
	order, shape := fields["fortran_order"], fields["shape"]
	if len(fields) < 3 || !strings.HasPrefix(shape, "(") || order != "True" && order != "False" {
		return layout, damaged
	}
	layout.ColumnMajor = order == "True"
	for _, text := range strings.FieldsFunc(shape, func(r rune) bool { return strings.ContainsRune("(), L", r) }) {
		size, err := strconv.Atoi(text)
		if err != nil || size < 0 {
			return layout, damaged
		}
		layout.Shape = append(layout.Shape, size)
	}
	layout.Element, err = parseDescr(strings.Trim(fields["descr"], `'"`))
	return layout, err
}

var npySizes = map[Class][]int{Float: {2, 4, 8}, Int: {1, 2, 4, 8}, Uint: {1, 2, 4, 8}, Bool: {1}}

// npyOthers names the types that no tensor holds, by their letter.
var npyOthers = map[Class]string{
	'[': "records with named fields", 'O': "pickled Python objects", 'U': "strings", 'S': "strings", 'V': "raw bytes",
	'c': "complex numbers", 'M': "dates", 'm': "durations", 'f': "long doubles",
}

func parseDescr(descr string) (Element, error) {
	if code := strings.TrimLeft(descr, "<>|="); code != "" {
		size, _ := strconv.Atoi(code[1:])
		e := Element{Class(code[0]), size, descr[0] == '>'}
		if slices.Contains(npySizes[e.Class], size) {
			return e, nil
		}
		if what, ok := npyOthers[e.Class]; ok {
			return Element{}, fmt.Errorf("holds %s, which no tensor can: save floats, integers or bools", what)
		}
	}
	return Element{}, fmt.Errorf("has the unknown element type %.20q", descr)
}

// WriteNPYHeader writes the header of a little-endian, row-major array.
func WriteNPYHeader(w io.Writer, e Element, shape []int) error {
	order, sizes := '<', ""
	if e.Size == 1 {
		order = '|'
	}
	for _, size := range shape {
		sizes += strconv.Itoa(size) + ", "
	}
	if sizes = strings.TrimSuffix(sizes, ", "); len(shape) == 1 {
		sizes += ","
	}
	header := fmt.Sprintf("{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%s), }", order, e.Class, e.Size, sizes)
	header += strings.Repeat(" ", 63-(10+len(header))%64) + "\n" // the data begins at a multiple of 64
	start := binary.LittleEndian.AppendUint16([]byte(npyMagic+"\x01\x00"), uint16(len(header)))
	_, err := w.Write(append(start, header...))
	return err
}
