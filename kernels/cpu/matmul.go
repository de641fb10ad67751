package cpu

import (
	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/intmath"
)

// A task multiplies blocks of at most these sizes, which share the second-level cache.
const (
	productRows  = 264
	productCols  = 512
	productDepth = 256
	// smallProduct is the multiplications that are not worth a second thread.
	smallProduct = 1 << 18
)

// A product is one block of a matrix product: c = activation(a·b + bias + add).
type product struct {
	rows, cols, depth  int
	a, b, c, bias, add matrix
	activation         kernels.Activation
}

func (b *backend) MatMul(m kernels.MatMul) {
	b.begin()
	defer b.end()
	batch, height, width, depth := m.C.Shape[0], m.C.Shape[1], m.C.Shape[2], m.A.Shape[2]
	rows := evenCut(height, productRows, simd.TileRows)
	// A small result with a long sum gives the threads too little to share, unless the sum is split.
	parts := partsFor(2*batch*rows.count()*intmath.CeilDiv(width, 64), depth/(2*productDepth))
	wanted := min(4*len(b.workers), intmath.CeilDiv(batch*max(height, 16)*width*depth, smallProduct))
	cols := evenCut(width, min(productCols, width/intmath.CeilDiv(wanted, batch*rows.count()*parts)), b.set.Width)
	if others := batch * cols.count() * parts; others*rows.count() < min(wanted, len(b.workers)) {
		rows = evenCut(height, height/intmath.CeilDiv(min(wanted, len(b.workers)), others), simd.TileRows)
	}
	block := func(unit int) product {
		i, n := rows.piece(unit % rows.count())
		j, k := cols.piece(unit / rows.count() % cols.count())
		item := unit / rows.count() / cols.count()
		return product{
			rows: n, cols: k, depth: depth, activation: m.Activation,
			a: lastAxes(m.A, item).at(i, 0), b: lastAxes(m.B, item).at(0, j), bias: repeated(m.Bias).at(0, j),
			c: rowsOf(m.C, width).at(item*height+i, j), add: rowsOf(m.Add, width).at(item*height+i, j),
		}
	}
	units, compute := batch*rows.count()*cols.count(), (*worker).computeTiles
	if height <= 4 && depth >= 64 && m.B.Strides[1] == 1 {
		compute = (*worker).computeDots
	} else if height <= 2*simd.TileRows && m.B.Strides[2] == 1 {
		compute = (*worker).computeShort
	}
	if parts == 1 {
		b.eachSpan(evenCut(units, smallProduct/(rows.size*max(cols.size, 16)*depth), 1), func(w *worker, first, n int) {
			start := w.position
			for unit := first; unit < first+n; unit++ {
				compute(w, block(unit))
				w.position = start
			}
		})
		return
	}
	b.accumulate(units, parts, rows.size, cols.size, func(w *worker, unit, part int, sum simd.Mat) {
		p := block(unit)
		first, end := share(depth, parts, part)
		compute(w, product{rows: p.rows, cols: p.cols, depth: end - first, a: p.a.at(0, first), b: p.b.at(first, 0), c: matrixOf(sum)})
	}, func(w *worker, unit int, sum simd.Mat) { w.conclude(block(unit), sum) })
}

// conclude stores a·b, with the product's other terms.
func (w *worker) conclude(p product, sum simd.Mat) {
	for _, term := range []matrix{p.bias, p.add} {
		if term.present() {
			w.addTo(p.rows, p.cols, sum, w.read(p.rows, p.cols, term))
		}
	}
	w.activate(p.activation, p.rows, p.cols, sum)
	w.store(p.rows, p.cols, p.c, sum)
}

// activate applies a to y in place.
func (w *worker) activate(a kernels.Activation, rows, cols int, y simd.Mat) {
	if a != kernels.NoActivation {
		w.Map(a.MapOp())(rows, cols, y, y, none, none, 0, 0)
	}
}

// computeShort suits a few rows against a b that is not transposed. It reads b in place, a few long rows at a time.
func (w *worker) computeShort(p product) {
	a, c, add := w.read(p.rows, p.depth, p.a), w.stage(p.rows, p.cols, p.c), none
	start := w.position
	for k, depth := range (cut{p.depth, 16}).pieces {
		w.multiply(p.rows, p.cols, c, byRows(a.At(0, k), depth), w.read(depth, p.cols, p.b.at(k, 0)), none, add)
		add, w.position = c, start
	}
	w.conclude(p, c)
}

// computeDots suits a few rows against a transposed b, as when a model
// generates one token: b is read once, in order, and not copied.
func (w *worker) computeDots(p product) {
	a, c := w.read(p.rows, p.depth, p.a), w.stage(p.rows, p.cols, p.c)
	start := w.position
	for j, n := range rowBlocks(p.cols, p.depth).pieces {
		columns := w.read(n, p.depth, p.b.transposed().at(j, 0))
		for i := range p.rows {
			w.RowDot(n, p.depth, simd.ColumnOf(c.Row(i, p.cols)[j:]), everyRow(a, i), columns)
		}
		w.position = start
	}
	w.conclude(p, c)
}

func (w *worker) computeTiles(p product) {
	c, bias, add := w.stage(p.rows, p.cols, p.c), w.read(1, p.cols, p.bias), w.read(p.rows, p.cols, p.add)
	start := w.position
	for k, depth := range evenCut(p.depth, productDepth, 16).pieces {
		var a simd.Factor
		if block := p.a.at(0, k); block.colStride == 1 {
			a = byRows(w.paddedCopy(p.rows, depth, block), depth)
		} else {
			a = byColumns(w.paddedCopy(depth, p.rows, block.transposed()), depth)
		}
		panel := w.mat(depth, min(w.Width, intmath.RoundUp(p.cols, w.Lanes)))
		for j, cols := range (cut{p.cols, w.Width}).pieces {
			w.load(depth, cols, panel, p.b.at(k, j))
			if j+cols < p.cols {
				w.prefetch(p.rows, depth, w.Width, p.b.at(k, j+cols))
			} else if k+depth < p.depth {
				w.prefetch(p.rows, depth, w.Width, p.b.at(k+depth, 0))
			}
			w.multiply(p.rows, cols, c.At(0, j), a, panel, optionalAt(bias, 0, j), optionalAt(add, 0, j))
		}
		bias, add, w.position = none, c, start
	}
	w.activate(p.activation, p.rows, p.cols, c)
	w.store(p.rows, p.cols, p.c, c)
}
