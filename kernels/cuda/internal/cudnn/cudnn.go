// Package cudnn runs convolutions through the graph interface of cuDNN 9.
//
// Its functions need a thread with the CUDA context, and one caller at a time.
package cudnn

import (
	"iter"
	"slices"
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/library"
)

// Alignment is what every operand's address must be a multiple of.
const Alignment = 16

// maxWorkspace turns away plans that would need more device memory than this.
const maxWorkspace = 256 << 20

// A Handle is the library, ready for use on one GPU.
type Handle struct {
	*library.Caller
	Version int
	handle  uintptr
	stream  uintptr
}

// Open loads cuDNN.
func Open(driverVersion int) (*Handle, error) {
	lib, err := library.Open(library.CuDNN, driverVersion)
	if err != nil {
		return nil, err
	}
	h := &Handle{Caller: lib.Caller()}
	version, err := h.Value("cudnnGetVersion")
	if err != nil {
		return nil, err
	}
	h.Version = int(version)
	return h, h.Call("cudnnCreate", uintptr(unsafe.Pointer(&h.handle)))
}

// Pass says which of a convolution's three tensors is computed from the other two.
type Pass uint8

// The passes.
const (
	Forward Pass = iota
	BackwardData
	BackwardFilter
)

// Conv is a convolution of channels-last tensors, whose shapes are in NCHW order.
type Conv struct {
	kernels.Conv
	Pass    Pass
	DType   kernels.DType
	X, W, Y [4]int
}

// operations gives each pass's kind of descriptor, and the names of its attributes.
var operations = [...]struct{ kind, alpha, beta, convolution, x, w, y int }{
	Forward:        {backendForward, forwardAlpha, forwardBeta, forwardConvolution, forwardX, forwardW, forwardY},
	BackwardData:   {backendBackwardData, dataAlpha, dataBeta, dataConvolution, dataDX, dataW, dataDY},
	BackwardFilter: {backendBackwardFilter, filterAlpha, filterBeta, filterConvolution, filterX, filterDW, filterDY},
}

func (b *builder) tensor(id int, dtype kernels.DType, shape [4]int) descriptor {
	dataType := dataFloat
	if dtype == kernels.BFloat16 {
		dataType = dataBFloat16
	}
	channels, height, width := shape[1], shape[2], shape[3]
	return b.build(backendTensor,
		integers(tensorID, id), integers(tensorAlignment, Alignment), attributeOf(tensorDataType, typeDataType, dataType),
		integers(tensorDimensions, shape[:]...), integers(tensorStrides, height*width*channels, 1, width*channels, channels))
}

func (b *builder) graph(c Conv) descriptor {
	convolution := b.build(backendConvolution,
		attributeOf(convolutionComputeType, typeDataType, dataFloat), attributeOf(convolutionMode, typeConvolutionMode, crossCorrelation),
		integers(convolutionRank, 2), integers(convolutionStrides, c.Stride[:]...), integers(convolutionDilations, c.Dilation[:]...),
		integers(convolutionPadBefore, c.Padding[:]...), integers(convolutionPadAfter, c.Padding[:]...))
	names := operations[c.Pass]
	operation := b.build(names.kind,
		attributeOf(names.alpha, typeFloat, float32(1)), attributeOf(names.beta, typeFloat, float32(0)), parts(names.convolution, convolution),
		parts(names.x, b.tensor('x', c.DType, c.X)), parts(names.w, b.tensor('w', c.DType, c.W)), parts(names.y, b.tensor('y', c.DType, c.Y)))
	return b.build(backendGraph, attributeOf(graphHandle, typeHandle, b.handle), parts(graphOperations, operation))
}

// Plans yields the ways to compute c that cuDNN expects to be fastest, best first,
// each with its rank. Ranks below from are passed over at no cost. A plan lasts as
// long as the process.
func (h *Handle) Plans(c Conv, from int) iter.Seq2[int, *Plan] {
	const mostConsidered = 24
	return func(yield func(int, *Plan) bool) {
		b := &builder{Handle: h}
		heuristic := b.build(backendHeuristic, parts(heuristicGraph, b.graph(c)), attributeOf(heuristicMode, typeHeuristicMode, heuristicA))
		configs := make([]descriptor, mostConsidered)
		for i := range configs {
			configs[i] = b.create(backendEngineConfig)
		}
		for rank, config := range get(b, heuristic, heuristicResults, typeBackendDescriptor, configs) {
			if rank < from || b.err != nil {
				continue
			}
			if plan := h.plan(c, config); plan != nil && !yield(rank, plan) {
				return
			}
		}
	}
}

// plan returns nil for an engine that is unfit.
func (h *Handle) plan(c Conv, config descriptor) *Plan {
	b := &builder{Handle: h}
	engine := b.create(backendEngine)
	get(b, config, configEngine, typeBackendDescriptor, []descriptor{engine})
	// Unfit are engines that lose precision, differ from run to run, or take seconds to compile.
	unfit := []int32{noteDownConverts, noteReducedPrecision, noteFFT, noteWinograd, noteNondeterministic}
	if c.DType == kernels.Float32 && !c.TF32 {
		unfit = append(unfit, noteTensorCore)
	}
	numerical := get(b, engine, engineNumericalNotes, typeNumericalNote, make([]int32, 32))
	behavior := get(b, engine, engineBehaviorNotes, typeBehaviorNote, make([]int32, 32))
	if !slices.Contains(behavior, noteCompilesAtRun) && !slices.ContainsFunc(numerical, func(note int32) bool { return slices.Contains(unfit, note) }) {
		plan := b.build(backendPlan, attributeOf(planHandle, typeHandle, h.handle), parts(planConfig, config))
		if size := get(b, plan, planWorkspace, typeInt64, make([]int, 1)); len(size) == 1 && size[0] <= maxWorkspace {
			return &Plan{h, plan, size[0]}
		}
	}
	_ = b.close() // A failure only means that the engine cannot do this convolution.
	return nil
}

// A Plan is one way to compute one convolution.
type Plan struct {
	handle    *Handle
	plan      descriptor
	workspace int
}

// Workspace returns the bytes of device memory that Run needs.
func (p *Plan) Workspace() int { return p.workspace }

// Run queues the convolution. The first three operands are x, w and y.
func (p *Plan) Run(stream uintptr, operands [5]kernels.Addr, workspace kernels.Addr) error {
	h := p.handle
	if h.stream != stream {
		if err := h.Call("cudnnSetStream", h.handle, stream); err != nil {
			return err
		}
		h.stream = stream
	}
	b := &builder{Handle: h}
	pack := b.build(backendVariantPack, integers(packIDs, 'x', 'w', 'y'),
		attributeOf(packPointers, typeVoidPointer, operands[:3]...), attributeOf(packWorkspace, typeVoidPointer, workspace))
	if b.err == nil {
		b.err = h.Call("cudnnBackendExecute", h.handle, uintptr(p.plan), uintptr(pack))
	}
	return b.close()
}
