package ptx

import (
	"slices"

	"kiln/kernels"
)

// A threadPlace says which positions a thread takes. One that is past the end works on the
// last position instead, so that its loads need no guard, and does not store.
type threadPlace struct {
	// lane and row are the thread's place in its block.
	lane, row          string
	tile, part, matrix string
	batch              point
	columns            []point // for each chunk
	rows               []point // for each row of the loop's present turn
}

// A point is a position along a run of axes.
type point struct {
	firstAxis int
	digits    []string
	// valid is a predicate, or empty if the point is always within the program.
	valid string
}

// A value is the registers that hold an instruction's result.
type value struct {
	varies variation
	// depth is the number of FoldRow instructions, one after another, that the value needs.
	depth int
	// registers hold float32, or int64 for Int64. A Bool is 0.0 or 1.0.
	registers map[element]string
	// unrounded are those of a BFloat16 before it was rounded, which a store does anyway.
	unrounded map[element]string
}

// A variation says along what a value changes.
type variation struct{ rows, chunks, pack bool }

// An element is one of the positions that a thread takes in a turn of its loop.
type element struct{ row, chunk, inPack int }

// first returns the first element at which a value is the same as at e.
func (v variation) first(e element) element {
	if !v.rows {
		e.row = 0
	}
	if !v.chunks {
		e.chunk = 0
	}
	if !v.pack {
		e.inPack = 0
	}
	return e
}

func (v *value) at(e element) string { return v.registers[v.varies.first(e)] }

// elements lists those at which a value is not the same as at an earlier one.
func (w *writer) elements(v variation) (all []element) {
	for i := range w.unroll * w.chunks * w.pack {
		if e := (element{i / w.pack / w.chunks, i / w.pack % w.chunks, i % w.pack}); v.first(e) == e {
			all = append(all, e)
		}
	}
	return all
}

func (w *writer) writeBody() {
	w.findVariations()
	w.locateThread()
	if w.target.EarlyLaunch {
		w.line("griddepcontrol.wait")
		w.line("griddepcontrol.launch_dependents")
	}
	w.run(func(i int) bool { return !w.values[i].varies.rows })
	w.startSums()
	if w.rows == 1 {
		w.place.rows = []point{{valid: w.emit(predicate, "setp.eq.u32", w.place.row, "0")}}
		w.run(func(i int) bool { return w.values[i].varies.rows })
	} else {
		w.loopOverRows()
	}
	w.finishSums()
}

// findVariations counts whatever must be done in each turn of the loop as varying by row.
func (w *writer) findVariations() {
	moves := func(strides []int) bool { return slices.ContainsFunc(strides, func(s int) bool { return s != 0 }) }
	for i, in := range w.Code {
		v := &w.values[i]
		v.registers, v.unrounded = map[element]string{}, map[element]string{}
		for _, operand := range in.Operands() {
			o := w.values[operand]
			v.varies = variation{v.varies.rows || o.varies.rows, v.varies.chunks || o.varies.chunks, v.varies.pack || o.varies.pack}
			v.depth = max(v.depth, o.depth)
		}
		switch in.Kind {
		case kernels.Load, kernels.Draw, kernels.Store:
			strides := w.Arrays[in.Array].Strides
			v.varies.rows = in.Kind == kernels.Store || moves(strides[w.FirstRow:w.FirstColumn])
			v.varies.chunks = moves(strides[w.FirstColumn:])
			v.varies.pack = v.varies.chunks && strides[len(strides)-1] != 0
		case kernels.FoldRow:
			v.varies, v.depth = variation{rows: true}, v.depth+1
		case kernels.SumColumns:
			v.varies = variation{true, true, true}
		}
	}
}

func (w *writer) locateThread() {
	p, thread := &w.place, w.emit(word, "mov.u32", "%tid.x")
	if w.across {
		p.lane, p.row = w.divideByConstant(thread, w.height)
	} else {
		p.row, p.lane = w.divideByConstant(thread, w.lanes)
	}
	p.tile, p.part, p.matrix = w.emit(word, "mov.u32", "%ctaid.x"), "0", "0"
	if !has(w.Program, kernels.SumColumns) {
		p.tile = w.inOrder(w.blocks())(p.tile)
	}
	if w.FirstColumn > 0 {
		p.part, p.tile = w.divide(p.tile, w.divisor(w.tiles))
	}
	if w.FirstRow > 0 {
		p.matrix, p.part = w.divide(p.part, w.divisor(w.parts))
		p.batch = w.locator(0, w.FirstRow)(p.matrix, "")
	}
	firstPack := w.emit(word, "mad.lo.u32", p.tile, literal(w.lanes*w.chunks), p.lane)
	locate, end, last := w.locator(w.FirstColumn, len(w.Shape)), w.number(w.columns), w.number(w.columns-w.pack)
	for chunk := range w.chunks {
		column := w.emit(word, "mad.lo.u32", firstPack, literal(w.pack), literal(chunk*w.lanes*w.pack))
		p.columns = append(p.columns, locate(w.emit(word, "min.u32", column, last), w.emit(predicate, "setp.lt.u32", column, end)))
	}
}

// locator returns a function that turns an index over the axes [from, to) into a point.
func (w *writer) locator(from, to int) func(index, valid string) point {
	var divisors []divisor
	for axis := from + 1; axis < to; axis++ {
		divisors = append(divisors, w.divisor(w.Shape[axis]))
	}
	return func(index, valid string) point {
		digits := make([]string, to-from)
		for i, by := range slices.Backward(divisors) {
			index, digits[i+1] = w.divide(index, by)
		}
		if to > from {
			digits[0] = index
		}
		return point{from, digits, valid}
	}
}

// inOrder returns a function that turns an index below count into the one to take in its place: itself or, if the
// program runs backwards, count-1-index. The direction is an argument, so one compiled kernel serves both.
func (w *writer) inOrder(count int) func(index string) string {
	sign, start := 1, 0
	if w.Backwards {
		sign, start = -1, count-1
	}
	times, plus := w.number(sign), w.number(start)
	return func(index string) string { return w.emit(word, "mad.lo.u32", index, times, plus) }
}

// loopOverRows takes the same number of turns in every thread of a block, as barriers need.
//
// A part is a run of neighbouring rows, unless the program has sums. Such a program has few blocks, which run at
// the same time, so its parts interleave: together they then pass through memory from one end to the other.
func (w *writer) loopOverRows() {
	rows, last := w.number(w.rows), w.number(w.rows-1)
	locate, ordered := w.locator(w.FirstRow, w.FirstColumn), func(row string) string { return row }
	step := literal(w.height * w.unroll)
	var first, end string
	if has(w.Program, kernels.SumColumns) {
		first = w.emit(word, "mul.lo.u32", w.place.part, step)
		w.busyPartsAt = len(w.arguments)
		step = w.emit(word, "mul.lo.u32", w.number(w.parts), step)
		end, ordered = rows, w.inOrder(w.rows)
		w.line(guarded(w.emit(predicate, "setp.ge.u32", first, step), "bra"), "$done")
	} else {
		each := w.number(w.rowsInPart)
		first = w.emit(word, "mul.lo.u32", w.place.part, each)
		end = w.emit(word, "min.u32", w.add(first, each), rows)
	}
	w.body.WriteString("$turn:\n.pragma \"nounroll\";\n")
	own := w.add(first, w.place.row)
	for i := range w.unroll {
		row := w.add(own, literal(i*w.height))
		w.place.rows = append(w.place.rows, locate(ordered(w.emit(word, "min.u32", row, last)), w.emit(predicate, "setp.lt.u32", row, end)))
	}
	w.run(func(i int) bool { return w.values[i].varies.rows })
	w.line("add.u32", first, first, step)
	w.line(guarded(w.emit(predicate, "setp.lt.u32", first, end), "bra"), "$turn")
	w.body.WriteString("$done:\n")
}

// run writes the chosen instructions. Loads come first, so that all are in flight together.
// Folds that do not need each other share a barrier. The stores of one value for a whole row
// come last, when every thread has read what they may overwrite.
func (w *writer) run(chosen func(i int) bool) {
	where := func(test func(in *kernels.Instruction, v *value) bool) (found []int) {
		for i := range w.Code {
			if chosen(i) && test(&w.Code[i], &w.values[i]) {
				found = append(found, i)
			}
		}
		return found
	}
	storesForRow := func(in *kernels.Instruction, v *value) bool { return in.Kind == kernels.Store && !v.varies.chunks }
	for _, i := range where(func(in *kernels.Instruction, _ *value) bool { return in.Kind == kernels.Load }) {
		w.load(i)
	}
	depth := 0
	for ; ; depth++ {
		for _, i := range where(func(in *kernels.Instruction, v *value) bool { return v.depth == depth && !storesForRow(in, v) }) {
			switch w.Code[i].Kind {
			case kernels.Compute:
				w.compute(i)
			case kernels.Draw:
				w.draw(i)
			case kernels.Store:
				w.store(i)
			case kernels.SumColumns:
				w.addToSum(i)
			}
		}
		folds := where(func(in *kernels.Instruction, v *value) bool { return in.Kind == kernels.FoldRow && v.depth == depth+1 })
		if len(folds) == 0 {
			break
		}
		w.foldRows(folds)
	}
	for _, i := range where(storesForRow) {
		w.store(i)
	}
	// With two barriers in a turn, the second already protects what was exchanged at the first.
	if depth == 1 && w.warpsInRow() > 1 {
		w.line("bar.sync", "0")
	}
}

// valid returns the predicate that an element is within the program.
func (w *writer) valid(e element) string {
	return w.both(w.place.rows[e.row].valid, w.place.columns[e.chunk].valid)
}

// offset returns the offset of an element in an array, in elements. Arrays with the
// same strides share the arithmetic.
func (w *writer) offset(strides []int, v variation, e element) string {
	offset := w.advance("0", strides, w.place.batch)
	offset = w.advance(offset, strides, w.place.columns[e.chunk])
	if v.rows {
		offset = w.advance(offset, strides, w.place.rows[e.row])
	}
	if e.inPack > 0 {
		offset = w.advance(offset, strides, point{firstAxis: len(strides) - 1, digits: []string{literal(e.inPack)}})
	}
	return offset
}

func (w *writer) advance(offset string, strides []int, to point) string {
	for i, digit := range to.digits {
		axis := to.firstAxis + i
		stride := strides[axis]
		if stride == 0 {
			continue
		}
		offset = w.once(func() string {
			if stride == 1 {
				return w.add(offset, digit)
			}
			return w.emit(word, "mad.lo.u32", digit, w.once(func() string { return w.number(stride) }, "stride", axis, stride), offset)
		}, "advance", offset, digit, stride)
	}
	return offset
}
