package ops

import (
	"slices"
	"sync/atomic"

	"kiln/kernels"
)

// DType is the type of a tensor's elements.
type DType = kernels.DType

// The element types.
const (
	Float32  = kernels.Float32
	BFloat16 = kernels.BFloat16
	Int64    = kernels.Int64
	Bool     = kernels.Bool
)

// A Tensor is an array of up to 8 axes on the device. Several may be views of
// the same memory.
type Tensor struct {
	geometry
	store *storage
	// variable is the tensor's place on the tape, or nil. See history.
	variable *variable
	// base is the tensor that this is a view of, or nil. A base counts the
	// changes of its history, and a view keeps the count that it was made at.
	base  *Tensor
	edits int
	// scope is the op that will discard this temporary, or nil.
	scope *call

	// The small fields share a word, since an op allocates several Tensors.
	discarded atomic.Bool
	dtype     DType
	// parameter is set by RequireGrad, and outlasts Freeze.
	parameter bool
	// noGradView is set for a view, made under NoGrad, of a tensor that requires a gradient.
	// It has no base, so an edit through it could not be recorded.
	noGradView bool
}

// handle returns a new holder of s, with no history.
func (s *storage) handle(dtype DType, g geometry) *Tensor {
	s.Hold()
	return &Tensor{geometry: g, store: s, dtype: dtype}
}

// alias returns a new handle to t's values, with no history.
func (t *Tensor) alias() *Tensor { return t.store.handle(t.dtype, t.geometry) }

// present panics unless t is a tensor.
func (t *Tensor) present(op string) *Tensor {
	if t == nil || t.store == nil {
		panic(Errorf(op, "needs a tensor, got nil"))
	}
	return t
}

// Shape returns the size of each axis.
func (t *Tensor) Shape() []int { return append([]int{}, t.present("Shape").shape...) }

// Strides returns how many elements apart neighbours lie along each axis.
func (t *Tensor) Strides() []int { return slices.Clone(t.present("Strides").strides) }

// Dim returns the size of one axis.
func (t *Tensor) Dim(axis int) int { return t.shape[resolveAxis("Dim", axis, t.present("Dim").rank())] }

// Rank returns the number of axes.
func (t *Tensor) Rank() int { return t.present("Rank").rank() }

// Len returns the number of elements.
func (t *Tensor) Len() int { return t.present("Len").count() }

// DType returns the type of the elements.
func (t *Tensor) DType() DType { return t.present("DType").dtype }

// view returns t for a kernel. A nil tensor gives an absent view.
func (t *Tensor) view() kernels.View {
	if t == nil {
		return kernels.View{}
	}
	return t.viewAs(t.shape, t.strides)
}

func (t *Tensor) viewAs(shape, strides []int) kernels.View {
	addr := t.store.addr() + kernels.Addr(t.offset*t.dtype.Size())
	return kernels.View{Addr: addr, DType: t.dtype, Shape: shape, Strides: strides}
}

// dense returns t, which is nil or has no gaps, as a row-major array of another shape.
func (t *Tensor) dense(shape ...int) kernels.View {
	if t == nil {
		return kernels.View{}
	}
	g := t.geometry
	if !slices.Equal(g.shape, shape) || !g.isRowMajor() {
		g = rowMajor(shape)
	}
	return t.viewAs(g.shape, g.strides)
}

// stretched returns t, which may be nil, broadcast to shape.
func (t *Tensor) stretched(shape []int) kernels.View {
	if t == nil {
		return kernels.View{}
	}
	return t.viewAs(shape, t.broadcastTo(shape).strides)
}
