package cuda

import (
	"fmt"
	"math"

	"kiln/kernels"
)

// A tiling is one TILED line of src/tiled_*.cu.
type tiling struct {
	m, n, stages, blocks int
	// kernels are indexed by whether k runs down A, and down B.
	kernels [2][2]kernel
}

func newTiling(source, precision string, m, n, stages, blocks int) tiling {
	t := tiling{m: m, n: n, stages: stages, blocks: blocks}
	ways := [2]string{"across", "down"}
	for i, a := range ways {
		for j, b := range ways {
			t.kernels[i][j] = kernel{source, fmt.Sprintf("tiled_%s_%dx%d_%s_%s", precision, m, n, a, b)}
		}
	}
	return t
}

var (
	bf16Tilings = []tiling{
		newTiling("tiled_bf16", "bf16", 128, 128, 3, 2),
		newTiling("tiled_bf16", "bf16", 128, 64, 3, 3),
		newTiling("tiled_bf16", "bf16", 64, 64, 4, 3),
	}
	tf32Tilings = []tiling{
		newTiling("tiled_f32", "tf32", 128, 64, 3, 3),
		newTiling("tiled_f32", "tf32", 64, 64, 4, 3),
	}
	fp32Tilings = []tiling{newTiling("tiled_f32", "fp32", 64, 64, 3, 4)}

	directAcross = floatKernels("direct", "direct_across")
	directDown   = floatKernels("direct", "direct_down")
)

const (
	teamThreads   = 128
	teamRows      = 64
	stepBytes     = 128 // of k, in one turn of the tiled loop
	directThreads = 256
	directRows    = 4
)

// A productPlan is a tiling, or nil for the direct kernel, and into how many
// shares k is split so that a small output still fills the GPU.
type productPlan struct {
	tiling *tiling
	splits int
}

func byPrecision[T any](dtype kernels.DType, tf32 bool, ifBF16, ifTF32, ifFP32 T) T {
	switch {
	case dtype == kernels.BFloat16:
		return ifBF16
	case tf32:
		return ifTF32
	}
	return ifFP32
}

func (p *product) tilings() []tiling {
	return byPrecision(p.dtype, p.tf32, bf16Tilings, tf32Tilings, fp32Tilings)
}

func (p *product) tiles(t *tiling) int {
	return p.batches * ceilDiv(p.m.size(), t.m) * ceilDiv(p.n, t.n)
}

func (p *product) directThreads() int { return p.batches * p.n * ceilDiv(p.m.size(), directRows) }

func (p *product) turns() int { return ceilDiv(p.k.size()*p.dtype.Size(), stepBytes) }

// plan depends on sizes alone, so that a product gives the same bits on every run.
func (p *product) plan(multiprocessors int) (best productPlan) {
	if p.direct {
		return productPlan{splits: max(1, min(2048*multiprocessors/p.directThreads(), p.k.size()/32))}
	}
	least, tilings := math.MaxInt, p.tilings()
	for i := range tilings {
		t := &tilings[i]
		for resident := range t.blocks + 1 {
			plan := productPlan{t, max(1, min(resident*multiprocessors/p.tiles(t), p.turns()/2))}
			if cycles := plan.cycles(p, multiprocessors); cycles < least {
				best, least = plan, cycles
			}
		}
	}
	return best
}

// cycles estimates a tiled plan's time. The constants are fitted to an H100.
func (plan productPlan) cycles(p *product, multiprocessors int) int {
	const (
		bytesPerCycle = 45   // into one multiprocessor
		turnLatency   = 450  // of a block that runs alone
		endTurns      = 3    // what starting and storing a tile cost
		sumLatency    = 4000 // of the kernel that sums shares
	)
	t := plan.tiling
	blocks := ceilDiv(p.tiles(t)*plan.splits, multiprocessors)
	turn := max(blocks*(t.m+t.n)*stepBytes/bytesPerCycle, turnLatency)
	cycles := (ceilDiv(p.turns(), plan.splits) + endTurns) * turn
	if plan.splits > 1 {
		cycles += sumLatency + 4*plan.splits*p.batches*p.m.size()*p.n/(bytesPerCycle/2*multiprocessors)
	}
	return cycles
}

func (plan productPlan) launch(p *product) (kernel, grid) {
	if t := plan.tiling; t != nil {
		return t.kernels[flag(p.aDown)][flag(p.bDown)],
			grid{x: p.tiles(t), y: plan.splits, threads: teamThreads, shared: t.stages * (t.m + t.n) * stepBytes}
	}
	g := grid{x: ceilDiv(p.directThreads()*plan.splits, directThreads), threads: directThreads}
	if p.aDown {
		return directDown[p.dtype], g
	}
	return directAcross[p.dtype], g
}
