package ops_test

import (
	"math"
	"slices"
)

// An array is the float64 side of the op table: each op is written again here
// from its definition, sharing no code with a back end.
type array struct {
	shape []int
	data  []float64
}

func count(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// build calls value at each index, in row-major order.
func build(value func(i []int) float64, shape ...int) array {
	a, index := array{shape, make([]float64, count(shape))}, make([]int, len(shape))
	for flat := range a.data {
		a.data[flat] = value(index)
		for axis := len(shape) - 1; axis >= 0; axis-- {
			if index[axis]++; index[axis] < shape[axis] {
				break
			}
			index[axis] = 0
		}
	}
	return a
}

// at broadcasts: it ignores extra leading indices, and those of axes of size 1.
// An absent array reads as 0.
func (a array) at(index ...int) float64 {
	if a.data == nil {
		return 0
	}
	flat := 0
	for axis, i := range index[len(index)-len(a.shape):] {
		if size := a.shape[axis]; size > 1 {
			flat = flat*size + i
		}
	}
	return a.data[flat]
}

// padded reads images as surrounded by fill.
func (a array) padded(fill float64, n, c, y, x int) float64 {
	if y < 0 || y >= a.shape[2] || x < 0 || x >= a.shape[3] {
		return fill
	}
	return a.at(n, c, y, x)
}

func (a array) dim(axis int) int { return a.shape[(axis+len(a.shape))%len(a.shape)] }

func (a array) reshape(shape ...int) array { return array{shape, a.data} }

func (a array) permute(axes ...int) array {
	shape, from := make([]int, len(axes)), make([]int, len(axes))
	for i, axis := range axes {
		shape[i] = a.shape[axis]
	}
	return build(func(index []int) float64 {
		for i, axis := range axes {
			from[axis] = index[i]
		}
		return a.at(from...)
	}, shape...)
}

// take returns size positions of an axis, the i-th being from(i).
func (a array) take(axis, size int, from func(i int) int) array {
	return build(func(i []int) float64 { return a.at(with(i, axis, from(i[axis]))...) }, with(a.shape, axis, size)...)
}

func with(values []int, i, value int) []int {
	values = slices.Clone(values)
	values[i] = value
	return values
}

func jointShape(shapes ...[]int) (joint []int) {
	for _, shape := range shapes {
		for len(joint) < len(shape) {
			joint = append([]int{1}, joint...)
		}
		for i, size := range shape {
			if size != 1 {
				joint[len(joint)-len(shape)+i] = size
			}
		}
	}
	return joint
}

func each(a array, f func(float64) float64) array {
	return build(func(i []int) float64 { return f(a.at(i...)) }, a.shape...)
}

func zip(a, b array, f func(a, b float64) float64) array {
	return build(func(i []int) float64 { return f(a.at(i...), b.at(i...)) }, jointShape(a.shape, b.shape)...)
}

func plus(a, b float64) float64  { return a + b }
func minus(a, b float64) float64 { return a - b }
func times(a, b float64) float64 { return a * b }
func over(a, b float64) float64  { return a / b }

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
func silu(x float64) float64    { return x * sigmoid(x) }

// foldKeeping reduces the given axes, or all, to size 1.
func foldKeeping(a array, f func([]float64) float64, axes ...int) array {
	kept, outer, inner := slices.Clone(a.shape), []int{}, []int{}
	for axis := range kept {
		if len(axes) == 0 || slices.Contains(axes, axis) {
			kept[axis], inner = 1, append(inner, axis)
		} else {
			outer = append(outer, axis)
		}
	}
	sets, result := a.permute(append(outer, inner...)...).data, array{kept, make([]float64, count(kept))}
	for i := range result.data {
		size := len(sets) / len(result.data)
		result.data[i] = f(sets[i*size : (i+1)*size])
	}
	return result
}

func fold(a array, f func([]float64) float64, axes ...int) array {
	var shape []int
	for axis, size := range a.shape {
		if len(axes) > 0 && !slices.Contains(axes, axis) {
			shape = append(shape, size)
		}
	}
	return foldKeeping(a, f, axes...).reshape(shape...)
}

func total(n int, term func(i int) float64) (sum float64) {
	for i := range n {
		sum += term(i)
	}
	return sum
}

func sum(v []float64) float64     { return total(len(v), func(i int) float64 { return v[i] }) }
func mean(v []float64) float64    { return sum(v) / float64(len(v)) }
func dot(u, v []float64) float64  { return total(len(v), func(i int) float64 { return u[i] * v[i] }) }
func length(v []float64) float64  { return math.Sqrt(dot(v, v)) }
func largest(v []float64) float64 { return slices.Max(v) }

func variance(v []float64, correction int) float64 {
	m := mean(v)
	return total(len(v), func(i int) float64 { return (v[i] - m) * (v[i] - m) }) / float64(len(v)-correction)
}

func logSumExp(v []float64) float64 {
	peak := largest(v)
	if math.IsInf(peak, -1) {
		return peak
	}
	return peak + math.Log(total(len(v), func(i int) float64 { return math.Exp(v[i] - peak) }))
}

func logSoftmax(a array, axis int) array { return zip(a, foldKeeping(a, logSumExp, axis), minus) }

func concat(axis int, a, b array) array {
	return build(func(i []int) float64 {
		if i[axis] < a.shape[axis] {
			return a.at(i...)
		}
		return b.at(with(i, axis, i[axis]-a.shape[axis])...)
	}, with(a.shape, axis, a.shape[axis]+b.shape[axis])...)
}

func matMul(a, b array) array {
	shape := append(jointShape(a.shape[:len(a.shape)-2], b.shape[:len(b.shape)-2]), a.dim(-2), b.dim(-1))
	return build(func(i []int) float64 {
		left, right := slices.Clone(i), slices.Clone(i)
		return total(a.dim(-1), func(k int) float64 {
			left[len(i)-1], right[len(i)-2] = k, k
			return a.at(left...) * b.at(right...)
		})
	}, shape...)
}

func linear(x, w, b array) array { return zip(matMul(x, w.permute(1, 0)), b, plus) }

// A window has (height, width) pairs.
type window struct {
	stride, padding, dilation [2]int
	groups                    int
}

func square(stride, padding, dilation, groups int) window {
	return window{[2]int{stride, stride}, [2]int{padding, padding}, [2]int{dilation, dilation}, groups}
}

func (w window) source(axis, out, tap int) int {
	return out*w.stride[axis] - w.padding[axis] + tap*w.dilation[axis]
}

func (w window) outputs(axis, in, taps int) int {
	return (in+2*w.padding[axis]-w.dilation[axis]*(taps-1)-1)/w.stride[axis] + 1
}

func conv(x, w, b array, o window) array {
	channels, rows, columns := w.shape[1], w.shape[2], w.shape[3]
	return build(func(i []int) float64 {
		first := i[1] / (w.shape[0] / o.groups) * channels
		filter := w.data[i[1]*channels*rows*columns:]
		return b.at(i[1]) + total(channels*rows*columns, func(j int) float64 {
			c, r, s := j/(rows*columns), j/columns%rows, j%columns
			return filter[j] * x.padded(0, i[0], first+c, o.source(0, i[2], r), o.source(1, i[3], s))
		})
	}, x.shape[0], w.shape[0], o.outputs(0, x.shape[2], rows), o.outputs(1, x.shape[3], columns))
}

func convTranspose(x, w, b array, o window, height, width int) array {
	in, out, rows, columns := w.shape[0]/o.groups, w.shape[1], w.shape[2], w.shape[3]
	return build(func(i []int) float64 {
		return b.at(i[1]) + total(in*rows*columns, func(j int) float64 {
			c, r, s := i[1]/out*in+j/(rows*columns), j/columns%rows, j%columns
			row, column := i[2]-o.source(0, 0, r), i[3]-o.source(1, 0, s)
			if row%o.stride[0] != 0 || column%o.stride[1] != 0 {
				return 0
			}
			return w.at(c, i[1]%out, r, s) * x.padded(0, i[0], c, row/o.stride[0], column/o.stride[1])
		})
	}, x.shape[0], out*o.groups, height, width)
}

func pool(x array, size int, o window, fill float64, f func([]float64) float64) array {
	return build(func(i []int) float64 {
		return f(build(func(tap []int) float64 {
			return x.padded(fill, i[0], i[1], o.source(0, i[2], tap[0]), o.source(1, i[3], tap[1]))
		}, size, size).data)
	}, x.shape[0], x.shape[1], o.outputs(0, x.shape[2], size), o.outputs(1, x.shape[3], size))
}

func nearest(x array, height, width int) array {
	return x.take(2, height, func(i int) int { return i * x.shape[2] / height }).
		take(3, width, func(i int) int { return i * x.shape[3] / width })
}

// blend resizes one axis linearly.
func blend(x array, axis, size int) array {
	in := x.shape[axis]
	return build(func(i []int) float64 {
		low, share := math.Modf(max((float64(i[axis])+0.5)*float64(in)/float64(size)-0.5, 0))
		return (1-share)*x.at(with(i, axis, int(low))...) + share*x.at(with(i, axis, min(int(low)+1, in-1))...)
	}, with(x.shape, axis, size)...)
}

const eps = 1e-5

func standardize(x array, axes ...int) array {
	spread := foldKeeping(x, func(v []float64) float64 { return math.Sqrt(variance(v, 0) + eps) }, axes...)
	return zip(zip(x, foldKeeping(x, mean, axes...), minus), spread, over)
}

// perChannel scales and shifts axis 1.
func perChannel(x, w, b array) array {
	return build(func(i []int) float64 { return x.at(i...)*w.at(i[1]) + b.at(i[1]) }, x.shape...)
}

func groupNorm(x array, groups int) array {
	return standardize(x.reshape(x.shape[0], groups, count(x.shape[1:])/groups), 2).reshape(x.shape...)
}

func layerNorm(x, w, b array) array {
	return zip(zip(standardize(x, len(x.shape)-1), w, times), b, plus)
}

// attention hides key j from query i unless visible(i, j). A scale of 0 is the default.
func attention(q, k, v, mask array, scale float64, visible func(i, j int) bool) array {
	if scale == 0 {
		scale = 1 / math.Sqrt(float64(q.dim(-1)))
	}
	products := matMul(q, k.permute(0, 1, 3, 2))
	scores := build(func(i []int) float64 {
		return scale*products.at(i...) + mask.at(i...) + math.Log(truth(visible(i[2], i[3])))
	}, products.shape...)
	return matMul(zip(scores, foldKeeping(scores, logSumExp, 3), func(score, all float64) float64 {
		if math.IsInf(all, -1) {
			return 0
		}
		return math.Exp(score - all)
	}), v)
}

func everyKey(int, int) bool { return true }

func causal(offset int) func(i, j int) bool { return func(i, j int) bool { return j <= i+offset } }

// crossEntropy returns each target's loss, for logits of shape (rows, width).
func crossEntropy(logits, targets array, classes int) array {
	logs := logSoftmax(logits.take(1, classes, func(i int) int { return i }), 1)
	return build(func(i []int) float64 {
		if target := int(targets.data[i[0]]); target != -100 {
			return -logs.at(i[0], target)
		}
		return 0
	}, len(targets.data))
}
