package ops

import (
	"slices"
	"unsafe"
)

// New returns a float32 tensor with a copy of values, in row-major order. With no
// shape it has one axis.
func New(values []float32, shape ...int) *Tensor {
	return fromHost("New", Float32, bytesOf(values), shape)
}

// NewInts is New for an integer tensor, such as indices or labels.
func NewInts(values []int, shape ...int) *Tensor {
	return fromHost("NewInts", Int64, bytesOf(values), shape)
}

// NewBools is New for a tensor of booleans.
func NewBools(values []bool, shape ...int) *Tensor {
	return fromHost("NewBools", Bool, bytesOf(values), shape)
}

// FromBytes returns a tensor from little-endian elements in row-major order, as
// [Tensor.Bytes] gives them. With no shape it has no axes.
func FromBytes(dtype DType, data []byte, shape ...int) *Tensor {
	c := begin("FromBytes")
	defer c.end()
	c.checkDType(dtype)
	c.checkShape(shape)
	if want := product(shape) * dtype.Size(); len(data) != want {
		c.failf("%v of shape %v needs %d bytes, got %d", dtype, shape, want, len(data))
	}
	if dtype == Bool {
		data = slices.Clone(data)
		for i, b := range data {
			data[i] = min(b, 1)
		}
	}
	return c.result(c.upload(dtype, shape, data))
}

func fromHost(op string, dtype DType, data []byte, shape []int) *Tensor {
	c := begin(op)
	defer c.end()
	count := len(data) / dtype.Size()
	if len(shape) == 0 {
		shape = []int{count}
	}
	c.checkShape(shape)
	if product(shape) != count {
		c.failf("shape %v needs %d values, got %d", shape, product(shape), count)
	}
	return c.result(c.upload(dtype, shape, data))
}

func (c *call) upload(dtype DType, shape []int, data []byte) *Tensor {
	t := c.empty(dtype, rowMajor(shape))
	if len(data) > 0 {
		backend.Upload(t.view().Addr, data)
	}
	return t
}

// bytesOf returns the memory of values. Every supported processor is
// little-endian, with an int of 64 bits.
func bytesOf[T float32 | int | bool | byte](values []T) []byte {
	var element T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(element)))
}

// Zeros returns a float32 tensor of zeros.
func Zeros(shape ...int) *Tensor { return filled("Zeros", 0, shape) }

// Ones returns a float32 tensor of ones.
func Ones(shape ...int) *Tensor { return filled("Ones", 1, shape) }

// Full returns a float32 tensor with value in every element.
func Full(value float64, shape ...int) *Tensor { return filled("Full", value, shape) }

func filled(op string, value float64, shape []int) *Tensor {
	c := begin(op)
	defer c.end()
	return c.result(c.full(Float32, rowMajor(shape), value))
}

// ZerosLike returns zeros with t's shape, type and layout.
func ZerosLike(t *Tensor) *Tensor { return filledLike("ZerosLike", t, 0) }

// OnesLike returns ones with t's shape, type and layout.
func OnesLike(t *Tensor) *Tensor { return filledLike("OnesLike", t, 1) }

func filledLike(op string, t *Tensor, value float64) *Tensor {
	c := begin(op, t)
	defer c.end()
	return c.result(c.full(t.dtype, t.packed(), value))
}

// Arange returns the integers 0 to n-1.
func Arange(n int) *Tensor {
	c := begin("Arange")
	defer c.end()
	return c.result(c.arange(n))
}

func (c *call) arange(n int) *Tensor { return generate(c, Int64, n, func(i int) int { return i }) }

// Linspace returns n evenly spaced float32 values from first to last.
func Linspace(first, last float64, n int) *Tensor {
	c := begin("Linspace")
	defer c.end()
	return c.result(generate(c, Float32, n, func(i int) float32 {
		share := float64(i) / float64(max(n-1, 1))
		return float32(first*(1-share) + last*share)
	}))
}

// generate returns a vector of value(i). It works in pieces, so that a size that
// is too large is refused by the device and not by Go's heap.
func generate[T float32 | int](c *call, dtype DType, n int, value func(i int) T) *Tensor {
	const pieceSize = 1 << 20
	t := c.empty(dtype, rowMajor([]int{n}))
	piece := make([]T, 0, min(n, pieceSize))
	for start := 0; start < n; start += pieceSize {
		piece = piece[:0]
		for i := start; i < min(start+pieceSize, n); i++ {
			piece = append(piece, value(i))
		}
		backend.Upload(c.at(t, t.sliced(0, start, len(piece), 1)).view().Addr, bytesOf(piece))
	}
	return t
}

// Eye returns the n by n identity matrix.
func Eye(n int) *Tensor {
	c := begin("Eye")
	defer c.end()
	eye := c.full(Float32, rowMajor([]int{n, n}), 0)
	run(c.at(eye, geometry{0, []int{n}, []int{n + 1}}), fillWith(Float32, 1))
	return c.result(eye)
}
