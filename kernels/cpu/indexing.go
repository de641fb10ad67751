package cpu

import (
	"sync/atomic"

	"kiln/kernels"
)

// In the tiles of this file, the third matrix holds the indices. Where its rows
// each repeat one, as in an embedding, whole rows move at once.

func within(index int64, limit int) bool { return uint64(index) < uint64(limit) }

// raiseFirstOutside goes in order, so that the index reported does not depend on which thread came first.
func (b *backend) raiseFirstOutside(t *tiling, limit, site int) {
	for i := range t.count {
		tile := t.tile(i)
		for row := range tile.rows {
			for col := range tile.cols {
				if index := *cell[int64](tile.of[2].at(row, 0), col); !within(index, limit) {
					b.raise(site, index, limit)
					return
				}
			}
		}
	}
}

func (b *backend) Gather(dst, src, index kernels.View, axis, site int) {
	b.begin()
	defer b.end()
	var t tiling
	t.cover(dst, pinned(src, dst.Shape, axis), index)
	gather := [...]func(t *tile, limit, stride int) bool{
		kernels.Float32: gatherAs[uint32], kernels.BFloat16: gatherAs[uint16], kernels.Int64: gatherAs[int64], kernels.Bool: gatherAs[bool],
	}[dst.DType]
	var failed atomic.Bool
	b.eachTile(&t, func(_ *worker, t *tile) {
		if !gather(t, src.Shape[axis], src.Strides[axis]) {
			failed.Store(true)
		}
	})
	if failed.Load() {
		b.raiseFirstOutside(&t, src.Shape[axis], site)
	}
}

// gatherAs reports whether all indices were within the limit.
func gatherAs[T any](t *tile, limit, stride int) bool {
	var zero T
	ok := true
	for i := range t.rows {
		to, from, indices := t.of[0].at(i, 0), t.of[1].at(i, 0), t.of[2].at(i, 0)
		if index := *cell[int64](indices, 0); indices.colStride == 0 && within(index, limit) {
			copyAs[T](1, t.cols, to, from.skip(int(index)*stride))
			continue
		}
		for j := range t.cols {
			if index := *cell[int64](indices, j); within(index, limit) {
				*cell[T](to, j) = *cell[T](from.skip(int(index)*stride), j)
			} else {
				*cell[T](to, j), ok = zero, false
			}
		}
	}
	return ok
}

// ScatterAdd uses one thread, which fixes the order of the additions.
func (b *backend) ScatterAdd(dst, src, index kernels.View, axis, site int) {
	w := b.begin()
	defer b.end()
	var t tiling
	t.cover(src, pinned(dst, src.Shape, axis), index)
	start, ok := w.position, true
	for i := range t.count {
		ok = w.scatter(t.tile(i), dst.Shape[axis], dst.Strides[axis]) && ok
		w.position = start
	}
	if !ok {
		b.raiseFirstOutside(&t, dst.Shape[axis], site)
	}
}

func (w *worker) scatter(t tile, limit, stride int) bool {
	terms, ok := w.read(t.rows, t.cols, t.of[0]), true
	for i := range t.rows {
		to, indices := t.of[1].at(i, 0), t.of[2].at(i, 0)
		if index := *cell[int64](indices, 0); indices.colStride == 0 && to.colStride == 1 && within(index, limit) {
			w.addTo(1, t.cols, to.skip(int(index)*stride).mat(), terms.At(i, 0))
			continue
		}
		for j, term := range terms.Row(i, t.cols) {
			if index := *cell[int64](indices, j); within(index, limit) {
				*cell[float32](to.skip(int(index)*stride), j) += term
			} else {
				ok = false
			}
		}
	}
	return ok
}
