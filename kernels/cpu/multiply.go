package cpu

import (
	"unsafe"

	"kiln/kernels/cpu/internal/simd"
)

// A factor is the left side of a product. Row i holds, for each of taps, depth
// values that are step apart, from ptr + starts[i] + the tap.
type factor struct {
	ptr         unsafe.Pointer
	depth, step int
	taps        []int
	// Without starts, rows are rowStride apart.
	starts    []int
	rowStride int
}

var oneTap = []int{0}

// byRows takes m, of depth columns, as a factor.
func byRows(m simd.Mat, depth int) factor {
	return factor{ptr: m.Ptr, depth: depth, step: 1, taps: oneTap, rowStride: m.Stride}
}

// byColumns takes the transpose of m, of depth rows, as a factor.
func byColumns(m simd.Mat, depth int) factor {
	return factor{ptr: m.Ptr, depth: depth, step: m.Stride, taps: oneTap, rowStride: 1}
}

// multiply is c = a·b + bias + add, where the last two are optional and add may
// be c. It goes through all of a for each panel of Width columns of b, so the
// caller sees to it that a and one panel fit the cache.
func (w *worker) multiply(rows, cols int, c simd.Mat, a factor, b, bias, add simd.Mat) {
	t := &w.tile
	t.Taps, t.Depth, t.Step = a.taps, a.depth, a.step
	for j := 0; j < cols; j += w.Width {
		t.Cols, t.B, t.Bias = min(w.Width, cols-j), b.At(0, j), optionalAt(bias, 0, j)
		compute := w.Tiler(t.Cols)
		for i := 0; i < rows; i += simd.TileRows {
			t.Rows, t.C, t.Add = min(simd.TileRows, rows-i), c.At(i, j), optionalAt(add, i, j)
			for n := range t.A {
				row := min(i+n, rows-1)
				start := row * a.rowStride
				if a.starts != nil {
					start = a.starts[row]
				}
				t.A[n] = unsafe.Add(a.ptr, 4*start)
			}
			compute(t)
		}
	}
}

func optionalAt(m simd.Mat, row, col int) simd.Mat {
	if m.Ptr == nil {
		return none
	}
	return m.At(row, col)
}

// padded returns a matrix whose rows start on cache lines, an odd number apart,
// so that a column falls into all of the cache's sets.
func (w *worker) padded(rows, cols int) simd.Mat { return w.mat(rows, 16*(ceilDiv(cols, 16)|1)) }

// paddedCopy loads m into a padded matrix.
func (w *worker) paddedCopy(rows, cols int, m matrix) simd.Mat {
	y := w.padded(rows, cols)
	w.load(rows, cols, y, m)
	return y
}
