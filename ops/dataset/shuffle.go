package dataset

import "math/bits"

// shuffle returns entry i of the permutation of [0, n) that key chooses. It needs no memory, so an epoch
// over a billion examples can begin anywhere at once. Checkpoints rely on it never changing.
//
// A Feistel network permutes the smallest range of an even number of bits that holds n, and is
// applied again until the result falls inside.
func shuffle(i, n int, key uint64) int {
	const rounds = 8
	half := max((bits.Len(uint(n-1))+1)/2, 2)
	mask := uint64(1)<<half - 1
	for x := uint64(i); ; {
		left, right := x>>half, x&mask
		for round := range uint64(rounds) {
			left, right = right, (left+hash(hash(key, round), right))&mask
		}
		if x = left<<half | right; x < uint64(n) {
			return int(x)
		}
	}
}

// hash mixes two numbers with the finalizer of SplitMix64.
func hash(a, b uint64) uint64 {
	x := a + (b+1)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
