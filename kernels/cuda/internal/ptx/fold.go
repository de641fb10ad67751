package ptx

import "kiln/kernels"

// folds gives each way to fold its instruction and its identity.
var folds = map[kernels.ReduceOp]struct{ name, identity string }{
	kernels.Sum:     {"add.rn.f32", zero},
	kernels.Maximum: {"max.NaN.f32", "0fFF800000"},
	kernels.Minimum: {"min.NaN.f32", "0f7F800000"},
}

// laneStep is how far apart in a warp the threads of one row are.
func (t *tiling) laneStep() int {
	if t.across {
		return t.height
	}
	return 1
}

func (t *tiling) lanesInWarp() int { return min(t.lanes, warpSize/t.laneStep()) }

func (t *tiling) warpsInRow() int { return t.lanes / t.lanesInWarp() }

// tree folds values in pairs, which is quicker and more accurate than in turn.
func (w *writer) tree(name string, values []string) string {
	if len(values) == 1 {
		return values[0]
	}
	return w.emit(word, name, w.tree(name, values[:len(values)/2]), w.tree(name, values[len(values)/2:]))
}

// shared returns the address of the float at index in shared memory.
func (w *writer) shared(index string) string {
	return w.emit(word, "mad.lo.u32", index, "4", w.emit(word, "mov.u32", "exchange"))
}

func displaced(address string, floats int) string {
	return "[" + address + "+" + literal(4*floats) + "]"
}

// foldRows folds within each thread, then within each warp by shuffles, then between
// warps through shared memory. Every thread of a row ends with the same bits.
func (w *writer) foldRows(instructions []int) {
	for _, i := range instructions {
		w.values[i].registers[element{}] = w.foldInWarp(&w.Code[i])
	}
	warps := w.warpsInRow()
	if warps == 1 {
		return
	}
	ofRow := w.shared(w.emit(word, "mul.lo.u32", w.place.row, literal(warps)))
	warp, inWarp := w.divideByConstant(w.place.lane, w.lanesInWarp())
	own := w.emit(word, "mad.lo.u32", warp, "4", ofRow)
	leads := w.emit(predicate, "setp.eq.u32", inWarp, "0")
	start, floats := w.sharedBytes/4, w.height*warps
	w.sharedBytes += 4 * floats * len(instructions)
	for j, i := range instructions {
		w.line(guarded(leads, "st.shared.b32"), displaced(own, start+j*floats), w.values[i].at(element{}))
	}
	w.line("bar.sync", "0")
	for j, i := range instructions {
		parts := make([]string, warps)
		for warp := range parts {
			parts[warp] = w.emit(word, "ld.shared.b32", displaced(ofRow, start+j*floats+warp))
		}
		w.values[i].registers[element{}] = w.tree(folds[w.Code[i].Fold].name, parts)
	}
}

func (w *writer) foldInWarp(in *kernels.Instruction) string {
	fold, chunks := folds[in.Fold], make([]string, w.chunks)
	for chunk := range chunks {
		pack := make([]string, w.pack)
		for j := range pack {
			pack[j] = w.values[in.Args[0]].at(element{0, chunk, j})
		}
		chunks[chunk] = w.emit(word, "selp.f32", w.tree(fold.name, pack), fold.identity, w.place.columns[chunk].valid)
	}
	total := w.tree(fold.name, chunks)
	for distance := w.lanesInWarp() / 2; distance > 0; distance /= 2 {
		other := w.emit(word, "shfl.sync.bfly.b32", total, literal(distance*w.laneStep()), "31", "0xffffffff")
		total = w.emit(word, fold.name, total, other)
	}
	return total
}

// ofSum is the variation of a thread's running sums: one for each of its columns.
var ofSum = variation{chunks: true, pack: true}

func (w *writer) startSums() {
	for i, in := range w.Code {
		if in.Kind == kernels.SumColumns {
			for _, e := range w.elements(ofSum) {
				w.values[i].registers[e] = w.emit(word, "mov.b32", zero)
			}
		}
	}
}

func (w *writer) addToSum(i int) {
	for _, e := range w.elements(w.values[i].varies) {
		sum := w.values[i].registers[ofSum.first(e)]
		w.line(guarded(w.place.rows[e.row].valid, "add.rn.f32"), sum, sum, w.values[w.Code[i].Args[0]].at(e))
	}
}

// finishSums adds up the sums of a block's threads, in a fixed order, and stores the block's part.
func (w *writer) finishSums() {
	if !has(w.Program, kernels.SumColumns) {
		return
	}
	width, p := w.lanes*w.chunks*w.pack, &w.place
	w.sharedBytes = max(w.sharedBytes, 4*w.height*width)
	thread, columns := w.emit(word, "mov.u32", "%tid.x"), w.number(w.columns)
	own := w.shared(w.emit(word, "mad.lo.u32", p.row, literal(width), w.emit(word, "mul.lo.u32", p.lane, literal(w.pack))))
	partStart := w.emit(word, "mul.lo.u32", w.emit(word, "mad.lo.u32", p.matrix, w.number(w.parts), p.part), columns)
	for i, in := range w.Code {
		if in.Kind != kernels.SumColumns {
			continue
		}
		w.line("bar.sync", "0")
		for _, e := range w.elements(ofSum) {
			w.line("st.shared.b32", displaced(own, e.chunk*w.lanes*w.pack+e.inPack), w.values[i].registers[e])
		}
		w.line("bar.sync", "0")
		for first := 0; first < width; first += w.threads() {
			inTile := w.add(thread, literal(first))
			top, parts := w.shared(w.emit(word, "min.u32", inTile, literal(width-1))), make([]string, w.height)
			for row := range parts {
				parts[row] = w.emit(word, "ld.shared.b32", displaced(top, row*width))
			}
			column := w.emit(word, "mad.lo.u32", p.tile, literal(width), inTile)
			inside := w.both(w.emit(predicate, "setp.lt.u32", inTile, literal(width)), w.emit(predicate, "setp.lt.u32", column, columns))
			address := w.emit(double, "mad.wide.u32", w.add(partStart, column), "4", w.address(in.Array))
			w.line(guarded(inside, "st.global.b32"), "["+address+"]", w.tree(folds[kernels.Sum].name, parts))
		}
	}
}
