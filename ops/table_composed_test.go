package ops_test

import (
	"math"

	"kiln/ops"
)

// oneInput is a row of an op that takes one tensor.
func oneInput(name string, x input, op func(tensor) tensor, want func(array) array) row {
	return row{name, in(x), func(t []tensor) tensor { return op(t[0]) }, func(a []array) array { return want(a[0]) }}
}

func softplus(x float64) float64 { return math.Log1p(math.Exp(x)) }

func activationRows() []row {
	pointwise := func(name string, op func(tensor) tensor, want func(float64) float64) row {
		return oneInput(name, normal(3, 5, 7), op, func(a array) array { return each(a, want) })
	}
	return []row{
		pointwise("LeakyReLU", func(t tensor) tensor { return ops.LeakyReLU(t, 0.2) }, func(x float64) float64 { return max(x, 0.2*x) }),
		pointwise("ELU", func(t tensor) tensor { return ops.ELU(t, 1.5) }, func(x float64) float64 { return max(x, 0) + 1.5*math.Expm1(min(x, 0)) }),
		pointwise("Softplus", ops.Softplus, softplus),
		pointwise("Softplus/far", func(t tensor) tensor { return ops.Softplus(t.Scale(64)) }, func(x float64) float64 { return softplus(64 * x) }),
		pointwise("LogSigmoid", ops.LogSigmoid, func(x float64) float64 { return math.Log(sigmoid(x)) }),
	}
}

// rotate multiplies each pair of x's last axis, as a complex number, by exp(i·angle).
// member gives the feature that holds the real (0) or imaginary (1) part of a pair.
func rotate(x array, pairs int, member func(pair, part int) int, angle func(i []int, pair int) float64) array {
	last := len(x.shape) - 1
	return build(func(i []int) float64 {
		for pair := range pairs {
			sin, cos := math.Sincos(angle(i[:last], pair))
			z := complex(x.at(with(i, last, member(pair, 0))...), x.at(with(i, last, member(pair, 1))...)) * complex(cos, sin)
			switch i[last] {
			case member(pair, 0):
				return real(z)
			case member(pair, 1):
				return imag(z)
			}
		}
		return x.at(i...)
	}, x.shape...)
}

func positionRows() []row {
	x, halves := normal(2, 3, 5, 8), func(pair, part int) int { return pair + 4*part }
	return []row{
		oneInput("Rotary", x, func(t tensor) tensor { return ops.Rotary(t, nil) }, func(a array) array {
			return rotate(a, 4, halves, func(i []int, pair int) float64 { return float64(i[2]) / math.Pow(10, float64(pair)) })
		}),
		{"Rotary/interleaved", in(x, ints(50, 2, 1, 5)), func(t []tensor) tensor {
			return ops.Rotary(t[0], t[1], ops.RotaryOptions{Base: 8, Width: 6, Interleaved: true})
		}, func(a []array) array {
			return rotate(a[0], 3, func(pair, part int) int { return 2*pair + part },
				func(i []int, pair int) float64 { return a[1].at(i...) / math.Pow(2, float64(pair)) })
		}},
		{"Rotary/frequencies", in(x, positive(4)), func(t []tensor) tensor { return ops.Rotary(t[0], nil, ops.RotaryOptions{Frequencies: t[1]}) },
			func(a []array) array {
				return rotate(a[0], 4, halves, func(i []int, pair int) float64 { return float64(i[2]) * a[1].at(pair) })
			}},
		{"AttentionWeights", in(x, normal(2, 1, 6, 8), normal(5, 6)), func(t []tensor) tensor {
			return ops.AttentionWeights(t[0], t[1], ops.AttentionOptions{Causal: true, Offset: -1, Mask: t[2]})
		}, func(a []array) array {
			return attention(a[0], a[1], build(func(i []int) float64 { return truth(i[0] == i[1]) }, 6, 6), a[2], 0, causal(-1))
		}},
	}
}
