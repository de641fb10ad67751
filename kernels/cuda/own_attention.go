package cuda

import (
	"fmt"

	"kiln/kernels"
)

// heads and attentionArgs are the structs of src/attention.cuh.
type (
	heads struct {
		data             kernels.Addr
		batch, head, row int
		rows, columns    int32
	}
	attentionArgs struct {
		q, k, v, out, dq, dk, dv, dOut    heads
		mask                              kernels.Addr
		maskStrides                       [4]int
		logSumExp, rows                   kernels.Addr
		scale                             float32
		heads, slices, offset, aligned, _ int32
	}
)

// An attentionVariant is one ATTENTION line of src/attention_*.cu.
type attentionVariant struct {
	forward, queryGradient, keyGradients kernel
	width, teams                         int
}

func newAttentionVariant(source, name string, width, teams int) *attentionVariant {
	return &attentionVariant{
		kernel{source, "attend_" + name}, kernel{source, "query_gradient_" + name}, kernel{source, "key_gradients_" + name},
		width, teams,
	}
}

// Each precision's variants are from the narrowest to the general one.
var (
	bf16Attention = []*attentionVariant{
		newAttentionVariant("attention_tuned", "bf16_32", 32, 1),
		newAttentionVariant("attention_tuned", "bf16_64", 64, 2),
		newAttentionVariant("attention_general", "bf16_general", 64, 1),
	}
	tf32Attention = []*attentionVariant{
		newAttentionVariant("attention_tuned", "tf32_32", 32, 1),
		newAttentionVariant("attention_tuned", "tf32_64", 64, 1),
		newAttentionVariant("attention_general", "tf32_general", 64, 1),
	}
	fp32Attention = []*attentionVariant{newAttentionVariant("attention_general", "fp32_general", 64, 1)}
)

// queryRowBytes is the size of the kernels' larger Row.
const queryRowBytes = 16

// ownAttention is Attention with no vendor library.
func (b *Backend) ownAttention(a kernels.Attention) {
	args := newAttentionArgs(a)
	v := args.choose(a)
	launch(b, v.forward, v.grid(a.Q, &args, v.teams, v.teams), &args)
}

// ownAttentionBackward is AttentionBackward with no vendor library.
func (b *Backend) ownAttentionBackward(dq, dk, dv, dOut kernels.View, a kernels.Attention) {
	args := newAttentionArgs(a)
	args.dq, args.dk, args.dv, args.dOut = headsOf(dq), headsOf(dk), headsOf(dv), headsOf(dOut)
	args.rows = b.scratch(a.Q.Shape[0] * a.Q.Shape[1] * roundUp(a.Q.Shape[2], teamRows) * queryRowBytes)
	v := args.choose(a)
	launch(b, v.queryGradient, v.grid(a.Q, &args, 1, 2), &args)
	keys := v.grid(a.K, &args, 1, 2)
	keys.shared += 2 * teamRows * queryRowBytes
	launch(b, v.keyGradients, keys, &args)
}

func newAttentionArgs(a kernels.Attention) attentionArgs {
	queries, keys := a.Q.Shape[2], a.K.Shape[2]
	if length := max(queries, keys, a.Q.Shape[3], a.V.Shape[3]); length > longestAxis/2 {
		check(fmt.Errorf("attention's lengths and widths must be at most %d, got %d", longestAxis/2, length))
	}
	args := attentionArgs{
		q: headsOf(a.Q), k: headsOf(a.K), v: headsOf(a.V), out: headsOf(a.Out),
		mask: a.Mask.Addr, logSumExp: a.LogSumExp.Addr, scale: float32(a.Scale), heads: int32(a.Q.Shape[1]), offset: int32(keys),
	}
	copy(args.maskStrides[:], a.Mask.Strides)
	if a.Causal {
		args.offset = int32(max(-queries, min(a.Offset, keys)))
	}
	return args
}

func headsOf(v kernels.View) heads {
	stride := func(axis int) int { return v.Strides[axis] * min(v.Shape[axis]-1, 1) }
	return heads{v.Addr, stride(0), stride(1), stride(2), int32(v.Shape[2]), int32(v.Shape[3])}
}

// choose returns the fastest variant that can do the work, and completes args for it.
func (args *attentionArgs) choose(a kernels.Attention) *attentionVariant {
	aligned, width := true, max(a.Q.Shape[3], a.V.Shape[3])
	for _, h := range [...]*heads{&args.q, &args.k, &args.v, &args.out, &args.dq, &args.dk, &args.dv, &args.dOut} {
		aligned = aligned && h.data%16 == 0 && (h.batch|h.head|h.row|int(h.columns))*a.Q.DType.Size()%16 == 0
	}
	variants := byPrecision(a.Q.DType, a.TF32, bf16Attention, tf32Attention, fp32Attention)
	plain := aligned && !a.Mask.Present() && args.scale > 0
	for len(variants) > 1 && (!plain || width > variants[0].width) {
		variants = variants[1:]
	}
	args.aligned, args.slices = flag(aligned), int32(ceilDiv(width, variants[0].width))
	return variants[0]
}

// grid shares the rows of x among blocks that keep so many tiles beside the four that stream.
func (v *attentionVariant) grid(x kernels.View, args *attentionArgs, teams, kept int) grid {
	return grid{
		x:       x.Shape[0] * x.Shape[1] * ceilDiv(x.Shape[2], teams*teamRows) * int(args.slices),
		threads: teams * teamThreads,
		shared:  (4 + kept) * teamRows * v.width * x.DType.Size(),
	}
}
