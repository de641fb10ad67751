// Package array converts the numbers in files to the bytes of tensors, and reads and writes .npy headers.
package array

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/x448/float16"

	"kiln/ops"
	"kiln/ops/internal/binfile"
)

// A Class is a family of number types. Its value is NumPy's letter for that family, except for BFloat, which NumPy lacks.
type Class byte

// The classes of number.
const (
	Float  Class = 'f'
	BFloat Class = 'B'
	Int    Class = 'i'
	Uint   Class = 'u'
	Bool   Class = 'b'
)

// An Element is how a file stores one number.
type Element struct {
	Class     Class
	Size      int // in bytes
	BigEndian bool
}

// ElementOf is how [ops.Tensor.Bytes] stores a number of the given type.
func ElementOf(dtype ops.DType) Element {
	switch dtype {
	case ops.BFloat16:
		return Element{Class: BFloat, Size: 2}
	case ops.Int64:
		return Element{Class: Int, Size: 8}
	case ops.Bool:
		return Element{Class: Bool, Size: 1}
	}
	return Element{Class: Float, Size: 4}
}

// DType is the type of tensor that holds such numbers.
func (e Element) DType() ops.DType {
	switch e.Class {
	case BFloat:
		return ops.BFloat16
	case Int, Uint:
		return ops.Int64
	case Bool:
		return ops.Bool
	}
	return ops.Float32
}

// Convert fills dst, the bytes of a tensor of type e.DType(), from as many numbers in src.
// A number that the tensor cannot hold is an error.
func (e Element) Convert(dst, src []byte) error {
	if e == ElementOf(e.DType()) && e.Class != Bool {
		copy(dst, src)
		return nil
	}
	if e == (Element{Class: Float, Size: 2}) { // whole models come in this type
		table := float16Bits()
		for i := range len(src) / 2 {
			binary.LittleEndian.PutUint32(dst[4*i:], table[binary.LittleEndian.Uint16(src[2*i:])])
		}
		return nil
	}
	for i := range len(src) / e.Size {
		bits := e.bits(src[i*e.Size:])
		switch e.Class {
		case Bool:
			dst[i] = byte(min(bits, 1))
		case Int:
			unused := 64 - 8*e.Size
			binary.LittleEndian.PutUint64(dst[8*i:], uint64(int64(bits<<unused)>>unused))
		case Uint:
			if bits > math.MaxInt64 {
				return fmt.Errorf("holds %d, which is too large for int64", bits)
			}
			binary.LittleEndian.PutUint64(dst[8*i:], bits)
		default:
			x := e.float(bits)
			if math.IsInf(float64(float32(x)), 0) && !math.IsInf(x, 0) {
				return fmt.Errorf("holds %g, which is too large for float32", x)
			}
			binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(float32(x)))
		}
	}
	return nil
}

// float16Bits gives the float32 of every float16.
var float16Bits = sync.OnceValue(func() *[1 << 16]uint32 {
	var table [1 << 16]uint32
	for half := range table {
		table[half] = math.Float32bits(float16.Frombits(uint16(half)).Float32())
	}
	return &table
})

func (e Element) bits(src []byte) (bits uint64) {
	for i, b := range src[:e.Size] {
		if e.BigEndian {
			bits = bits<<8 | uint64(b)
		} else {
			bits |= uint64(b) << (8 * i)
		}
	}
	return bits
}

func (e Element) float(bits uint64) float64 {
	switch e.Size {
	case 2:
		return float64(float16.Frombits(uint16(bits)).Float32())
	case 4:
		return float64(math.Float32frombits(uint32(bits)))
	}
	return math.Float64frombits(bits)
}

// A Layout describes an array in a file.
type Layout struct {
	Element
	Shape       []int
	ColumnMajor bool
}

// Bytes is the size of the array in the file, or math.MaxInt64 if no array can have its shape.
func (l Layout) Bytes() int64 { return binfile.Product(append([]int{l.Size}, l.Shape...)...) }

// Read makes a tensor of the next l.Bytes() bytes of r, which the caller has checked that it holds.
func (l Layout) Read(r io.Reader) (t *ops.Tensor, err error) {
	defer func() { // too many axes or no memory: a fault of the file, not of the caller
		if failure := recover(); failure != nil {
			var ok bool
			if err, ok = failure.(*ops.Error); !ok {
				panic(failure)
			}
		}
	}()
	count, width := int(l.Bytes())/l.Size, ElementOf(l.DType()).Size
	if capacity := ops.Memory().Capacity; capacity > 0 && int64(count) > capacity/int64(width) {
		return nil, fmt.Errorf("shape %v is larger than the device's memory of %d bytes; package dataset streams large files", l.Shape, capacity)
	}
	const chunk = 1 << 16 // numbers
	data, buffer := make([]byte, count*width), make([]byte, min(count, chunk)*l.Size)
	for done := 0; done < count; done += chunk {
		part := buffer[:min(count-done, chunk)*l.Size]
		if _, err := io.ReadFull(r, part); err != nil {
			return nil, fmt.Errorf("is truncated or damaged: %w", err)
		}
		if err := l.Convert(data[done*width:], part); err != nil {
			return nil, err
		}
	}
	return l.tensor(data), nil
}

func (l Layout) tensor(data []byte) *ops.Tensor {
	if !l.ColumnMajor || len(l.Shape) < 2 {
		return ops.FromBytes(l.DType(), data, l.Shape...)
	}
	reversed, axes := slices.Clone(l.Shape), make([]int, len(l.Shape))
	slices.Reverse(reversed)
	for i := range axes {
		axes[i] = len(axes) - 1 - i
	}
	return ops.FromBytes(l.DType(), data, reversed...).Permute(axes...).Contiguous()
}
