package cpu

import (
	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/intmath"
)

const (
	// blockSize is the elements that a task handles at a time: several operands
	// of this size fit the second-level cache, and the work outweighs its hand-over.
	blockSize = 16 << 10
	// maxParts is how many pieces a kernel aims for when it splits a sum. It
	// stands in for the number of threads, on which results must not depend.
	maxParts = 32
)

// A worker is what one thread needs to run tasks.
type worker struct {
	*simd.Set
	scratch
	panel   simd.Panel
	current tile
	_       [64]byte // keeps the next worker off this one's cache line
}

// begin starts a kernel, which must defer end. What the kernel takes from the
// returned worker's scratch, all its tasks may use.
func (b *backend) begin() *worker {
	b.running.Lock()
	return b.workers[0]
}

func (b *backend) end() {
	defer b.running.Unlock()
	for _, w := range b.workers {
		w.reset()
	}
}

// each runs tasks in parallel. A task's scratch lasts until it returns.
func (b *backend) each(tasks int, run func(w *worker, task int)) {
	b.team.Run(tasks, func(member, task int) {
		w := b.workers[member]
		start := w.position
		run(w, task)
		w.position = start
	})
}

// eachSpan runs a task for each piece of c.
func (b *backend) eachSpan(c cut, run func(w *worker, first, n int)) {
	b.each(c.count(), func(w *worker, task int) {
		first, n := c.piece(task)
		run(w, first, n)
	})
}

// inParts splits each unit's work. compute writes a part's result, of size
// values, and finish receives the results of all parts, one after the other.
func inParts[T any](b *backend, units, parts, size int, compute func(w *worker, unit, part int, result []T), finish func(w *worker, unit int, results []T)) {
	if parts == 1 {
		b.each(units, func(w *worker, unit int) {
			result := take[T](w, size)
			compute(w, unit, 0, result)
			finish(w, unit, result)
		})
		return
	}
	results := take[T](b.workers[0], units*parts*size)
	b.each(units*parts, func(w *worker, task int) { compute(w, task/parts, task%parts, results[task*size:][:size]) })
	b.each(units, func(w *worker, unit int) { finish(w, unit, results[unit*parts*size:][:parts*size]) })
}

// accumulate computes a sum of matrices for each unit. add adds a part's terms to zeros, and finish receives the total.
func (b *backend) accumulate(units, parts, rows, cols int, add func(w *worker, unit, part int, sum simd.Mat), finish func(w *worker, unit int, sum simd.Mat)) {
	size := intmath.RoundUp(rows*cols, 16)
	if parts == 1 {
		b.each(units, func(w *worker, unit int) {
			sum := strided(w.filled(size, 0), cols)
			add(w, unit, 0, sum)
			finish(w, unit, sum)
		})
		return
	}
	sums, pieces := b.workers[0].mat(units*parts, size), evenCut(size, 2*blockSize/parts, 16)
	b.each(units*parts, func(w *worker, task int) {
		clear(sums.Row(task, size))
		add(w, task/parts, task%parts, strided(sums.At(task, 0), cols))
	})
	b.each(units*pieces.count(), func(w *worker, task int) {
		first, n := pieces.piece(task % pieces.count())
		total := sums.At(task/pieces.count()*parts, first)
		w.addTo(parts-1, n, strided(total, 0), total.At(1, 0))
	})
	b.each(units, func(w *worker, unit int) { finish(w, unit, strided(sums.At(unit*parts, 0), cols)) })
}

// partsFor says into how many parts, at most most, to split each of units sums.
func partsFor(units, most int) int { return max(1, min(most, maxParts/units)) }

// A cut divides [0, total) into pieces of one size, but for the last.
type cut struct{ total, size int }

// evenCut makes pieces as equal as multiples of unit can be, and no larger than most rounded up to one.
func evenCut(total, most, unit int) cut {
	pieces := intmath.CeilDiv(total, max(most, 1))
	return cut{total, min(total, intmath.RoundUp(intmath.CeilDiv(total, pieces), unit))}
}

// rowBlocks cuts a matrix into whole rows, about blockSize elements at a time.
func rowBlocks(rows, cols int) cut { return evenCut(rows, blockSize/cols, 1) }

func (c cut) count() int { return intmath.CeilDiv(c.total, c.size) }

func (c cut) piece(i int) (first, n int) { return i * c.size, min(c.size, c.total-i*c.size) }

// pieces yields each piece's start and length.
func (c cut) pieces(yield func(first, n int) bool) {
	for first := 0; first < c.total && yield(first, min(c.size, c.total-first)); first += c.size {
	}
}

// share returns the range that falls to one of parts.
func share(total, parts, part int) (first, end int) {
	return total * part / parts, total * (part + 1) / parts
}

// none stands for an operand that a loop does not take.
var none simd.Mat

func strided(m simd.Mat, stride int) simd.Mat { return simd.Mat{Ptr: m.Ptr, Stride: stride} }

func (w *worker) fill(rows, cols int, y simd.Mat, value float32) {
	w.Map(kernels.Fill)(rows, cols, y, none, none, none, value, 0)
}

// filled returns a matrix of value, with a stride of 0.
func (w *worker) filled(cols int, value float32) simd.Mat {
	m := strided(w.mat(1, cols), 0)
	w.fill(1, cols, m, value)
	return m
}

// combine is y = α·a + β·b.
func (w *worker) combine(rows, cols int, y simd.Mat, alpha float32, a simd.Mat, beta float32, b simd.Mat) {
	w.Map(kernels.Axpby)(rows, cols, y, a, b, none, alpha, beta)
}

func (w *worker) addTo(rows, cols int, y, x simd.Mat) { w.combine(rows, cols, y, 1, y, 1, x) }

func (w *worker) scale(rows, cols int, y, x simd.Mat, factor float32) {
	w.Map(kernels.Affine)(rows, cols, y, x, none, none, factor, 0)
}
