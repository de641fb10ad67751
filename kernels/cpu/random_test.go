package cpu

import (
	"math"
	"testing"

	"kiln/kernels"
)

// philoxBlock follows Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
func philoxBlock(key uint64, c [4]uint32) [4]uint32 {
	k0, k1 := uint32(key), uint32(key>>32)
	for range 10 {
		p0, p1 := 0xD2511F53*uint64(c[0]), 0xCD9E8D57*uint64(c[2])
		c = [4]uint32{uint32(p1>>32) ^ c[1] ^ k0, uint32(p1), uint32(p0>>32) ^ c[3] ^ k1, uint32(p0)}
		k0, k1 = k0+0x9E3779B9, k1+0xBB67AE85
	}
	return c
}

// The answers are those published with Random123.
func TestPhiloxKnownAnswers(t *testing.T) {
	const ones = math.MaxUint32
	for _, c := range []struct {
		key           uint64
		counter, want [4]uint32
	}{
		{0, [4]uint32{}, [4]uint32{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
		{math.MaxUint64, [4]uint32{ones, ones, ones, ones}, [4]uint32{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
		{0x299f31d0_a4093822, [4]uint32{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, [4]uint32{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
	} {
		if got := philoxBlock(c.key, c.counter); got != c.want {
			t.Errorf("key %#x gave %#x, want %#x", c.key, got, c.want)
		}
	}
}

func TestDrawsFollowTheContract(t *testing.T) {
	const n = 9001
	everywhere(t, func(b *bench) {
		for _, r := range []kernels.Random{
			{Kind: kernels.Uniform, Lo: -1, Hi: 3}, {Kind: kernels.Normal, Lo: 1, Hi: 2},
			{Kind: kernels.Integers, Lo: -5, Hi: 1<<32 - 5}, {Kind: kernels.Bernoulli, Lo: 0.25, Hi: 4},
		} {
			r.Seed, r.Counter = 0x1234_5678_9abc, 1<<32-100
			dst, want, tolerance := b.out(n), make([]float64, n), 3e-7
			if r.Kind == kernels.Integers {
				dst, tolerance = b.blank(kernels.Int64, n), 0
			}
			for i := range want {
				counter := r.Counter + uint64(i/4)
				words := philoxBlock(r.Seed, [4]uint32{uint32(counter), uint32(counter >> 32)})
				u := func(word int) float64 { return float64(words[word]>>8) / (1 << 24) }
				sin, cos := math.Sincos(2 * math.Pi * u(i&2+1))
				want[i] = []float64{
					r.Lo + (r.Hi-r.Lo)*u(i%4), r.Lo + r.Hi*math.Sqrt(-2*math.Log(1-u(i&2)))*when(i%2 == 0, cos, sin),
					r.Lo + float64(words[i%4]), when(u(i%4) < r.Lo, r.Hi, 0),
				}[r.Kind]
			}
			b.Random(dst, r)
			b.check(r, dst, want, tolerance)
		}
	})
}
