package cpu

import (
	"cmp"
	"slices"
	"sort"

	"kiln/kernels"
)

type candidate struct {
	value    float32
	position int
}

// byRank puts larger values first, NaN before all, and equals in their order.
func byRank(a, b candidate) int {
	// Compare has NaN as the least value, so it compares the negatives.
	return cmp.Or(cmp.Compare(-a.value, -b.value), a.position-b.position)
}

func (b *backend) TopK(values, indices, src kernels.View) {
	k := values.Shape[1]
	b.eachRows(src, func(w *worker, first, rows, cols int) {
		buffer := take[candidate](w, min(cols, 2*k+16))
		for i := first; i < first+rows; i++ {
			for j, best := range topK(buffer[:0], fromRow(src, i).mat().Row(0, cols), k) {
				*cell[float32](fromRow(values, i), j), *cell[int64](fromRow(indices, i), j) = best.value, int64(best.position)
			}
		}
	})
}

// topK gathers candidates in best. Whenever that is full, it keeps k and raises the bar to the last of them.
func topK(best []candidate, row []float32, k int) []candidate {
	var bar *candidate
	for position, value := range row {
		if bar != nil && (value <= bar.value || bar.value != bar.value) {
			continue
		}
		if len(best) == cap(best) {
			slices.SortFunc(best, byRank)
			best, bar = best[:k], &best[k-1]
		}
		best = append(best, candidate{value, position})
	}
	slices.SortFunc(best, byRank)
	return best[:k]
}

func (b *backend) CumSum(dst, src kernels.View) {
	b.eachRows(src, func(_ *worker, first, rows, cols int) {
		for i := first; i < first+rows; i++ {
			sums, total := fromRow(dst, i).mat().Row(0, cols), 0.0
			for j, x := range fromRow(src, i).mat().Row(0, cols) {
				total += float64(x)
				sums[j] = float32(total)
			}
		}
	})
}

func (b *backend) Search(dst, sorted, values kernels.View) {
	b.eachRows(values, func(_ *worker, first, rows, cols int) {
		for i := first; i < first+rows; i++ {
			steps := fromRow(sorted, i).mat().Row(0, sorted.Shape[1])
			for j, x := range fromRow(values, i).mat().Row(0, cols) {
				*cell[int64](fromRow(dst, i), j) = int64(sort.Search(len(steps), func(n int) bool { return !(steps[n] <= x) }))
			}
		}
	})
}
