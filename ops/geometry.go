package ops

import (
	"slices"
	"sync/atomic"

	"kiln/kernels"
)

// A geometry places a tensor's elements in its storage. It counts in elements,
// and its slices never change, so they are shared freely.
type geometry struct {
	offset         int
	shape, strides []int
}

func (g geometry) rank() int  { return len(g.shape) }
func (g geometry) count() int { return product(g.shape) }

func product(sizes []int) int {
	n := 1
	for _, size := range sizes {
		n *= size
	}
	return n
}

// laidOut returns shape with no gaps, its axes lying in order, outermost first.
// It keeps neither argument.
func laidOut(shape, order []int) geometry {
	var buffer [kernels.MaxRank]int
	strides, step, hash := append(buffer[:0], shape...), 1, uint64(0)
	for _, axis := range slices.Backward(order) {
		strides[axis] = step
		step *= max(shape[axis], 1)
		hash = (hash + uint64(shape[axis])<<3 + uint64(axis) + 1) * 0x9e3779b97f4a7c15
	}
	slot := &recentLayouts[hash>>52]
	if g := slot.Load(); g != nil && slices.Equal(g.shape, shape) && slices.Equal(g.strides, strides) {
		return *g
	}
	rank := len(shape)
	both := make([]int, 2*rank)
	g := &geometry{0, both[:rank:rank], both[rank:]}
	copy(g.shape, shape)
	copy(g.strides, strides)
	slot.Store(g)
	return *g
}

// recentLayouts spares a step that repeats from allocating the same few again.
var recentLayouts [1 << 12]atomic.Pointer[geometry]

// naturalOrder returns 0, 1, ... in buffer, if that has room.
func naturalOrder(buffer *[kernels.MaxRank]int, rank int) []int {
	order := buffer[:0]
	for axis := range rank {
		order = append(order, axis)
	}
	return order
}

func rowMajor(shape []int) geometry {
	return laidOut(shape, naturalOrder(new([kernels.MaxRank]int), len(shape)))
}

// channelsLast lays (N, C, ...) out as (N, ..., C).
func channelsLast(shape []int) geometry { return axisLast(shape, 1) }

// axisLast lays shape out in row-major order, but with one axis innermost.
func axisLast(shape []int, axis int) geometry {
	order := naturalOrder(new([kernels.MaxRank]int), len(shape))
	if len(shape) > 0 {
		order[axis+copy(order[axis:], order[axis+1:])] = axis
	}
	return laidOut(shape, order)
}

// order returns g's axes as they lie in memory, outermost first. An axis of size 1, or
// one that is broadcast, has no place in memory, and stays where it is in the shape.
func (g geometry) order() []int { return g.orderIn(new([kernels.MaxRank]int)) }

func (g geometry) orderIn(room *[kernels.MaxRank]int) []int {
	order := naturalOrder(room, g.rank())
	var buffer [kernels.MaxRank]int
	byStride := buffer[:0]
	for axis := range order {
		if g.spansMemory(axis) {
			byStride = append(byStride, axis)
		}
	}
	slices.SortStableFunc(byStride, func(a, b int) int { return g.strides[b] - g.strides[a] })
	for axis := range order {
		if g.spansMemory(axis) {
			order[axis], byStride = byStride[0], byStride[1:]
		}
	}
	return order
}

func (g geometry) spansMemory(axis int) bool { return g.shape[axis] > 1 && g.strides[axis] != 0 }

// packed returns g's shape with no gaps, in g's order.
func (g geometry) packed() geometry {
	if g.isRowMajor() {
		return geometry{0, g.shape, g.strides}
	}
	return laidOut(g.shape, g.order())
}

// isRowMajor reports whether g has the very strides of rowMajor.
func (g geometry) isRowMajor() bool {
	step := 1
	for axis := g.rank() - 1; axis >= 0; axis-- {
		if g.strides[axis] != step {
			return false
		}
		step *= max(g.shape[axis], 1)
	}
	return true
}

// liesLike reports whether g has other's shape and steps through memory as it does.
func (g geometry) liesLike(other geometry) bool {
	if !slices.Equal(g.shape, other.shape) {
		return false
	}
	for axis, size := range g.shape {
		if size > 1 && g.strides[axis] != other.strides[axis] {
			return false
		}
	}
	return true
}

// repeats reports whether some elements are the same memory.
func (g geometry) repeats() bool {
	for axis, size := range g.shape {
		if size > 1 && g.strides[axis] == 0 {
			return true
		}
	}
	return false
}

// broadcastTo stretches g to a shape that it broadcasts to.
func (g geometry) broadcastTo(shape []int) geometry {
	if slices.Equal(g.shape, shape) {
		return g
	}
	strides, lead := make([]int, len(shape)), len(shape)-g.rank()
	for axis, size := range g.shape {
		if size != 1 {
			strides[lead+axis] = g.strides[axis]
		}
	}
	return geometry{g.offset, shape, strides}
}

// broadcastShapes returns the shape that a and b both stretch to.
func broadcastShapes(a, b []int) (shape []int, ok bool) {
	if slices.Equal(a, b) {
		return a, true
	}
	if len(a) < len(b) {
		a, b = b, a
	}
	shape = slices.Clone(a)
	tail := shape[len(a)-len(b):]
	for i, size := range b {
		if tail[i] == 1 {
			tail[i] = size
		} else if size != 1 && size != tail[i] {
			return nil, false
		}
	}
	return shape, true
}

func broadcastsTo(from, to []int) bool {
	shape, ok := broadcastShapes(from, to)
	return ok && slices.Equal(shape, to)
}

// permuted returns g with axis i taken from axes[i].
func (g geometry) permuted(axes []int) geometry {
	rank := len(axes)
	both := make([]int, 2*rank)
	p := geometry{g.offset, both[:rank:rank], both[rank:]}
	for i, axis := range axes {
		p.shape[i], p.strides[i] = g.shape[axis], g.strides[axis]
	}
	return p
}

// sliced returns count positions of an axis, step apart from start.
func (g geometry) sliced(axis, start, count, step int) geometry {
	return geometry{
		g.offset + start*g.strides[axis],
		with(g.shape, axis, count),
		with(g.strides, axis, g.strides[axis]*step),
	}
}

// reshaped returns g's elements in a new shape of the same count, if strides can say that.
func (g geometry) reshaped(shape []int) (geometry, bool) {
	result := rowMajor(shape)
	result.offset = g.offset
	if g.count() == 0 || g.isRowMajor() {
		return result, true
	}
	result.strides = make([]int, len(shape))
	// From the innermost axis, each run of evenly spaced elements must be filled by whole new axes.
	old := g.rank() - 1
	run, stride := 1, 1
	for axis, size := range slices.Backward(result.shape) {
		for ; run%size != 0; old-- {
			switch {
			case g.shape[old] == 1:
			case run == 1:
				run, stride = g.shape[old], g.strides[old]
			case g.strides[old] == run*stride:
				run *= g.shape[old]
			default:
				return geometry{}, false
			}
		}
		result.strides[axis] = stride
		run, stride = run/size, stride*size
	}
	return result, true
}

// with returns a copy of values with one replaced.
func with(values []int, i, value int) []int {
	values = slices.Clone(values)
	values[i] = value
	return values
}

// without returns a copy of values with one removed.
func without(values []int, i int) []int { return slices.Delete(slices.Clone(values), i, i+1) }

// alongAxis returns the shape of a vector of size elements that lies along one axis of so many, and so broadcasts over the others.
func alongAxis(rank, axis, size int) []int { return with(slices.Repeat([]int{1}, rank), axis, size) }
