package cpu

import (
	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
)

func (b *backend) Random(dst kernels.View, r kernels.Random) {
	b.begin()
	defer b.end()
	b.eachSpan(cut{dst.Len(), blockSize / 4}, func(w *worker, first, n int) {
		words := take[uint32](w, roundUp(n, 4))
		for i := 0; i < n; i += 4 {
			block := r.Counter + uint64(first+i)/4
			words[i], words[i+1], words[i+2], words[i+3] = philox(r.Seed, uint32(block), uint32(block>>32), 0, 0)
		}
		to := repeated(dst).at(0, first)
		if r.Kind != kernels.Integers {
			w.store(1, n, to, simd.Repeat(w.draw(r, words)))
			return
		}
		values, span := take[int64](w, n), uint64(r.Hi-r.Lo)
		for i := range values {
			values[i] = int64(r.Lo) + int64(uint64(words[i])*span>>32)
		}
		storeRow(to, values)
	})
}

func (w *worker) draw(r kernels.Random, words []uint32) []float32 {
	values, lo, hi := take[float32](w, len(words)), float32(r.Lo), float32(r.Hi)
	switch r.Kind {
	case kernels.Uniform:
		for i, word := range words {
			values[i] = lo + (hi-lo)*unit(word)
		}
	case kernels.Bernoulli:
		outcomes := [2]float32{0, hi}
		for i, word := range words {
			values[i] = outcomes[truth(unit(word) < lo)&1]
		}
	case kernels.Normal:
		pairs := len(words) / 2
		first, second := take[float32](w, pairs), take[float32](w, pairs)
		for i := range pairs {
			first[i], second[i] = unit(words[2*i]), unit(words[2*i+1])
		}
		w.BoxMuller(1, pairs, simd.Repeat(first), simd.Repeat(second), lo, hi)
		for i := range pairs {
			values[2*i], values[2*i+1] = first[i], second[i]
		}
	}
	return values
}

func unit(word uint32) float32 { return float32(word>>8) * 0x1p-24 }

// philox is Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
func philox(key uint64, c0, c1, c2, c3 uint32) (_, _, _, _ uint32) {
	k0, k1 := uint32(key), uint32(key>>32)
	for range 10 {
		p0, p1 := 0xD2511F53*uint64(c0), 0xCD9E8D57*uint64(c2)
		c0, c1, c2, c3 = uint32(p1>>32)^c1^k0, uint32(p1), uint32(p0>>32)^c3^k1, uint32(p0)
		k0, k1 = k0+0x9E3779B9, k1+0xBB67AE85
	}
	return c0, c1, c2, c3
}
