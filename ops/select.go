package ops

import "slices"

func (c *call) needMask(mask *Tensor) {
	if mask.dtype != Bool {
		c.failf("the mask must hold booleans, got %v; make it with a comparison such as Gt", mask.dtype)
	}
}

// MaskedSelect returns the elements of x where mask is true, as a vector in row-major order.
// The two broadcast. It waits for the device, to learn the result's size.
//
// For whole rows, as PyTorch's x[mask], use IndexSelect(x, 0, NonZero(mask).Squeeze(1)).
func MaskedSelect(x, mask *Tensor) *Tensor {
	c := begin("MaskedSelect", x, mask)
	defer c.end()
	c.needMask(mask)
	shape, ok := broadcastShapes(x.shape, mask.shape)
	if !ok {
		c.failf("shapes %v and %v do not broadcast", x.shape, mask.shape)
	}
	chosen := NonZero(c.plain(mask).Expand(shape...).Flatten(0)).Squeeze(1)
	return c.result(IndexSelect(c.inner(x).Expand(shape...).Flatten(0), 0, chosen))
}

// MaskedFill returns x with value where mask, which broadcasts to it, is true.
func MaskedFill(x, mask *Tensor, value float64) *Tensor {
	c := begin("MaskedFill", x, mask)
	defer c.end()
	c.needMask(mask)
	if !broadcastsTo(mask.shape, x.shape) {
		c.failf("the mask's shape %v does not broadcast to the tensor's %v", mask.shape, x.shape)
	}
	if x.dtype == Int64 && scalarType(Int64, value) != Int64 {
		c.failf("%g cannot be stored in a tensor of int64", value)
	}
	return c.result(Where(mask, c.full(x.dtype, rowMajor(nil), value), c.inner(x)))
}

// NonZero returns the index of each element of x that is not zero, as (count, rank), in
// row-major order. It waits for the device.
func NonZero(x *Tensor) *Tensor {
	c := begin("NonZero", x)
	defer c.end()
	var found []int
	index, count := make([]int, x.rank()), 0
	for _, chosen := range c.plain(x).To(Bool).Bools() {
		if chosen {
			found, count = append(found, index...), count+1
		}
		for axis := len(index) - 1; axis >= 0; axis-- {
			if index[axis]++; index[axis] < x.shape[axis] {
				break
			}
			index[axis] = 0
		}
	}
	return c.result(c.upload(Int64, []int{count, x.rank()}, bytesOf(found)))
}

// OneHot turns integers (...) into float32 vectors (..., classes), each with a 1 at its integer.
func OneHot(ids *Tensor, classes int) *Tensor {
	c := begin("OneHot", ids)
	defer c.end()
	c.needInts("the ids", ids)
	all := c.arange(classes)
	checked := IndexSelect(all, 0, ids) // the same ids, unless one is out of range
	return c.result(checked.Unsqueeze(-1).Eq(all).To(Float32))
}

// BinCount counts how often each integer from 0 up occurs in ids, of any shape. The result has
// at least minLength counts. It waits for the device. For sums of weights, use [IndexAdd].
func BinCount(ids *Tensor, minLength int) *Tensor {
	c := begin("BinCount", ids)
	defer c.end()
	c.needInts("the ids", ids)
	counts, length := map[int]int{}, minLength
	for _, id := range c.plain(ids).Ints() {
		if id < 0 || id >= maxElements {
			c.failf("cannot count %d: the ids must be positions in the result", id)
		}
		counts[id], length = counts[id]+1, max(length, id+1)
	}
	return c.result(generate(c, Int64, length, func(id int) int { return counts[id] }))
}

// ScatterAdd is the reverse of [Gather]. It returns x plus src at the places that index gives:
// for axis 1 of three, src[i, j, k] is added at [i, index[i, j, k], k]. src broadcasts to
// index's shape. Integers are added exactly, on the host.
func ScatterAdd(x *Tensor, axis int, index, src *Tensor) *Tensor {
	c := begin("ScatterAdd", x, index, src)
	defer c.end()
	axis = c.checkScatter(x, axis, index, src)
	terms := c.inner(src).Expand(index.shape...)
	if x.dtype.IsFloat() {
		return c.result(c.inner(x).Add(padTo(scatteredSums(x.shape[axis], axis, index, terms.To(floating(src.dtype))), x.shape)).To(x.dtype))
	}
	// Gathering each element's own number gives the numbers of the places, and checks the index.
	places := Gather(c.arange(x.count()).Reshape(x.shape...), axis, index).Ints()
	sums := c.plain(x).To(Int64).Ints()
	for i, term := range terms.To(Int64).Ints() {
		sums[places[i]] += term
	}
	return c.result(c.upload(Int64, slices.Clone(x.shape), bytesOf(sums)).To(x.dtype))
}

// Scatter is [ScatterAdd] that overwrites. Where index names a place twice, the later one wins.
func Scatter(x *Tensor, axis int, index, src *Tensor) *Tensor {
	const longest = 1<<24 - 1 // positions are summed as float32
	c := begin("Scatter", x, index, src)
	defer c.end()
	axis = c.checkScatter(x, axis, index, src)
	n := index.shape[axis]
	if n > longest {
		c.failf("takes at most %d positions along the axis, got %d", longest, n)
	}
	if index.count() == 0 {
		return c.result(ScatterAdd(c.inner(x), axis, index, src))
	}
	// In sorted order, a place's last writer is the one before the index changes.
	places, writers := c.plain(index).To(Int64).Sort(axis)
	wins := places.Ne(places.Roll(axis, -1)).Or(c.positions(index.shape, axis).AddScalar(float64(1 - n)).Not())
	winners := scatteredSums(x.shape[axis], axis, places, writers.AddScalar(1).Mul(wins).To(Float32)) // 0 where none writes
	written := Gather(c.inner(src).To(x.dtype).Expand(index.shape...), axis, winners.AddScalar(-1).Clamp(0, longest).To(Int64))
	return c.result(Where(padTo(winners.To(Bool), x.shape), padTo(written, x.shape), c.inner(x)))
}

// IndexAdd is the reverse of [IndexSelect]: it returns x with position i of src's axis added at
// position index[i], for a vector index. src broadcasts to x's shape but for that axis.
func IndexAdd(x *Tensor, axis int, index, src *Tensor) *Tensor {
	c := begin("IndexAdd", x, index, src)
	defer c.end()
	if axis = c.axis(axis, x.rank()); index.rank() != 1 {
		c.failf("the index must be a vector, got shape %v", index.shape)
	}
	spread := c.plain(index).Reshape(alongAxis(x.rank(), axis, index.count())...).Expand(with(x.shape, axis, index.count())...)
	return c.result(ScatterAdd(c.inner(x), axis, spread, src))
}

// checkScatter returns the axis, counted from the start.
func (c *call) checkScatter(x *Tensor, axis int, index, src *Tensor) int {
	c.needInts("the index", index)
	c.checkFits(src.dtype, x)
	axis = c.axis(axis, x.rank())
	fits := index.rank() == x.rank() && (x.shape[axis] > 0 || index.count() == 0)
	for i := 0; fits && i < x.rank(); i++ {
		fits = i == axis || index.shape[i] <= x.shape[i]
	}
	if !fits || !broadcastsTo(src.shape, index.shape) {
		c.failf("needs an index that fits within shape %v but for axis %d, and a source that broadcasts to the index; got shapes %v and %v",
			x.shape, axis, index.shape, src.shape)
	}
	return axis
}

// scatteredSums is ScatterAdd to float32 zeros of the index's shape, but for size along the axis.
func scatteredSums(size, axis int, index, src *Tensor) *Tensor {
	c := begin("ScatterAdd", index, src)
	defer c.end()
	var sums *Tensor
	site := c.site()
	watchingIndices(func() { sums = c.scatterInto(rowMajor(with(index.shape, axis, size)), axis, index, src, site) })
	if c.needs(src) {
		index := c.save(index)
		c.grad(src, func(g *Tensor) *Tensor { return Gather(g, axis, index) })
	}
	return c.result(sums)
}

// padTo adds zeros at the end of each axis.
func padTo(t *Tensor, shape []int) *Tensor {
	if slices.Equal(t.shape, shape) {
		return t
	}
	var pads []int
	for axis, size := range slices.Backward(shape) {
		pads = append(pads, 0, size-t.shape[axis])
	}
	return Pad(t, 0, pads...)
}
