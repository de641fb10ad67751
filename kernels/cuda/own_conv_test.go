package cuda

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/cudnn"
	"kiln/kernels/internal/intmath"
)

type convCase struct {
	n, c, h, w, k, r, s       int
	stride, padding, dilation [2]int
	groups, shift             int
	// fused asks for a bias, for an addend unless the convolution is depthwise and of odd width,
	// and for an activation that depends on the sizes.
	fused bool
}

// sameConv is a square convolution that keeps the size.
func sameConv(n, c, side, k, taps int) convCase {
	return convCase{n, c, side, side, k, taps, taps, [2]int{1, 1}, [2]int{taps / 2, taps / 2}, [2]int{1, 1}, 1, 0, true}
}

func (c convCase) grouped(groups int) convCase {
	c.groups = groups
	return c
}

func (c convCase) strided(stride int) convCase {
	c.stride = [2]int{stride, stride}
	return c
}

// A convTrial holds the operands of a convolution and of its gradients.
type convTrial struct {
	*rig
	convCase
	x, w, bias, add, y, dy, dx, dw *operand
}

func (c convCase) build(r *rig) *convTrial {
	r.shift = c.shift
	x, w := []int{c.n, c.c, c.h, c.w}, []int{c.k, c.c / c.groups, c.r, c.s}
	y := []int{c.n, c.k, 0, 0}
	for side := range 2 {
		y[2+side] = (x[2+side]+2*c.padding[side]-c.dilation[side]*(w[2+side]-1)-1)/c.stride[side] + 1
	}
	input := func(shape []int) *operand { return r.input(r.dtype, shape, laidOut(shape, 0, 0, 2, 3, 1)) }
	result := func(shape []int) *operand { return r.result(r.dtype, shape, laidOut(shape, 0, 0, 2, 3, 1)) }
	t := &convTrial{r, c, input(x), input(w), &operand{}, &operand{}, result(y), input(y), result(x), result(w)}
	if c.fused {
		t.bias = r.input(kernels.Float32, []int{c.k}, []int{1})
	}
	if c.fused && (c.groups < c.c || c.w%2 == 0) {
		t.add = input(y)
	}
	return t
}

func (c convCase) activation() kernels.Activation {
	return kernels.Activation((c.h + c.n) % 4 * int(flag(c.fused)))
}

func (t *convTrial) geometry() kernels.Conv {
	return kernels.Conv{Stride: t.stride, Padding: t.padding, Dilation: t.dilation, Groups: t.groups, TF32: t.tf32}
}

// source is the position in x, along one side, that an output and a tap read.
func (t *convTrial) source(side, output, tap int) (int, bool) {
	i := output*t.stride[side] - t.padding[side] + tap*t.dilation[side]
	return i, i >= 0 && i < t.x.Shape[2+side]
}

// read is what output (n, k, p, q) multiplies by w[k, c, r, s].
func (t *convTrial) read(n, k, p, q, c, r, s int) float64 {
	h, inRows := t.source(0, p, r)
	w, inColumns := t.source(1, q, s)
	if !inRows || !inColumns {
		return 0
	}
	return t.x.at(n, k/(t.k/t.groups)*t.w.Shape[1]+c, h, w)
}

func (t *convTrial) wantY(i []int) float64 {
	sum := t.bias.at(i[1]) + t.add.at(i...)
	for tap := range t.r * t.s {
		for c := range t.w.Shape[1] {
			sum += t.read(i[0], i[1], i[2], i[3], c, tap/t.s, tap%t.s) * t.w.at(i[1], c, tap/t.s, tap%t.s)
		}
	}
	return activated(t.activation(), sum)
}

func (t *convTrial) wantDW(i []int) (sum float64) {
	for n := range t.n {
		for p := range t.y.Shape[2] {
			for q := range t.y.Shape[3] {
				sum += t.read(n, i[0], p, q, i[1], i[2], i[3]) * t.dy.at(n, i[0], p, q)
			}
		}
	}
	return sum
}

// readers lists the pairs of an output and a tap that read a position along one side.
func (t *convTrial) readers(side, position int) (pairs [][2]int) {
	for output := range t.y.Shape[2+side] {
		for tap := range t.w.Shape[2+side] {
			if i, _ := t.source(side, output, tap); i == position {
				pairs = append(pairs, [2]int{output, tap})
			}
		}
	}
	return pairs
}

func (t *convTrial) wantDX(i []int) (sum float64) {
	channels, filters := t.w.Shape[1], t.k/t.groups
	for _, down := range t.readers(0, i[2]) {
		for _, across := range t.readers(1, i[3]) {
			for f := range filters {
				k := i[1]/channels*filters + f
				sum += t.dy.at(i[0], k, down[0], across[0]) * t.w.at(k, i[1]%channels, down[1], across[1])
			}
		}
	}
	return sum
}

// A convPass is the forward pass or one of the gradients.
type convPass struct {
	name string
	call convolution
	// work does call with no vendor library.
	work   func()
	result *operand
	want   func([]int) float64
}

func (t *convTrial) passes() []convPass {
	pass := func(name string, call convolution, result *operand, want func([]int) float64) convPass {
		return convPass{name, call, func() { t.gpu.ownConv(call) }, result, want}
	}
	c, activating := t.geometry(), t.geometry()
	activating.Activation = t.activation()
	return []convPass{
		pass("y", convolution{cudnn.Forward, t.x.View, t.w.View, t.y.View, t.bias.View, t.add.View, activating}, t.y, t.wantY),
		pass("dx", convolution{pass: cudnn.BackwardData, x: t.dx.View, w: t.w.View, y: t.dy.View, Conv: c}, t.dx, t.wantDX),
		pass("dw", convolution{pass: cudnn.BackwardFilter, x: t.x.View, w: t.dw.View, y: t.dy.View, Conv: c}, t.dw, t.wantDW),
	}
}

func randomConv(random *rand.Rand) convCase {
	pick := func(from ...int) int { return from[random.IntN(len(from))] }
	c := convCase{n: pick(1, 2, 3), r: pick(1, 2, 3, 3), s: pick(1, 3, 3, 4), groups: pick(1, 1, 1, 2, 5), shift: pick(0, 0, 0, 1), fused: pick(0, 1) == 1}
	c.c, c.k = c.groups*pick(1, 3, 8, 12, 24), c.groups*pick(1, 2, 7, 8, 16)
	for side := range 2 {
		c.stride[side], c.padding[side], c.dilation[side] = pick(1, 1, 2, 3, 4), pick(0, 1, 2, 5), pick(1, 1, 2, 3)
	}
	c.h = max(1, c.dilation[0]*(c.r-1)+1-2*c.padding[0]) + random.IntN(9)
	c.w = max(1, c.dilation[1]*(c.s-1)+1-2*c.padding[1]) + random.IntN(9)
	return c
}

// randomPlainConv has no groups, stride or dilation, as the special kernels need.
func randomPlainConv(random *rand.Rand) convCase {
	pick := func(from ...int) int { return from[random.IntN(len(from))] }
	c := sameConv(pick(1, 2, 5), pick(1, 3, 4, 16, 40, 72), 0, pick(1, 2, 3, 16, 24, 72), 0)
	c.r, c.s, c.padding, c.fused = pick(1, 2, 3, 3, 5), pick(1, 3, 3, 4, 5), [2]int{pick(0, 1, 3), pick(0, 1, 6)}, pick(0, 1) == 1
	c.h, c.w = c.r+random.IntN(16), c.s+random.IntN(16)
	return c
}

func TestOwnConv(t *testing.T) {
	cases := []convCase{
		sameConv(2, 64, 9, 136, 3), sameConv(3, 72, 7, 64, 1), sameConv(1, 8, 1, 8, 3),
		sameConv(2, 3, 13, 64, 3), sameConv(2, 64, 13, 3, 3), sameConv(1, 33, 6, 1, 5),
		sameConv(2, 24, 11, 24, 5).grouped(24), sameConv(2, 16, 12, 32, 3).strided(2), sameConv(1, 8, 7, 8, 1).strided(9),
		{2, 32, 9, 11, 2, 2, 3, [2]int{1, 1}, [2]int{0, 4}, [2]int{3, 2}, 1, 1, true},
		{2, 40, 19, 35, 4, 2, 4, [2]int{1, 1}, [2]int{0, 4}, [2]int{1, 1}, 1, 0, true},
		{1, 2, 9, 21, 16, 3, 2, [2]int{1, 1}, [2]int{3, 0}, [2]int{1, 1}, 1, 0, false},
		sameConv(1, 3, 18, 136, 3), sameConv(1, 136, 18, 1, 3), sameConv(2, 16, 5, 16, 1),
	}
	random := rand.New(rand.NewPCG(7, 8))
	for range 30 {
		cases = append(cases, randomConv(random), randomPlainConv(random))
	}
	for _, c := range cases {
		inEachPrecision(t, fmt.Sprint(c), func(r *rig) {
			for _, pass := range c.build(r).passes() {
				r.run(pass.work)
				r.expect(pass.name, pass.result, 4000, pass.want)
			}
		})
	}
}

// randomGroupedConv has many small groups. Most suit a kernel of their own, and the rest are merged.
func randomGroupedConv(random *rand.Rand) convCase {
	pick := func(from ...int) int { return from[random.IntN(len(from))] }
	group, taps := pick(1, 1, 1, 1, 2, 4, 8, 16, 32), 3
	channels := max(intmath.RoundUp(pick(4, 8, 24, 72, 144), group), 2*group)
	if group == 1 {
		taps = pick(3, 3, 5, 7)
	}
	c := sameConv(pick(1, 2, 5), channels, 0, channels, taps).grouped(channels / group).strided(pick(1, 1, 2))
	c.padding, c.fused = [2]int{pick(taps/2, taps/2, 0, 4), pick(taps/2, taps/2, 0, 3)}, pick(0, 1) == 1
	c.h, c.w = max(1, taps-2*c.padding[0])+random.IntN(18), max(1, taps-2*c.padding[1])+random.IntN(18)
	if random.IntN(8) == 0 {
		c.k, c.r, c.h = c.k*pick(1, 2), 1, 1
	}
	return c
}

func TestGroupedConv(t *testing.T) {
	random := rand.New(rand.NewPCG(13, 14))
	cases := []convCase{sameConv(7, 40, 19, 40, 7).grouped(40), sameConv(35, 16, 7, 16, 7).grouped(16), sameConv(3, 8, 45, 8, 5).grouped(8)}
	for range 60 {
		cases = append(cases, randomGroupedConv(random))
	}
	for _, c := range cases {
		inEachPrecision(t, fmt.Sprint(c), func(r *rig) {
			for _, pass := range c.build(r).passes() {
				r.run(func() { r.gpu.convolve(pass.call) })
				r.expect(pass.name, pass.result, 2000, pass.want)
			}
		})
	}
}

// haloTrials have partial tiles on every axis, and more units than the smallest grid has blocks.
func haloTrials(t *testing.T, test func(trial *convTrial)) {
	if openGPU(t).gpu.Capability != 90 {
		t.Skip("needs a Hopper GPU, off the portable path")
	}
	one := [2]int{1, 1}
	for _, c := range []convCase{
		sameConv(5, 136, 8, 72, 3), sameConv(3, 64, 12, 16, 1), sameConv(7, 16, 20, 24, 3),
		{1, 24, 37, 13, 64, 3, 3, one, [2]int{0, 3}, one, 1, 0, false},
		{3, 16, 14, 9, 24, 5, 3, one, [2]int{1, 0}, one, 1, 0, true},
		{2, 72, 6, 20, 16, 2, 5, one, [2]int{1, 2}, one, 1, 0, true},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			test(c.build(newRig(t, productPrecisions[0])))
		})
	}
}

func TestEveryHaloPlan(t *testing.T) {
	haloTrials(t, func(trial *convTrial) {
		try := func(pixels, resident int, p plainPass, want convPass) {
			result := trial.result(trial.dtype, want.result.Shape, want.result.Strides)
			p.convShape, p.w, p.target = newConvShape(want.call), trial.w.Addr, result.Addr
			if plan := p.plan(pixels, resident, trial.gpu.gpu.Properties); plan.weightSlots >= 3 {
				plan.units = min(plan.units, 2)
				trial.run(func() { trial.gpu.runHaloPlan(&p, plan) })
				trial.expect(fmt.Sprintf("%s by %+v", want.name, plan), result, 2000, want.want)
			}
		}
		for pixels := range haloKernels {
			for resident := 1; resident <= 2; resident++ {
				try(pixels, resident, plainPass{source: trial.x.Addr, bias: trial.bias.Addr, add: trial.add.Addr}, trial.passes()[0])
				try(pixels, resident, plainPass{source: trial.dy.Addr, backward: true}, trial.passes()[1])
			}
		}
	})
}

func TestHaloFilterGradient(t *testing.T) {
	haloTrials(t, func(trial *convTrial) {
		pass := trial.passes()[2]
		trial.run(pass.work)
		trial.expect(pass.name, pass.result, 2000, pass.want)
	})
}

func TestHalvesMakeAWholeConv(t *testing.T) {
	for _, c := range []convCase{sameConv(2, 2, 9, 4, 3).strided(2), sameConv(1, 1, 5, 2, 7)} {
		trial := c.build(newRig(t, productPrecisions[2]))
		shape := newConvShape(trial.passes()[0].call)
		forward := shape.forward(trial.y.View, trial.x.View, trial.w.View)
		forward.c.bias, forward.c.add, forward.c.activation = trial.bias.Addr, trial.add.Addr, int32(c.activation())
		trial.run(func() {
			trial.gpu.runInHalves(forward, 4)
			trial.gpu.runInHalves(shape.backwardFilter(trial.dw.View, trial.dy.View, trial.x.View), 4)
		})
		trial.expect("y", trial.y, 4000, trial.wantY)
		trial.expect("dw", trial.dw, 4000, trial.wantDW)
	}
}

// convBenchmarks are layers of the UNet and of the autoencoder.
var convBenchmarks = []convCase{
	sameConv(32, 64, 64, 64, 3), sameConv(32, 192, 64, 64, 3), sameConv(32, 128, 64, 64, 1),
	sameConv(32, 128, 32, 128, 3), sameConv(32, 320, 32, 128, 3),
	sameConv(32, 192, 16, 192, 3), sameConv(32, 448, 16, 192, 3),
	sameConv(32, 256, 8, 256, 3), sameConv(32, 512, 8, 256, 3),
	sameConv(32, 3, 64, 64, 3), sameConv(32, 64, 64, 3, 3), sameConv(64, 3, 32, 256, 3), sameConv(64, 256, 32, 3, 3),
}

func BenchmarkOwnConv(b *testing.B) {
	for _, p := range productPrecisions[:2] {
		for _, c := range convBenchmarks {
			b.Run(fmt.Sprintf("%s/%dx%dx%dx%d-%dx%dx%dx%d", p.name, c.n, c.c, c.h, c.w, c.k, c.c/c.groups, c.r, c.s), func(b *testing.B) {
				trial := c.build(newRig(b, p))
				for _, pass := range trial.passes() {
					trial.run(pass.work)
					trial.expect(pass.name, pass.result, 50, pass.want)
					b.Run(pass.name, func(b *testing.B) { trial.measure(b, 2*trial.y.Len()/c.k*trial.w.Len(), pass.work) })
				}
			})
		}
	}
}
