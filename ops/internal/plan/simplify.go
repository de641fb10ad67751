package plan

import "slices"

// dropDead drops the records whose results nothing reads.
func (p *planner) dropDead() {
	live := make([]bool, len(p.buffers))
	for b, buffer := range p.buffers {
		live[b] = buffer.Survives
	}
	for i, r := range slices.Backward(p.records) {
		if r.Kind&Essential == 0 && !slices.ContainsFunc(r.Operands, func(o Operand) bool { return o.Use&Write != 0 && live[p.whole(o.Buffer)] }) {
			p.records[i] = nil
			continue
		}
		for _, o := range r.Operands {
			live[p.whole(o.Buffer)] = live[p.whole(o.Buffer)] || o.Use&Read != 0
		}
	}
}

// repeatWindow is how many records back a repeat is looked for. Sharing with an older one
// would keep its memory for long, and would undo a recomputation that was meant to save some.
const repeatWindow = 64

// dropRepeats lets one elementwise result serve where the same is computed again, as when
// three layers each cast one input.
func (p *planner) dropRepeats() {
	twin, goals := map[int]int{}, p.goals()
	for i, r := range p.records {
		for j := range r.Operands {
			if earlier, ok := twin[r.Operands[j].Buffer]; ok {
				r.Operands[j].Buffer = earlier
			}
		}
		if r.Kind != Map || p.soleWriter(r.Operands[0]) != i || p.buffers[r.Operands[0].Buffer].Survives {
			continue
		}
		for at := max(i-repeatWindow, 0); at < i; at++ {
			earlier := p.records[at]
			if earlier != nil && sameMap(earlier, r) && p.soleWriter(earlier.Operands[0]) == at && p.canMove(at, i) && !separateTurns(goals[at], goals[i]) {
				twin[r.Operands[0].Buffer], p.records[i] = earlier.Operands[0].Buffer, nil
				earlier.Sources = append(slices.Clip(earlier.Sources), r.Sources...)
				break
			}
		}
	}
}

func sameMap(a, b *Record) bool {
	if a.Kind != Map || a.Operands[1].Buffer != b.Operands[1].Buffer || !slices.Equal(a.Flags, b.Flags) || !slices.Equal(a.Scalars, b.Scalars) {
		return false
	}
	result := a.Operands[0]
	result.Buffer = b.Operands[0].Buffer
	return result.DType == b.Operands[0].DType && result.sameView(b.Operands[0]) && slices.EqualFunc(a.Operands[1:], b.Operands[1:], Operand.sameView)
}
