package plan

import (
	"fmt"
	"slices"

	"kiln/kernels"
)

// steps turns nodes into the steps of a plan. A node that gained nothing stays the call that it
// was, since the back end has a kernel for that already.
func (p *planner) steps(nodes []*node) *Plan {
	plan, known := &Plan{}, map[string]int{}
	for _, n := range nodes {
		slices.Sort(n.sources)
		step := Step{Sources: slices.Compact(n.sources)}
		if n.alone != nil && n.axes == nil {
			step.Call = n.alone
		} else {
			var program *kernels.Program
			program, step.Arrays, step.Slots = p.programOf(n)
			key := describe(program)
			if _, ok := known[key]; !ok {
				known[key], plan.Programs = len(plan.Programs), append(plan.Programs, program)
			}
			step.Program = known[key]
		}
		plan.Steps = append(plan.Steps, step)
	}
	return plan
}

// describe returns a string that only equal programs share.
func describe(p *kernels.Program) string {
	text := fmt.Append(nil, p.Shape, p.FirstRow, p.FirstColumn, p.Arrays)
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
