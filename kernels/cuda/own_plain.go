package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// A plainPass is a convolution from source to target, or the gradient of its data,
// which with a stride of 1 is a convolution too. Some have kernels of their own.
type plainPass struct {
	convShape
	backward                     bool
	target, source, w, bias, add kernels.Addr
}

func (p *plainPass) sides() (source, target images) {
	if p.backward {
		return p.y, p.x
	}
	return p.x, p.y
}

// halo is how many more rows and columns are read than written.
func (p *plainPass) halo() [2]int { return [2]int{p.taps[0] - 1, p.taps[1] - 1} }

// start is where in source the window of target's first pixel starts.
func (p *plainPass) start() [2]int {
	if p.backward {
		return [2]int{p.Padding[0] - p.halo()[0], p.Padding[1] - p.halo()[1]}
	}
	return [2]int{-p.Padding[0], -p.Padding[1]}
}

// runPlain queues p and reports true, if a special kernel suits it.
func (b *Backend) runPlain(p *plainPass) bool {
	switch {
	case b.suitsHalo(p.convShape, p.target|p.source|p.w|p.add):
		b.runHalo(p)
	case p.suitsFewFilters():
		b.runFewFilters(p)
	default:
		return false
	}
	return true
}

// The sizes of few_filters, in src/thin.cu.
const fewSide, fewPixels = 16, 384

var fewFilters = floatKernels("thin", "few_filters")

func (p *plainPass) suitsFewFilters() bool {
	source, target := p.sides()
	return p.plain() && (p.dtype == kernels.BFloat16 || p.TF32) &&
		target.channels*p.taps[0]*p.taps[1] <= thinAxis && target.channels < source.channels &&
		(fewSide+p.halo()[0])*(fewSide+p.halo()[1]) <= fewPixels && min(target.height, target.width) >= fewSide/4 &&
		(p.source|p.w)%wideBytes == 0 && source.channels*p.dtype.Size()%wideBytes == 0
}

func (b *Backend) runFewFilters(p *plainPass) {
	source, target := p.sides()
	w, start := p.w, p.start()
	if p.backward {
		w = b.swapChannels(p)
	}
	y := output{data: p.target, add: p.add, bias: p.bias, m: target.steps(), n: 1, dtype: int32(p.dtype), biasType: int32(kernels.Float32)}
	y.activation = int32(p.Activation)
	args := struct {
		x, w                                               kernels.Addr
		y                                                  output
		height, width, channels                            int32
		outHeight, outWidth, filters, tapsDown, tapsAcross int32
		top, left, backwards, _                            int32
	}{
		p.source, w, y, int32(source.height), int32(source.width), int32(source.channels),
		int32(target.height), int32(target.width), int32(target.channels), int32(p.taps[0]), int32(p.taps[1]),
		int32(start[0]), int32(start[1]), flag(p.backward), 0,
	}
	blocks := target.count * intmath.CeilDiv(target.height, fewSide) * intmath.CeilDiv(target.width, fewSide)
	launch(b, fewFilters[p.dtype], grid{x: blocks, threads: fewSide * fewSide, shared: 4 * thinAxis * (fewPixels + 4)}, &args)
}

// swapChannels copies filters (K, R·S, C) to scratch memory as (C, R·S, K).
func (b *Backend) swapChannels(p *plainPass) kernels.Addr {
	shape := loops{p.taps[2], p.taps[0] * p.taps[1], p.filters}
	strides := shape.dense(1)
	swapped := kernels.View{Addr: b.scratch(shape.size() * p.dtype.Size()), DType: p.dtype, Shape: shape[:], Strides: strides[:]}
	w := kernels.View{Addr: p.w, DType: p.dtype, Shape: shape[:], Strides: []int{1, p.taps[2], p.taps.size()}}
	b.apply(kernels.Map{Op: kernels.Copy, Dst: swapped, A: w})
	return swapped.Addr
}
