package cpu

import (
	"math"

	"kiln/kernels"
)

// moments describe a set of values. squares is the sum of squared distances from the mean.
type moments struct{ count, mean, squares float64 }

// include merges another set into m, by Chan's formula.
func (m *moments) include(other moments) {
	if m.count == 0 {
		*m = other
		return
	}
	gap, weight := other.mean-m.mean, other.count/(m.count+other.count)
	m.squares += other.squares + gap*gap*m.count*weight
	m.mean += gap * weight
	m.count += other.count
}

// momentsAbout takes the sums of x - centre and of its square.
func momentsAbout(count int, centre, sum, squares float32) moments {
	n := float64(count)
	offset := float64(sum) / n
	return moments{n, float64(centre) + offset, max(float64(squares)-offset*float64(sum), 0)}
}

// scan shows all of src to visit, a row at a time and in up to maxParts parts, which run in parallel.
func (b *backend) scan(src kernels.View, visit func(part int, values []float64)) {
	b.begin()
	defer b.end()
	var t tiling
	t.cover(src)
	parts := partsFor(1, t.tasks().count())
	b.each(parts, func(w *worker, part int) {
		buffer := take[float64](w, t.cols.size)
		for i, end := share(t.count, parts, part); i < end; i++ {
			tile := t.tile(i)
			for row := range tile.rows {
				loadRow(buffer[:tile.cols], tile.of[0].at(row, 0))
				visit(part, buffer[:tile.cols])
			}
		}
	})
}

// A tally is a [kernels.Summary] in the making.
type tally struct {
	moments
	low, high  float64
	nans, infs int
}

func tallyOf(values []float64) tally {
	t := tally{low: math.Inf(1), high: math.Inf(-1)}
	finite, sum := values[:0], 0.0
	for _, x := range values {
		switch {
		case x-x == 0:
			finite, sum = append(finite, x), sum+x
			if x < t.low || x > t.high {
				t.low, t.high = min(t.low, x), max(t.high, x)
			}
		case x != x:
			t.nans++
		default:
			t.infs++
		}
	}
	t.count, t.mean = float64(len(finite)), sum/float64(len(finite))
	for _, x := range finite {
		t.squares += (x - t.mean) * (x - t.mean)
	}
	return t
}

func (t *tally) include(other tally) {
	t.nans, t.infs = t.nans+other.nans, t.infs+other.infs
	if other.count == 0 {
		return
	}
	if t.count == 0 {
		t.low, t.high = other.low, other.high
	}
	t.low, t.high = min(t.low, other.low), max(t.high, other.high)
	t.moments.include(other.moments)
}

func (b *backend) Summarize(src kernels.View) kernels.Summary {
	var parts [maxParts]tally
	b.scan(src, func(part int, values []float64) { parts[part].include(tallyOf(values)) })
	nan := math.NaN()
	all := tally{moments: moments{mean: nan}, low: nan, high: nan}
	for _, part := range parts {
		all.include(part)
	}
	return kernels.Summary{Min: all.low, Max: all.high, Mean: all.mean, Variance: all.squares / all.count, NaNs: all.nans, Infs: all.infs}
}

func (b *backend) Histogram(src kernels.View, lo, hi float64, bins int) []int {
	var parts [maxParts][]int
	b.scan(src, func(part int, values []float64) {
		if parts[part] == nil {
			parts[part] = make([]int, bins)
		}
		for _, x := range values {
			if x >= lo && x <= hi && x-x == 0 {
				parts[part][max(0, min(int((x-lo)*float64(bins)/(hi-lo)), bins-1))]++
			}
		}
	})
	for _, counts := range parts[1:] {
		for bin, count := range counts {
			parts[0][bin] += count
		}
	}
	return parts[0]
}
