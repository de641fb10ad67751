package cpu

import (
	"slices"

	"kiln/kernels"
)

// A tiling cuts up to four views of one shape into tiles: matrices of at most blockSize elements.
type tiling struct {
	outer      kernels.Loop // over the axes that no tile spans
	corners    [4]matrix
	rows, cols cut
	count      int
}

type tile struct {
	rows, cols int
	of         [4]matrix
}

func (t *tiling) cover(views ...kernels.View) {
	t.outer = kernels.Coalesce(views...)
	cols, colStrides := takeAxis(&t.outer, t.outer.Rank-1)
	// A view that runs along another axis than the first one does is read in squares.
	rowAxis, width := t.outer.Rank-1, blockSize
	for i := range views {
		if axis := slices.Index(t.outer.Strides[i][:t.outer.Rank], 1); axis >= 0 && colStrides[i] > 1 {
			rowAxis, width = axis, max(128, blockSize/t.outer.Shape[axis])
		}
	}
	rows, rowStrides := takeAxis(&t.outer, rowAxis)
	for i := range views {
		t.corners[i] = matrix{pointer(views[i].Addr), views[i].DType, rowStrides[i], colStrides[i]}
	}
	t.rows, t.cols, t.count = cut{rows, rows}, cut{cols, cols}, loopLen(&t.outer)
	if rows*cols > blockSize {
		t.cols = evenCut(cols, width, 16)
		t.rows = rowBlocks(rows, t.cols.size)
		t.count *= t.rows.count() * t.cols.count()
	}
}

// tasks groups small tiles.
func (t *tiling) tasks() cut { return rowBlocks(t.count, t.rows.size*t.cols.size) }

func (t *tiling) tile(i int) tile {
	across, down := t.cols.count(), t.rows.count()
	col, cols := t.cols.piece(i % across)
	row, rows := t.rows.piece(i / across % down)
	offsets := loopOffsets(&t.outer, i/across/down)
	result := tile{rows: rows, cols: cols}
	for n, corner := range t.corners {
		result.of[n] = corner.skip(offsets[n] + row*corner.rowStride + col*corner.colStride)
	}
	return result
}

// eachTile visits all tiles in parallel.
func (b *backend) eachTile(t *tiling, visit func(w *worker, t *tile)) {
	b.eachSpan(t.tasks(), func(w *worker, first, n int) {
		start := w.position
		for i := first; i < first+n; i++ {
			w.current = t.tile(i)
			visit(w, &w.current)
			w.position = start
		}
	})
}

// takeAxis removes an axis from the loop. A negative one has size 1.
func takeAxis(loop *kernels.Loop, axis int) (size int, strides [4]int) {
	if axis < 0 {
		return 1, strides
	}
	size = loop.Shape[axis]
	copy(loop.Shape[axis:], loop.Shape[axis+1:loop.Rank])
	for i := range strides {
		strides[i] = loop.Strides[i][axis]
		copy(loop.Strides[i][axis:], loop.Strides[i][axis+1:loop.Rank])
	}
	loop.Rank--
	return size, strides
}

func loopLen(loop *kernels.Loop) int { return kernels.View{Shape: loop.Shape[:loop.Rank]}.Len() }

// loopOffsets returns where each view is at the loop's ith step.
func loopOffsets(loop *kernels.Loop, i int) (offsets [4]int) {
	for axis := loop.Rank - 1; axis >= 0; axis-- {
		position := i % loop.Shape[axis]
		i /= loop.Shape[axis]
		for n := range offsets {
			offsets[n] += position * loop.Strides[n][axis]
		}
	}
	return offsets
}

// pinned returns v with the given shape, staying at position 0 along axis.
func pinned(v kernels.View, shape []int, axis int) kernels.View {
	v.Shape, v.Strides = shape, slices.Clone(v.Strides)
	v.Strides[axis] = 0
	return v
}
