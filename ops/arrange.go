package ops

import "slices"

// Repeat tiles t so many times along each axis. Extra leading counts add axes.
func (t *Tensor) Repeat(counts ...int) *Tensor {
	c := begin("Repeat", t)
	defer c.end()
	if len(counts) < t.rank() {
		c.failf("needs a count for each axis of shape %v, got %v; RepeatInterleave takes one axis", t.shape, counts)
	}
	y := c.inner(t).Reshape(append(slices.Repeat([]int{1}, len(counts)-t.rank()), t.shape...)...)
	for axis, count := range counts {
		if count != 1 {
			y = c.repeated(y, axis, axis, count)
		}
	}
	return c.result(y.Clone())
}

// RepeatInterleave repeats each position of an axis n times in a row: a, a, b, b.
func (t *Tensor) RepeatInterleave(axis, n int) *Tensor {
	c := begin("RepeatInterleave", t)
	defer c.end()
	axis = c.axis(axis, t.rank())
	return c.result(c.repeated(c.inner(t), axis, axis+1, n).Clone())
}

// repeated makes axis count times as long, by repeating each block that the axes from blockStart on span.
func (c *call) repeated(t *Tensor, axis, blockStart, count int) *Tensor {
	if count < 0 || count > maxElements/max(t.count(), t.shape[axis], 1) {
		c.failf("cannot repeat shape %v %d times", t.shape, count)
	}
	blocks, size := product(t.shape[:blockStart]), product(t.shape[blockStart:])
	return t.Reshape(blocks, 1, size).Expand(blocks, count, size).Reshape(with(t.shape, axis, count*t.shape[axis])...)
}

// Roll moves t's elements shift positions along an axis. Those that leave one end come in at the other.
func (t *Tensor) Roll(axis, shift int) *Tensor {
	c := begin("Roll", t)
	defer c.end()
	axis = c.axis(axis, t.rank())
	x, size := c.inner(t), t.shape[axis]
	cut := size - wrapped(shift, max(size, 1))
	return c.result(Concat(axis, x.Slice(axis, cut, size), x.Slice(axis, 0, cut)))
}

// wrapped returns i modulo n, from 0 to n-1.
func wrapped(i, n int) int { return (i%n + n) % n }

// Tril returns t with zeros above a diagonal of its last two axes. Diagonal 0 is the
// main one, and positive ones lie above it.
func (t *Tensor) Tril(diagonal int) *Tensor { return t.triangle("Tril", diagonal, (*Tensor).Le) }

// Triu returns t with zeros below a diagonal of its last two axes, numbered as for Tril.
func (t *Tensor) Triu(diagonal int) *Tensor { return t.triangle("Triu", diagonal, (*Tensor).Ge) }

func (t *Tensor) triangle(op string, diagonal int, keeps func(column, edge *Tensor) *Tensor) *Tensor {
	c := begin(op, t)
	defer c.end()
	rows, columns := c.matrixSizes(t)
	edge := c.arange(rows).AddScalar(float64(max(-rows, min(diagonal, columns)))).Unsqueeze(1)
	return c.result(keepWhere(keeps(c.arange(columns), edge), c.inner(t)))
}

func (c *call) matrixSizes(t *Tensor) (rows, columns int) {
	if t.rank() < 2 {
		c.failf("needs matrices (..., M, N), got shape %v", t.shape)
	}
	return t.Dim(-2), t.Dim(-1)
}

// Diagonal returns a copy of a diagonal of t's last two axes, numbered as for Tril, as the last axis.
func (t *Tensor) Diagonal(diagonal int) *Tensor {
	c := begin("Diagonal", t)
	defer c.end()
	rows, columns := c.matrixSizes(t)
	diagonal = max(-rows, min(diagonal, columns))
	top, left := max(-diagonal, 0), max(diagonal, 0)
	n := min(rows-top, columns-left)
	square := c.inner(t).Slice(-2, top, top+n).Slice(-1, left, left+n)
	return c.result(square.Flatten(-2).SliceStep(-1, 0, n*n, n+1).Clone())
}

// Trace returns the sum of the diagonal of t's last two axes.
func (t *Tensor) Trace() *Tensor {
	c := begin("Trace", t)
	defer c.end()
	return c.result(c.inner(t).Diagonal(0).Sum(-1))
}

// Diag returns the matrix that has a vector on its diagonal. Given a matrix, as in PyTorch,
// it returns the diagonal.
func Diag(x *Tensor) *Tensor {
	c := begin("Diag", x)
	defer c.end()
	switch x.rank() {
	case 1:
		return c.result(c.diagonalMatrices(c.inner(x)))
	case 2:
		return c.result(c.inner(x).Diagonal(0))
	}
	c.failf("needs a vector or a matrix, got shape %v", x.shape)
	return nil
}

// diagonalMatrices turns vectors (..., N) into matrices (..., N, N).
func (c *call) diagonalMatrices(vectors *Tensor) *Tensor {
	positions := c.arange(vectors.Dim(-1))
	return keepWhere(positions.Eq(positions.Unsqueeze(1)), vectors.Unsqueeze(-1))
}

// PadReflect is [Pad] with x mirrored about its edges, which are not repeated.
func PadReflect(x *Tensor, pads ...int) *Tensor {
	return padFromWithin("PadReflect", x, pads, func(i, size int) int {
		i = wrapped(i, max(2*size-2, 1))
		return min(i, 2*size-2-i)
	})
}

// PadCircular is [Pad] with x wrapped around.
func PadCircular(x *Tensor, pads ...int) *Tensor {
	return padFromWithin("PadCircular", x, pads, wrapped)
}

// PadReplicate is [Pad] with x's edges repeated.
func PadReplicate(x *Tensor, pads ...int) *Tensor {
	return padFromWithin("PadReplicate", x, pads, func(i, size int) int { return max(0, min(i, size-1)) })
}

// padFromWithin takes position i of an axis, which may lie outside it, from source(i, size).
func padFromWithin(op string, x *Tensor, pads []int, source func(i, size int) int) *Tensor {
	c := begin(op, x)
	defer c.end()
	c.checkPads(x, pads)
	y := c.inner(x)
	for pair := range len(pads) / 2 {
		axis, before, after := x.rank()-1-pair, pads[2*pair], pads[2*pair+1]
		size := x.shape[axis]
		if size == 0 || min(before, after, before+after) < -size || max(before, after) > maxElements {
			c.failf("cannot pad axis %d of shape %v by %d and %d", axis, x.shape, before, after)
		}
		y = IndexSelect(y, axis, generate(c, Int64, before+size+after, func(i int) int { return source(i-before, size) }))
	}
	if len(pads) == 0 {
		y = y.Clone()
	}
	return c.result(y)
}

// PixelShuffle turns channels into pixels: (..., C·factor², H, W) becomes (..., C, H·factor, W·factor).
func PixelShuffle(x *Tensor, factor int) *Tensor {
	c := begin("PixelShuffle", x)
	defer c.end()
	if x.rank() < 3 || factor < 1 || factor > maxWindow || x.Dim(-3)%(factor*factor) != 0 {
		c.failf("needs shape (..., C·factor², H, W) and a positive factor, got %v and %d", x.shape, factor)
	}
	lead, channels, h, w := x.shape[:x.rank()-3], x.Dim(-3)/(factor*factor), x.Dim(-2), x.Dim(-1)
	y := c.inner(x).Reshape(product(lead)*channels, factor, factor, h, w).Permute(0, 3, 1, 4, 2)
	return c.result(y.Reshape(slices.Concat(lead, []int{channels, h * factor, w * factor})...))
}

// PixelUnshuffle undoes [PixelShuffle].
func PixelUnshuffle(x *Tensor, factor int) *Tensor {
	c := begin("PixelUnshuffle", x)
	defer c.end()
	if x.rank() < 3 || factor < 1 || factor > maxWindow || x.Dim(-2)%factor != 0 || x.Dim(-1)%factor != 0 {
		c.failf("needs shape (..., C, H·factor, W·factor) and a positive factor, got %v and %d", x.shape, factor)
	}
	lead, channels, h, w := x.shape[:x.rank()-3], x.Dim(-3), x.Dim(-2)/factor, x.Dim(-1)/factor
	y := c.inner(x).Reshape(product(lead)*channels, h, factor, w, factor).Permute(0, 2, 4, 1, 3)
	return c.result(y.Reshape(slices.Concat(lead, []int{channels * factor * factor, h, w})...))
}

// Lerp returns a + weight·(b - a): exactly a at weight 0, and b at 1. All three broadcast.
func Lerp(a, b, weight *Tensor) *Tensor {
	c := begin("Lerp", a, b, weight)
	defer c.end()
	from, to, share := c.inner(a).To(Float32), c.inner(b).To(Float32), c.inner(weight).To(Float32)
	way := to.Sub(from)
	y := Where(share.Lt(c.scalar(0.5)), from.Add(way.Mul(share)), to.Add(way.Mul(share.AddScalar(-1))))
	return c.result(y.To(floating(promote(a, b))))
}
