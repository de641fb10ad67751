// Package simd holds the innermost loops of the CPU back end, once for each
// instruction set: AVX-512, AVX2 and portable Go. arm64 has the matrix product in NEON.
//
// Most are formulas over the elements of a few matrices. Each is written once,
// in gen/formulas.go, and `go generate` compiles it for every set. The matrix
// product's [Panel] and the transposition are built by hand.
//
// Nothing here checks bounds, and every size must be at least 1.
package simd

import (
	"math"
	"unsafe"

	"kiln/kernels"
)

//go:generate go run ./gen

// A Mat is float32 values in rows that are Stride elements apart. With a stride
// of 0 every row is the same one: as an input it is broadcast, and as an
// accumulator it gathers each column.
type Mat struct {
	Ptr    unsafe.Pointer
	Stride int
}

// A Column is one float32 for each row of a Mat.
type Column Mat

// Halves is a Mat of bfloat16 values.
type Halves Mat

// Planes is several matrices, Gap elements apart.
type Planes struct {
	Mat
	Gap int
}

// Plane returns one of the matrices.
func (p Planes) Plane(i int) Mat { return p.At(0, i*p.Gap) }

// From leaves out the first rows of every plane.
func (p Planes) From(row int) Planes { return Planes{p.At(row, 0), p.Gap} }

// At returns the matrix whose corner is at row and col.
func (m Mat) At(row, col int) Mat {
	return Mat{unsafe.Add(m.Ptr, 4*(row*m.Stride+col)), m.Stride}
}

// Row returns the first n values of a row.
func (m Mat) Row(row, n int) []float32 { return unsafe.Slice((*float32)(m.At(row, 0).Ptr), n) }

// Column returns one of the columns.
func (m Mat) Column(col int) Column { return Column(m.At(0, col)) }

// Repeat returns the matrix in which every row is values.
func Repeat(values []float32) Mat { return Mat{unsafe.Pointer(&values[0]), 0} }

// ColumnOf returns values as a column.
func ColumnOf(values []float32) Column { return Column{unsafe.Pointer(&values[0]), 1} }

func (c Column) at(row int) *float32 { return (*float32)(Mat(c).At(row, 0).Ptr) }

func (h Halves) row(row, n int) []uint16 {
	return unsafe.Slice((*uint16)(unsafe.Add(h.Ptr, 2*row*h.Stride)), n)
}

// A MapFunc is one [kernels.MapOp]. It leaves alone the operands that the
// function does not take, and y may be any of the others.
type MapFunc func(rows, cols int, y, a, b, c Mat, alpha, beta float32)

// A Set is the loops for one instruction set.
type Set struct {
	Name string
	formulas
	// Lanes is the floats in a vector, and Width the most columns in a Panel.
	Lanes, Width int

	panels          []func(*Panel) // by vectors in a row, less one
	transposeBlocks func(rows, cols int, y, x Mat)
}

var portable = &Set{
	Name: "portable Go", formulas: formulasGo, Lanes: 16, Width: 16,
	panels: []func(*Panel){panelGo}, transposeBlocks: transposeGo,
}

// Available returns the sets that this processor runs, fastest first.
func Available() []*Set { return append(native(), portable) }

// Map returns the loop for op, or nil where there is none.
func (s *Set) Map(op kernels.MapOp) MapFunc {
	if int(op) >= len(s.maps) {
		return nil
	}
	return s.maps[op]
}

// Transpose writes to y, which is rows by cols, the transpose of x.
func (s *Set) Transpose(rows, cols int, y, x Mat) {
	const block = 8
	wholeRows, wholeCols := rows&^(block-1), cols&^(block-1)
	if wholeRows == 0 || wholeCols == 0 {
		transposeGo(rows, cols, y, x)
		return
	}
	s.transposeBlocks(wholeRows, wholeCols, y, x)
	// The edges are blocks that overlap the ones before them.
	if rows > wholeRows {
		s.Transpose(block, cols, y.At(rows-block, 0), x.At(0, rows-block))
	}
	if cols > wholeCols {
		s.transposeBlocks(wholeRows, block, y.At(0, cols-block), x.At(cols-block, 0))
	}
}

// transposeGo has its inner loop run along the longer side.
func transposeGo(rows, cols int, y, x Mat) {
	for i := 0; i < rows && cols >= rows; i++ {
		row, column := y.Row(i, cols), x.Column(i)
		for j := range row {
			row[j] = *column.at(j)
		}
	}
	for j := 0; j < cols && cols < rows; j++ {
		column := y.Column(j)
		for i, value := range x.Row(j, rows) {
			*column.at(i) = value
		}
	}
}

// The portable formulas are written with these.

func bits(x float32) uint32  { return math.Float32bits(x) }
func float(x uint32) float32 { return math.Float32frombits(x) }

func pick(condition bool, yes, no float32) float32 {
	if condition {
		return yes
	}
	return no
}
