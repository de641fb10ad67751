package cpu

import (
	"math"
	"slices"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
)

// Scores exist for at most this many queries and keys at a time.
const (
	queryBlock = 192
	keyBlock   = 128
)

var negativeInfinity = float32(math.Inf(-1))

type attention struct {
	kernels.Attention
	heads, queries, keys int // heads counts those of the whole batch
	depth, width         int // of a key, and of a value
}

func attentionOf(a kernels.Attention) *attention {
	return &attention{a, a.Q.Shape[0] * a.Q.Shape[1], a.Q.Shape[2], a.K.Shape[2], a.Q.Shape[3], a.V.Shape[3]}
}

// from returns the head of v that goes with a query head, without its first rows.
func (a *attention) from(v kernels.View, head, first int) matrix {
	if !v.Present() {
		return matrix{}
	}
	heads := a.Q.Shape[1]
	return lastAxes(v, head/heads, head%heads*v.Shape[1]/heads).at(first, 0)
}

// visible returns how many keys a query sees.
func (a *attention) visible(query int) int {
	if !a.Causal {
		return a.keys
	}
	return max(0, min(query+min(a.Offset, a.keys)+1, a.keys))
}

func (a *attention) logSumExp(head int) []float32 {
	return elements[float32](a.LogSumExp.Addr, a.heads*a.queries)[head*a.queries:][:a.queries]
}

// A scoreBlock is rows queries from query on, against cols keys from key on.
type scoreBlock struct{ head, query, rows, key, cols int }

// scores returns the scaled and masked product of q and the transposed keys.
func (a *attention) scores(w *worker, s scoreBlock, q, keys simd.Mat) simd.Mat {
	scores := w.padded(s.rows, s.cols)
	w.multiply(s.rows, s.cols, scores, byRows(q, a.depth), keys, none, none)
	mask := w.readOr(0, s.rows, s.cols, a.from(a.Mask, s.head, s.query).at(0, s.key))
	w.combine(s.rows, s.cols, scores, float32(a.Scale), scores, 1, mask)
	for i := range s.rows {
		if seen := max(0, a.visible(s.query+i)-s.key); seen < s.cols {
			w.fill(1, s.cols-seen, scores.At(i, seen), negativeInfinity)
		}
	}
	return scores
}

func (b *backend) Attention(spec kernels.Attention) {
	b.begin()
	defer b.end()
	if spec.Group() > 1 && spec.OneQuery() {
		spec = spec.GroupAsQueries()
	}
	a := attentionOf(spec)
	blocks := evenCut(a.queries, queryBlock, simd.TileRows)
	b.each(a.heads*blocks.count(), func(w *worker, task int) {
		// The last queries go first, as under a causal mask they take longest.
		query, rows := blocks.piece(blocks.count() - 1 - task/a.heads)
		head := task % a.heads
		out, tops, sums := a.attend(w, head, query, rows)
		for i, top := range tops {
			a.logSumExp(head)[query+i] = top + log32(sums[i])
		}
		w.ScaleRows(rows, a.width, out, out, simd.ColumnOf(invert(sums)))
		w.store(rows, a.width, a.from(a.Out, head, query), out)
	})
}

// invert replaces sums with their reciprocals, but leaves those of rows with no key at 0.
func invert(sums []float32) []float32 {
	for i, sum := range sums {
		if sum != 0 {
			sums[i] = 1 / sum
		}
	}
	return sums
}

// attend keeps a running softmax. Its weights are exp(score - top), where top is the highest so far.
func (a *attention) attend(w *worker, head, query, rows int) (out simd.Mat, tops, sums []float32) {
	q, out := w.paddedCopy(rows, a.depth, a.from(a.Q, head, query)), w.padded(rows, a.width)
	w.fill(rows, a.width, out, 0)
	// A finite floor keeps -Inf - -Inf out of rows that have met no key.
	tops, sums, factors := w.filled(rows, -math.MaxFloat32).Row(0, rows), zeros[float32](w, rows), take[float32](w, rows)
	start := w.position
	for key, cols := range (cut{a.visible(query + rows - 1), keyBlock}).pieces {
		keys := w.paddedCopy(a.depth, cols, a.from(a.K, head, key).transposed())
		scores := a.scores(w, scoreBlock{head, query, rows, key, cols}, q, keys)
		newTops, added := w.foldRows(kernels.Maximum, rows, cols, scores), take[float32](w, rows)
		for i, top := range tops {
			tops[i] = max(top, newTops[i])
			factors[i] = top - tops[i]
		}
		w.Map(kernels.Exp)(1, rows, simd.Repeat(factors), simd.Repeat(factors), none, none, 0, 0)
		w.ExpSum(rows, cols, scores, simd.ColumnOf(added), scores, simd.ColumnOf(tops))
		for i := range sums {
			sums[i] = sums[i]*factors[i] + added[i]
		}
		w.ScaleRows(rows, a.width, out, out, simd.ColumnOf(factors))
		w.multiply(rows, a.width, out, byRows(scores, cols), w.copyOf(cols, a.width, a.from(a.V, head, key)), none, out)
		w.position = start
	}
	return out, tops, sums
}

type attentionBackward struct {
	*attention
	dk, dv, dOut kernels.View
}

// AttentionBackward gives each block of keys to one task, so only dq is a sum of parts.
// A unit of work is a key head, with the rows of dq of all the query heads that use it.
func (b *backend) AttentionBackward(dq, dk, dv, dOut kernels.View, spec kernels.Attention) {
	b.begin()
	defer b.end()
	a := &attentionBackward{attentionOf(spec), dk, dv, dOut}
	blocks, group := cut{a.keys, keyBlock}, spec.Group()
	parts := partsFor(2*a.heads/group, blocks.count())
	b.accumulate(a.heads/group, parts, group*a.queries, a.depth, func(w *worker, unit, part int, sum simd.Mat) {
		terms := make([]queryTerms, group)
		for i := range terms {
			terms[i] = a.prepare(w, unit*group+i)
		}
		start := w.position
		for block := part; block < blocks.count(); block += parts {
			key, cols := blocks.piece(block)
			a.backward(w, scoreBlock{head: unit * group, key: key, cols: cols}, sum, terms)
			w.position = start
		}
	}, func(w *worker, unit int, sum simd.Mat) {
		for i := range group {
			w.store(a.queries, a.depth, a.from(dq, unit*group+i, 0), sum.At(i*a.queries, 0))
		}
	})
}

// queryTerms has, for each query, Out·dOut and what makes its probabilities: exp(score - top)·scale.
type queryTerms struct{ dots, tops, scales []float32 }

func (a *attentionBackward) prepare(w *worker, head int) queryTerms {
	t := queryTerms{take[float32](w, a.queries), take[float32](w, a.queries), w.filled(a.queries, 1).Row(0, a.queries)}
	copy(t.tops, a.logSumExp(head))
	start := w.position
	for query, rows := range (cut{a.queries, queryBlock}).pieces {
		out, dOut := w.read(rows, a.width, a.from(a.Out, head, query)), w.read(rows, a.width, a.from(a.dOut, head, query))
		w.RowDot(rows, a.width, simd.ColumnOf(t.dots[query:]), out, dOut)
		// A huge LogSumExp, as under a mask of -1e9, has lost the sum to rounding.
		if slices.ContainsFunc(t.tops[query:][:rows], func(top float32) bool { return max(top, -top) > 256 }) {
			_, tops, sums := a.attend(w, head, query, rows)
			copy(t.tops[query:], tops)
			copy(t.scales[query:], invert(sums))
		}
		w.position = start
	}
	return t
}

// backward writes dk and dv for s's keys, and adds their share to dq. It goes
// through a group of query heads from s.head on, with an entry of terms for each.
func (a *attentionBackward) backward(w *worker, s scoreBlock, dq simd.Mat, terms []queryTerms) {
	k := w.copyOf(s.cols, a.depth, a.from(a.K, s.head, s.key))
	keys := w.paddedCopy(a.depth, s.cols, matrixOf(k).transposed())
	values := w.paddedCopy(a.width, s.cols, a.from(a.V, s.head, s.key).transposed())
	dk, dv := strided(w.filled(s.cols*a.depth, 0), a.depth), strided(w.filled(s.cols*a.width, 0), a.width)
	zero := w.filled(s.cols, 0)
	start, firstHead, queries := w.position, s.head, cut{a.queries, keyBlock}
	for step := range len(terms) * queries.count() {
		member := step / queries.count()
		t, dq := terms[member], dq.At(member*a.queries, 0)
		s.head = firstHead + member
		s.query, s.rows = queries.piece(step % queries.count())
		if a.visible(s.query+s.rows-1) <= s.key {
			continue
		}
		q, dOut := w.copyOf(s.rows, a.depth, a.from(a.Q, s.head, s.query)), w.copyOf(s.rows, a.width, a.from(a.dOut, s.head, s.query))
		p, ds := a.scores(w, s, q, keys), w.padded(s.rows, s.cols)
		w.AddExp(s.rows, s.cols, p, p, simd.ColumnOf(t.tops[s.query:]), simd.ColumnOf(t.scales[s.query:]), zero)
		w.multiply(s.cols, a.width, dv, byColumns(p, s.rows), dOut, none, dv)
		w.multiply(s.rows, s.cols, ds, byRows(dOut, a.width), values, none, none)
		w.SoftmaxGrad(s.rows, s.cols, ds, p, ds, simd.ColumnOf(t.dots[s.query:]), float32(a.Scale))
		w.multiply(s.cols, a.depth, dk, byColumns(ds, s.rows), q, none, dk)
		w.multiply(s.rows, a.depth, dq.At(s.query, 0), byRows(ds, s.cols), k, none, dq.At(s.query, 0))
		w.position = start
	}
	w.store(s.cols, a.depth, a.from(a.dk, s.head, s.key), dk)
	w.store(s.cols, a.width, a.from(a.dv, s.head, s.key), dv)
}
