package cuda

import (
	"fmt"
	"math"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
	"kiln/kernels/internal/intmath"
)

// A tiling is one TILED line of src/tiled_*.cu.
type tiling struct {
	m, n, stages int
	// blocks is how many of them a multiprocessor has registers for.
	blocks int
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

func (t *tiling) sharedBytes() int { return t.stages * (t.m + t.n) * stepBytes }

// resident returns how many blocks a multiprocessor holds at once. Consumer cards
// have less than half of the shared memory of a Hopper.
func (t *tiling) resident(gpu driver.Properties) int {
	return min(t.blocks, (gpu.SharedBytes+reservedSharedBytes)/(t.sharedBytes()+reservedSharedBytes))
}

var (
	bf16Tilings = []tiling{
		newTiling("tiled_bf16", "bf16", 128, 128, 3, 2),
		newTiling("tiled_bf16", "bf16", 128, 64, 3, 3),
		newTiling("tiled_bf16", "bf16", 64, 64, 4, 3),
	}
	tf32Tilings = []tiling{
		newTiling("tiled_f32", "tf32", 128, 128, 3, 2),
		newTiling("tiled_f32", "tf32", 128, 64, 3, 3),
		newTiling("tiled_f32", "tf32", 64, 64, 4, 3),
	}
	fp32Tilings = []tiling{newTiling("tiled_f32", "fp32", 64, 64, 3, 4)}

	directAcross = floatKernels("direct", "direct_across")
	directDown   = floatKernels("direct", "direct_down")
	fewRowsDown  = floatKernels("few_rows", "few_rows_down")
	thinDepth    = floatKernels("thin", "thin_depth")
	thinRows     = floatKernels("thin", "thin_rows")
)

// fewRowsAcross has two kernels for each type, with the most rows that each takes.
var fewRowsAcross = [2][2]struct {
	kernel
	rows int
}{
	kernels.Float32:  {{kernel{"few_rows", "few_rows_across_1_f32"}, 1}, {kernel{"few_rows", "few_rows_across_4_f32"}, 4}},
	kernels.BFloat16: {{kernel{"few_rows", "few_rows_across_8_bf16"}, 8}, {kernel{"few_rows", "few_rows_across_16_bf16"}, 16}},
}

const (
	warpgroupThreads = 128
	tileRows         = 64
	stepBytes        = 128 // of k, in one turn of the tiled loop
	directThreads    = 256
	directRows       = 4
	thinAxis         = 32
	thinSpan         = 64
	thinRowsWarps    = 12
)

// A productPlan is a launch, and into how many shares it splits k so that a small
// output still fills the GPU.
type productPlan struct {
	kernel kernel
	grid   grid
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
	return p.batches * intmath.CeilDiv(p.m.size(), t.m) * intmath.CeilDiv(p.n, t.n)
}

func (p *product) directThreads() int {
	return p.batches * p.n * intmath.CeilDiv(p.m.size(), directRows)
}

func (p *product) turns() int { return intmath.CeilDiv(p.k.size()*p.dtype.Size(), stepBytes) }

func (p *product) tensorCores() bool { return p.dtype == kernels.BFloat16 || p.tf32 }

// plan depends on sizes and alignment alone, so that a product gives the same bits on every run.
func (p *product) plan(gpu driver.Properties) productPlan {
	spans, multiprocessors := intmath.CeilDiv(p.n, thinSpan), gpu.Multiprocessors
	thin := p.tensorCores() && p.batches == 1 && p.n%8 == 0 && spans <= multiprocessors
	switch {
	case p.hasFewRows():
		return p.fewRowsPlan(multiprocessors)
	case p.direct:
		return p.directPlan(max(1, min(2048*multiprocessors/p.directThreads(), p.k.size()/32)))
	case thin && !p.aDown && p.k.size() <= thinAxis && p.alignedC() && p.c.dtype == int32(p.dtype):
		blocks := min(3*multiprocessors/spans, intmath.CeilDiv(p.m.size(), tileRows))
		return productPlan{thinDepth[p.dtype], grid{x: blocks, y: spans, threads: warpgroupThreads}, 1}
	case thin && p.aDown && p.bDown && p.m.size() <= thinAxis && p.alignedB():
		splits := min(multiprocessors/spans, intmath.CeilDiv(p.k.size(), 16*thinRowsWarps))
		g := grid{x: splits, y: spans, threads: 32 * thinRowsWarps, shared: 4 * thinRowsWarps * thinAxis * thinSpan}
		return productPlan{thinRows[p.dtype], g, splits}
	}
	return p.tiledPlan(p.bestTiling(gpu))
}

// hasFewRows reports whether src/few_rows.cu has a kernel for p.
func (p *product) hasFewRows() bool {
	rows := fewRowsAcross[p.dtype][1].rows
	if p.bDown {
		rows = 4
	}
	return p.matrices && p.m.size() <= rows && !p.aDown && p.alignedA() && p.alignedB() && p.batches <= maxGridYZ &&
		(p.k.size() <= 1<<16 || p.n >= 512) // A block goes through all of k.
}

// fewRowsPlan gives each thread one turn of four loads, unless there are blocks enough to keep memory busy without.
func (p *product) fewRowsPlan(multiprocessors int) productPlan {
	const columns, rowBytes, rowsInATurn, warpBytes = 8, 128, 128, 256
	if p.bDown {
		blocks := intmath.CeilDiv(p.n*p.dtype.Size(), rowBytes)
		splits := max(1, min(3*multiprocessors/(blocks*p.batches), p.k.size()/rowsInATurn))
		return productPlan{fewRowsDown[p.dtype], grid{x: blocks, y: splits, z: p.batches, threads: 256}, splits}
	}
	blocks := intmath.CeilDiv(p.n, columns)
	warps := min(intmath.CeilDiv(p.k.size()*p.dtype.Size(), warpBytes), max(32*multiprocessors/(blocks*p.batches), 8), 16)
	// There is a thread to write each result.
	threads := max(warps*warpSize, intmath.RoundUp(p.m.size()*columns, warpSize))
	both := &fewRowsAcross[p.dtype]
	return productPlan{both[flag(p.m.size() > both[0].rows)].kernel, grid{x: blocks, z: p.batches, threads: threads}, 1}
}

func (p *product) directPlan(splits int) productPlan {
	g := grid{x: intmath.CeilDiv(p.directThreads()*splits, directThreads), threads: directThreads}
	if p.aDown {
		return productPlan{directDown[p.dtype], g, splits}
	}
	return productPlan{directAcross[p.dtype], g, splits}
}

func (p *product) tiledPlan(t *tiling, splits int) productPlan {
	g := grid{x: p.tiles(t), y: splits, threads: warpgroupThreads, shared: t.sharedBytes()}
	return productPlan{t.kernels[flag(p.aDown)][flag(p.bDown)], g, splits}
}

// bestTiling tries no splits, enough to reach every multiprocessor, and enough to fill each.
func (p *product) bestTiling(gpu driver.Properties) (best *tiling, splits int) {
	least, tilings := math.MaxInt, p.tilings()
	for i := range tilings {
		t := &tilings[i]
		for _, resident := range [...]int{0, 1, t.resident(gpu)} {
			s := max(1, min(resident*gpu.Multiprocessors/p.tiles(t), p.turns()/2))
			if cycles := p.cycles(t, s, gpu); cycles < least {
				best, splits, least = t, s, cycles
			}
		}
	}
	return best, splits
}

// cycles estimates a tiled plan's time. The constants are fitted to Hopper.
func (p *product) cycles(t *tiling, splits int, gpu driver.Properties) int {
	const (
		endTurns   = 3    // what starting and storing a tile cost
		sumLatency = 4000 // of the kernel that sums shares
	)
	blocks := intmath.CeilDiv(p.tiles(t)*splits, gpu.Multiprocessors)
	// A turn of the loop over k takes the first when it waits for memory, and the second when others fill that wait.
	alone, crowded := 300+4*(t.m+t.n), 30+3*(t.m+t.n)
	cycles := (intmath.CeilDiv(p.turns(), splits) + endTurns) * max(alone*intmath.CeilDiv(blocks, t.resident(gpu)), crowded*blocks)
	if splits > 1 {
		cycles += sumLatency + splits*p.batches*p.m.size()*p.n/(3*gpu.Multiprocessors)
	}
	return cycles
}
