package cpu

import (
	"math"
	"testing"

	"kiln/kernels"
)

func span(v kernels.View) kernels.Span {
	return kernels.Span{Addr: v.Addr, DType: v.DType, Len: v.Len()}
}

func exactUpdate(u kernels.Update, step, p, g float64, m, v *float64) float64 {
	switch u.Rule {
	case kernels.AdamW:
		*m, *v = u.Beta1**m+(1-u.Beta1)*g, u.Beta2**v+(1-u.Beta2)*g*g
		return p*(1-u.Rate*u.WeightDecay) - u.Rate**m/(1-math.Pow(u.Beta1, step))/(math.Sqrt(*v/(1-math.Pow(u.Beta2, step)))+u.Eps)
	case kernels.SGD:
		g += u.WeightDecay * p
		*m = u.Beta1**m + g
		return p - u.Rate*when(u.Nesterov, g+u.Beta1**m, *m)
	case kernels.Lerp:
		return p + u.Rate*(g-p)
	}
	return p * 0.25
}

func TestUpdate(t *testing.T) {
	const n = spanBlock + 37
	everywhere(t, func(b *bench) {
		for _, u := range []kernels.Update{
			{Rule: kernels.AdamW, Rate: 0.1, Beta1: 0.9, Beta2: 0.999, Eps: 1e-3, WeightDecay: 0.2},
			{Rule: kernels.SGD, Rate: 0.1, Beta1: 0.9}, {Rule: kernels.SGD, Rate: 0.1, Beta1: 0.9, WeightDecay: 0.2, Nesterov: true},
			{Rule: kernels.Lerp, Rate: 0.3}, {Rule: kernels.Rescale, Factor: b.from(kernels.Float32, []float64{0.25}, 1).Addr},
		} {
			p, g, shadow := b.normal(kernels.Float32, n), b.in(n), b.blank(kernels.BFloat16, n)
			slot := kernels.Slot{
				Param: span(p), Grad: span(g), Shadow: shadow.Addr,
				M: b.sparse(kernels.Float32, n).Addr, V: b.sparse(kernels.Float32, n).Addr, Step: b.sparse(kernels.Int64, 1).Addr,
			}
			want, gradient, m, v := values(p), values(g), make([]float64, n), make([]float64, n)
			for step := range 2 {
				b.raise(0, -1, 1)
				b.Update(u, []kernels.Slot{slot}) // must do nothing
				b.TakeFault()
				b.Update(u, []kernels.Slot{slot})
				for i := range want {
					want[i] = exactUpdate(u, float64(step+1), want[i], gradient[i], &m[i], &v[i])
				}
			}
			b.check(u, p, want, 3e-7)
			b.check(u, shadow, values(p), 0)
		}
	})
}

func TestSpansOfEverySize(t *testing.T) {
	everywhere(t, func(b *bench) {
		var spans []kernels.Span
		var transfers []kernels.Transfer
		var want []float64
		for _, n := range []int{1, spanBlock, 17, 4*spanBlock + 1} {
			x, twin := b.in(n), b.out(n)
			transfers = append(transfers, kernels.Transfer{Dst: twin.Addr, Src: x.Addr, Bytes: n * b.float.Size()})
			spans, want = append(spans, span(twin)), append(want, 2*math.Sqrt(dot(values(x), values(x))))
		}
		b.CopyAll(transfers)
		norms := b.blank(kernels.Float32, len(spans))
		b.Norms(norms.Addr, spans, 2)
		b.checkWithin("norms", norms, want, 3e-7, 0)
	})
}
