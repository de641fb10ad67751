package plan

import (
	"slices"

	"kiln/kernels"
)

// A node is a kernel in the making: a call, or code to run at each of some positions.
type node struct {
	call *Record
	code []value
	cuts cuts
	// width is the number of positions in a row, if the code folds rows, and otherwise 0.
	width int
	// alone is the record that the code stands for, if that is just one, with nothing inlined.
	alone   *Record
	sources []int
	goal    goal
	// axes is set once the node's sums have been given their second stage. Its code must then stay
	// as it is, since the back end chose the number of partial sums for that very code.
	axes *axes

	// The node's place in the order of work, and the nodes that it must follow and precede.
	position      int
	before, after []*node
}

// A value is an instruction with the memory that it uses.
type value struct {
	kernels.Instruction
	// at is where a Load reads and a Store writes. For a Draw it numbers the elements,
	// and for SumColumns it says which element of the result each position adds to.
	at access
	// record is the place of the record that a Store or SumColumns completes, or that wrote
	// all that a Load reads. It is -1 if there is no one such.
	record int
}

func (v *value) writes() bool { return v.Kind == kernels.Store || v.Kind == kernels.SumColumns }

// renumber gives v's operands their places in other code.
func (v *value) renumber(placeOf []int) {
	for j, operand := range v.Operands() {
		v.Args[j] = placeOf[operand]
	}
}

// cancel turns a Store into a value that nothing uses.
func (v *value) cancel() { v.Kind, v.Map = kernels.Compute, kernels.Copy }

func (n *node) count() int {
	if len(n.cuts) == 0 {
		return 1
	}
	return n.cuts[len(n.cuts)-1]
}

// add returns the place of v in the code, where it may be already.
func (n *node) add(v value) int {
	for i := 0; i < len(n.code) && !v.writes(); i++ {
		if w := &n.code[i]; w.Args == v.Args && w.at.equal(v.at) && w.Instruction == v.Instruction {
			return i
		}
	}
	n.code = append(n.code, v)
	return len(n.code) - 1
}

func (n *node) addFloat(op kernels.MapOp, dtype kernels.DType, alpha kernels.Scalar, args [3]int) int {
	return n.add(value{Instruction: kernels.Instruction{Kind: kernels.Compute, Map: op, DType: dtype, Alpha: alpha, Args: args}})
}

// each visits all the memory that the node uses.
func (n *node) each(visit func(buffer, record int, use Use)) {
	if n.call != nil {
		for _, o := range n.call.Operands {
			if o.present() {
				visit(o.Buffer, -1, o.Use)
			}
		}
	}
	for _, v := range n.code {
		if v.Kind == kernels.Load {
			visit(v.at.buffer, v.record, Read)
		} else if v.writes() {
			visit(v.at.buffer, v.record, Write)
		}
	}
}

// makeNodes makes a node of each record whose result must be in memory. It goes backwards, so
// that by the time it comes to a record it knows whether any node loads that result.
func (p *planner) makeNodes() (nodes []*node) {
	loaded, goals := make([]bool, len(p.buffers)), p.goals()
	for i, r := range slices.Backward(p.records) {
		d := &p.definitions[i]
		if d.role != called && !d.needed {
			if b := p.whole(r.Operands[0].Buffer); !loaded[b] && !p.buffers[b].Survives {
				continue
			}
		}
		n := p.nodeOf(r, i, d)
		n.goal = goals[i]
		n.each(func(buffer, record int, use Use) {
			if use&Read != 0 && record >= 0 {
				p.definitions[record].needed = true
			} else if use&Read != 0 {
				loaded[p.whole(buffer)] = true
			}
		})
		nodes = append(nodes, n)
	}
	slices.Reverse(nodes)
	return nodes
}

// A builder writes the code of a node.
type builder struct {
	*planner
	*node
	// place is that of the record whose result the node computes.
	place int
	// stored is where that result goes, if the node is elementwise.
	stored access
}

func (p *planner) nodeOf(r *Record, place int, d *definition) *node {
	n := &node{alone: r, sources: slices.Clone(r.Sources)}
	if d.role == called {
		n.call = r
		return n
	}
	n.cuts, _ = n.cuts.withSizes(d.loop.Rank, func(axis int) int { return d.loop.Shape[axis] })
	b, dst := &builder{planner: p, node: n, place: place}, r.Operands[0]
	store := func(result int, at access) {
		n.add(value{kernels.Instruction{Kind: kernels.Store, DType: dst.DType, Args: [3]int{result}}, at, place})
	}
	if d.role == elementwise {
		b.stored = accessIn(&d.loop, 0, dst)
		store(b.compute(r, func(view int) access { return accessIn(&d.loop, view, r.Operands[view]) }), b.stored)
		return n
	}

	op, src := kernels.ReduceOp(r.Flags[0]), r.Operands[1]
	term := b.read(accessIn(&d.loop, 0, src), src.DType)
	if op == kernels.SumSquares {
		op, term = kernels.Sum, n.addFloat(kernels.Mul, kernels.Float32, noScalar, [3]int{term, term})
	}
	if d.role == columnSum {
		n.add(value{kernels.Instruction{Kind: kernels.SumColumns, Args: [3]int{term}}, accessIn(&d.loop, 1, dst), place})
		return n
	}
	n.width = src.count() / dst.count()
	folded := n.add(value{Instruction: kernels.Instruction{Kind: kernels.FoldRow, Fold: op, Args: [3]int{term}}})
	store(n.addFloat(kernels.Affine, dst.DType, r.Scalars[0], [3]int{folded}), accessIn(&d.loop, 1, dst))
	return n
}

// compute adds the code of an elementwise record, given the access of each of its operands.
func (b *builder) compute(r *Record, accessOf func(view int) access) int {
	v := value{Instruction: kernels.Instruction{DType: r.Operands[0].DType, Alpha: r.Scalars[0], Beta: r.Scalars[1]}}
	if r.Kind == Random {
		v.Kind, v.Distribution, v.Seed, v.Counter = kernels.Draw, kernels.Distribution(r.Flags[0]), r.Scalars[2], r.Scalars[3]
		v.at = accessOf(0)
		v.First = v.at.offset - r.Operands[0].Offset
		return b.add(v)
	}
	v.Kind, v.Map, v.Integer = kernels.Compute, r.mapOp(), r.Flags[1] != 0
	for j := range v.Map.Operands() {
		v.Args[j] = b.read(accessOf(1+j), r.Operands[1+j].DType)
	}
	if v.Map == kernels.Copy && v.DType == b.code[v.Args[0]].DType {
		return v.Args[0]
	}
	return b.add(v)
}

// read adds the code for an operand: a load, or the code that defines it.
func (b *builder) read(a access, dtype kernels.DType) int {
	piece, route := b.pieceAt(a)
	if piece >= 0 && b.definitions[piece].inlined && b.tryInlining(piece, &route) {
		return b.inline(piece, &route)
	}
	return b.add(value{kernels.Instruction{Kind: kernels.Load, DType: dtype}, a, piece})
}

func (b *builder) inline(place int, route *route) int {
	r, loop := b.records[place], &b.definitions[place].loop
	b.alone, b.sources = nil, append(b.sources, r.Sources...)
	return b.compute(r, func(view int) access { return route.follow(loop, view, r.Operands[view]) })
}

// Limits on the size of a fused kernel.
const longestCode, mostArrays, mostSums = 160, 32, 6

// tryInlining reports whether the node can compute the record at a place along a route, and if so adds its cuts.
func (b *builder) tryInlining(place int, route *route) bool {
	r, loop := b.records[place], &b.definitions[place].loop
	cuts, ok := b.cuts.withSizes(len(route.legs), func(i int) int { return route.legs[i].size })
	if !ok || len(cuts) > maxAxes || len(b.code) > longestCode {
		return false
	}
	// Where the node reads the result transposed, reading two or three operands that way would cost more.
	if n := len(route.legs); n > 0 && b.stored.buffer != 0 && r.Operands[0].count() > b.LaunchBound {
		if inner := route.legs[n-1]; inner.step != 0 && inner.axis != loop.Rank-1 && r.Kind == Map && r.mapOp().Operands() > 1 {
			return false
		}
	}
	for view, o := range r.Operands {
		if o.Use&Read == 0 || !b.writtenIn(o, place, b.place) {
			continue
		}
		// The node may overwrite an operand itself, if each position reads just what it writes.
		if b.writtenIn(o, place, b.place-1) || !route.follow(loop, view, o).equal(b.stored) {
			return false
		}
	}
	b.cuts = cuts
	return true
}
