package dataset

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/x448/float16"

	"kiln/internal/interrupt"
	"kiln/ops/internal/binfile"
)

// maxTableBytes bounds a Parquet file once it is unpacked, with 8 bytes for each value.
const maxTableBytes = 8 << 30

func readParquet(f *binfile.File) (t *Table, err error) {
	defer func() { // the library trusts some of a file's offsets
		if failure := recover(); failure != nil {
			t, err = nil, f.Errorf("is a damaged Parquet file: %v", failure)
		}
	}()
	file, err := parquet.OpenFile(f, f.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, f.Errorf("is a truncated or damaged Parquet file: %w", err)
	}
	size := 0.0
	for _, group := range file.Metadata().RowGroups {
		for _, chunk := range group.Columns {
			size += max(float64(chunk.MetaData.TotalUncompressedSize), 8*float64(chunk.MetaData.NumValues))
		}
	}
	if size > maxTableBytes {
		return nil, f.Errorf("unpacks to %.0f GiB, but a table is held in memory and may have 8", size/(1<<30))
	}
	t = &Table{path: f.Name(), count: int(file.NumRows())}
	for _, leaf := range leaves(file.Root()) {
		column, err := readLeaf(leaf, t.count)
		if err != nil {
			return nil, f.Errorf("is a damaged Parquet file: in the column %q: %w", column.name, err)
		}
		t.fields = append(t.fields, column)
	}
	return t, nil
}

func leaves(c *parquet.Column) (all []*parquet.Column) {
	if c.Leaf() {
		return []*parquet.Column{c}
	}
	for _, child := range c.Columns() {
		all = append(all, leaves(child)...)
	}
	return all
}

// leafName joins the path of a column, without the levels that a list adds. The bytes of Hugging Face's
// images and sounds go by the name of the column that holds them.
func leafName(leaf *parquet.Column) string {
	path := leaf.Path()
	inner := slices.DeleteFunc(slices.Clone(path[1:]), func(part string) bool {
		return part == "bytes" || leaf.MaxRepetitionLevel() > 0 && slices.Contains([]string{"list", "element", "item"}, part)
	})
	return strings.Join(append([]string{path[0]}, inner...), ".")
}

func readLeaf(leaf *parquet.Column, count int) (field, error) {
	f := field{name: leafName(leaf), list: leaf.MaxRepetitionLevel() > 0}
	var logical format.LogicalTypeValue
	if t := leaf.Type().LogicalType(); t != nil {
		logical = t.Value
	}
	number, whole := numberReader(leaf.Type().Kind(), logical)
	var keep func(parquet.Value)
	switch _, isText := logical.(*format.StringType); {
	case number != nil:
		keep = func(v parquet.Value) {
			if f.numbers = append(f.numbers, math.NaN()); !v.IsNull() {
				f.numbers[len(f.numbers)-1] = number(v)
			}
		}
	case isText && !f.list:
		f.why, keep = "holds text", func(v parquet.Value) { f.texts = append(f.texts, string(v.ByteArray())) }
	case logical == nil && leaf.Type().Kind() == parquet.ByteArray && !f.list:
		f.why, keep = "holds files, which Images reads", func(v parquet.Value) { f.files = append(f.files, bytes.Clone(v.ByteArray())) }
	default:
		f.why = fmt.Sprintf("holds values of the type %v, which kiln does not read", leaf.Type())
		return f, nil
	}
	var widths []int // of each row
	err := eachValue(leaf, func(v parquet.Value) {
		if v.RepetitionLevel() == 0 {
			widths = append(widths, 0)
		}
		widths[len(widths)-1]++
		keep(v)
	})
	if err == nil && len(widths) != count {
		err = fmt.Errorf("it has %d rows, not %d", len(widths), count)
	}
	if err != nil || count == 0 {
		return f, err
	}
	if row := slices.IndexFunc(widths, func(width int) bool { return width != widths[0] }); row >= 0 {
		f.numbers, f.why = nil, fmt.Sprintf("has lists of different lengths, in rows 0 and %d", row)
	}
	f.width, f.whole = widths[0], whole && !slices.ContainsFunc(f.numbers, func(x float64) bool { return math.Abs(x) > 1<<53 })
	return f, nil
}

func eachValue(leaf *parquet.Column, visit func(parquet.Value)) error {
	pages, values := leaf.Pages(), make([]parquet.Value, 1024)
	defer pages.Close()
	for {
		interrupt.Poll()
		page, err := pages.ReadPage()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for reader, n := page.Values(), 0; err == nil; {
			n, err = reader.ReadValues(values)
			for _, v := range values[:n] {
				visit(v)
			}
		}
		if parquet.Release(page); !errors.Is(err, io.EOF) {
			return err
		}
	}
}

// numberReader returns how to read a value of a type, or nil if that is no number.
func numberReader(kind parquet.Kind, logical format.LogicalTypeValue) (read func(parquet.Value) float64, whole bool) {
	switch l := logical.(type) {
	case nil:
	case *format.IntType:
		if !l.IsSigned && kind == parquet.Int32 {
			return func(v parquet.Value) float64 { return float64(v.Uint32()) }, true
		} else if !l.IsSigned {
			return func(v parquet.Value) float64 { return float64(v.Uint64()) }, true
		}
	case *format.Float16Type:
		return func(v parquet.Value) float64 {
			return float64(float16.Frombits(binary.LittleEndian.Uint16(v.ByteArray())).Float32())
		}, false
	case *format.DecimalType:
		unscaled, _ := numberReader(kind, nil)
		if unscaled == nil {
			unscaled = bigEndianInteger
		}
		return func(v parquet.Value) float64 { return unscaled(v) / math.Pow10(int(l.Scale)) }, false
	default:
		return nil, false
	}
	return map[parquet.Kind]func(parquet.Value) float64{
		parquet.Boolean: func(v parquet.Value) float64 { return float64(v.Byte()) },
		parquet.Int32:   func(v parquet.Value) float64 { return float64(v.Int32()) },
		parquet.Int64:   func(v parquet.Value) float64 { return float64(v.Int64()) },
		parquet.Float:   func(v parquet.Value) float64 { return float64(v.Float()) },
		parquet.Double:  parquet.Value.Double,
	}[kind], kind != parquet.Float && kind != parquet.Double
}

// bigEndianInteger reads bytes in two's complement.
func bigEndianInteger(v parquet.Value) float64 {
	data := v.ByteArray()
	n := new(big.Int).SetBytes(data)
	if len(data) > 0 && data[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
	}
	x, _ := n.Float64()
	return x
}
