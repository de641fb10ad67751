package plan

import (
	"slices"

	"kiln/kernels"
)

// link finds which nodes must follow which, from the buffers that they share.
func (p *planner) link(nodes []*node) {
	type users struct{ writers, readers []*node }
	latest := make([]users, len(p.buffers))
	for i, n := range nodes {
		n.position, n.before, n.after = i, nil, nil
		follow := func(others []*node) {
			for _, other := range others {
				if other != n && !slices.Contains(n.before, other) {
					n.before, other.after = append(n.before, other), append(other.after, n)
				}
			}
		}
		n.each(func(buffer, _ int, use Use) {
			if u := &latest[p.whole(buffer)]; use&Read != 0 {
				follow(u.writers)
				u.readers = append(u.readers, n)
				if len(u.writers) > piecesSearched { // Later readers follow this one, which spares a link for each piece.
					u.writers = []*node{n}
				}
			}
		})
		n.each(func(buffer, _ int, use Use) {
			switch u := &latest[p.whole(buffer)]; {
			case use&Write == 0:
			case p.isSettled(buffer):
				u.writers = append(u.writers, n)
			default:
				follow(u.writers)
				follow(u.readers)
				*u = users{writers: []*node{n}}
			}
		})
	}
}

func (p *planner) isSettled(buffer int) bool { return p.uses[p.whole(buffer)].settled }

// neighbours is how many of the latest kernels a node may join for the sake of a shared operand or a saved launch.
const neighbours = 12

// A reduction of up to smallFolds·LaunchBound elements takes little longer than its launch.
const smallFolds = 8

// merge joins each node to earlier ones for as long as it can.
func (p *planner) merge(nodes []*node) []*node {
	p.link(nodes)
	order := slices.Clone(nodes)
	for _, n := range nodes {
		for joined := n.call == nil; joined; {
			joined = false
			for _, earlier := range p.candidates(n, order) {
				if merged := p.tryMerging(earlier, n, order); merged != nil {
					n, joined = merged, true
					break
				}
			}
		}
	}
	return slices.DeleteFunc(order, func(n *node) bool { return n == nil })
}

// candidates lists the nodes that n follows, and then near ones that it is related to; the latest first.
func (p *planner) candidates(n *node, order []*node) []*node {
	found := slices.SortedFunc(slices.Values(n.before), func(a, b *node) int { return b.position - a.position })
	for i, seen := n.position-1, 0; i >= 0 && seen < neighbours; i-- {
		if other := order[i]; other != nil {
			if seen++; other.call == nil && other.count() == n.count() && !slices.Contains(found, other) && p.related(other, n) {
				found = append(found, other)
			}
		}
	}
	return found
}

// related reports whether two nodes of one size, of which neither needs the other, gain by being one.
func (p *planner) related(a, b *node) bool {
	if separateTurns(a.goal, b.goal) {
		return false
	}
	if a.count() <= p.LaunchBound || a.width != 0 && a.count() <= smallFolds*p.LaunchBound {
		// Constants and draws come mostly from building a model, where a kernel for each mix would never be used again.
		return a.width == b.width && a.loads() && b.loads()
	}
	for i := range a.code {
		v := &a.code[i]
		if v.Kind != kernels.Store && (v.Kind != kernels.Load || v.at.repeats()) {
			continue
		}
		for j := range b.code {
			if w := &b.code[j]; w.Kind == v.Kind && w.at.buffer == v.at.buffer && (v.Kind == kernels.Store || v.at.equal(w.at)) {
				return true
			}
		}
	}
	return false
}

// tryMerging makes one node of a and the later b, or returns nil. It takes a's place if b
// needs nothing in between, and otherwise b's, if nothing in between needs a.
func (p *planner) tryMerging(a, b *node, order []*node) *node {
	if a.call != nil || a.axes != nil || b.axes != nil {
		return nil
	}
	position := a.position
	if slices.ContainsFunc(b.before, func(n *node) bool { return n.position > a.position }) {
		position = b.position
		if slices.ContainsFunc(a.after, func(n *node) bool { return n.position < b.position }) {
			return nil
		}
	}
	merged := p.combine(a, b)
	if merged == nil {
		return nil
	}
	order[a.position], order[b.position] = nil, nil
	merged.position, merged.goal, order[position] = position, max(a.goal, b.goal), merged
	either := func(n *node) bool { return n == a || n == b }
	for _, n := range slices.Concat(a.before, b.before) {
		if !either(n) && !slices.Contains(merged.before, n) {
			merged.before, n.after = append(merged.before, n), append(slices.DeleteFunc(n.after, either), merged)
		}
	}
	for _, n := range slices.Concat(a.after, b.after) {
		if !either(n) && !slices.Contains(merged.after, n) {
			merged.after, n.before = append(merged.after, n), append(slices.DeleteFunc(n.before, either), merged)
		}
	}
	return merged
}

// combine returns a node with the code of a and then of b, or nil if one kernel cannot do both.
func (p *planner) combine(a, b *node) *node {
	a, b = a.overRowsOf(b), b.overRowsOf(a)
	if a.count() != b.count() || a.width != 0 && b.width != 0 && a.width != b.width {
		return nil
	}
	n := &node{code: slices.Clone(a.code), cuts: a.cuts, width: max(a.width, b.width), sources: slices.Concat(a.sources, b.sources)}
	for _, cut := range b.cuts {
		var ok bool
		if n.cuts, ok = n.cuts.with(cut); !ok {
			return nil
		}
	}
	placeOf := make([]int, len(b.code))
	for i, v := range b.code {
		v.renumber(placeOf)
		if placeOf[i] = p.append(n, len(a.code), v); placeOf[i] < 0 {
			return nil
		}
	}
	if n.prune(); !n.fits() {
		return nil
	}
	return n
}

// overRowsOf returns n, or if n has one position for each row that other folds, a node that does
// n's work once for each of those rows.
func (n *node) overRowsOf(other *node) *node {
	if other.width == 0 || n.width != 0 || n.count()*other.width != other.count() || n.sums() != nil {
		return n
	}
	wide := &node{code: slices.Clone(n.code), cuts: cuts{other.width}, width: other.width, sources: n.sources}
	for _, cut := range n.cuts {
		wide.cuts = append(wide.cuts, cut*other.width)
	}
	for i := range wide.code {
		if v := &wide.code[i]; v.Kind != kernels.Compute {
			v.at = v.at.within(dim{other.width, 0})
		}
	}
	return wide
}

// append adds v to n, after the code of an earlier node, which has the given length. A load of what
// that code stores becomes the stored value itself. It returns v's place, or -1 if one position
// would use memory that another writes, since a kernel's positions run in no order.
func (p *planner) append(n *node, earlier int, v value) int {
	if v.Kind != kernels.Load && !v.writes() {
		return n.add(v)
	}
	forwarded := -1
	for i := range n.code[:earlier] {
		old := &n.code[i]
		if old.Kind != kernels.Load && !old.writes() || p.whole(old.at.buffer) != p.whole(v.at.buffer) || !old.writes() && !v.writes() {
			continue
		}
		switch same := old.at.equal(v.at) && old.Kind != kernels.SumColumns && v.Kind != kernels.SumColumns; {
		case !same && p.isSettled(v.at.buffer) && (v.writes() && old.writes() || v.record >= 0 && old.record >= 0 && v.record != old.record):
			// They are different pieces.
		case !same:
			return -1
		case v.Kind == kernels.Load:
			forwarded = old.Args[0]
		case old.Kind == kernels.Store:
			old.cancel() // It is overwritten.
		}
	}
	if forwarded >= 0 {
		return forwarded
	}
	return n.add(v)
}

// prune drops the values that nothing written depends on. A node that works on rows keeps a fold
// even so: only a fold makes a row's threads wait for each other, as an edit in place needs.
func (n *node) prune() {
	used, folds := make([]bool, len(n.code)), false
	var use func(i int)
	use = func(i int) {
		if !used[i] {
			used[i], folds = true, folds || n.code[i].Kind == kernels.FoldRow
			for _, operand := range n.code[i].Operands() {
				use(operand)
			}
		}
	}
	for i := range n.code {
		if n.code[i].writes() {
			use(i)
		}
	}
	if n.width != 0 && !folds && slices.Contains(used, true) {
		use(slices.IndexFunc(n.code, func(v value) bool { return v.Kind == kernels.FoldRow }))
	}
	var kept []value
	placeOf := make([]int, len(n.code))
	for i, v := range n.code {
		if used[i] {
			v.renumber(placeOf)
			placeOf[i], kept = len(kept), append(kept, v)
		}
	}
	n.code = kept
}

func (n *node) loads() bool {
	return slices.ContainsFunc(n.code, func(v value) bool { return v.Kind == kernels.Load })
}

// sums returns the places of the node's SumColumns.
func (n *node) sums() (places []int) {
	for i, v := range n.code {
		if v.Kind == kernels.SumColumns {
			places = append(places, i)
		}
	}
	return places
}

// fits reports whether the node is within the limits of a fused kernel.
func (n *node) fits() bool {
	arrays := 0
	n.each(func(int, int, Use) { arrays++ })
	sums := len(n.sums())
	return len(n.code) <= longestCode && arrays <= mostArrays && len(n.cuts) <= maxAxes && sums <= mostSums && (sums == 0 || n.chooseAxes().sumWell())
}
