package cpu

import (
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/intmath"
)

var oneTap = []int{0}

// byRows takes m, of depth columns, as a factor.
func byRows(m simd.Mat, depth int) simd.Factor {
	return simd.Factor{Ptr: m.Ptr, Taps: oneTap, Depth: depth, Step: 1, RowStride: m.Stride}
}

// byColumns takes the transpose of m, of depth rows, as a factor.
func byColumns(m simd.Mat, depth int) simd.Factor {
	return simd.Factor{Ptr: m.Ptr, Taps: oneTap, Depth: depth, Step: m.Stride, RowStride: 1}
}

// multiply is c = a·b + bias + add, where the last two are optional and add may
// be c. It goes through all of a for each panel of Width columns of b, so the
// caller sees to it that a and one panel fit the cache.
func (w *worker) multiply(rows, cols int, c simd.Mat, a simd.Factor, b, bias, add simd.Mat) {
	p := &w.panel
	p.A, p.Rows = a, rows
	for j := 0; j < cols; j += w.Width {
		p.Cols, p.B, p.C = min(w.Width, cols-j), b.At(0, j), c.At(0, j)
		p.Bias, p.Add = optionalAt(bias, 0, j), optionalAt(add, 0, j)
		w.Multiply(p)
		p.AheadRows = 0
	}
}

// prefetch has the next multiply fetch m, of rows by cols, into the cache as it goes. during is the rows of that product.
func (w *worker) prefetch(during, rows, cols int, m matrix) {
	if m.colStride != 1 {
		rows, cols, m = cols, rows, m.transposed()
	}
	floats := func(elements int) int { return elements * m.dtype.Size() / 4 }
	w.panel.Ahead = simd.Mat{Ptr: m.ptr, Stride: floats(m.rowStride)}
	w.panel.AheadRows, w.panel.AheadCols = intmath.CeilDiv(rows, intmath.CeilDiv(during, simd.TileRows)), floats(cols)
}

func optionalAt(m simd.Mat, row, col int) simd.Mat {
	if m.Ptr == nil {
		return none
	}
	return m.At(row, col)
}

// padded returns a matrix whose rows start on cache lines, an odd number apart,
// so that a column falls into all of the cache's sets.
func (w *worker) padded(rows, cols int) simd.Mat { return w.mat(rows, oddLines(cols)) }

func oddLines(floats int) int { return 16 * (intmath.CeilDiv(floats, 16) | 1) }

// paddedCopy loads m into a padded matrix.
func (w *worker) paddedCopy(rows, cols int, m matrix) simd.Mat {
	y := w.padded(rows, cols)
	w.load(rows, cols, y, m)
	return y
}
