package plan

import (
	"math"
	"slices"

	"kiln/kernels"
)

// longestUnrolled is the most terms of a sum that becomes plain additions.
const longestUnrolled = 4

// openUp replaces norms, softmaxes and short sums by elementwise ops and reductions in
// float32, which can fuse with their neighbours.
func (p *planner) openUp() {
	e := &expansion{planner: p, batchNorms: map[int]norm{}}
	for _, r := range p.records {
		e.sources = r.Sources
		if !e.open(r) {
			e.made = append(e.made, r)
		}
	}
	p.records = e.made
}

// An expansion collects the simpler records that replace a record, and credits them to its sources.
type expansion struct {
	*planner
	made    []*Record
	sources []int
	// batchNorms has the batch norms that were opened up, by the buffer of their statistics. Their
	// gradients read the dense copies that these hold.
	batchNorms map[int]norm
}

// open adds the records that replace r, or reports false if r stays as it is.
func (e *expansion) open(r *Record) bool {
	o := r.Operands
	if r.Kind > GroupNormBackward || slices.ContainsFunc(o, tooLarge) {
		return false
	}
	fitsRow := func(x Operand) bool { return x.Shape[1] > 1 && x.Shape[1] <= kernels.MaxFoldedRow }
	// The other group norms have kernels that do both their passes in one launch.
	isBatchNorm := func(n norm, shift Operand) bool {
		return n.x.Shape[0] == 1 && r.Flags[1] == n.x.Shape[2] && r.Flags[0] == 0 && !shift.present()
	}
	switch {
	case r.Kind == Reduce:
		return e.unroll(r)
	case r.Kind == Softmax && fitsRow(o[0]):
		e.softmax(o[0], o[1], r.Flags[0] != 0)
	case r.Kind == SoftmaxBackward && fitsRow(o[0]):
		e.softmaxBackward(o[0], o[1], o[2], r.Flags[0] != 0)
	case r.Kind == RowNorm && fitsRow(o[0]):
		n := rowNorm(o[3:], r)
		if sum, residual := o[1], o[2]; residual.present() {
			e.store(sum, e.add(n.x, residual))
			n.x = sum
		}
		e.rowStatistics(n)
		e.normalize(o[0], n)
	case r.Kind == RowNormBackward && fitsRow(o[0]):
		e.normBackward(o, rowNorm(o[6:], r))
	case r.Kind == GroupNorm && isBatchNorm(batchNorm(o[1:], r), o[5]):
		n := e.batchStatistics(batchNorm(o[1:], r))
		if e.soleWriter(o[4]) >= 0 {
			e.batchNorms[o[4].Buffer] = n
		}
		e.normalize(o[0], n)
	case r.Kind == GroupNormBackward && isBatchNorm(batchNorm(o[6:], r), o[10]):
		n := batchNorm(o[6:], r)
		if forward, ok := e.batchNorms[o[statsOperand].Buffer]; ok {
			n.mean, n.lost, n.gain = forward.mean, forward.lost, forward.gain
		}
		e.normBackward(o, n)
	default:
		return false
	}
	return true
}

// stretch broadcasts o to a shape with at least as many axes.
func stretch(o Operand, shape []int) Operand {
	strides, lead := make([]int, len(shape)), len(shape)-len(o.Shape)
	for axis, size := range o.Shape {
		if size > 1 {
			strides[lead+axis] = o.Strides[axis]
		}
	}
	o.Shape, o.Strides, o.Use = shape, strides, Read
	return o
}

func (e *expansion) write(dst Operand, op kernels.MapOp, alpha, beta kernels.Scalar, operands ...Operand) Operand {
	r := &Record{Map, make([]Operand, 4), []int{int(op), 0}, []kernels.Scalar{alpha, beta}, e.sources}
	r.Operands[0] = dst.as(Write)
	for i, o := range operands {
		r.Operands[1+i] = stretch(o, dst.Shape)
	}
	e.made = append(e.made, r)
	return dst
}

// scaled returns a new float32 result of op, with scalars, in the shape that the operands broadcast to.
func (e *expansion) scaled(op kernels.MapOp, alpha, beta kernels.Scalar, operands ...Operand) Operand {
	shape := slices.Clone(slices.MaxFunc(operands, func(a, b Operand) int { return len(a.Shape) - len(b.Shape) }).Shape)
	for _, o := range operands {
		for axis, size := range o.Shape {
			at := len(shape) - len(o.Shape) + axis
			shape[at] = max(shape[at], size)
		}
	}
	return e.write(e.temporary(kernels.Float32, shape), op, alpha, beta, operands...)
}

var noScalar kernels.Scalar

func (e *expansion) apply(op kernels.MapOp, operands ...Operand) Operand {
	return e.scaled(op, noScalar, noScalar, operands...)
}

func (e *expansion) add(a, b Operand) Operand {
	return e.scaled(kernels.Axpby, constant(1), constant(1), a, b)
}
func (e *expansion) sub(a, b Operand) Operand {
	return e.scaled(kernels.Axpby, constant(1), constant(-1), a, b)
}
func (e *expansion) mul(a, b Operand) Operand { return e.apply(kernels.Mul, a, b) }

func (e *expansion) store(dst, value Operand) { e.write(dst, kernels.Copy, noScalar, noScalar, value) }

// fold reduces one axis of x, which stays with size 1.
func (e *expansion) fold(op kernels.ReduceOp, x Operand, axis int, scale float64) Operand {
	shape := slices.Clone(x.Shape)
	shape[axis] = 1
	dst := e.temporary(kernels.Float32, shape)
	e.made = append(e.made, &Record{Reduce, []Operand{dst, x.as(Read)}, []int{int(op)}, []kernels.Scalar{constant(scale)}, e.sources})
	return dst
}

func (e *expansion) mean(op kernels.ReduceOp, x Operand, axis int) Operand {
	return e.fold(op, x, axis, 1/float64(x.Shape[axis]))
}

// unroll turns a sum of a few large slices into additions.
func (e *expansion) unroll(r *Record) bool {
	dst, src := r.Operands[0], r.Operands[1]
	terms := src.count() / dst.count()
	axis := -1
	for i, size := range src.Shape {
		if size == terms && dst.Shape[i] == 1 {
			axis = i
		}
	}
	if kernels.ReduceOp(r.Flags[0]) != kernels.Sum || !src.DType.IsFloat() || terms == 1 || terms > longestUnrolled || axis < 0 {
		return false
	}
	sum := src.slice(axis, 0, 1)
	for i := 1; i < terms; i++ {
		sum = e.add(sum, src.slice(axis, i, 1))
	}
	e.write(dst, kernels.Affine, r.Scalars[0], constant(0), sum)
	return true
}

func (e *expansion) softmax(dst, src Operand, log bool) {
	shifted := e.sub(src, e.fold(kernels.Maximum, src, 1, 1))
	powers := e.apply(kernels.Exp, shifted)
	total := e.fold(kernels.Sum, powers, 1, 1)
	if log {
		e.store(dst, e.sub(shifted, e.apply(kernels.Log, total)))
		return
	}
	ones := e.write(e.temporary(kernels.Float32, total.Shape), kernels.Fill, constant(1), noScalar)
	e.store(dst, e.mul(powers, e.apply(kernels.Div, ones, total)))
}

func (e *expansion) softmaxBackward(dx, dy, y Operand, log bool) {
	if log {
		e.store(dx, e.sub(dy, e.mul(e.apply(kernels.Exp, y), e.fold(kernels.Sum, dy, 1, 1))))
		return
	}
	e.store(dx, e.mul(y, e.sub(dy, e.fold(kernels.Sum, e.mul(dy, y), 1, 1))))
}

// A norm is the operands of a norm over one axis of x.
type norm struct {
	x, weight, bias Operand
	// The four statistics of kernels.Norms, each with size 1 on that axis. lost is what rounding
	// took from the mean, and gain is 1/sqrt(variance + eps).
	mean, lost, gain, variance Operand
	axis                       int
	rms                        bool
	eps                        kernels.Scalar
}

func newNorm(o []Operand, eps kernels.Scalar, shape, strides []int) norm {
	statistic := func(i int) Operand {
		return Operand{Buffer: o[3].Buffer, Offset: o[3].Offset + i, Shape: shape, Strides: strides}
	}
	return norm{x: o[0], weight: o[1], bias: o[2], mean: statistic(0), lost: statistic(1), gain: statistic(2), variance: statistic(3), axis: 1, eps: eps}
}

// rowNorm takes x (rows, C), weight, bias and stats.
func rowNorm(o []Operand, r *Record) norm {
	n := newNorm(o, r.Scalars[0], []int{o[0].Shape[0], 1}, []int{kernels.StatsWidth, 0})
	n.rms = r.Flags[0] != 0
	return n
}

// batchNorm takes x (1, S, C), weight, bias and stats.
func batchNorm(o []Operand, r *Record) norm {
	return newNorm(o, r.Scalars[0], []int{1, 1, o[0].Shape[2]}, []int{0, 0, kernels.StatsWidth})
}

// rowStatistics takes the mean twice, which is cheap since a row stays in registers. The second is
// that of the centred row, and so the rounding error of the first.
func (e *expansion) rowStatistics(n norm) {
	if n.rms {
		e.write(n.mean, kernels.Fill, constant(0), noScalar)
		e.write(n.lost, kernels.Fill, constant(0), noScalar)
		e.storeSpread(n, e.mean(kernels.SumSquares, n.x, n.axis))
		return
	}
	mean := e.mean(kernels.Sum, n.x, n.axis)
	e.store(n.mean, mean)
	lost, _ := e.moments(n, e.sub(n.x, mean))
	e.store(n.lost, lost)
}

// batchStatistics reads x once. To keep the variance from cancelling, it first subtracts the median of three
// elements, which is near the mean even if one of them is an outlier. The norm that it returns has dense
// copies of the statistics, of which a thread can load several channels at once.
func (e *expansion) batchStatistics(n norm) norm {
	size := n.x.Shape[n.axis]
	a, b, c := n.x.slice(n.axis, 0, 1), n.x.slice(n.axis, size/2, 1), n.x.slice(n.axis, size-1, 1)
	pivot := e.apply(kernels.Max, e.apply(kernels.Min, a, b), e.apply(kernels.Min, e.apply(kernels.Max, a, b), c))
	shift, gain := e.moments(n, e.sub(n.x, pivot))
	mean := e.add(pivot, shift)
	lost := e.sub(shift, e.sub(mean, pivot))
	e.store(n.mean, mean)
	e.store(n.lost, lost)
	n.mean, n.lost, n.gain = mean, lost, gain
	return n
}

// moments stores the variance and the gain of x, which is nearly centred, and returns its mean and the gain.
func (e *expansion) moments(n norm, x Operand) (mean, gain Operand) {
	mean = e.mean(kernels.Sum, x, n.axis)
	variance := e.sub(e.mean(kernels.SumSquares, x, n.axis), e.mul(mean, mean))
	return mean, e.storeSpread(n, e.scaled(kernels.Clamp, constant(0), constant(math.Inf(1)), variance))
}

func (e *expansion) storeSpread(n norm, variance Operand) (gain Operand) {
	e.store(n.variance, variance)
	gain = e.apply(kernels.Rsqrt, e.scaled(kernels.Affine, constant(1), n.eps, variance))
	e.store(n.gain, gain)
	return gain
}

func (e *expansion) standardize(n norm) Operand {
	if n.rms {
		return e.mul(n.x, n.gain)
	}
	return e.mul(e.sub(e.sub(n.x, n.mean), n.lost), n.gain)
}

func (e *expansion) normalize(y Operand, n norm) {
	value := e.standardize(n)
	switch {
	case n.weight.present() && n.bias.present():
		value = e.apply(kernels.MulAdd, value, n.weight, n.bias)
	case n.weight.present():
		value = e.mul(value, n.weight)
	case n.bias.present():
		value = e.add(value, n.bias)
	}
	e.store(y, value)
}

// normBackward takes the operands of the backward call.
func (e *expansion) normBackward(o []Operand, n norm) {
	dx, dWeight, dBias, dy, add := o[0], o[1], o[2], o[4], o[5]
	standard, positions := e.standardize(n), len(dy.Shape)-2
	ofWeight, ofBias := e.fold(kernels.Sum, e.mul(dy, standard), positions, 1), e.fold(kernels.Sum, dy, positions, 1)
	for _, pair := range [][2]Operand{{dWeight, ofWeight}, {dBias, ofBias}} {
		if dst, sum := pair[0], pair[1]; dst.present() {
			dst.Shape, dst.Strides = sum.Shape, sum.Strides
			e.store(dst, sum)
		}
	}

	// dx = gain·(g - mean(g) - standard·mean(g·standard)), with g = dy·weight.
	g, gain, share := dy, n.gain, constant(-1/float64(dy.Shape[n.axis]))
	var sumOfProducts, sumOfG Operand
	if positions == n.axis { // A batch norm has one weight for all that it sums over, so those sums serve here too.
		sumOfProducts, sumOfG = ofWeight, ofBias
		if n.weight.present() {
			gain = e.mul(gain, n.weight)
		}
	} else {
		if n.weight.present() {
			g = e.mul(dy, n.weight)
		}
		sumOfProducts, sumOfG = e.fold(kernels.Sum, e.mul(g, standard), n.axis, 1), e.fold(kernels.Sum, g, n.axis, 1)
	}
	if !n.rms {
		g = e.add(g, e.scaled(kernels.Affine, share, constant(0), sumOfG))
	}
	g = e.apply(kernels.MulAdd, standard, e.scaled(kernels.Affine, share, constant(0), sumOfProducts), g)
	if add.present() {
		e.store(dx, e.apply(kernels.MulAdd, g, gain, add))
	} else {
		e.store(dx, e.mul(g, gain))
	}
}
