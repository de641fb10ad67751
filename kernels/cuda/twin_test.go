package cuda

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"kiln/kernels"
	"kiln/kernels/cpu"
	"kiln/kernels/internal/intmath"
)

// The tests here run the same calls on the GPU and on the CPU back end, which is
// itself tested against float64, and compare all the memory that they were given.

var floatTypes = []kernels.DType{kernels.Float32, kernels.BFloat16}

// A twin is one of the two back ends, with the arrays made on it so far.
type twin struct {
	kernels.Backend
	*rand.Rand
	arrays []kernels.Span
	// notes are results that reach the host by themselves.
	notes []float64
	// floor is the size below which errors count as absolute.
	floor float64
}

func (w *twin) free() {
	for _, a := range w.arrays {
		w.Free(a.Addr, a.Len*a.DType.Size())
	}
}

// agree runs calls on both back ends, with the same random numbers.
func agree(t *testing.T, name string, seed int, calls func(w *twin)) {
	t.Helper()
	var twins [2]*twin
	for i, backend := range []kernels.Backend{openGPU(t), cpu.New()} {
		twins[i] = &twin{Backend: backend, Rand: rand.New(rand.NewPCG(uint64(seed), 1)), floor: 1}
		defer twins[i].free()
		calls(twins[i])
	}
	got, want := twins[0], twins[1]
	name = fmt.Sprintf("%s, seed %d", name, seed)
	for i, a := range got.arrays {
		tolerance := [...]float64{3e-5, 1e-2, 0, 0}[a.DType]
		compare(t, fmt.Sprintf("%s, array %d", name, i), got.values(a), want.values(want.arrays[i]), tolerance, got.floor)
	}
	compare(t, name+", notes", got.notes, want.notes, 1e-6, 1)
}

func compare(t *testing.T, name string, got, want []float64, tolerance, floor float64) {
	t.Helper()
	for i, x := range got {
		y := want[i]
		near := !math.IsInf(y, 0) && math.Abs(x-y) <= tolerance*(math.Abs(y)+floor)
		if !near && x != y && (!math.IsNaN(x) || !math.IsNaN(y)) {
			t.Errorf("%s: element %d of %d is %v, want %v", name, i, len(got), x, y)
			return
		}
	}
}

func (w *twin) values(a kernels.Span) []float64 {
	raw, values := make([]byte, a.Len*a.DType.Size()), make([]float64, a.Len)
	w.Download(raw, a.Addr)
	for i := range values {
		switch a.DType {
		case kernels.Float32:
			values[i] = float64(math.Float32frombits(binary.LittleEndian.Uint32(raw[4*i:])))
		case kernels.BFloat16:
			values[i] = float64(kernels.FromBF16(binary.LittleEndian.Uint16(raw[2*i:])))
		case kernels.Int64:
			values[i] = float64(int64(binary.LittleEndian.Uint64(raw[8*i:])))
		case kernels.Bool:
			values[i] = float64(raw[i])
		}
	}
	return values
}

func encode(dtype kernels.DType, n int, value func() float64) (raw []byte) {
	for range n {
		switch x := value(); dtype {
		case kernels.Float32:
			raw = binary.LittleEndian.AppendUint32(raw, math.Float32bits(float32(x)))
		case kernels.BFloat16:
			raw = binary.LittleEndian.AppendUint16(raw, kernels.ToBF16(float32(x)))
		case kernels.Int64:
			raw = binary.LittleEndian.AppendUint64(raw, uint64(kernels.Saturate(x)))
		case kernels.Bool:
			raw = append(raw, byte(flag(x > 0)))
		}
	}
	return raw
}

func rowMajor(addr kernels.Addr, dtype kernels.DType, shape ...int) kernels.View {
	v := kernels.View{Addr: addr, DType: dtype, Shape: shape, Strides: make([]int, len(shape))}
	for axis, stride := len(shape)-1, 1; axis >= 0; axis-- {
		v.Strides[axis], stride = stride, stride*shape[axis]
	}
	return v
}

func (w *twin) reserve(dtype kernels.DType, shape ...int) kernels.View {
	v := rowMajor(0, dtype, shape...)
	v.Addr = must(w.Alloc(v.Len() * dtype.Size()))
	w.arrays = append(w.arrays, kernels.Span{Addr: v.Addr, DType: dtype, Len: v.Len()})
	return v
}

// filled returns a row-major array of values.
func (w *twin) filled(value func() float64, dtype kernels.DType, shape ...int) kernels.View {
	v := w.reserve(dtype, shape...)
	w.Upload(v.Addr, encode(dtype, v.Len(), value))
	return v
}

// dense returns a row-major array of normal values, which now and then is not aligned.
func (w *twin) dense(dtype kernels.DType, shape ...int) kernels.View {
	v, skip := rowMajor(0, dtype, shape...), int(flag(w.IntN(24) == 0))
	v.Addr = w.filled(w.NormFloat64, dtype, skip+v.Len()+1).Addr + kernels.Addr(skip*dtype.Size())
	return v
}

// maybe is dense, or a third of the time absent.
func (w *twin) maybe(dtype kernels.DType, shape ...int) kernels.View {
	if w.IntN(3) == 0 {
		return kernels.View{}
	}
	return w.dense(dtype, shape...)
}

// scattered returns an array of values that may be permuted and sliced, and if
// it is only read, broadcast.
func (w *twin) scattered(value func() float64, dtype kernels.DType, read bool, shape ...int) kernels.View {
	v := rowMajor(0, dtype, shape...)
	order, stride := w.Perm(len(shape)), 1
	if w.IntN(3) > 0 {
		slices.SortFunc(order, func(a, b int) int { return b - a })
	}
	for _, axis := range order {
		v.Strides[axis] = 0
		if !read || w.IntN(6) > 0 {
			v.Strides[axis] = stride * pick(w, 1, 1, 1, 1, 1, 1, 1, 2)
			stride = v.Strides[axis] * (shape[axis] + pick(w, 0, 0, 0, 0, 8, 1))
		}
	}
	skip := pick(w, 0, 0, 0, 0, 0, 8, 1)
	v.Addr = w.filled(value, dtype, skip+stride).Addr + kernels.Addr(skip*dtype.Size())
	return v
}

// shape returns up to six sizes, with at most so many elements.
func (w *twin) shape(most int) []int {
	shape := make([]int, pick(w, 1, 2, 2, 3, 3, 4, 6))
	sizes := []int{2, 3, 8, 1, 16, 24, 67, 72, 1000, 20000}
	if len(shape) > 4 {
		sizes = sizes[:3]
	}
	for axis := range slices.Backward(shape) {
		shape[axis] = max(min(pick(w, sizes...), most), 1)
		most /= shape[axis]
	}
	return shape
}

// awkward is mostly normal, with ties, zeros and values that are not finite.
func (w *twin) awkward() float64 {
	if w.IntN(8) > 0 {
		return 2 * w.NormFloat64()
	}
	return pick(w, 0, math.Copysign(0, -1), 1, 1, -2, 2.5, 60, -60, math.Inf(1), math.Inf(-1), math.NaN())
}

func (w *twin) noteFault() {
	w.Sync()
	fault := cmp.Or(w.TakeFault(), &kernels.IndexFault{Site: -1})
	w.notes = append(w.notes, float64(fault.Site), float64(fault.Index), float64(fault.Limit))
}

func pick[T any](w *twin, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *twin) coin() bool { return w.IntN(2) == 0 }

func (w *twin) floatType() kernels.DType { return pick(w, floatTypes...) }

func (w *twin) anyType() kernels.DType { return kernels.DType(w.IntN(4)) }

// agreeOften tries calls with many seeds, and with few under -short.
func agreeOften(t *testing.T, seeds int, calls func(w *twin)) {
	t.Helper()
	if testing.Short() {
		seeds = intmath.CeilDiv(seeds, 4)
	}
	for seed := range seeds {
		agree(t, t.Name(), seed, calls)
	}
}
