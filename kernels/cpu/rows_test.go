package cpu

import (
	"math"
	"slices"
	"sort"
	"testing"

	"kiln/kernels"
)

func logSumExp(row []float64) (sum float64) {
	for _, x := range row {
		sum += math.Exp(x)
	}
	return math.Log(sum)
}

func TestSoftmax(t *testing.T) {
	everywhere(t, func(b *bench) {
		for i, cols := range []int{1, 1, 15, 16, 41, 41, 9000, 9000} {
			log, x, y, dy, dx := i%2 == 1, b.in(5, cols), b.out(5, cols), b.in(5, cols), b.out(5, cols)
			storeRow(fromRow(x, 1), slices.Repeat([]float64{math.Inf(-1)}, cols+1)) // one row and a bit
			b.Softmax(y, x, log)
			b.SoftmaxBackward(dx, dy, y, log)
			var wantY, wantDX []float64
			ys, dys, ones := values(y), values(dy), slices.Repeat([]float64{1}, cols)
			for row := range slices.Chunk(values(x), cols) {
				result, above := ys[len(wantY):][:cols], dys[len(wantY):][:cols]
				total, sum, product := logSumExp(row), dot(above, ones), dot(above, result)
				for j, value := range row {
					wantY = append(wantY, when(log, value-total, math.Exp(value-total)))
					wantDX = append(wantDX, when(log, above[j]-math.Exp(result[j])*sum, result[j]*(above[j]-product)))
				}
			}
			b.checkWithin("y", y, wantY, 2e-6, when(log, 1e-6, 0))
			b.check("dx", dx, wantDX, 2e-6)
		}
	})
}

func (b *bench) checkFault(want *kernels.IndexFault) {
	b.Helper()
	if got := b.TakeFault(); (got == nil) != (want == nil) || got != nil && *got != *want {
		b.Errorf("fault is %+v, want %+v", got, want)
	}
}

func TestCrossEntropy(t *testing.T) {
	const rows, width, classes = 5, 40, 35
	targets := []float64{0, 34, -100, 35, -1}
	everywhere(t, func(b *bench) {
		c := kernels.CrossEntropy{
			Loss: b.blank(kernels.Float32, rows), LogSumExp: b.blank(kernels.Float32, rows), Logits: b.in(rows, width),
			Targets: b.from(kernels.Int64, targets, rows), Classes: classes, Ignore: -100, Site: 7,
		}
		dLogits, dLoss := b.out(rows, width), b.from(kernels.Float32, []float64{0.5}, 1)
		dLoss.Shape, dLoss.Strides = []int{rows}, []int{0}
		b.CrossEntropy(c)
		b.checkFault(&kernels.IndexFault{Site: 7, Index: 35, Limit: classes})
		b.CrossEntropyBackward(dLogits, dLoss, c)
		loss, gradient := make([]float64, rows), make([]float64, rows*width)
		for i, target := range targets[:2] {
			row := values(c.Logits)[i*width:][:classes]
			loss[i] = logSumExp(row) - row[int(target)]
			for j, x := range row {
				gradient[i*width+j] = 0.5 * (math.Exp(x-logSumExp(row)) - when(j == int(target), 1, 0))
			}
		}
		b.check("loss", c.Loss, loss, 1e-6)
		b.checkWithin("gradient", dLogits, gradient, 2e-6, 0)
	})
}

func TestTopKIsAStableSort(t *testing.T) {
	b := newBench(t, backends[0][1], kernels.Float32)
	for _, k := range []int{1, 2, 9, 100, 500} {
		src := b.generate(b.float, func() float64 { return when(b.rng.IntN(99) == 0, math.NaN(), float64(b.rng.IntN(40))) }, 1, 500)
		top, where, row := b.out(1, k), b.blank(kernels.Int64, 1, k), values(src)
		b.TopK(top, where, src)
		order := offsets([]int{500}, []int{1})
		sort.SliceStable(order, func(i, j int) bool {
			x, y := row[order[i]], row[order[j]]
			return x > y || math.IsNaN(x) && !math.IsNaN(y)
		})
		var wantTop, wantWhere []float64
		for _, position := range order[:k] {
			wantTop, wantWhere = append(wantTop, row[position]), append(wantWhere, float64(position))
		}
		b.check(k, top, wantTop, 0)
		b.check(k, where, wantWhere, 0)
	}
}

func TestCumSumAndSearch(t *testing.T) {
	b := newBench(t, backends[0][1], kernels.Float32)
	sums, counts := b.out(2, 3), b.blank(kernels.Int64, 2, 2)
	b.CumSum(sums, b.from(b.float, []float64{1, 0, 2, 0, 4, 1}, 2, 3))
	b.check("sums", sums, []float64{1, 1, 3, 0, 4, 5}, 0)
	b.Search(counts, sums, b.from(b.float, []float64{0.5, 1, 0, 9}, 2, 2))
	b.check("counts", counts, []float64{0, 2, 1, 3}, 0)
}

func TestGatherAndScatterAdd(t *testing.T) {
	const limit, rows, cols = 6, 900, 21
	everywhere(t, func(b *bench) {
		for _, colStride := range []int{0, 1} {
			index := b.generate(kernels.Int64, func() float64 { return float64(b.rng.IntN(limit)) }, rows, cols)
			index.Strides[1] = colStride
			storeRow(fromRow(index, 400), []int64{-1})
			storeRow(fromRow(index, 800), []int64{limit})
			table, picked, sums := b.in(limit, cols), b.out(rows, cols), b.sparse(kernels.Float32, limit, cols)
			entries, wantPicked, wantSums := values(table), make([]float64, rows*cols), make([]float64, limit*cols)
			for i, row := range values(index) {
				if at := int(row)*cols + i%cols; row >= 0 && row < limit {
					wantPicked[i], wantSums[at] = entries[at], wantSums[at]+entries[at]
				}
			}
			b.Gather(picked, table, index, 0, 3)
			b.checkFault(&kernels.IndexFault{Site: 3, Index: -1, Limit: limit})
			b.ScatterAdd(sums, picked, index, 0, 4)
			b.checkFault(&kernels.IndexFault{Site: 4, Index: -1, Limit: limit})
			b.checkFault(nil)
			b.check("gather", picked, wantPicked, 0)
			b.check("scatter", sums, wantSums, 1e-5)
		}
	})
}
