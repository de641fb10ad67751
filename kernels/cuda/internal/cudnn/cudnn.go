// Package cudnn runs convolutions and attention through the graph interface of cuDNN 9.
//
// Its functions need a thread with the CUDA context, and one caller at a time.
package cudnn

import (
	"iter"
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/library"
)

// Alignment is what every operand's address must be a multiple of.
const Alignment = 16

// MaxWorkspace turns away plans that would need more device memory than this.
const MaxWorkspace = 100 << 20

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

// A Problem is a [Conv] or an [Attention].
type Problem interface {
	describe(g *graph)
	// accepts judges an engine by cuDNN's notes on it.
	accepts(numerical, behavior []int32) bool
}

// Plans yields the ways to compute p that cuDNN expects to be fastest, best first,
// each with its rank. Ranks below from are passed over at no cost. A plan lasts as
// long as the process.
func (h *Handle) Plans(p Problem, from int) iter.Seq2[int, *Plan] {
	const mostConsidered = 24
	return func(yield func(int, *Plan) bool) {
		b := &builder{Handle: h}
		g := &graph{builder: b}
		p.describe(g)
		operations := b.build(backendGraph, attributeOf(graphHandle, typeHandle, h.handle), parts(graphOperations, g.operations...))
		heuristic := b.build(backendHeuristic, parts(heuristicGraph, operations), attributeOf(heuristicMode, typeHeuristicMode, heuristicA))
		configs := make([]descriptor, mostConsidered)
		for i := range configs {
			configs[i] = b.create(backendEngineConfig)
		}
		for rank, config := range get(b, heuristic, heuristicResults, typeBackendDescriptor, configs) {
			if rank < from || b.err != nil {
				continue
			}
			if plan := h.plan(p, g, config); plan != nil && !yield(rank, plan) {
				return
			}
		}
	}
}

// plan returns nil for an engine that is unfit.
func (h *Handle) plan(p Problem, g *graph, config descriptor) *Plan {
	b := &builder{Handle: h}
	engine := b.create(backendEngine)
	get(b, config, configEngine, typeBackendDescriptor, []descriptor{engine})
	numerical := get(b, engine, engineNumericalNotes, typeNumericalNote, make([]int32, 32))
	behavior := get(b, engine, engineBehaviorNotes, typeBehaviorNote, make([]int32, 32))
	if p.accepts(numerical, behavior) {
		plan := b.build(backendPlan, attributeOf(planHandle, typeHandle, h.handle), parts(planConfig, config))
		if size := get(b, plan, planWorkspace, typeInt64, make([]int, 1)); len(size) == 1 && g.temporaryBytes+size[0] <= MaxWorkspace {
			return &Plan{h, g, plan, g.temporaryBytes + size[0]}
		}
	}
	_ = b.close() // A failure only means that the engine cannot do this problem.
	return nil
}

// A Plan is one way to compute one problem.
type Plan struct {
	handle    *Handle
	graph     *graph
	plan      descriptor
	workspace int
}

// Workspace returns the bytes of device memory that Run needs.
func (p *Plan) Workspace() int { return p.workspace }

// Run queues the work, on the operands that its problem lists.
func (p *Plan) Run(stream uintptr, operands []kernels.Addr, workspace kernels.Addr) error {
	h := p.handle
	if h.stream != stream {
		if err := h.Call("cudnnSetStream", h.handle, stream); err != nil {
			return err
		}
		h.stream = stream
	}
	b := &builder{Handle: h}
	pack := p.graph.variantPack(b, operands, workspace)
	if b.err == nil {
		b.err = h.Call("cudnnBackendExecute", h.handle, uintptr(p.plan), uintptr(pack))
	}
	return b.close()
}
