package cpu

import (
	"math"
	"slices"

	"kiln/kernels"
)

// fusedTile is the elements of a tile, small enough for a program's values to stay in the cache.
const fusedTile = 4 << 10

// A fused program takes one tile at a time through all its instructions. Each runs the
// loop that it would run alone, on values of its own type, and so gives the same bits.
type fused struct {
	*kernels.Program
	b *backend
	// outer counts the axes before the two that tiles span.
	outer      int
	rows, cols cut
	// direct is set if the only Store is of the last value, which is then computed straight into its array.
	direct bool
}

func (b *backend) Fuse(programs []*kernels.Program) []kernels.Fused {
	all := make([]kernels.Fused, len(programs))
	for i, p := range programs {
		f := &fused{Program: p, b: b, outer: max(len(p.Shape)-2, 0)}
		rows, cols := lastTwo(p.Shape, 1)
		f.cols = evenCut(cols, fusedTile, 16)
		f.rows = evenCut(rows, fusedTile/f.cols.size, 1)
		store := slices.IndexFunc(p.Code, func(in kernels.Instruction) bool { return in.Kind == kernels.Store })
		f.direct = store == len(p.Code)-1 && p.Code[store].Args[0] == store-1 && p.Code[store-1].Kind == kernels.Compute
		all[i] = f
	}
	return all
}

// lastTwo returns the last two values, with a default for those that are missing.
func lastTwo(values []int, missing int) (a, b int) {
	a, b = missing, missing
	for _, value := range values {
		a, b = b, value
	}
	return a, b
}

func (f *fused) Run(arrays []kernels.Addr, words []uint64) {
	f.b.begin()
	defer f.b.end()
	across, down := f.cols.count(), f.rows.count()
	tiles := kernels.View{Shape: f.Shape[:f.outer]}.Len() * across * down
	f.b.eachSpan(rowBlocks(tiles, f.rows.size*f.cols.size), func(w *worker, first, n int) {
		values, start := make([]matrix, len(f.Code)), w.position
		for i := first; i < first+n; i++ {
			col, cols := f.cols.piece(i % across)
			row, rows := f.rows.piece(i / across % down)
			f.runTile(w, values, rows, cols, words, func(array int) matrix { return f.corner(array, arrays[array], i/across/down).at(row, col) })
			w.position = start
		}
	})
}

// corner returns an array's matrix at the ith position of the outer axes.
func (f *fused) corner(array int, addr kernels.Addr, i int) matrix {
	a := f.Arrays[array]
	m := matrix{ptr: pointer(addr), dtype: a.DType}
	m.rowStride, m.colStride = lastTwo(a.Strides, 0)
	for axis := f.outer - 1; axis >= 0; axis-- {
		m, i = m.skip(i%f.Shape[axis]*a.Strides[axis]), i/f.Shape[axis]
	}
	return m
}

// runTile stores last, since loads stay in their arrays and a store may overwrite one.
func (f *fused) runTile(w *worker, values []matrix, rows, cols int, words []uint64, locate func(array int) matrix) {
	apply := func(fn function, dst matrix, operands ...int) matrix {
		t, start := tile{rows: rows, cols: cols}, w.position
		t.of[0] = dst
		for j, operand := range operands {
			t.of[1+j] = values[operand]
		}
		fn.apply(w, &t)
		w.position = start
		return dst
	}
	room := func(dtype kernels.DType) matrix { return matrix{w.bytes(rows * cols * dtype.Size()), dtype, cols, 1} }
	copier := func(dtype kernels.DType) function { return function{op: kernels.Copy, integer: !dtype.IsFloat()} }
	for i := range f.Code {
		switch in := &f.Code[i]; in.Kind {
		case kernels.Load:
			values[i] = locate(in.Array)
		case kernels.Compute:
			fn := function{in.Map, math.Float64frombits(in.Alpha.In(words)), math.Float64frombits(in.Beta.In(words)), in.Integer}
			if f.direct && i == len(f.Code)-2 {
				apply(fn, locate(f.Code[i+1].Array), in.Operands()...)
				return
			}
			values[i] = apply(fn, room(in.DType), in.Operands()...)
		case kernels.Store:
			if values[i] = values[in.Args[0]]; f.Code[in.Args[0]].Kind == kernels.Load {
				values[i] = apply(copier(in.DType), room(in.DType), in.Args[0])
			}
		}
	}
	for i := range f.Code {
		if in := &f.Code[i]; in.Kind == kernels.Store {
			apply(copier(in.DType), locate(in.Array), i)
		}
	}
}
