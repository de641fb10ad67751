package cpu

import (
	"sync/atomic"
	"unsafe"

	"kiln/kernels"
)

// runs visits a tile, whose third matrix holds indices, in runs of elements
// that share one: whole rows in an embedding, and otherwise single elements.
func (t *tile) runs(visit func(index int64, n int, first, second matrix)) {
	n := 1
	if t.of[2].colStride == 0 {
		n = t.cols
	}
	for i := range t.rows {
		first, second, indices := t.of[0].at(i, 0), t.of[1].at(i, 0), t.of[2].at(i, 0)
		for j := 0; j < t.cols; j += n {
			visit(*cell[int64](indices, j), n, first.at(0, j), second.at(0, j))
		}
	}
}

func within(index int64, limit int) bool { return uint64(index) < uint64(limit) }

func (b *backend) Gather(dst, src, index kernels.View, axis, site int) {
	b.begin()
	defer b.end()
	var t tiling
	t.cover(dst, pinned(src, dst.Shape, axis), index)
	limit, stride := src.Shape[axis], src.Strides[axis]
	var failed atomic.Bool
	b.eachTile(&t, func(w *worker, t *tile) {
		zero := matrix{ptr: unsafe.Pointer(&zeros[int64](w, 1)[0]), dtype: dst.DType}
		t.runs(func(index int64, n int, to, from matrix) {
			if within(index, limit) {
				copyBits(1, n, to, from.skip(int(index)*stride))
			} else {
				copyBits(1, n, to, zero)
				failed.Store(true)
			}
		})
	})
	// Which bad index is reported must not depend on which thread came first.
	for i := 0; failed.Load() && b.fault.Load() == nil && i < t.count; i++ {
		new(t.tile(i)).runs(func(index int64, _ int, _, _ matrix) {
			if !within(index, limit) {
				b.raise(site, index, limit)
			}
		})
	}
}

// ScatterAdd uses one thread, which fixes the order of the additions.
func (b *backend) ScatterAdd(dst, src, index kernels.View, axis, site int) {
	w := b.begin()
	defer b.end()
	var t tiling
	t.cover(src, pinned(dst, src.Shape, axis), index)
	limit, stride, start := dst.Shape[axis], dst.Strides[axis], w.position
	add := func(index int64, n int, from, to matrix) {
		if !within(index, limit) {
			b.raise(site, index, limit)
			return
		}
		terms, to := w.read(1, n, from), to.skip(int(index)*stride)
		if n > 1 && to.colStride == 1 {
			w.addTo(1, n, to.mat(), terms)
		} else {
			for j, term := range terms.Row(0, n) {
				*cell[float32](to, j) += term
			}
		}
		w.position = start
	}
	for i := range t.count {
		new(t.tile(i)).runs(add)
	}
}
