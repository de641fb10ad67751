package plan

import (
	"slices"

	"kiln/kernels"
)

// Once kernels are merged it shows which of their loads and stores they can do without.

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
	trial := &node{cuts: n.cuts}
	b := &builder{planner: p, node: trial, place: old.record}
	_, route := p.pieceAt(old.at)
	if !b.tryInlining(old.record, &route) {
		return
	}
	result := b.inline(old.record, &route)
	if len(trial.cuts) != len(n.cuts) {
		return
	}
	for _, v := range trial.code {
		if v.Kind != kernels.Load {
			continue
		}
		loaded := slices.ContainsFunc(n.code, func(w value) bool { return w.Kind == kernels.Load && w.at.equal(v.at) })
		if !loaded && (!v.at.repeats() || !p.isStored(v)) || !p.staysUntil(v, nodes, n) {
			return
		}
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

// staysUntil reports whether what v loads is in memory when the node n runs, as it was when first read.
func (p *planner) staysUntil(v value, nodes []*node, n *node) bool {
	whole := p.whole(v.at.buffer)
	if p.uses[whole].settled {
		return true // The value's own kernel read it, or stored it, before.
	}
	for _, other := range nodes[:slices.Index(nodes, n)+1] {
		written := false
		other.each(func(buffer, _ int, use Use) { written = written || use&Write != 0 && p.whole(buffer) == whole })
		if written {
			return false
		}
	}
	return true
}

// dropDeadStores drops the stores of values that only their own kernel uses.
func (p *planner) dropDeadStores(nodes []*node) []*node {
	loadedBuffer, loadedPiece := make([]bool, len(p.buffers)), make([]bool, len(p.records))
	for _, n := range slices.Backward(nodes) {
		for i := range n.code {
			v := &n.code[i]
			if b := p.whole(v.at.buffer); v.Kind == kernels.Store && !p.buffers[b].Survives && !loadedBuffer[b] && !loadedPiece[v.record] {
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
