package cpu

import (
	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
)

// A groupNorm passes over each sample twice: to take sums for each channel,
// and then to apply coefficients that follow from them.
type groupNorm struct {
	kernels.GroupNorm
	samples, positions, channels int
	blocks                       cut // of positions
	parts                        int // of a sample
	weight, bias                 []float32
	shift                        simd.Mat
}

// The rows of a sample's coefficients, as simd's GroupNormGrad names them.
const (
	centreRow = iota
	scaleRow
	offsetRow
	slopeRow
	levelRow
	coefficientRows
)

func (w *worker) planGroupNorm(n kernels.GroupNorm) *groupNorm {
	g := &groupNorm{GroupNorm: n, samples: n.X.Shape[0], positions: n.X.Shape[1], channels: n.X.Shape[2]}
	g.blocks = evenCut(g.positions, min(max(16, 2*blockSize/g.channels), 2*longestRun), 1)
	g.parts = partsFor(g.samples, min(g.blocks.count(), g.positions*g.channels/(4*blockSize)))
	g.weight = w.readOr(1, 1, g.channels, repeated(n.Weight)).Row(0, g.channels)
	g.bias = w.readOr(0, 1, g.channels, repeated(n.Bias)).Row(0, g.channels)
	g.shift = w.readOr(0, g.samples, g.channels, rowsOf(n.Shift, g.channels))
	return g
}

// eachBlock visits a part of a sample. first counts rows from the start of the tensor.
func (g *groupNorm) eachBlock(w *worker, sample, part int, visit func(first, rows int)) {
	start := w.position
	for block, end := share(g.blocks.count(), g.parts, part); block < end; block++ {
		first, rows := g.blocks.piece(block)
		visit(sample*g.positions+first, rows)
		w.position = start
	}
}

func (g *groupNorm) from(v kernels.View, first int) matrix { return rowsOf(v, g.channels).at(first, 0) }

// twoPasses has measure fill a T for each channel of a part, solve turn those of
// all parts into coefficients, and apply use them on a block. A sample in one
// part is still in the cache for its second pass.
func twoPasses[T any](b *backend, g *groupNorm,
	measure func(w *worker, sample, part int, sums []T),
	solve func(sample int, sums []T, coefficients simd.Mat),
	apply func(w *worker, first, rows int, coefficients simd.Mat),
) {
	all := b.workers[0].mat(g.samples*coefficientRows, g.channels)
	second := func(w *worker, sample, part int) {
		g.eachBlock(w, sample, part, func(first, rows int) { apply(w, first, rows, all.At(sample*coefficientRows, 0)) })
	}
	inParts(b, g.samples, g.parts, g.channels, measure, func(w *worker, sample int, sums []T) {
		solve(sample, sums, all.At(sample*coefficientRows, 0))
		if g.parts == 1 {
			second(w, sample, 0)
		}
	})
	if g.parts > 1 {
		b.each(g.samples*g.parts, func(w *worker, task int) { second(w, task/g.parts, task%g.parts) })
	}
}

func everyRow(m simd.Mat, row int) simd.Mat { return strided(m.At(row, 0), 0) }

// centre returns what to take from a channel's x to centre it, and the error of rounding that to float32.
func (g *groupNorm) centre(s stats, sample, channel int) (centre float32, lost float64) {
	exact := float64(s.mean) + float64(s.lost) - float64(g.shift.Row(sample, g.channels)[channel])
	return float32(exact), exact - float64(float32(exact))
}

// groups yields each group's first channel and statistics.
func (g *groupNorm) groups(sample int) func(yield func(int, *stats) bool) {
	return func(yield func(int, *stats) bool) {
		all := statsIn(g.Stats)[sample*g.Groups:]
		for i := 0; i < g.Groups && yield(i*g.groupSize(), &all[i]); i++ {
		}
	}
}

func (g *groupNorm) groupSize() int { return g.channels / g.Groups }

// affine writes the coefficients of the forward pass.
func (g *groupNorm) affine(sample int, m simd.Mat) {
	centres, scales, offsets := m.Row(centreRow, g.channels), m.Row(scaleRow, g.channels), m.Row(offsetRow, g.channels)
	for first, s := range g.groups(sample) {
		for c := first; c < first+g.groupSize(); c++ {
			centre, lost := g.centre(*s, sample, c)
			centres[c], scales[c] = centre, s.scale*g.weight[c]
			offsets[c] = g.bias[c] - float32(lost)*scales[c]
		}
	}
}

func (b *backend) GroupNorm(y kernels.View, n kernels.GroupNorm) {
	w := b.begin()
	defer b.end()
	g, normalize := w.planGroupNorm(n), w.GroupNorm
	if n.SiLU {
		normalize = w.GroupNormSiLU
	}
	twoPasses(b, g, g.measure, g.solve, func(w *worker, first, rows int, m simd.Mat) {
		x, result := w.read(rows, g.channels, g.from(g.X, first)), w.stage(rows, g.channels, g.from(y, first))
		normalize(rows, g.channels, result, x, everyRow(m, centreRow), everyRow(m, scaleRow), everyRow(m, offsetRow))
		w.store(rows, g.channels, g.from(y, first), result)
	})
}

func (g *groupNorm) measure(w *worker, sample, part int, channels []moments) {
	clear(channels)
	g.eachBlock(w, sample, part, func(first, rows int) {
		x := w.read(rows, g.channels, g.from(g.X, first))
		centres, sums, squares := w.foldColumns(kernels.Sum, rows, g.channels, x), zeros[float32](w, g.channels), zeros[float32](w, g.channels)
		w.scale(1, g.channels, simd.Repeat(centres), simd.Repeat(centres), 1/float32(rows))
		w.AddMoments(rows, g.channels, simd.Repeat(sums), simd.Repeat(squares), x, simd.Repeat(centres))
		for c := range channels {
			channels[c].include(momentsAbout(rows, centres[c], sums[c], squares[c]))
		}
	})
}

func (g *groupNorm) solve(sample int, parts []moments, coefficients simd.Mat) {
	shift := g.shift.Row(sample, g.channels)
	for first, s := range g.groups(sample) {
		var group moments
		for c := first; c < first+g.groupSize(); c++ {
			for part := range g.parts {
				m := parts[part*g.channels+c]
				m.mean += float64(shift[c])
				group.include(m)
			}
		}
		*s = statsOf(group, g.Eps)
	}
	g.affine(sample, coefficients)
}

// channelSums are sums over a channel of dz, dz·u and u, where z is the value
// before the activation and u = x - centre.
type channelSums struct{ sum, dot, drift float64 }

func (s *channelSums) include(other channelSums) {
	s.sum, s.dot, s.drift = s.sum+other.sum, s.dot+other.dot, s.drift+other.drift
}

type groupNormBackward struct {
	*groupNorm
	kernels.NormGrads
	// normalized holds the sums of every sample's channels, with u as the normalized x.
	normalized []channelSums
}

func (b *backend) GroupNormBackward(grads kernels.NormGrads, n kernels.GroupNorm) {
	w := b.begin()
	defer b.end()
	g := &groupNormBackward{groupNorm: w.planGroupNorm(n), NormGrads: grads}
	g.normalized = zeros[channelSums](w, g.samples*g.channels)
	twoPasses(b, g.groupNorm, g.measure, g.solve, g.apply)
	for c := range g.channels {
		var total channelSums
		for sample := range g.samples {
			total.include(g.normalized[sample*g.channels+c])
		}
		setIfPresent(g.DWeight, c, total.dot)
		setIfPresent(g.DBias, c, total.sum)
	}
}

func setIfPresent(v kernels.View, i int, value float64) {
	if v.Present() {
		*cell[float32](repeated(v), i) = float32(value)
	}
}

func (g *groupNormBackward) measure(w *worker, sample, part int, channels []channelSums) {
	clear(channels)
	m, addSums := w.mat(coefficientRows, g.channels), w.GroupNormSums
	if g.SiLU {
		addSums = w.GroupNormSumsSiLU
	}
	g.affine(sample, m)
	g.eachBlock(w, sample, part, func(first, rows int) {
		x, dy := w.read(rows, g.channels, g.from(g.X, first)), w.read(rows, g.channels, g.from(g.DY, first))
		sum, dot, drift := zeros[float32](w, g.channels), zeros[float32](w, g.channels), zeros[float32](w, g.channels)
		addSums(rows, g.channels, simd.Repeat(sum), simd.Repeat(dot), simd.Repeat(drift), dy, x,
			everyRow(m, centreRow), everyRow(m, scaleRow), everyRow(m, offsetRow))
		for c := range channels {
			channels[c].include(channelSums{float64(sum[c]), float64(dot[c]), float64(drift[c])})
		}
	})
}

// solve finds dx = scale·(weight·dz - mean(weight·dz) - x̂·mean(weight·dz·x̂)) as a function of dz and u.
func (g *groupNormBackward) solve(sample int, parts []channelSums, m simd.Mat) {
	g.affine(sample, m)
	sums, positions := g.normalized[sample*g.channels:], float64(g.positions)
	for first, s := range g.groups(sample) {
		scale, count := float64(s.scale), positions*float64(g.groupSize())
		var meanSum, meanDot float64
		for c := first; c < first+g.groupSize(); c++ {
			var raw channelSums
			for part := range g.parts {
				raw.include(parts[part*g.channels+c])
			}
			_, lost := g.centre(*s, sample, c)
			sums[c] = channelSums{raw.sum, scale * (raw.dot - lost*raw.sum), scale * (raw.drift - lost*positions)}
			meanSum += float64(g.weight[c]) * sums[c].sum
			meanDot += float64(g.weight[c]) * sums[c].dot
		}
		meanSum, meanDot = meanSum/count, meanDot/count
		for c := first; c < first+g.groupSize(); c++ {
			_, lost := g.centre(*s, sample, c)
			m.Row(slopeRow, g.channels)[c] = float32(-scale * scale * meanDot)
			m.Row(levelRow, g.channels)[c] = float32(scale * (lost*scale*meanDot - meanSum))
			setIfPresent(g.DShift, sample*g.channels+c, scale*(float64(g.weight[c])*sums[c].sum-positions*meanSum-sums[c].drift*meanDot))
		}
	}
}

func (g *groupNormBackward) apply(w *worker, first, rows int, m simd.Mat) {
	if !g.DX.Present() {
		return
	}
	gradient := w.GroupNormGrad
	if g.SiLU {
		gradient = w.GroupNormGradSiLU
	}
	x, dy := w.read(rows, g.channels, g.from(g.X, first)), w.read(rows, g.channels, g.from(g.DY, first))
	dx, add := w.stage(rows, g.channels, g.from(g.DX, first)), w.readOr(0, rows, g.channels, g.from(g.Add, first))
	gradient(rows, g.channels, dx, dy, x, everyRow(m, centreRow), everyRow(m, scaleRow), everyRow(m, offsetRow),
		everyRow(m, slopeRow), everyRow(m, levelRow), add)
	w.store(rows, g.channels, g.from(g.DX, first), dx)
}
