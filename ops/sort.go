package ops

import (
	"math"
	"slices"
)

// Sort returns t's values in rising order along an axis, and the positions that they came
// from. Equal values keep their order, and NaN comes last. TopK sorts in falling order.
func (t *Tensor) Sort(axis int) (values, indices *Tensor) {
	c := begin("Sort", t)
	defer c.end()
	indices = c.plain(t).ArgSort(axis)
	values = Gather(c.inner(t), axis, indices)
	c.results(values, indices)
	return values, indices
}

// ArgSort returns the positions that Sort gives.
func (t *Tensor) ArgSort(axis int) *Tensor {
	c := begin("ArgSort", t)
	defer c.end()
	axis = c.axis(axis, t.rank())
	x := c.plain(t)
	if t.dtype == Int64 {
		return c.result(orderBy(axis, floatKeys(x)...))
	}
	order := orderBy(axis, x.To(Float32))
	if !t.dtype.IsFloat() {
		return c.result(order)
	}
	// TopK puts NaNs first and Sort must put them last, so each row is rotated by its number of NaNs.
	size := float64(t.shape[axis])
	from := c.positions(t.shape, axis).Add(x.IsNaN().SumKeep(axis))
	return c.result(Gather(order, axis, Where(from.Lt(c.full(Int64, rowMajor(nil), size)), from, from.AddScalar(-size))))
}

// positions returns each element's position along an axis, as a temporary that broadcasts to shape.
func (c *call) positions(shape []int, axis int) *Tensor {
	return c.arange(shape[axis]).Reshape(alongAxis(len(shape), axis, shape[axis])...)
}

// orderBy returns the positions that sort by the first of some float32 keys, its ties by
// the second, and so on. It sorts by each in turn, from the last, as TopK is stable.
func orderBy(axis int, keys ...*Tensor) (order *Tensor) {
	for _, key := range slices.Backward(keys) {
		if order != nil {
			key = Gather(key, axis, order)
		}
		_, next := key.Neg().AddScalar(0).TopK(key.shape[axis], axis) // adding 0 makes -0 equal to 0
		if order != nil {
			next = Gather(order, axis, next)
		}
		order = next
	}
	return order
}

// floatKeys splits integers into float32 keys that sort as they do: the nearest
// float32, then the nearest to what that misses by, and so on.
func floatKeys(x *Tensor) (keys []*Tensor) {
	const exactBelow, largestKey = 1 << 24, 1<<63 - 1<<39
	if s := x.Stats(); x.count() == 0 || max(s.Max, -s.Min) < exactBelow {
		return []*Tensor{x.To(Float32)}
	}
	for range 3 { // of 24 bits each
		key := x.To(Float32).Clamp(-largestKey, largestKey)
		keys, x = append(keys, key), x.Sub(key.To(Int64))
	}
	return keys
}

// Quantile returns the value that a share q of t's lie below, along the given axes, or with
// none given of all. It interpolates between neighbours, so at 0.5 it is the median.
func (t *Tensor) Quantile(q float64, axes ...int) *Tensor {
	c := begin("Quantile", t)
	defer c.end()
	f := c.folding(t, axes)
	if !(q >= 0 && q <= 1) || f.count == 0 {
		c.failf("needs a share from 0 to 1 and axes that are not empty, got %g and shape %v", q, t.shape)
	}
	var kept, folded []int
	for axis := range t.shape {
		if f.kept[axis] == t.shape[axis] {
			kept = append(kept, axis)
		} else {
			folded = append(folded, axis)
		}
	}
	sorted, _ := c.inner(t).To(floating(t.dtype)).Permute(append(kept, folded...)...).Reshape(product(f.result), f.count).Sort(1)
	below, share := math.Modf(q * float64(f.count-1))
	y, last := sorted.Select(1, int(below)), sorted.Select(1, -1)
	if share > 0 {
		y = Lerp(y, sorted.Select(1, int(below)+1), c.scalar(share))
	}
	return c.result(Where(last.IsNaN(), last, y).Reshape(f.result...))
}

// RandPerm returns the integers 0 to n-1 in a random order.
func RandPerm(n int) *Tensor {
	c := begin("RandPerm")
	defer c.end()
	c.checkShape([]int{n})
	// Each element gets two random keys. One key has only 24 bits and would often tie, and ties keep their order, which would bias the
	// result.
	keys := c.own(Rand(2, n))
	return c.result(orderBy(0, keys.Select(0, 0), keys.Select(0, 1)))
}
