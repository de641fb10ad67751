package plan

import (
	"slices"

	"kiln/kernels"
)

// An access says which element of a buffer belongs to each position of a kernel. The
// positions are numbered from 0, and dims split that number into digits, as hours and minutes
// split a time. The element is offset plus each digit times its stride.
type access struct {
	buffer, offset int
	// dims are outermost first. None has size 1, and neighbours that step evenly are joined,
	// so two accesses of the same elements in the same order are equal.
	dims []dim
}

type dim struct{ size, stride int }

// within adds a dim inside those that a has.
func (a access) within(d dim) access {
	last := len(a.dims) - 1
	switch {
	case d.size == 1:
	case last >= 0 && a.dims[last].stride == d.stride*d.size:
		a.dims = append(slices.Clip(a.dims[:last]), dim{a.dims[last].size * d.size, d.stride})
	default:
		a.dims = append(slices.Clip(a.dims), d)
	}
	return a
}

func (a access) equal(b access) bool {
	return a.buffer == b.buffer && a.offset == b.offset && slices.Equal(a.dims, b.dims)
}

// repeats reports whether some positions have the same element.
func (a access) repeats() bool {
	return slices.ContainsFunc(a.dims, func(d dim) bool { return d.stride == 0 })
}

// accessIn returns the access of an operand, which is the given view of a loop.
func accessIn(loop *kernels.Loop, view int, o Operand) access {
	a := access{buffer: o.Buffer, offset: o.Offset}
	for axis := range loop.Rank {
		a = a.within(dim{loop.Shape[axis], loop.Strides[view][axis]})
	}
	return a
}

// loopOf returns the loop over a record's operands, which have one shape, in the order of the first.
func loopOf(operands ...Operand) kernels.Loop {
	var views [4]kernels.View
	for i, o := range operands {
		views[i] = o.view()
	}
	return kernels.Coalesce(views[:len(operands)]...)
}

// A route leads from each position of a kernel to a position of another loop.
type route struct {
	start [kernels.MaxRank]int
	legs  []leg // outermost first
}

// A leg is a digit of the kernel's position, which moves along one axis of the loop, or with a step of 0 along none.
type leg struct{ size, axis, step int }

// find returns the positions of loop at which its first view, which begins at offset, has the
// elements of a. It fails if that view lacks some, or if strides cannot say where they are.
func find(a access, loop *kernels.Loop, offset int) (r route, ok bool) {
	strides, rest := loop.Strides[0][:loop.Rank], a.offset-offset
	if rest < 0 {
		return r, false
	}
	for axis, stride := range strides {
		if stride > 0 {
			r.start[axis], rest = rest/stride, rest%stride
		}
	}
	reach := r.start
	for _, d := range slices.Backward(a.dims) {
		if d.stride == 0 {
			r.legs = append(r.legs, leg{size: d.size})
			continue
		}
		// A dim that runs past the end of an axis goes on along an outer one.
		for d.size > 1 {
			axis := slices.IndexFunc(strides, func(stride int) bool { return stride > 0 && stride <= d.stride })
			if axis < 0 || d.stride%strides[axis] != 0 {
				return r, false
			}
			l := leg{d.size, axis, d.stride / strides[axis]}
			if l.step*(l.size-1) >= loop.Shape[axis] {
				if l.size = loop.Shape[axis] / l.step; l.size < 2 || d.size%l.size != 0 {
					return r, false
				}
			}
			reach[axis] += l.step * (l.size - 1)
			r.legs, d = append(r.legs, l), dim{d.size / l.size, d.stride * l.size}
		}
	}
	slices.Reverse(r.legs)
	for axis, size := range loop.Shape[:loop.Rank] {
		if reach[axis] >= size {
			return r, false
		}
	}
	return r, rest == 0
}

// follow returns the elements of o, the given view of the loop, that the route passes.
func (r *route) follow(loop *kernels.Loop, view int, o Operand) access {
	a, strides := access{buffer: o.Buffer, offset: o.Offset}, &loop.Strides[view]
	for axis, start := range r.start {
		a.offset += start * strides[axis]
	}
	for _, l := range r.legs {
		a = a.within(dim{l.size, l.step * strides[l.axis]})
	}
	return a
}

// cuts are the places where a kernel's count of positions is cut into axes: the number of positions
// inside each cut, in rising order. Each divides the next. Shape (2, 3, 4) has the cuts 4, 12 and 24.
type cuts []int

// maxAxes leaves a view room for the axis of parts that a sum adds, and for one more cut.
const maxAxes = kernels.MaxRank - 2

// with adds a cut, or fails if it does not fit among the others.
func (c cuts) with(inside int) (cuts, bool) {
	i, found := slices.BinarySearch(c, inside)
	if found || inside == 1 {
		return c, true
	}
	if i > 0 && inside%c[i-1] != 0 || i < len(c) && c[i]%inside != 0 {
		return c, false
	}
	return slices.Insert(slices.Clip(c), i, inside), true
}

// withSizes adds the cuts between so many digits, of which size gives the ith, outermost first.
func (c cuts) withSizes(n int, size func(i int) int) (_ cuts, ok bool) {
	for i, inside := n-1, 1; i >= 0; i-- {
		inside *= size(i)
		if c, ok = c.with(inside); !ok {
			return c, false
		}
	}
	return c, true
}

// shape returns the axes, outermost first. The last cut is the count of all positions.
func (c cuts) shape() []int {
	shape, inside := make([]int, len(c)), 1
	for i, cut := range c {
		shape[len(c)-1-i], inside = cut/inside, cut
	}
	return shape
}

// strides returns a's stride along each axis of a shape that has all its cuts.
func (a access) strides(shape []int) []int {
	strides, next, d := make([]int, len(shape)), len(a.dims), dim{size: 1}
	for axis, size := range slices.Backward(shape) {
		if d.size == 1 {
			next--
			d = a.dims[next]
		}
		strides[axis], d = d.stride, dim{d.size / size, d.stride * size}
	}
	return strides
}
