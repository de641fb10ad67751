package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// The sizes of decode, in src/attention_rows.cu, which attends for a few queries.
const (
	decodeThreads     = 256
	decodeTogether    = 4 // keys that a thread loads at once
	mostDecodeQueries = 4
	mostDecodeSplits  = 32
)

var decodeKernels = floatKernels("attention_rows", "decode")

// decodeLanes is how many threads share a key.
func decodeLanes(a kernels.Attention) int {
	return intmath.PowerOfTwo(headWidth(a) * a.Q.DType.Size() / wideBytes)
}

func suitsDecode(a kernels.Attention) bool {
	return a.Q.Shape[2] <= mostDecodeQueries && alignedHeads(a, nil) && decodeLanes(a) <= warpSize
}

// visibleKeys is how many keys the last query sees.
func visibleKeys(a kernels.Attention) int {
	return min(a.K.Shape[2], a.Q.Shape[2]+int(logitsOf(a).offset))
}

// decodeSplits gives a block the keys that it can load at once, while there are multiprocessors for more blocks.
func decodeSplits(a kernels.Attention, multiprocessors int) int {
	atOnce := decodeTogether * decodeThreads / decodeLanes(a)
	if visibleKeys(a) <= 2*atOnce { // Joining splits takes longer than a second turn.
		return 1
	}
	return max(1, min(intmath.CeilDiv(visibleKeys(a), atOnce), 2*multiprocessors/a.LogSumExp.Len(), mostDecodeSplits))
}

func (b *Backend) decode(a kernels.Attention, splits int) {
	queries := a.LogSumExp.Len()
	args := struct {
		attentionArgs
		partials, counters kernels.Addr
		lanes, share       int32
	}{attentionArgs: attentionArgsOf(a), lanes: int32(decodeLanes(a)), share: int32(intmath.CeilDiv(visibleKeys(a), splits))}
	// More queries are never split. For these, the memory does not depend on the splits, so that a graph
	// keeps its shape while the cache grows.
	if queries <= b.gpu.Multiprocessors {
		args.partials, args.counters = b.scratch(4*queries*mostDecodeSplits*(2+a.V.Shape[3])), b.counters(queries)
	}
	launch(b, decodeKernels[a.Q.DType], grid{x: queries, y: splits, threads: decodeThreads}, &args)
}
