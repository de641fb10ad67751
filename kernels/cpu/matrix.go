package cpu

import (
	"math"
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
)

// A matrix is two axes of a view, of any type and strides. It is absent if ptr is nil.
type matrix struct {
	ptr                  unsafe.Pointer
	dtype                kernels.DType
	rowStride, colStride int
}

// rowsOf takes a dense view as rows of cols elements.
func rowsOf(v kernels.View, cols int) matrix { return matrix{pointer(v.Addr), v.DType, cols, 1} }

// repeated takes a dense vector as every row.
func repeated(v kernels.View) matrix { return rowsOf(v, 0) }

// lastAxes returns the matrix at the given positions along the axes before them.
func lastAxes(v kernels.View, leading ...int) matrix {
	if !v.Present() {
		return matrix{}
	}
	axis, offset := len(leading), 0
	for i, position := range leading {
		offset += position * v.Strides[i]
	}
	return matrix{pointer(v.Addr), v.DType, v.Strides[axis], v.Strides[axis+1]}.skip(offset)
}

func matrixOf(m simd.Mat) matrix { return matrix{m.Ptr, kernels.Float32, m.Stride, 1} }

func (m matrix) present() bool { return m.ptr != nil }

func (m matrix) skip(elements int) matrix {
	if m.present() {
		m.ptr = unsafe.Add(m.ptr, elements*m.dtype.Size())
	}
	return m
}

func (m matrix) at(row, col int) matrix { return m.skip(row*m.rowStride + col*m.colStride) }

func (m matrix) transposed() matrix { return matrix{m.ptr, m.dtype, m.colStride, m.rowStride} }

func (m matrix) mat() simd.Mat { return simd.Mat{Ptr: m.ptr, Stride: m.rowStride} }

// holdsRows reports whether m has neighbouring elements of the type in each row.
func (m matrix) holdsRows(dtype kernels.DType, cols int) bool {
	return m.dtype == dtype && (m.colStride == 1 || cols == 1)
}

// cell points at an element of m's first row, which must be of type T.
func cell[T any](m matrix, col int) *T {
	return (*T)(unsafe.Add(m.ptr, col*m.colStride*int(unsafe.Sizeof(*new(T)))))
}

// read returns m as float32 rows: itself if it is that, else a copy in scratch. Absent stays absent.
func (w *worker) read(rows, cols int, m matrix) simd.Mat {
	switch {
	case !m.present() || m.holdsRows(kernels.Float32, cols):
		return m.mat()
	case m.rowStride == 0:
		return strided(w.copyOf(1, cols, m), 0)
	}
	return w.copyOf(rows, cols, m)
}

// readOr is read, with a value for when m is absent.
func (w *worker) readOr(value float32, rows, cols int, m matrix) simd.Mat {
	if !m.present() {
		return w.filled(cols, value)
	}
	return w.read(rows, cols, m)
}

func (w *worker) copyOf(rows, cols int, m matrix) simd.Mat {
	y := w.mat(rows, cols)
	w.load(rows, cols, y, m)
	return y
}

// stage returns where to compute m's new values, which store then puts in place.
func (w *worker) stage(rows, cols int, m matrix) simd.Mat {
	if m.holdsRows(kernels.Float32, cols) {
		return m.mat()
	}
	return w.mat(rows, cols)
}

// load converts m into y.
func (w *worker) load(rows, cols int, y simd.Mat, m matrix) {
	switch {
	case m.holdsRows(kernels.Float32, cols):
		w.Map(kernels.Copy)(rows, cols, y, m.mat(), none, none, 0, 0)
	case m.holdsRows(kernels.BFloat16, cols):
		w.Widen(rows, cols, y, simd.Halves(m.mat()))
	case m.colStride == 0 && cols > 1:
		start := w.position
		w.Spread(rows, cols, y, simd.Column(w.read(rows, 1, m)))
		w.position = start
	case m.rowStride == 1 && m.colStride > 1 && rows > 1:
		start := w.position
		w.Transpose(rows, cols, y, w.read(cols, rows, m.transposed()))
		w.position = start
	default:
		for i := range rows {
			loadRow(y.Row(i, cols), m.at(i, 0))
		}
	}
}

// store converts x into m, unless it is m.
func (w *worker) store(rows, cols int, m matrix, x simd.Mat) {
	switch {
	case m.holdsRows(kernels.Float32, cols):
		if x.Ptr != m.ptr {
			w.load(rows, cols, m.mat(), matrixOf(x))
		}
	case m.holdsRows(kernels.BFloat16, cols):
		w.Narrow(rows, cols, simd.Halves(m.mat()), x)
	case m.rowStride == 1 && m.colStride > 1 && rows > 1:
		start := w.position
		turned := w.stage(cols, rows, m.transposed())
		w.Transpose(cols, rows, turned, x)
		w.store(cols, rows, m.transposed(), turned)
		w.position = start
	default:
		for i := range rows {
			storeRow(m.at(i, 0), x.Row(i, cols))
		}
	}
}

type number interface{ float32 | float64 | int64 }

// loadRow converts the start of m's first row.
func loadRow[T number](row []T, m matrix) {
	switch m.dtype {
	case kernels.Float32:
		for j := range row {
			row[j] = convert[T](*cell[float32](m, j))
		}
	case kernels.BFloat16:
		for j := range row {
			row[j] = convert[T](kernels.FromBF16(*cell[uint16](m, j)))
		}
	case kernels.Int64:
		for j := range row {
			row[j] = T(*cell[int64](m, j))
		}
	case kernels.Bool:
		for j := range row {
			row[j] = T(*cell[uint8](m, j))
		}
	}
}

func storeRow[T number](m matrix, row []T) {
	switch m.dtype {
	case kernels.Float32:
		for j, x := range row {
			*cell[float32](m, j) = float32(x)
		}
	case kernels.BFloat16:
		for j, x := range row {
			*cell[uint16](m, j) = kernels.ToBF16(float32(x))
		}
	case kernels.Int64:
		for j, x := range row {
			*cell[int64](m, j) = convert[int64](x)
		}
	case kernels.Bool:
		for j, x := range row {
			*cell[bool](m, j) = x != 0
		}
	}
}

func isInteger[T number]() bool { return T(1)/2 == 0 }

// convert saturates where a float becomes an integer, and takes NaN as 0.
func convert[To, From number](x From) To {
	switch {
	case !isInteger[To]() || isInteger[From]():
		return To(x)
	case x >= math.MaxInt64:
		return math.MaxInt64
	case x <= math.MinInt64:
		return math.MinInt64
	case x != x:
		return 0
	}
	return To(x)
}

// copyBits copies between matrices of one type.
func copyBits(rows, cols int, dst, src matrix) {
	switch size := dst.dtype.Size(); size {
	case 1:
		copyAs[uint8](rows, cols, dst, src)
	case 2:
		copyAs[uint16](rows, cols, dst, src)
	case 4:
		copyAs[uint32](rows, cols, dst, src)
	default:
		copyAs[uint64](rows, cols, dst, src)
	}
}

func copyAs[T any](rows, cols int, dst, src matrix) {
	for i := range rows {
		to, from := dst.at(i, 0), src.at(i, 0)
		if to.colStride == 1 && from.colStride == 1 {
			copy(unsafe.Slice(cell[T](to, 0), cols), unsafe.Slice(cell[T](from, 0), cols))
			continue
		}
		for j := range cols {
			*cell[T](to, j) = *cell[T](from, j)
		}
	}
}
