package ir

import (
	"math/big"
	"slices"

	"kiln/repl/internal/engine/rtype"
)

// MarkDead fills in each Call's Dead: the registers that may hold a pointer which
// the function will not read again, other than variables that are still in scope.
//
// A tensor's memory is freed, and its op may be fused away, once nothing reaches
// it. That can be noticed only while a function is in a call, so code between
// calls pays nothing for it. A frame is cleared whole when its function returns.
func (f *Function) MarkDead() {
	if !slices.ContainsFunc(f.Body, func(in Instruction) bool { return slowCall(in) != nil }) {
		return
	}
	flow := newFlow(f)
	live := flow.live()
	held := make([]big.Int, len(f.Body)+1) // the registers that may hold something, before each instruction
	held[0].Set(flow.set(f.Params))
	for changed := true; changed; {
		changed = false
		for i, in := range f.Body {
			after := new(big.Int).Set(&held[i])
			if slowCall(in) != nil {
				after.And(after, &live[i])
			}
			after.Or(after, flow.sets[i])
			for _, next := range flow.next[i] {
				changed = include(&held[next], after) && next <= i || changed
			}
		}
	}
	for i, in := range f.Body {
		if call := slowCall(in); call != nil {
			dead := new(big.Int).AndNot(&held[i], &live[i])
			for index := range dead.BitLen() {
				if dead.Bit(index) == 1 {
					call.Dead = append(call.Dead, f.Registers[index])
				}
			}
		}
	}
}

func slowCall(in Instruction) *Call {
	if call, ok := in.(*Call); ok && !call.Quick {
		return call
	}
	return nil
}

// A flow has, for each instruction, the sets of registers that it sets and reads, and the instructions that may follow it.
type flow struct {
	*Function
	sets, reads []*big.Int
	next        [][]int
}

func newFlow(f *Function) *flow {
	g := &flow{Function: f}
	labels := map[*Label]int{}
	for i, in := range f.Body {
		if label, ok := in.(*Label); ok {
			labels[label] = i
		}
	}
	for i, in := range f.Body {
		sets, reads := in.operands()
		next := []int{i + 1}
		switch in := in.(type) {
		case *Jump:
			next = []int{labels[in.To]}
		case *Branch:
			next = append(next, labels[in.To])
		case *Call:
			if !in.Quick {
				for _, v := range f.InScope(in.Site) {
					reads = append(reads, v.Register) // as a debugger may
				}
			}
		}
		g.sets, g.reads, g.next = append(g.sets, g.set(sets)), append(g.reads, g.set(reads)), append(g.next, next)
	}
	return g
}

// set returns the registers among values that can keep something alive.
func (g *flow) set(values []*Value) *big.Int {
	set := new(big.Int)
	for _, v := range values {
		for v != nil && v.Whole != nil {
			v = v.Whole
		}
		if v != nil && !v.IsConstant() && rtype.HasPointers(v.Shape) && v.Shape != rtype.StringShape {
			set.SetBit(set, v.Index, 1)
		}
	}
	return set
}

// live returns the registers that will be read again, from each instruction on.
func (g *flow) live() []big.Int {
	live := make([]big.Int, len(g.Body)+1)
	live[len(g.Body)].Set(g.set(g.Results))
	for changed := true; changed; {
		changed = false
		for i := range slices.Backward(g.Body) {
			before := new(big.Int)
			for _, next := range g.next[i] {
				before.Or(before, &live[next])
			}
			changed = include(&live[i], before.Or(before.AndNot(before, g.sets[i]), g.reads[i])) || changed
		}
	}
	return live
}

// include adds more to set, and reports whether that has changed it.
func include(set, more *big.Int) bool {
	union := new(big.Int).Or(set, more)
	changed := union.Cmp(set) != 0
	set.Set(union)
	return changed
}
