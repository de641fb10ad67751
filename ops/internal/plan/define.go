package plan

import (
	"slices"

	"kiln/kernels"
)

// A definition says how a record takes part in fused kernels.
type definition struct {
	role role
	// loop runs over a map's or a draw's operands in the order of its result. For a
	// reduction it runs over the source and the result, with a row's terms innermost.
	loop kernels.Loop
	// inlined is set if readers should compute the result themselves.
	inlined bool
	cost    cost

	// What reads the result: how many elements in all, the most for one reader, and
	// whether any reader can take it only from memory.
	elementsRead, widestRead int
	readFromMemory           bool
	// needed is set once a kernel is known to read the result from memory.
	needed bool
}

type role uint8

const (
	// called records are left to the back end's own kernels.
	called role = iota
	elementwise
	// A rowFold is finished within one block of threads, which can go on to use its result.
	rowFold
	// A columnSum leaves partial sums for a second kernel to add up.
	columnSum
)

// A cost is what computing one element of a value takes, from what is in memory.
type cost struct {
	loads  []load
	ops    int
	costly bool
	// folded is set if a load is the result of a fused reduction. That kernel can compute and
	// store the value too, which is cheaper than having every reader compute it.
	folded bool
}

type load struct {
	buffer, offset int
	bytes          float64
}

func (c *cost) addLoad(l load) {
	if !slices.ContainsFunc(c.loads, func(other load) bool { return other.buffer == l.buffer && other.offset == l.offset }) {
		c.loads = append(c.loads, l)
	}
}

func (c *cost) bytes() (total float64) {
	for _, l := range c.loads {
		total += l.bytes
	}
	return total
}

// define gives each record its role, and chooses which values are inlined.
func (p *planner) define() {
	p.definitions = make([]definition, len(p.records))
	for i, r := range p.records {
		p.definitions[i] = p.roleOf(r)
	}
	for i, r := range p.records {
		for j, o := range r.Operands {
			if o.Use&Read != 0 && !slices.ContainsFunc(r.Operands[:j], o.sameView) {
				p.noteRead(o, p.definitions[i].role == called)
			}
		}
	}
	for i, r := range p.records {
		if d := &p.definitions[i]; d.role == elementwise && p.usesOf(r.Operands[0]).settled {
			d.cost = p.costOf(r)
			d.inlined = p.worthInlining(r.Operands[0], d)
		}
	}
}

func tooLarge(o Operand) bool {
	last := 0
	for axis, size := range o.Shape {
		last += (size - 1) * o.Strides[axis]
	}
	return max(last, o.count()) >= kernels.MaxFusedElements
}

func (p *planner) roleOf(r *Record) (d definition) {
	if r.Kind > Random || slices.ContainsFunc(r.Operands, tooLarge) {
		return d
	}
	switch r.Kind {
	case Map:
		if d.loop = loopOf(r.Operands...); !r.isMap(kernels.Copy) || !transposes(&d.loop) {
			d.role = elementwise
		}
	case Random:
		if kind := kernels.Distribution(r.Flags[0]); p.Folding != nil && (kind == kernels.Uniform || kind == kernels.Bernoulli) {
			d.role, d.loop = elementwise, loopOf(r.Operands[0])
		}
	case Reduce:
		if p.Folding != nil && r.Operands[1].DType.IsFloat() && kernels.ReduceOp(r.Flags[0]) != kernels.Prod {
			d = reductionOf(r, r.Operands[1].count() > smallFolds*p.LaunchBound)
		}
	}
	if d.loop.Rank > maxAxes {
		d.role = called
	}
	return d
}

// transposes reports whether a copy needs the back end's kernel that turns tiles around.
func transposes(loop *kernels.Loop) bool {
	const tile = 16
	last := loop.Rank - 1
	axis := slices.Index(loop.Strides[1][:last], 1)
	return axis >= 0 && loop.Strides[1][last] > 1 && min(loop.Shape[axis], loop.Shape[last]) >= tile
}

// Limits on the shapes of fused reductions.
const (
	// longestStridedRow is the most terms of a row fold whose terms are not neighbours in memory.
	longestStridedRow = 1152
	// fewestColumnTerms is the least that a sum in two stages has.
	fewestColumnTerms = 32
)

// reductionOf chooses how a reduction is fused, if at all. inTwoStages allows a columnSum.
func reductionOf(r *Record, inTwoStages bool) (d definition) {
	op, src := kernels.ReduceOp(r.Flags[0]), r.Operands[1]
	terms := src.count() / r.Operands[0].count()
	d.loop = loopOf(src, stretch(r.Operands[0], src.Shape))
	rows := foldedLast(d.loop)
	switch {
	case terms == 1 || d.loop.Rank > maxAxes:
	case rows == d.loop && terms <= kernels.MaxFoldedRow:
		d.role = rowFold
	case inTwoStages && op != kernels.Maximum && op != kernels.Minimum && terms >= fewestColumnTerms && sumsWell(&d.loop):
		d.role = columnSum
	case terms <= longestStridedRow:
		d.role, d.loop = rowFold, rows
	}
	return d
}

// foldedLast makes innermost the axes that are reduced: those along which the second view does not move.
func foldedLast(loop kernels.Loop) kernels.Loop {
	sorted, next := loop, 0
	for _, folded := range []bool{false, true} {
		for axis := range loop.Rank {
			if (loop.Strides[1][axis] == 0) == folded {
				sorted.Shape[next], sorted.Strides[0][next], sorted.Strides[1][next] = loop.Shape[axis], loop.Strides[0][axis], loop.Strides[1][axis]
				next++
			}
		}
	}
	return sorted
}

// noteRead counts a read of o for the piece that it lies in. If it lies in no one piece, or a back end's
// own kernel makes it, every piece of the buffer must be in memory.
func (p *planner) noteRead(o Operand, byCall bool) {
	u := p.usesOf(o)
	if !u.settled {
		return
	}
	if piece := p.pieceOf(o); piece >= 0 && !byCall {
		d := &p.definitions[piece]
		d.elementsRead, d.widestRead = d.elementsRead+o.count(), max(d.widestRead, o.count())
		return
	}
	for _, writer := range u.writers {
		p.definitions[writer].readFromMemory = true
	}
}

// pieceOf returns the place of the elementwise record that defines all of o, or -1.
func (p *planner) pieceOf(o Operand) int {
	loop := loopOf(o)
	piece, _ := p.pieceAt(accessIn(&loop, 0, o))
	return piece
}

// piecesSearched bounds the cost of finding a piece among many.
const piecesSearched = 16

// pieceAt is pieceOf for an access. It also returns the route to that record's positions.
func (p *planner) pieceAt(a access) (int, route) {
	if u := &p.uses[p.whole(a.buffer)]; u.settled && len(u.writers) <= piecesSearched {
		for _, writer := range u.writers {
			if d := &p.definitions[writer]; d.role == elementwise {
				if r, ok := find(a, &d.loop, p.records[writer].Operands[0].Offset); ok {
					return writer, r
				}
			}
		}
	}
	return -1, route{}
}

func (p *planner) costOf(r *Record) cost {
	c := cost{ops: 1, costly: r.Kind == Random || r.mapOp().Costly()}
	if r.isMap(kernels.Copy) || r.isMap(kernels.Fill) {
		c.ops = 0
	}
	for _, o := range r.Operands[1:] {
		if !o.present() {
			continue
		}
		share := float64(o.distinct()) / float64(o.count())
		piece := p.pieceOf(o)
		if piece < 0 || !p.definitions[piece].inlined {
			writer := p.soleWriter(o)
			c.addLoad(load{o.Buffer, o.Offset, share * float64(o.DType.Size())})
			c.folded = c.folded || writer >= 0 && p.definitions[writer].role > elementwise
			continue
		}
		of := &p.definitions[piece].cost
		for _, l := range of.loads {
			l.bytes *= share
			c.addLoad(l)
		}
		if share == 1 { // What is broadcast is computed once for many elements.
			c.ops, c.folded = c.ops+of.ops, c.folded || of.folded
		}
		c.costly = c.costly || of.costly
	}
	return c
}

// Limits on what is inlined.
const (
	mostInlinedOps, mostInlinedLoads = 32, 12
	// mostRepeatedOps is for a value that each of several readers computes for itself.
	mostRepeatedOps = 10
	// wideBroadcast is how many times an element must be used for its own loads to count for nothing.
	wideBroadcast = 16
)

// worthInlining weighs computing a value in each of its readers against storing it. One that is stored anyway is
// inlined only if its operands are smaller than it is. One that is read once always is. One that is read
// several times must be cheap, and either load little more than its own size or be widely broadcast.
func (p *planner) worthInlining(result Operand, d *definition) bool {
	c, size := &d.cost, float64(result.DType.Size())
	cheap := !c.costly && c.ops <= mostRepeatedOps
	switch {
	case c.ops > mostInlinedOps || len(c.loads) > mostInlinedLoads:
		return false
	case d.readFromMemory || p.buffers[result.Buffer].Survives:
		return cheap && c.bytes() < 0.75*size
	case d.elementsRead <= result.count():
		return true
	}
	return cheap && (c.bytes() <= 1.25*size || d.widestRead >= wideBroadcast*result.count() && !c.folded)
}
