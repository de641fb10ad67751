package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/intmath"
)

// A bench is one back end under test, with seeded inputs of one float type.
type bench struct {
	testing.TB
	*backend
	rng     *rand.Rand
	float   kernels.DType
	results []float64 // all that was checked
}

var backends = func() (all [][2]*backend) {
	for _, set := range simd.Available() {
		all = append(all, [2]*backend{newBackend(set, 1), newBackend(set, 7)})
	}
	return all
}()

func newBench(t testing.TB, b *backend, float kernels.DType) *bench {
	return &bench{TB: t, backend: b, rng: rand.New(rand.NewPCG(1, 2)), float: float}
}

// everywhere runs a test with each instruction set and float type, on one
// thread and on several, whose results must be the same bits.
func everywhere(t *testing.T, test func(b *bench)) {
	for _, pair := range backends {
		for _, float := range []kernels.DType{kernels.Float32, kernels.BFloat16} {
			t.Run(fmt.Sprint(pair[0].set.Name, ",", float), func(t *testing.T) {
				one, several := newBench(t, pair[0], float), newBench(t, pair[1], float)
				test(one)
				test(several)
				if !slices.EqualFunc(one.results, several.results, func(a, b float64) bool { return a == b || a != a && b != b }) {
					t.Error("results depend on the number of threads")
				}
			})
		}
	}
}

// guarded returns memory that ends at a page which faults. Pages take no room until they are written.
func guarded(t testing.TB, bytes int) kernels.Addr {
	page := os.Getpagesize()
	size := intmath.RoundUp(bytes, page)
	memory, err := unix.Mmap(-1, 0, size+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err == nil {
		err = unix.Mprotect(memory[size:], unix.PROT_NONE)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	return kernels.Addr(uintptr(unsafe.Pointer(&memory[size-bytes])))
}

func (b *bench) sparse(dtype kernels.DType, shape ...int) kernels.View {
	v := kernels.View{DType: dtype, Shape: shape, Strides: make([]int, len(shape))}
	for axis := range shape {
		v.Strides[axis] = kernels.View{Shape: shape[axis+1:]}.Len()
	}
	v.Addr = guarded(b.TB, v.Len()*dtype.Size())
	return v
}

// blank returns a dense view full of rubbish: NaN, if it is of floats.
func (b *bench) blank(dtype kernels.DType, shape ...int) kernels.View {
	v := b.sparse(dtype, shape...)
	for bytes := elements[byte](v.Addr, v.Len()*dtype.Size()); len(bytes) > 0; bytes = bytes[1:] {
		bytes[0] = 0xff
	}
	return v
}

func (b *bench) from(dtype kernels.DType, values []float64, shape ...int) kernels.View {
	v := b.sparse(dtype, shape...)
	storeRow(repeated(v), values)
	return v
}

func (b *bench) generate(dtype kernels.DType, next func() float64, shape ...int) kernels.View {
	values := make([]float64, kernels.View{Shape: shape}.Len())
	for i := range values {
		values[i] = next()
	}
	return b.from(dtype, values, shape...)
}

func (b *bench) normal(dtype kernels.DType, shape ...int) kernels.View {
	return b.generate(dtype, b.rng.NormFloat64, shape...)
}

func (b *bench) in(shape ...int) kernels.View  { return b.normal(b.float, shape...) }
func (b *bench) out(shape ...int) kernels.View { return b.blank(b.float, shape...) }

// maybe returns v, or half the time an absent view.
func (b *bench) maybe(v kernels.View) kernels.View {
	return []kernels.View{v, {}}[b.rng.IntN(2)]
}

func (b *bench) pick(choices ...int) int { return choices[b.rng.IntN(len(choices))] }

func permuted(v kernels.View, axes ...int) kernels.View {
	p := kernels.View{Addr: v.Addr, DType: v.DType}
	for _, axis := range axes {
		p.Shape, p.Strides = append(p.Shape, v.Shape[axis]), append(p.Strides, v.Strides[axis])
	}
	return p
}

// channelsFirst takes a dense (N, H, W, C) view as an image.
func channelsFirst(v kernels.View) kernels.View { return permuted(v, 0, 3, 1, 2) }

// scattered returns normal values with their axes in any order, some stepped over and, if allowed, some repeated.
func (b *bench) scattered(dtype kernels.DType, mayRepeat bool, shape ...int) kernels.View {
	v := kernels.View{DType: dtype, Shape: shape, Strides: make([]int, len(shape))}
	size := 1
	for _, axis := range b.rng.Perm(len(shape)) {
		if !mayRepeat || b.rng.IntN(4) > 0 {
			v.Strides[axis] = size * b.pick(1, 1, 1, 2)
			size = v.Strides[axis] * shape[axis]
		}
	}
	v.Addr = b.generate(dtype, func() float64 { return math.Trunc(b.rng.NormFloat64()*16) / 8 }, size).Addr
	return v
}

// offsets returns where a view's elements are, in row-major order.
func offsets(shape, strides []int) []int {
	all := []int{0}
	for axis, size := range shape {
		next := make([]int, 0, len(all)*size)
		for _, offset := range all {
			for i := range size {
				next = append(next, offset+i*strides[axis])
			}
		}
		all = next
	}
	return all
}

func values(v kernels.View) []float64 {
	all := make([]float64, v.Len())
	for i, offset := range offsets(v.Shape, v.Strides) {
		loadRow(all[i:i+1], repeated(v).skip(offset))
	}
	return all
}

// valuesOr gives n of fallback for an absent view.
func valuesOr(v kernels.View, fallback float64, n int) []float64 {
	if !v.Present() {
		return slices.Repeat([]float64{fallback}, n)
	}
	return values(v)
}

// check allows an error of tolerance times the largest finite value wanted, and bfloat16's rounding.
func (b *bench) check(what any, v kernels.View, want []float64, tolerance float64) {
	b.Helper()
	largest := 0.0
	for _, x := range want {
		if x-x == 0 {
			largest = max(largest, math.Abs(x))
		}
	}
	b.checkWithin(what, v, want, 0, tolerance*max(largest, 1))
}

func (b *bench) checkWithin(what any, v kernels.View, want []float64, relative, absolute float64) {
	b.Helper()
	if !v.Present() {
		return
	}
	if v.DType == kernels.BFloat16 {
		relative, absolute = relative+0x1p-8, absolute+0x1p-134
	}
	got := values(v)
	b.results = append(b.results, got...)
	for i, x := range want {
		if rounded := float64(float32(x)); got[i] == rounded || got[i] != got[i] && x != x {
			continue
		}
		if !(math.Abs(got[i]-x) <= absolute+relative*math.Abs(x)) || math.IsInf(x, 0) {
			b.Fatalf("%+v: element %d of %v is %v, want %v", what, i, v.Shape, got[i], x)
		}
	}
}
