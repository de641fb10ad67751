// Package cublaslt multiplies matrices through cuBLASLt 12 or 13.
//
// Its functions need a thread with the CUDA context, and one caller at a time.
package cublaslt

import (
	"iter"
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/library"
)

// Alignment is what every operand's address must be a multiple of.
const Alignment = 16

// Values from cublasLt.h and the headers it includes. Each comment is the name there.
const (
	typeFloat32  = 0  // CUDA_R_32F
	typeBFloat16 = 14 // CUDA_R_16BF
	computeFP32  = 68 // CUBLAS_COMPUTE_32F
	computeTF32  = 77 // CUBLAS_COMPUTE_32F_FAST_TF32
	transposed   = 1  // CUBLAS_OP_T

	descTransposeA = 3  // CUBLASLT_MATMUL_DESC_TRANSA
	descTransposeB = 4  // CUBLASLT_MATMUL_DESC_TRANSB
	descEpilogue   = 7  // CUBLASLT_MATMUL_DESC_EPILOGUE
	descBias       = 8  // CUBLASLT_MATMUL_DESC_BIAS_POINTER
	epilogueBias   = 4  // CUBLASLT_EPILOGUE_BIAS
	epilogueGELU   = 32 // CUBLASLT_EPILOGUE_GELU

	layoutBatches     = 5 // CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
	layoutBatchStride = 6 // CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET

	preferWorkspace  = 1 // CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
	preferReductions = 3 // CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
	preferAlignmentA = 5 // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES
	preferAlignmentD = 8 // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES
	reduceInFloat32  = 2 // CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
)

// maxWorkspace is what NVIDIA advises for Hopper.
const maxWorkspace = 32 << 20

// A Handle is the library, ready for use on one GPU.
type Handle struct {
	*library.Caller
	Version            int
	handle, preference uintptr
}

// Open loads cuBLASLt.
func Open(driverVersion int) (*Handle, error) {
	lib, err := library.Open(library.CuBLASLt, driverVersion)
	if err != nil {
		return nil, err
	}
	h := &Handle{Caller: lib.Caller()}
	version, err := h.Value("cublasLtGetVersion")
	b := &builder{h, err}
	h.Version, h.handle, h.preference = int(version), b.create("cublasLtCreate"), b.create("cublasLtMatmulPreferenceCreate")
	const setter = "cublasLtMatmulPreferenceSetAttribute"
	set(b, setter, h.preference, preferWorkspace, uint64(maxWorkspace))
	set(b, setter, h.preference, preferReductions, uint32(reduceInFloat32))
	for name := preferAlignmentA; name <= preferAlignmentD; name++ {
		set(b, setter, h.preference, name, uint32(Alignment))
	}
	return h, b.err
}

// A builder does nothing after its first failure, so a run of calls needs one check.
type builder struct {
	*Handle
	err error
}

// create calls a function whose first parameter receives a new object.
func (b *builder) create(function string, args ...uintptr) uintptr {
	object := new(uintptr)
	if b.err == nil {
		var padded [4]uintptr // C ignores arguments that it does not declare.
		copy(padded[:], args)
		b.err = b.Call(function, uintptr(unsafe.Pointer(object)), padded[0], padded[1], padded[2], padded[3])
	}
	return *object
}

func set[T any](b *builder, function string, object uintptr, name int, value T) {
	if b.err == nil {
		b.err = b.Call(function, object, uintptr(name), uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value))
	}
}

// A Matrix says how each of a batch of matrices lies.
type Matrix struct {
	// Stride is the distance between rows, or if ByColumns between columns.
	Stride, BatchStride int
	ByColumns           bool
}

// MatMul is C = A·B, plus a bias for each column and another matrix if they are
// asked for. A is M by K, B is K by N, and C is by rows.
type MatMul struct {
	Batch, M, N, K  int
	A, B, C         Matrix
	In, Out         kernels.DType
	Bias, Add, TF32 bool
	// Activation is applied last. It must be one that [Applies] allows.
	Activation kernels.Activation
}

// Applies reports whether cuBLASLt computes an activation as kiln does, for results of a type.
// It has no SiLU, its ReLU is not promised to keep a NaN, and its GELU is too coarse for float32.
func Applies(a kernels.Activation, out kernels.DType) bool {
	return a == kernels.WithGELUTanh && out == kernels.BFloat16
}

// layout describes a matrix. cuBLASLt's are by columns, so it sees one by rows as its transpose.
func (b *builder) layout(dtype kernels.DType, batch, rows, columns int, m Matrix) uintptr {
	dataType := uintptr(typeFloat32)
	if dtype == kernels.BFloat16 {
		dataType = typeBFloat16
	}
	if !m.ByColumns {
		rows, columns = columns, rows
	}
	layout := b.create("cublasLtMatrixLayoutCreate", dataType, uintptr(rows), uintptr(columns), uintptr(m.Stride))
	if batch > 1 {
		set(b, "cublasLtMatrixLayoutSetAttribute", layout, layoutBatches, int32(batch))
		set(b, "cublasLtMatrixLayoutSetAttribute", layout, layoutBatchStride, int64(m.BatchStride))
	}
	return layout
}

const setDescription = "cublasLtMatmulDescSetAttribute"

// describe states m as Cᵀ = Bᵀ·Aᵀ.
func (b *builder) describe(m MatMul) Plan {
	compute := uintptr(computeFP32)
	if m.In == kernels.Float32 && m.TF32 {
		compute = computeTF32
	}
	p := Plan{
		handle: b.Handle, description: b.create("cublasLtMatmulDescCreate", compute, typeFloat32),
		a: b.layout(m.In, m.Batch, m.M, m.K, m.A), b: b.layout(m.In, m.Batch, m.K, m.N, m.B),
		c: b.layout(m.Out, m.Batch, m.M, m.N, m.C),
	}
	if m.B.ByColumns {
		set(b, setDescription, p.description, descTransposeA, int32(transposed))
	}
	if m.A.ByColumns {
		set(b, setDescription, p.description, descTransposeB, int32(transposed))
	}
	var epilogue uint32
	if m.Activation == kernels.WithGELUTanh {
		epilogue = epilogueGELU
	}
	if m.Bias {
		epilogue |= epilogueBias
		set(b, setDescription, p.description, descBias, uintptr(Alignment)) // The search looks only at its alignment.
	}
	if epilogue != 0 {
		set(b, setDescription, p.description, descEpilogue, epilogue)
	}
	return p
}

// heuristicResult mirrors cublasLtMatmulHeuristicResult_t.
type heuristicResult struct {
	algorithm [8]uint64
	workspace int
	status    int32
	_         [5]int32
}

// Plans yields the ways to compute m that cuBLASLt expects to be fastest, best
// first, each with its rank, from the given one on. A plan lasts as long as the process.
func (h *Handle) Plans(m MatMul, from int) iter.Seq2[int, *Plan] {
	return func(yield func(int, *Plan) bool) {
		b := &builder{Handle: h}
		p := b.describe(m)
		var results [8]heuristicResult
		var count int32
		if b.err != nil || h.Call("cublasLtMatmulAlgoGetHeuristic", h.handle, p.description, p.b, p.a, p.c, p.c, h.preference,
			uintptr(len(results)), uintptr(unsafe.Pointer(&results)), uintptr(unsafe.Pointer(&count))) != nil {
			return
		}
		for rank := from; rank < int(count); rank++ {
			plan := p
			if plan.heuristicResult = results[rank]; plan.status == 0 && !yield(rank, &plan) {
				return
			}
		}
	}
}

// A Plan is one way to compute one product.
type Plan struct {
	heuristicResult
	handle               *Handle
	description, a, b, c uintptr
}

// Workspace returns the bytes of device memory that Run needs.
func (p *Plan) Workspace() int { return p.workspace }

// Run queues the product. The operands are A, B, C, the bias and the matrix to add.
func (p *Plan) Run(stream uintptr, operands []kernels.Addr, workspace kernels.Addr) error {
	a, b, c, bias, add := operands[0], operands[1], operands[2], operands[3], operands[4]
	setup := &builder{Handle: p.handle}
	if bias != 0 {
		set(setup, setDescription, p.description, descBias, bias)
	}
	if setup.err != nil {
		return setup.err
	}
	alpha, beta := float32(1), float32(1)
	if add == 0 {
		add, beta = c, 0
	}
	return p.handle.Call("cublasLtMatmul", p.handle.handle, p.description, uintptr(unsafe.Pointer(&alpha)),
		uintptr(b), p.b, uintptr(a), p.a, uintptr(unsafe.Pointer(&beta)), uintptr(add), p.c, uintptr(c), p.c,
		uintptr(unsafe.Pointer(&p.algorithm)), uintptr(workspace), uintptr(p.workspace), stream)
}
