package plan

import (
	"math"
	"slices"

	"kiln/kernels"
)

// A Buffer is one array of memory that a batch uses. Operands name it by its index, which
// is never 0.
type Buffer struct {
	Bytes int
	// Existing is set if the buffer had memory before the batch, and Survives if anything
	// may read it afterwards.
	Existing, Survives bool
	// Within is 0, or the existing buffer that this is a window into. Where a window begins
	// may change from run to run, so one plan serves a loop that slides along a tensor.
	Within int
	// Alignment divides a window's address, and is at most 16.
	Alignment int
}

// An Operand is a view of a buffer. The zero Operand is an absent one.
type Operand struct {
	Buffer int
	// Offset counts elements from the buffer's start.
	Offset         int
	DType          kernels.DType
	Shape, Strides []int
	Use            Use
}

// Use says what a call does with an operand.
type Use uint8

// The uses. An operand that is only written is overwritten whole.
const (
	Read Use = 1 << iota
	Write
)

func (o Operand) present() bool { return o.Buffer != 0 }

func (o Operand) view() kernels.View {
	return kernels.View{Addr: kernels.Addr(o.Buffer), DType: o.DType, Shape: o.Shape, Strides: o.Strides}
}

func (o Operand) count() int { return o.view().Len() }

// distinct counts elements without the repeats of a broadcast.
func (o Operand) distinct() int {
	n := 1
	for axis, size := range o.Shape {
		if o.Strides[axis] != 0 {
			n *= size
		}
	}
	return n
}

func (o Operand) as(use Use) Operand {
	o.Use = use
	return o
}

func (o Operand) sameView(other Operand) bool {
	return o.Buffer == other.Buffer && o.Offset == other.Offset && slices.Equal(o.Shape, other.Shape) && slices.Equal(o.Strides, other.Strides)
}

// slice returns count positions of an axis.
func (o Operand) slice(axis, start, count int) Operand {
	if o.present() {
		o.Offset, o.Shape = o.Offset+start*o.Strides[axis], slices.Clone(o.Shape)
		o.Shape[axis] = count
	}
	return o
}

// A Record is one call of a back end.
type Record struct {
	Kind     Kind
	Operands []Operand
	// Flags are settings that the plan is made for, and Scalars may change from run to run.
	Flags   []int
	Scalars []kernels.Scalar
	// Sources are the places in the batch of the calls that this record stands for.
	Sources []int
}

// Kind is a method of kernels.Backend.
type Kind uint8

// The kinds that the planner looks into, with their operands; flags; and scalars. It may
// reorder or drop a record of any other kind, but knows only what that reads and writes.
const (
	Map               Kind = iota // dst, a, b, c; op, integer; alpha, beta
	Reduce                        // dst, src; op; scale
	Random                        // dst; distribution; lo, hi, seed, counter
	Softmax                       // dst, src; log
	SoftmaxBackward               // dx, dy, y; log
	RowNorm                       // y, sum, residual, then the norm's x, weight, bias, stats; rms; eps
	RowNormBackward               // dx, dWeight, dBias, dShift, dy, add, then the norm's
	GroupNorm                     // y, then the norm's x, weight, bias, stats, shift; silu, groups; eps
	GroupNormBackward             // dx, dWeight, dBias, dShift, dy, add, then the norm's
	MatMul                        // c, a, b, bias, add; activation, ...
	Conv                          // y, x, w, bias, add; activation, ...
	Attention                     // out, ...
	AttentionBackward             // dq, dk, dv, ...

	CrossEntropy         = Kind(iota) | Essential // loss, logSumExp, logits, targets
	CrossEntropyBackward                          // dLogits, dLoss, then the loss's

	// FirstOpaque is the first kind that is the caller's to define.
	FirstOpaque Kind = iota
	// Essential marks a kind that must run even if nothing reads its results, such as one that checks indices.
	Essential Kind = 1 << 7
)

func (r *Record) mapOp() kernels.MapOp { return kernels.MapOp(r.Flags[0]) }

func (r *Record) isMap(op kernels.MapOp) bool { return r.Kind == Map && r.mapOp() == op }

// isAdd reports whether r is the plain sum of two operands.
func (r *Record) isAdd() bool {
	return r.isMap(kernels.Axpby) && r.Scalars[0] == constant(1) && r.Scalars[1] == constant(1)
}

func (r *Record) clone() *Record {
	return &Record{r.Kind, slices.Clone(r.Operands), slices.Clone(r.Flags), r.Scalars, slices.Clip(r.Sources)}
}

func constant(value float64) kernels.Scalar { return kernels.Scalar{Word: math.Float64bits(value)} }
