package cpu

import (
	"math"

	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
	"kiln/kernels/internal/intmath"
)

// Random works on four rows, one for each word of a block, and interleaves them last.
func (b *backend) Random(dst kernels.View, r kernels.Random) {
	b.begin()
	defer b.end()
	b.eachSpan(cut{dst.Len(), blockSize / 2}, func(w *worker, first, n int) {
		blocks, to := intmath.CeilDiv(n, 4), repeated(dst).at(0, first)
		words := w.philox(r.Seed, r.Counter+uint64(first/4), blocks)
		if r.Kind != kernels.Integers {
			w.distribute(r, blocks, words)
		}
		values := w.copyOf(blocks, 4, matrixOf(words).transposed())
		if r.Kind != kernels.Integers {
			w.store(1, n, to, values)
			return
		}
		integers, span := take[int64](w, n), uint64(r.Hi-r.Lo)
		for i, word := range values.Row(0, n) {
			integers[i] = int64(r.Lo) + int64(uint64(math.Float32bits(word))*span>>32)
		}
		storeRow(to, integers)
	})
}

// philox returns the words of n blocks from counter on, as the bits of floats.
func (w *worker) philox(key, counter uint64, n int) simd.Mat {
	words := w.padded(4, n)
	low, high := words.Row(0, n), words.Row(1, n)
	for i := range low {
		low[i], high[i] = halvesOf(counter + uint64(i))
	}
	w.fill(2, n, words.At(2, 0), 0)
	key0, key1 := halvesOf(key)
	w.Philox(1, n, words, words.At(1, 0), words.At(2, 0), words.At(3, 0), key0, key1)
	return words
}

func halvesOf(x uint64) (low, high float32) {
	return math.Float32frombits(uint32(x)), math.Float32frombits(uint32(x >> 32))
}

func (w *worker) distribute(r kernels.Random, n int, words simd.Mat) {
	lo, hi := float32(r.Lo), float32(r.Hi)
	w.Unit(4, n, words)
	switch r.Kind {
	case kernels.Uniform:
		w.Map(kernels.Affine)(4, n, words, words, none, none, hi-lo, lo)
	case kernels.Bernoulli:
		w.Map(kernels.Less)(4, n, words, words, w.filled(n, lo), none, 0, 0)
		w.Map(kernels.Where)(4, n, words, words, w.filled(n, hi), words, 0, 0)
	case kernels.Normal:
		w.BoxMuller(2, n, strided(words, 2*words.Stride), strided(words.At(1, 0), 2*words.Stride), lo, hi)
	}
}
