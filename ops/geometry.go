package ops

import (
	"slices"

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
func laidOut(shape, order []int) geometry {
	strides, step := make([]int, len(shape)), 1
	for _, axis := range slices.Backward(order) {
		strides[axis] = step
		step *= max(shape[axis], 1)
	}
	return geometry{shape: shape, strides: strides}
}

func naturalOrder(rank int) []int {
	order := make([]int, rank)
	for i := range order {
		order[i] = i
	}
	return order
}

func rowMajor(shape []int) geometry { return laidOut(shape, naturalOrder(len(shape))) }

// channelsLast lays (N, C, ...) out as (N, ..., C).
func channelsLast(shape []int) geometry {
	return laidOut(shape, append(slices.Delete(naturalOrder(len(shape)), 1, 2), 1))
}

// order returns g's axes as they lie, outermost first. Axes whose stride says
// nothing keep their places.
func (g geometry) order() []int {
	order := naturalOrder(g.rank())
	var buffer [kernels.MaxRank]int
	telling := buffer[:0]
	for axis := range order {
		if g.tells(axis) {
			telling = append(telling, axis)
		}
	}
	slices.SortStableFunc(telling, func(a, b int) int { return g.strides[b] - g.strides[a] })
	for axis := range order {
		if g.tells(axis) {
			order[axis], telling = telling[0], telling[1:]
		}
	}
	return order
}

func (g geometry) tells(axis int) bool { return g.shape[axis] > 1 && g.strides[axis] != 0 }

// packed returns g's shape with no gaps, in g's order.
func (g geometry) packed() geometry { return laidOut(g.shape, g.order()) }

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
	p := geometry{g.offset, make([]int, len(axes)), make([]int, len(axes))}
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
	if g.count() == 0 {
		return result, true
	}
	// From the innermost axis, each run of evenly spaced elements must be filled by whole new axes.
	old := g.rank() - 1
	run, stride := 1, 1
	for axis, size := range slices.Backward(shape) {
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
