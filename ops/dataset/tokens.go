package dataset

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
)

// Tokens cuts a text's token ids into windows of context tokens, each labeled with the tokens one
// place later. In order they follow one another, as in llm.c; shuffled, they may begin at any token.
func Tokens(ids []int, context int) *Set {
	set, err := windows(intColumn(ids), len(ids), context)
	if err != nil {
		panic(ops.Errorf("dataset.Tokens", "%v", err))
	}
	return set
}

// windows makes a set of a column of count single tokens.
func windows(text *column, count, context int) (*Set, error) {
	if context < 1 || context >= count {
		return nil, fmt.Errorf("needs a context of at least 1 and more tokens than that, got a context of %d and %d tokens", context, count)
	}
	text.shape = []int{context}
	following := *text
	following.start += int64(text.element.Size)
	return &Set{name: "tokens", count: (count - 1) / context, inputs: text, labels: &following, window: context}, nil
}

// TokenFile is like [Tokens] for a token file of llm.c: GPT-2's, Llama 3's, or the old sort with no header.
func TokenFile(path string, context int) (*Set, error) {
	return openWith(path, func(f *binfile.File) (*Set, error) { return tokenFile(f, context) })
}

func tokenFile(f *binfile.File, context int) (*Set, error) {
	readHeader := tokenHeader
	if _, ok := tokenFormats[f.Kind()]; !ok {
		readHeader = checkBareTokens
	}
	element, err := readHeader(f)
	if err != nil {
		return nil, err
	}
	text, err := fileColumn(f, element)
	if err != nil {
		return nil, err
	}
	set, err := windows(text, int(f.Remaining())/element.Size, context)
	if err != nil {
		return nil, f.Errorf("%w", err)
	}
	return set, nil
}

// tokenFormats gives the version of each kind of token file, and the bytes of an id.
var tokenFormats = map[binfile.Kind]struct{ version, idBytes int }{binfile.Tokens: {1, 2}, binfile.Llama3Tokens: {7, 4}}

func tokenHeader(f *binfile.File) (array.Element, error) {
	format := tokenFormats[f.Kind()]
	element := array.Element{Class: array.Uint, Size: format.idBytes}
	header, err := f.Header(f.Kind())
	if err != nil {
		return element, err
	}
	if header[1] != format.version {
		return element, f.Errorf("is %s of version %d; kiln reads version %d", f.Kind(), header[1], format.version)
	}
	return element, f.NeedExactly(binfile.Product(header[2], element.Size), fmt.Sprintf("%d tokens", header[2]))
}

// maxBareToken is above the size of any vocabulary.
const maxBareToken = 1 << 20

// checkBareTokens checks that a file with no header begins like int32 token ids.
func checkBareTokens(f *binfile.File) (array.Element, error) {
	const advice = "in NumPy, write ids.astype('<i4').tofile(path)"
	element := array.Element{Class: array.Int, Size: 4}
	start := make([]byte, min(f.Size(), 1<<16)&^3)
	if err := f.Fill(start, 0); err != nil {
		return element, err
	}
	for id := range slices.Chunk(start, 4) {
		if binary.LittleEndian.Uint32(id) < maxBareToken {
			continue
		}
		if f.Kind() != binfile.Unknown {
			return element, f.IsNot(string(binfile.Tokens))
		}
		return element, f.Errorf("is not %s: it has no header, and does not hold int32 ids; %s", binfile.Tokens, advice)
	}
	if holdsInt64(start) {
		return element, f.Errorf("has no header, and seems to hold int64 ids, since every second int32 is 0; %s", advice)
	}
	if f.Size()%4 != 0 {
		return element, f.Errorf("is truncated: its %d bytes are not a whole number of int32 ids", f.Size())
	}
	return element, nil
}

// holdsInt64 reports whether data is several small int64, as NumPy writes by default, and not all 0.
func holdsInt64(data []byte) bool {
	var bits uint64
	for at := 0; at+8 <= len(data); at += 8 {
		bits |= binary.LittleEndian.Uint64(data[at:])
	}
	return len(data) >= 32 && bits != 0 && bits < maxBareToken
}

// WriteTokenFile saves token ids, from 0 to 65535, as llm.c reads them.
func WriteTokenFile(path string, ids []int) error {
	return atomicfile.Save(path, func(w io.Writer) error {
		data := make([]byte, 0, 2*len(ids))
		for i, id := range ids {
			if id < 0 || id > math.MaxUint16 {
				return fmt.Errorf("token %d is %d, but the format holds ids from 0 to %d", i, id, math.MaxUint16)
			}
			data = binary.LittleEndian.AppendUint16(data, uint16(id))
		}
		if err := binfile.WriteHeader(w, binfile.Tokens, tokenFormats[binfile.Tokens].version, len(ids)); err != nil {
			return err
		}
		_, err := w.Write(data)
		return err
	})
}

// maxText bounds a text, which is read whole.
const maxText = 2 << 30

// ReadText reads a text in UTF-8, or in UTF-16 with a byte-order mark, gzipped or not.
// It drops the mark, and ends every line with "\n".
func ReadText(path string) (string, error) { return binfile.With(path, readText) }

func readText(f *binfile.File) (string, error) {
	f, err := unpacked(f)
	if err != nil {
		return "", err
	}
	if f.Size() > maxText {
		return "", f.Errorf("is over 2 GiB, the limit for a text: train from a token file, which is streamed")
	}
	data, err := io.ReadAll(transform.NewReader(f, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return "", f.Errorf("%w", err)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	if utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 {
		return text, nil
	}
	if kind := f.Kind(); kind != binfile.Unknown && kind != binfile.Text {
		return "", f.IsNot("text")
	}
	at := strings.IndexAny(text, "\x00\ufffd") // U+FFFD also matches a byte that is not UTF-8
	return "", f.Errorf("line %d is not UTF-8 text, at byte %#02x: save the file as UTF-8", strings.Count(text[:at], "\n")+1, text[at])
}
