package cuda

import (
	"fmt"
	"slices"

	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// A flashVariant is the kernels for heads up to some width: a FORWARD line of src/attention_*.cu
// with its BACKWARD line if it has one, or a GENERAL line.
type flashVariant struct {
	attend, queryGradient, keyGradients kernel
	// warpgroups are those in a block of the forward pass.
	width, warpgroups int
	backward, general bool
}

func newFlashVariant(source, precision string, width, warpgroups int, backward bool) *flashVariant {
	suffix, general := fmt.Sprintf("_%s_%d", precision, width), source == "attention_general"
	if general {
		suffix = "_" + precision + "_general"
	}
	return &flashVariant{
		kernel{source, "attend" + suffix}, kernel{source, "query_gradient" + suffix}, kernel{source, "key_gradients" + suffix},
		width, warpgroups, backward, general,
	}
}

// Each precision's variants are from the narrowest to the general one.
var (
	bf16Flash = []*flashVariant{
		newFlashVariant("attention_narrow", "BF16", 32, 1, true),
		newFlashVariant("attention_narrow", "BF16", 48, 2, true),
		newFlashVariant("attention_narrow", "BF16", 64, 1, true),
		newFlashVariant("attention_wide", "BF16", 80, 1, true),
		newFlashVariant("attention_wide", "BF16", 128, 2, true),
		newFlashVariant("attention_wide", "BF16", 160, 1, true),
		newFlashVariant("attention_wide", "BF16", 256, 2, false),
		newFlashVariant("attention_general", "BF16", 64, 1, true),
	}
	tf32Flash = []*flashVariant{
		newFlashVariant("attention_tf32", "TF32", 32, 1, true),
		newFlashVariant("attention_tf32", "TF32", 64, 1, true),
		newFlashVariant("attention_tf32", "TF32", 80, 2, false),
		newFlashVariant("attention_tf32", "TF32", 128, 2, false),
		newFlashVariant("attention_general", "TF32", 64, 1, true),
	}
	fp32Flash = []*flashVariant{newFlashVariant("attention_general", "FP32", 64, 1, true)}
)

// queryRowBytes is the size of the kernels' larger Row.
const queryRowBytes = 16

// sharedBytes is that of the four tiles that stream, and of those that stay.
func (v *flashVariant) sharedBytes(dtype kernels.DType, backward bool) int {
	rowBytes := v.width * dtype.Size()
	if rowBytes > 64 {
		rowBytes = intmath.RoundUp(rowBytes, 128)
	}
	if backward {
		return tileRows * (6*rowBytes + 2*queryRowBytes)
	}
	return tileRows * (4 + v.warpgroups) * rowBytes
}

// chooseFlash returns the narrowest variant that can do the pass, and that the GPU has room for.
func (b *Backend) chooseFlash(a kernels.Attention, g *attentionGradients) *flashVariant {
	variants := byPrecision(a.Q.DType, a.TF32, bf16Flash, tf32Flash, fp32Flash)
	plain := !a.Mask.Present() && float32(a.Scale) > 0 && alignedHeads(a, g)
	return variants[slices.IndexFunc(variants, func(v *flashVariant) bool {
		return v.general || plain && v.slices(a) == 1 && (v.backward || g == nil) && v.sharedBytes(a.Q.DType, g != nil) <= b.gpu.SharedBytes
	})]
}

// slices is into how many parts v cuts a head's width. Each part computes all the scores again.
func (v *flashVariant) slices(a kernels.Attention) int { return intmath.CeilDiv(headWidth(a), v.width) }

// beatsProducts reports whether v is quicker than storing the scores would be.
func (v *flashVariant) beatsProducts(a kernels.Attention) bool {
	const fewScores = 1 << 18 // for which products, launched head by head, would leave the GPU idle
	return v.slices(a) <= 2 || a.Q.Shape[1] > 1 && a.Q.Shape[0]*a.Q.Shape[2]*a.K.Shape[2] < fewScores
}

// flash runs the kernels of src/attention.cuh.
func (b *Backend) flash(a kernels.Attention, g *attentionGradients, v *flashVariant) {
	const cachedBytes = 16 << 20 // of the keys and values of a band of heads
	args := struct {
		attentionArgs
		dq, dOut, dk, dv         heads
		rows                     kernels.Addr
		slices, band, aligned, _ int32
	}{attentionArgs: attentionArgsOf(a), slices: int32(v.slices(a)), band: 1, aligned: flag(alignedHeads(a, g))}
	if a.Causal {
		args.band = int32(max(1, min(cachedBytes/(2*a.K.Shape[2]*headWidth(a)*a.K.DType.Size()), 256)))
	}
	// run shares the rows of x among blocks.
	run := func(k kernel, x kernels.View, warpgroups int) {
		blocks := x.Shape[0] * x.Shape[1] * intmath.CeilDiv(x.Shape[2], warpgroups*tileRows) * int(args.slices)
		launch(b, k, grid{x: blocks, threads: warpgroups * warpgroupThreads, shared: v.sharedBytes(x.DType, g != nil)}, &args)
	}
	if g == nil {
		run(v.attend, a.Q, v.warpgroups)
		return
	}
	args.dq, args.dOut, args.dk, args.dv = headsOf(g.q), headsOf(g.out), headsOf(g.k), headsOf(g.v)
	args.rows = b.scratch(a.Q.Shape[0] * a.Q.Shape[1] * intmath.RoundUp(a.Q.Shape[2], tileRows) * queryRowBytes)
	run(v.queryGradient, a.Q, 1)
	run(v.keyGradients, a.K, 1)
}
