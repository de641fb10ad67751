package plan

import (
	"fmt"
	"slices"

	"kiln/kernels"
)

// steps turns nodes into the steps of a plan.
func (p *planner) steps(nodes []*node) *Plan {
	plan, known, lastUses := &Plan{}, map[string]int{}, make([]lastUse, len(p.buffers))
	for i, n := range nodes {
		slices.Sort(n.sources)
		step, own := Step{Sources: slices.Compact(n.sources)}, lastUse{step: i + 1}
		if p.staysCall(n) {
			// A batch's records share one array, which the plan would otherwise keep for every collection to scan.
			step.Call = n.alone.clone()
		} else {
			var program *kernels.Program
			program, step.Arrays, step.Slots = p.programOf(n)
			own.backwards = p.Folding != nil && p.startsAtEnd(n, lastUses)
			program.Backwards = own.backwards
			key := describe(program)
			if _, ok := known[key]; !ok {
				known[key], plan.Programs = len(plan.Programs), append(plan.Programs, program)
			}
			step.Program = known[key]
		}
		n.each(func(buffer, _ int, _ Use) { lastUses[p.whole(buffer)] = own })
		plan.Steps = append(plan.Steps, step)
	}
	return plan
}

const (
	// A map is large if it has at least largeMaps·LaunchBound elements.
	largeMaps = 16
	// A buffer is large if it has at least largeBuffers·LaunchBound bytes.
	largeBuffers = 128
)

// staysCall reports whether a node that nothing joined is left to the back end's own kernel. With Folding
// a large map is not, since a kernel that is written for its op and layout moves memory faster.
func (p *planner) staysCall(n *node) bool {
	if n.alone == nil || n.axes != nil {
		return false
	}
	return n.call != nil || n.alone.Kind != Map || p.Folding == nil || n.count() < largeMaps*p.LaunchBound
}

// A lastUse is the latest step to have used a buffer, counted from 1, and the direction in which it went through it.
type lastUse struct {
	step      int
	backwards bool
}

// startsAtEnd reports whether n should run backwards. It should if, of the large buffers that it reads, the one
// used most recently was gone through forwards: its end is still in the cache, and would be evicted before n got there.
func (p *planner) startsAtEnd(n *node, lastUses []lastUse) bool {
	var last lastUse
	n.each(func(buffer, _ int, use Use) {
		if s := lastUses[p.whole(buffer)]; use&Read != 0 && p.buffers[buffer].Bytes >= largeBuffers*p.LaunchBound && s.step > last.step {
			last = s
		}
	})
	return last.step > 0 && !last.backwards
}

// describe returns a string that only equal programs share.
func describe(p *kernels.Program) string {
	text := fmt.Append(nil, p.Shape, p.FirstRow, p.FirstColumn, p.Arrays, p.Backwards)
	for _, in := range p.Code {
		text = append(text, byte(in.Kind), byte(in.DType), byte(in.Map), byte(in.Fold), byte(in.Distribution))
		text = fmt.Append(text, in.Args, in.Array, in.Integer, in.First, in.Alpha, in.Beta, in.Seed, in.Counter)
	}
	return string(text)
}

// programOf returns a node's program, where each of its arrays begins, and the batch's slot for each of its own.
func (p *planner) programOf(n *node) (program *kernels.Program, arrays []Operand, slots []int) {
	axes := n.axes
	if axes == nil {
		axes = n.chooseAxes()
	}
	program, slots = axes.program(), []int{0}
	for _, v := range n.code {
		for _, s := range []*kernels.Scalar{&v.Alpha, &v.Beta, &v.Seed, &v.Counter} {
			if !slices.Contains(slots, s.Slot) {
				slots = append(slots, s.Slot)
			}
			s.Slot = slices.Index(slots, s.Slot)
		}
		if v.Kind != kernels.Compute && v.Kind != kernels.FoldRow {
			array, start := kernels.Array{DType: v.DType, Alignment: wideBytes}, Operand{}
			if v.Kind != kernels.SumColumns {
				array.Strides = axes.arrange(v.at.strides(axes.shape))
			}
			if v.Kind != kernels.Draw {
				start = Operand{Buffer: v.at.buffer, Offset: v.at.offset, DType: v.DType, Use: Read}
				bits := wideBytes | p.buffers[start.Buffer].Alignment | start.Offset*v.DType.Size()
				array.Alignment = bits & -bits // the lowest that is set
			}
			if v.writes() {
				start.Use = Write
			}
			v.Array, program.Arrays, arrays = len(arrays), append(program.Arrays, array), append(arrays, start)
		}
		program.Code = append(program.Code, v.Instruction)
	}
	return program, arrays, slots
}
