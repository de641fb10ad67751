package cpu

import (
	"math"
	"testing"

	"kiln/kernels"
)

// A term is one input pixel's share in an output.
type term struct {
	row, col int
	weight   float64
}

// checkImaging takes each output as the terms that it has, given a way to read its channel.
func (b *bench) checkImaging(what any, in, out [2]int, run func(y, x, dx, dy kernels.View), terms func(row, col int, at func(term) float64) []term) {
	samples, channels := b.pick(1, 3), b.pick(1, 3, 37)
	ties := func(shape ...int) kernels.View {
		return b.generate(b.float, func() float64 { return float64(b.rng.IntN(9) - 6) }, shape...)
	}
	image := func(draw func(...int) kernels.View, size [2]int) kernels.View {
		return channelsFirst(draw(samples, size[0], size[1], channels))
	}
	y, x, dx, dy := image(b.out, out), image(ties, in), image(b.out, in), image(b.in, out)
	run(y, x, dx, dy)
	xs, dys, wantY, wantDX := values(x), values(dy), make([]float64, y.Len()), make([]float64, x.Len())
	for i := range wantY {
		index := func(t term) int { return (i/out[0]/out[1]*in[0]+t.row)*in[1] + t.col }
		for _, t := range terms(i/out[1]%out[0], i%out[1], func(t term) float64 { return xs[index(t)] }) {
			wantY[i] += t.weight * xs[index(t)]
			wantDX[index(t)] += t.weight * dys[i]
		}
	}
	b.check(what, y, wantY, 1e-6)
	b.check(what, dx, wantDX, 1e-6)
}

func TestPool(t *testing.T) {
	everywhere(t, func(b *bench) {
		for i := range 30 {
			p := kernels.Pool{Max: i%2 == 0}
			var in, out [2]int
			for axis := range 2 {
				p.Size[axis], p.Stride[axis] = b.pick(1, 2, 3), b.pick(1, 2, 4)
				p.Padding[axis], in[axis] = b.pick(0, p.Size[axis]/2), b.pick(3, 4, 19)
				out[axis] = (in[axis]+2*p.Padding[axis]-p.Size[axis])/p.Stride[axis] + 1
			}
			b.checkImaging(p, in, out, func(y, x, dx, dy kernels.View) {
				if b.Pool(y, x, p); !p.Max {
					x = kernels.View{}
				}
				b.PoolBackward(dx, dy, x, p)
			}, func(row, col int, at func(term) float64) (terms []term) {
				for tap := range p.Size[0] * p.Size[1] {
					t := term{row*p.Stride[0] - p.Padding[0] + tap/p.Size[1], col*p.Stride[1] - p.Padding[1] + tap%p.Size[1], 1}
					switch {
					case t.row < 0 || t.row >= in[0] || t.col < 0 || t.col >= in[1]:
					case !p.Max:
						terms = append(terms, term{t.row, t.col, 1 / float64(p.Size[0]*p.Size[1])})
					case terms == nil || at(t) > at(terms[0]):
						terms = []term{t}
					}
				}
				return terms
			})
		}
	})
}

func TestResize(t *testing.T) {
	everywhere(t, func(b *bench) {
		for i := range 30 {
			bilinear, in, out := i%2 == 0, [2]int{b.pick(1, 4, 9), b.pick(1, 3, 9)}, [2]int{b.pick(1, 8, 18), b.pick(2, 6, 18)}
			// tent is the share of original position j in resized position i.
			tent := func(axis, i, j int) float64 {
				if !bilinear {
					return when(i*in[axis]/out[axis] == j, 1, 0)
				}
				centre := min(max((float64(i)+0.5)*float64(in[axis])/float64(out[axis])-0.5, 0), float64(in[axis]-1))
				return max(0, 1-math.Abs(centre-float64(j)))
			}
			b.checkImaging([]any{bilinear, in}, in, out, func(y, x, dx, dy kernels.View) {
				b.Resize(y, x, bilinear)
				b.ResizeBackward(dx, dy, bilinear)
			}, func(row, col int, _ func(term) float64) (terms []term) {
				for r := range in[0] {
					for c := 0; c < in[1] && tent(0, row, r) > 0; c++ {
						terms = append(terms, term{r, c, tent(0, row, r) * tent(1, col, c)})
					}
				}
				return terms
			})
		}
	})
}
