package plan

import (
	"slices"

	"kiln/kernels"
)

// These passes remove the loads and stores that merging has made needless.

// recomputeLoads has a kernel compute a stored value afresh where it already loads all that the
// value is made of. The gradient of a norm and its activation, say, then reads the norm's input alone.
func (p *planner) recomputeLoads(nodes []*node) {
	for _, n := range nodes {
		for _, v := range n.code {
			if v.Kind == kernels.Load && v.record >= 0 && !v.at.repeats() && n.count() > p.LaunchBound {
				p.tryRecomputing(n, v, nodes)
			}
		}
	}
}

func (p *planner) tryRecomputing(n *node, old value, nodes []*node) {
	if c := &p.definitions[old.record].cost; c.costly || c.ops > mostRepeatedOps {
		return
	}
	trial := &node{cuts: n.cuts, width: n.width}
	b := &builder{planner: p, node: trial, place: old.record}
	_, route := p.pieceAt(old.at)
	if !b.tryInlining(old.record, &route) {
		return
	}
	result := b.inline(old.record, &route)
	if len(trial.cuts) != len(n.cuts) {
		return
	}
	if slices.ContainsFunc(trial.code, func(v value) bool { return v.Kind == kernels.Load && !p.loadsFreely(n, v, nodes) }) {
		return
	}
	placeOf := make([]int, len(n.code))
	for i, v := range n.code {
		v.renumber(placeOf)
		if placeOf[i] = result; v.Kind != kernels.Load || !v.at.equal(old.at) {
			placeOf[i] = trial.add(v)
		}
	}
	if trial.prune(); len(trial.code) <= longestCode {
		n.code, n.alone = trial.code, nil
	}
}

// isStored reports whether some node writes what v loads.
func (p *planner) isStored(v value) bool {
	if v.record >= 0 {
		return p.definitions[v.record].needed
	}
	return !slices.ContainsFunc(p.uses[p.whole(v.at.buffer)].writers, func(i int) bool { return p.definitions[i].role == elementwise })
}

// loadsFreely reports whether the node n can make the load v at next to no cost, because it makes it already
// or v is a broadcast. The memory must also still hold what it held when the stored value was computed.
func (p *planner) loadsFreely(n *node, v value, nodes []*node) bool {
	loaded := slices.ContainsFunc(n.code, func(w value) bool { return w.Kind == kernels.Load && w.at.equal(v.at) })
	if !loaded && (!v.at.repeats() || !p.isStored(v)) {
		return false
	}
	writes := func(other *node) (found bool) {
		other.each(func(buffer, _ int, use Use) {
			found = found || use&Write != 0 && p.whole(buffer) == p.whole(v.at.buffer)
		})
		return found
	}
	at := slices.Index(nodes, n)
	if p.isSettled(v.at.buffer) { // It is never edited, but must have been written by now.
		return loaded || !slices.ContainsFunc(nodes[at:], writes)
	}
	return !slices.ContainsFunc(nodes[:at+1], writes)
}

// dropDeadStores drops the stores of values that only their own kernel uses.
func (p *planner) dropDeadStores(nodes []*node) []*node {
	loadedBuffer, loadedPiece := make([]bool, len(p.buffers)), make([]bool, len(p.records))
	for _, n := range slices.Backward(nodes) {
		for i := range n.code {
			v := &n.code[i]
			b := p.whole(v.at.buffer)
			if n.axes == nil && v.Kind == kernels.Store && !p.buffers[b].Survives && !loadedBuffer[b] && !loadedPiece[v.record] {
				v.cancel()
			}
		}
		n.prune()
		n.each(func(buffer, record int, use Use) {
			if use&Read != 0 && record >= 0 {
				loadedPiece[record] = true
			} else if use&Read != 0 {
				loadedBuffer[p.whole(buffer)] = true
			}
		})
	}
	return slices.DeleteFunc(nodes, func(n *node) bool { return n.call == nil && n.code == nil })
}
