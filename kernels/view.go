package kernels

import (
	"math"
	"slices"
)

// MaxRank is the most axes that a view may have.
const MaxRank = 8

// Addr is an address on a device.
type Addr uint64

// DType is the type of a tensor's elements.
type DType uint8

// The element types. A Bool is one byte, 0 or 1.
const (
	Float32 DType = iota
	BFloat16
	Int64
	Bool
)

var dtypes = [...]struct {
	name  string
	size  int
	float bool
	// width orders the types for promotion.
	width int
}{
	Float32:  {"float32", 4, true, 3},
	BFloat16: {"bfloat16", 2, true, 2},
	Int64:    {"int64", 8, false, 1},
	Bool:     {"bool", 1, false, 0},
}

// Size returns the bytes of one element.
func (d DType) Size() int { return dtypes[d].size }

// IsFloat reports whether d is Float32 or BFloat16.
func (d DType) IsFloat() bool { return dtypes[d].float }

func (d DType) String() string { return dtypes[d].name }

// Promote returns the type of arithmetic between a and b: any float is wider than
// an integer, and that than a boolean.
func Promote(a, b DType) DType {
	if dtypes[a].width >= dtypes[b].width {
		return a
	}
	return b
}

// ToBF16 rounds x to the nearest bfloat16, ties to even. NaN stays NaN.
func ToBF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if x != x {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromBF16 widens a bfloat16.
func FromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// Saturate truncates x to the nearest int64 towards zero. NaN gives 0.
func Saturate(x float64) int64 {
	switch {
	case math.IsNaN(x):
		return 0
	case x >= 1<<63:
		return math.MaxInt64
	}
	return int64(max(x, -1<<63))
}

// A View is a strided array. Strides count elements and are never negative; 0
// repeats an element. The stride of an axis of size 1 means nothing. Back ends
// neither change nor keep the slices.
type View struct {
	Addr    Addr
	DType   DType
	Shape   []int
	Strides []int
}

// Present reports whether an optional operand was given.
func (v View) Present() bool { return v.Addr != 0 }

// Len returns the number of elements.
func (v View) Len() int {
	n := 1
	for _, size := range v.Shape {
		n *= size
	}
	return n
}

// A Loop is a nest of loops, outermost first, that visits the elements of up to
// four views together.
type Loop struct {
	Rank    int
	Shape   [MaxRank]int
	Strides [4][MaxRank]int
}

// Coalesce returns the shortest loop over views of one shape, in the memory
// order of the first. Axes of size 1 go, and neighbours that every view steps
// through evenly merge. Rank is at least 1. An absent view has strides of 0.
func Coalesce(views ...View) Loop {
	lead := views[0]
	var buffer [MaxRank]int
	axes := buffer[:0]
	for axis, size := range lead.Shape {
		if size != 1 {
			axes = append(axes, axis)
		}
	}
	slices.SortStableFunc(axes, func(a, b int) int { return lead.Strides[b] - lead.Strides[a] })

	var loop Loop
	for _, axis := range axes {
		var strides [4]int
		size, merges := lead.Shape[axis], loop.Rank > 0
		for i := range views {
			if views[i].Present() {
				strides[i] = views[i].Strides[axis]
			}
			merges = merges && loop.Strides[i][loop.Rank-1] == strides[i]*size
		}
		if merges {
			loop.Shape[loop.Rank-1] *= size
		} else {
			loop.Shape[loop.Rank] = size
			loop.Rank++
		}
		for i := range views {
			loop.Strides[i][loop.Rank-1] = strides[i]
		}
	}
	if loop.Rank == 0 {
		loop.Rank, loop.Shape[0] = 1, 1
	}
	return loop
}
