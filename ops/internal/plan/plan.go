// Package plan turns a batch of recorded calls into fewer kernels, and lays out the
// memory that they need. It is a pure function of the batch's structure, so a step
// that repeats is planned once.
//
// [Make] works in three stages.
//
//  1. It rewrites records: it drops dead ones and repeats, moves sums and activations into
//     products, opens norms up into elementwise ops and reductions, and removes the copies
//     that slices and concatenations bring.
//  2. It makes a node for each value that must be stored. Values that are cheaper to compute
//     than to store are inlined into every node that reads them. It then merges nodes that
//     run over the same positions and share data.
//  3. It gives each temporary a place in one arena, which it leaves after its last use.
package plan

import "kiln/kernels"

// A Target says what the back end can do.
type Target struct {
	// Folding is nil if only elementwise ops may be fused. Results then have the very
	// bits that the calls give one by one. Otherwise sums may be added up in another order,
	// and a product may skip the rounding before the op that it takes in.
	Folding kernels.Folding
	// LaunchBound is the number of elements up to which a kernel takes no longer than its launch.
	LaunchBound int
	// Replays is set if steps run faster when their addresses repeat.
	Replays bool
}

// A Plan computes all that a batch leaves to be read.
type Plan struct {
	Steps []Step
	// Programs are those of the steps, each once.
	Programs []*kernels.Program
	// Homes says where each buffer lies: the batch's, and then those that the plan adds.
	Homes      []Home
	ArenaBytes int
}

// A Step is one call, or one fused kernel.
type Step struct {
	// Call is nil for a fused kernel.
	Call *Record
	// Program is an index in the plan's, Arrays says where its arrays begin, and Slots
	// which of the batch's words each of its own slots stands for.
	Program int
	Arrays  []Operand
	Slots   []int
	// Sources are the places in the batch of the calls that the step does the work of.
	Sources []int
}

// Operands returns all the memory that the step uses.
func (s *Step) Operands() []Operand {
	if s.Call != nil {
		return s.Call.Operands
	}
	return s.Arrays
}

type planner struct {
	Target
	buffers []Buffer
	records []*Record
	// uses describes records as they were when survey was last called.
	uses []uses
	// unread has the dead buffers that keepUnread marked as surviving. They need no lasting memory.
	unread map[int]bool
	// definitions has an entry for each record, from the second stage on.
	definitions []definition
}

// Make plans a batch. It keeps the records, and may change them.
func Make(records []*Record, buffers []Buffer, target Target) *Plan {
	p := &planner{Target: target, buffers: buffers, records: records}
	passes := []func(){p.keepUnread, p.dropDead, p.dropRepeats}
	if target.Folding != nil {
		passes = append(passes, p.joinCrossEntropies, p.joinNormsWithSiLU, p.fillEpilogues, p.shiftNorms, p.sumFromShifts, p.openUp, p.dropDead)
	}
	for _, pass := range append(passes, p.writeInPlace, p.splitAtPieces, p.define) {
		p.survey()
		pass()
	}
	nodes := p.merge(p.makeNodes())
	p.recomputeLoads(nodes)
	nodes = p.merge(p.finishSums(p.dropDeadStores(nodes)))
	plan := p.steps(p.dropDeadStores(nodes))
	p.layOutMemory(plan)
	return plan
}

// whole returns the buffer that b is, or is a window into.
func (p *planner) whole(b int) int {
	if within := p.buffers[b].Within; within != 0 {
		return within
	}
	return b
}

// temporary returns a new buffer, as a row-major operand to write.
func (p *planner) temporary(dtype kernels.DType, shape []int) Operand {
	o, count := Operand{Buffer: len(p.buffers), DType: dtype, Shape: shape, Strides: make([]int, len(shape)), Use: Write}, 1
	for axis := len(shape) - 1; axis >= 0; axis-- {
		o.Strides[axis] = count
		count *= shape[axis]
	}
	p.buffers = append(p.buffers, Buffer{Bytes: count * dtype.Size()})
	return o
}
