// Package safetensors reads and writes Hugging Face's format for named tensors.
package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"kiln/ops"
	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
)

const (
	metadataKey = "__metadata__"
	maxHeader   = 100_000_000 // bytes, as in the reference implementation
)

var elements = map[string]array.Element{
	"F64": {Class: array.Float, Size: 8}, "F32": {Class: array.Float, Size: 4}, "F16": {Class: array.Float, Size: 2},
	"I64": {Class: array.Int, Size: 8}, "I32": {Class: array.Int, Size: 4}, "I16": {Class: array.Int, Size: 2},
	"U64": {Class: array.Uint, Size: 8}, "U32": {Class: array.Uint, Size: 4}, "U16": {Class: array.Uint, Size: 2},
	"I8": {Class: array.Int, Size: 1}, "U8": {Class: array.Uint, Size: 1},
	"BF16": {Class: array.BFloat, Size: 2}, "BOOL": {Class: array.Bool, Size: 1},
}

var typeNames = map[ops.DType]string{ops.Float32: "F32", ops.BFloat16: "BF16", ops.Int64: "I64", ops.Bool: "BOOL"}

type entry struct {
	name    string
	DType   string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
}

func (e entry) layout() array.Layout { return array.Layout{Element: elements[e.DType], Shape: e.Shape} }

// Read returns a file's tensors and metadata.
func Read(f *binfile.File) (map[string]*ops.Tensor, map[string]string, error) {
	arrays, metadata, err := List(f)
	if err != nil {
		return nil, nil, err
	}
	tensors, err := array.ReadAll(arrays)
	return tensors, metadata, err
}

// List is Read that leaves the tensors in the file.
func List(f *binfile.File) (map[string]array.Stored, map[string]string, error) {
	entries, metadata, err := readHeader(f)
	if err != nil {
		return nil, nil, err
	}
	if err := checkEntries(f, entries); err != nil {
		return nil, nil, err
	}
	arrays := make(map[string]array.Stored, len(entries))
	for _, e := range entries {
		arrays[e.name] = array.Stored{Element: elements[e.DType], Shape: e.Shape, File: f, Name: e.name, Offset: f.Offset() + e.Offsets[0]}
	}
	return arrays, metadata, nil
}

// readHeader returns the entries in the order of their data.
func readHeader(f *binfile.File) (entries []entry, metadata map[string]string, err error) {
	if err := f.Expect(binfile.Safetensors); err != nil {
		return nil, nil, err
	}
	var length int64
	if err := binary.Read(f, binary.LittleEndian, &length); err != nil {
		return nil, nil, f.Errorf("%w", err)
	}
	if length > maxHeader {
		return nil, nil, f.Errorf("has a header of %d bytes; the limit is %d", length, maxHeader)
	}
	header, err := f.Next(length, "the header")
	if err != nil {
		return nil, nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(header, &fields); err != nil {
		return nil, nil, f.Errorf("has a damaged header: %w", err)
	}
	metadata = map[string]string{}
	for name, field := range fields {
		if name == metadataKey {
			err = json.Unmarshal(field, &metadata)
		} else {
			entries = append(entries, entry{name: name})
			err = json.Unmarshal(field, &entries[len(entries)-1])
		}
		if err != nil {
			return nil, nil, f.Errorf("has a damaged header, at %q: %w", name, err)
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return slices.Compare(a.Offsets[:], b.Offsets[:]) })
	return entries, metadata, nil
}

// checkEntries checks that the tensors tile the rest of the file.
func checkEntries(f *binfile.File, entries []entry) error {
	end := int64(0)
	for _, e := range entries {
		if _, ok := elements[e.DType]; !ok {
			return f.Errorf("tensor %q has type %q, which kiln does not read", e.name, e.DType)
		}
		if e.Offsets[0] != end || e.Offsets[1] < end {
			return f.Errorf("is damaged: tensor %q lies at bytes %v, but the one before it ends at %d", e.name, e.Offsets, end)
		}
		if size := e.Offsets[1] - end; size != e.layout().Bytes() {
			return f.Errorf("is damaged: the %d bytes of tensor %q do not match %s of shape %v", size, e.name, e.DType, e.Shape)
		}
		end = e.Offsets[1]
	}
	return f.NeedExactly(end, "the tensors")
}

// Write writes tensors, widest type first so that each is aligned, and otherwise by name.
func Write(w io.Writer, tensors map[string]*ops.Tensor, metadata map[string]string) error {
	names := slices.Sorted(maps.Keys(tensors))
	for _, name := range names {
		if tensors[name] == nil {
			return fmt.Errorf("tensor %q is nil", name)
		}
		if name == metadataKey || !utf8.ValidString(name) {
			return fmt.Errorf("a tensor cannot be named %q", name)
		}
	}
	width := func(name string) int { return array.ElementOf(tensors[name].DType()).Size }
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(width(b), width(a)) })

	header, err := encodeHeader(names, tensors, metadata)
	if err != nil {
		return err
	}
	if _, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)); err != nil {
		return err
	}
	for _, name := range names {
		if _, err := w.Write(tensors[name].Bytes()); err != nil {
			return err
		}
	}
	return nil
}

func encodeHeader(names []string, tensors map[string]*ops.Tensor, metadata map[string]string) ([]byte, error) {
	fields := map[string]any{}
	for key, value := range metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return nil, fmt.Errorf("metadata %q is not UTF-8 text", key)
		}
		fields[metadataKey] = metadata
	}
	end := int64(0)
	for _, name := range names {
		e := entry{DType: typeNames[tensors[name].DType()], Shape: append([]int{}, tensors[name].Shape()...)}
		e.Offsets = [2]int64{end, end + e.layout().Bytes()}
		fields[name], end = e, e.Offsets[1]
	}
	header, err := json.Marshal(fields)
	if len(header) > maxHeader {
		return nil, fmt.Errorf("the names and metadata take %d bytes; the limit is %d", len(header), maxHeader)
	}
	return append(header, bytes.Repeat([]byte(" "), -len(header)&7)...), err
}
