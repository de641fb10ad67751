package ops

import "slices"

// Underlying returns all the memory that t is a view of, as a vector with no history,
// and where in it t begins. [Tensor.AsStrided] is the way back.
func (t *Tensor) Underlying() (all *Tensor, offset int) {
	c := begin("Underlying", t)
	defer c.end()
	return c.result(c.at(t, rowMajor([]int{t.store.Bytes / t.dtype.Size()}))), t.offset
}

// AsStrided returns a view, with no history, of t, which is a contiguous vector:
// element (i, j, ...) is t's element offset + i·strides[0] + j·strides[1] + ...
func (t *Tensor) AsStrided(offset int, shape, strides []int) *Tensor {
	c := begin("AsStrided", t)
	defer c.end()
	c.checkShape(shape)
	ok := t.rank() == 1 && t.liesLike(rowMajor(t.shape)) && len(shape) == len(strides) && offset >= 0
	empty, room := product(shape) == 0, t.count()-1-offset
	for axis := 0; ok && axis < len(shape); axis++ {
		steps := shape[axis] - 1
		ok = strides[axis] >= 0 && (empty || steps == 0 || strides[axis] <= room/steps)
		room -= steps * strides[axis]
	}
	if !ok || room < 0 && !empty {
		c.failf("shape %v with strides %v from %d does not lie within a contiguous vector of shape %v", shape, strides, offset, t.shape)
	}
	return c.result(c.at(t, geometry{t.offset + offset, slices.Clone(shape), slices.Clone(strides)}))
}

// Storage identifies the memory that t shares with its views, and gives its size.
func (t *Tensor) Storage() (id uint64, bytes int64) {
	if t.present("Storage").discarded.Load() {
		return t.store.id, 0
	}
	return t.store.id, int64(t.store.Bytes)
}
