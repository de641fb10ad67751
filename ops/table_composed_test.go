package ops_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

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

func arrangementRows() []row {
	x := normal(3, 5, 7)
	masked := func(keep func(row, column int) bool) func(array) array {
		return func(a array) array {
			return build(func(i []int) float64 { return a.at(i...) * truth(keep(i[1], i[2])) }, a.shape...)
		}
	}
	listed := func(positions ...int) func(int) int { return func(i int) int { return positions[i] } }
	rows := []row{
		oneInput("Repeat", x, func(t tensor) tensor { return t.Repeat(2, 1, 3, 2) }, func(a array) array {
			return build(func(i []int) float64 { return a.at(i[1], i[2]%5, i[3]%7) }, 2, 3, 15, 14)
		}),
		oneInput("RepeatInterleave", x, func(t tensor) tensor { return t.RepeatInterleave(-2, 3) },
			func(a array) array { return a.take(1, 15, func(i int) int { return i / 3 }) }),
		oneInput("Roll", x, func(t tensor) tensor { return t.Roll(1, 7).Roll(0, -1) },
			func(a array) array { return a.take(1, 5, listed(3, 4, 0, 1, 2)).take(0, 3, listed(1, 2, 0)) }),
		oneInput("Tril", x, func(t tensor) tensor { return t.Tril(1) }, masked(func(row, column int) bool { return column <= row+1 })),
		oneInput("Triu", x, func(t tensor) tensor { return t.Triu(-2) }, masked(func(row, column int) bool { return column >= row-2 })),
		oneInput("Diagonal", x, func(t tensor) tensor { return t.Diagonal(3).Mul(t.Diagonal(-1)) }, func(a array) array {
			return build(func(i []int) float64 { return a.at(i[0], i[1], i[1]+3) * a.at(i[0], i[1]+1, i[1]) }, 3, 4)
		}),
		oneInput("Trace", x, tensor.Trace, func(a array) array {
			return build(func(i []int) float64 { return total(5, func(j int) float64 { return a.at(i[0], j, j) }) }, 3)
		}),
		oneInput("Diag", normal(5, 7), func(t tensor) tensor { return ops.Diag(ops.Diag(t)) }, func(a array) array {
			return build(func(i []int) float64 { return a.at(i...) * truth(i[0] == i[1]) }, 5, 5)
		}),
		oneInput("PadReflect", x, func(t tensor) tensor { return ops.PadReflect(t, 2, -4, 0, 3) },
			func(a array) array {
				return a.take(2, 5, listed(2, 1, 0, 1, 2)).take(1, 8, listed(0, 1, 2, 3, 4, 3, 2, 1))
			}),
		oneInput("PadCircular", x, func(t tensor) tensor { return ops.PadCircular(t, 0, 0, 2, 1) },
			func(a array) array { return a.take(1, 8, listed(3, 4, 0, 1, 2, 3, 4, 0)) }),
		oneInput("PadReplicate", x, func(t tensor) tensor { return ops.PadReplicate(t, 0, 0, 2, 1) },
			func(a array) array { return a.take(1, 8, listed(0, 0, 0, 1, 2, 3, 4, 4)) }),
		oneInput("PixelShuffle", normal(2, 18, 2, 5), func(t tensor) tensor { return ops.PixelShuffle(t, 3) }, func(a array) array {
			return build(func(i []int) float64 { return a.at(i[0], 9*i[1]+3*(i[2]%3)+i[3]%3, i[2]/3, i[3]/3) }, 2, 2, 6, 15)
		}),
		oneInput("PixelUnshuffle", normal(3, 4, 6), func(t tensor) tensor { return ops.PixelUnshuffle(t, 2) }, func(a array) array {
			return build(func(i []int) float64 { return a.at(i[0]/4, 2*i[1]+i[0]/2%2, 2*i[2]+i[0]%2) }, 12, 2, 3)
		}),
		{"Lerp", in(x, normal(7), normal(5, 1)), func(t []tensor) tensor { return ops.Lerp(t[0], t[1], t[2]) },
			func(a []array) array { return zip(a[0], zip(a[2], zip(a[1], a[0], minus), times), plus) }},
	}
	for _, r := range []struct {
		name string
		op   func(tensor, ...int) tensor
		want func([]float64) float64
	}{
		{"SumKeep", tensor.SumKeep, sum}, {"MeanKeep", tensor.MeanKeep, mean}, {"MaxKeep", tensor.MaxKeep, largest},
		{"MinKeep", tensor.MinKeep, slices.Min[[]float64]}, {"NormKeep", tensor.NormKeep, length}, {"LogSumExpKeep", tensor.LogSumExpKeep, logSumExp},
		{"VarKeep", tensor.VarKeep, func(v []float64) float64 { return variance(v, 1) }},
		{"StdKeep", tensor.StdKeep, func(v []float64) float64 { return math.Sqrt(variance(v, 1)) }},
		{"ProdKeep", tensor.ProdKeep, func(v []float64) float64 { return v[0] * v[1] * v[2] * v[3] * v[4] * v[5] }},
	} {
		rows = append(rows, oneInput(r.name, distinct(5, 2, 3), func(t tensor) tensor { return r.op(t, 1, -1) },
			func(a array) array { return foldKeeping(a, r.want, 1, 2) }))
	}
	return rows
}

// scatter returns x with each element of src combined, in order, into the place that index gives.
func scatter(x array, axis int, index, src array, combine func(old, term float64) float64) array {
	y := array{x.shape, slices.Clone(x.data)}
	build(func(i []int) float64 {
		flat := 0
		for k, position := range with(i, axis, int(index.at(i...))) {
			flat = flat*x.shape[k] + position
		}
		y.data[flat] = combine(y.data[flat], src.at(i...))
		return 0
	}, index.shape...)
	return y
}

func selectionRows() []row {
	x, mask := normal(3, 5, 7), ints(2, 5, 1).as(ops.Bool)
	overwrite := func(_, term float64) float64 { return term }
	scattering := func(name string, inputs []input, op func(tensor, int, tensor, tensor) tensor, combine func(a, b float64) float64) row {
		return row{name, inputs, func(t []tensor) tensor { return op(t[0], 1, t[1], t[2]) },
			func(a []array) array { return scatter(a[0], 1, a[1], a[2], combine) }}
	}
	alternate := mask
	alternate.draw = func(d drawing) float64 { return truth(d.position%2 == 0) }
	return []row{
		{"MaskedSelect", in(x, alternate), func(t []tensor) tensor { return ops.MaskedSelect(t[0], t[1]) }, func(a []array) array {
			var kept []float64
			for i, chosen := range zip(a[0], a[1], overwrite).data {
				if chosen != 0 {
					kept = append(kept, a[0].data[i])
				}
			}
			return array{[]int{len(kept)}, kept}
		}},
		{"MaskedFill", in(x, mask), func(t []tensor) tensor { return ops.MaskedFill(t[0], t[1], -3) },
			func(a []array) array { return zip(a[0], a[1], func(x, m float64) float64 { return x*(1-m) - 3*m }) }},
		oneInput("NonZero", ints(2, 4, 9), ops.NonZero, func(a array) array {
			var found []float64
			for i, v := range a.data {
				if v != 0 {
					found = append(found, float64(i/9), float64(i%9))
				}
			}
			return array{[]int{len(found) / 2, 2}, found}
		}),
		oneInput("OneHot", ints(6, 4, 9), func(t tensor) tensor { return ops.OneHot(t, 7) }, func(a array) array {
			return build(func(i []int) float64 { return truth(a.at(i[:2]...) == float64(i[2])) }, 4, 9, 7)
		}),
		oneInput("BinCount", ints(6, 4, 9), func(t tensor) tensor { return ops.BinCount(t, 8) }, func(a array) array {
			return build(func(i []int) float64 {
				return total(36, func(j int) float64 { return truth(a.data[j] == float64(i[0])) })
			}, 8)
		}),
		scattering("ScatterAdd", in(x, ints(5, 3, 9, 6), normal(9, 6)), ops.ScatterAdd, plus),
		scattering("ScatterAdd/ints", in(ints(99, 3, 5, 7), ints(5, 2, 9, 7), ints(99, 2, 9, 7)), ops.ScatterAdd, plus),
		scattering("Scatter", in(x, ints(5, 3, 4, 6), normal(3, 4, 6)), ops.Scatter, overwrite),
		scattering("Scatter/ints", in(ints(99, 3, 5, 7), ints(2, 3, 2, 7), ints(99)), ops.Scatter, overwrite),
		{"IndexAdd", in(x, ints(5, 9), normal(3, 9, 7)), func(t []tensor) tensor { return ops.IndexAdd(t[0], 1, t[1], t[2]) },
			func(a []array) array { return scatter(a[0], 1, zip(a[2], a[1].reshape(9, 1), overwrite), a[2], plus) }},
	}
}

func orderRows() []row {
	// order returns the positions that sort each row of a matrix, stably.
	order := func(a array) array {
		return build(func(i []int) float64 {
			positions := build(func(j []int) float64 { return float64(j[0]) }, a.shape[1]).data
			slices.SortStableFunc(positions, func(p, q float64) int { return cmp.Compare(a.at(i[0], int(p)), a.at(i[0], int(q))) })
			return positions[i[1]]
		}, a.shape...)
	}
	quantile := func(q float64) func([]float64) float64 {
		return func(v []float64) float64 {
			v = slices.Sorted(slices.Values(v))
			at := q * float64(len(v)-1)
			return v[int(at)] + (at-math.Floor(at))*(v[int(math.Ceil(at))]-v[int(at)])
		}
	}
	return []row{
		oneInput("Sort", distinct(3, 41), func(t tensor) tensor { values, _ := t.T().Sort(0); return values.T() }, func(a array) array {
			positions := order(a)
			return build(func(i []int) float64 { return a.at(i[0], int(positions.at(i...))) }, a.shape...)
		}),
		oneInput("ArgSort/ties", ints(4, 3, 41).as(ops.Float32), func(t tensor) tensor { return t.ArgSort(1) }, order),
		oneInput("ArgSort/ints", ints(9, 3, 41), func(t tensor) tensor { return t.ArgSort(-1) }, order),
		oneInput("Quantile", distinct(3, 5, 7), func(t tensor) tensor { return t.Quantile(0.8, 1) }, func(a array) array { return fold(a, quantile(0.8), 1) }),
		oneInput("Quantile/all", distinct(41), func(t tensor) tensor { return t.Quantile(0.25) }, func(a array) array { return fold(a, quantile(0.25)) }),
	}
}

func windowRows() (rows []row) {
	adaptive := func(a array, height, width int, f func([]float64) float64) array {
		span := func(a array, axis, i, out int) array {
			start, end := math.Floor(float64(i*a.shape[axis])/float64(out)), math.Ceil(float64((i+1)*a.shape[axis])/float64(out))
			return a.take(axis, int(end-start), func(j int) int { return int(start) + j })
		}
		return build(func(i []int) float64 {
			return f(span(span(a.take(0, 1, func(int) int { return i[0] }), 1, i[1], height), 2, i[2], width).data)
		}, a.shape[0], height, width)
	}
	for _, size := range [][2]int{{1, 1}, {3, 4}, {11, 2}} {
		rows = append(rows,
			oneInput(fmt.Sprint("AdaptiveAvgPool2D", size), normal(2, 7, 8), func(t tensor) tensor { return ops.AdaptiveAvgPool2D(t, size[0], size[1]) },
				func(a array) array { return adaptive(a, size[0], size[1], mean) }),
			oneInput(fmt.Sprint("AdaptiveMaxPool2D", size), distinct(2, 7, 8), func(t tensor) tensor { return ops.AdaptiveMaxPool2D(t, size[0], size[1]) },
				func(a array) array { return adaptive(a, size[0], size[1], largest) }))
	}
	for _, o := range []window{{[2]int{2, 1}, [2]int{1, 1}, [2]int{1, 1}, 1}, {[2]int{1, 1}, [2]int{0, 1}, [2]int{1, 1}, 1}, {[2]int{1, 3}, [2]int{2, 0}, [2]int{2, 1}, 2}} {
		rows = append(rows, row{fmt.Sprint("Conv", o), in(normal(2, 16, 7, 9), normal(8, 16/o.groups, 3, 3), normal(8)), func(t []tensor) tensor {
			return ops.Conv(t[0], t[1], t[2], ops.ConvAxes{Stride: o.stride[:], Padding: o.padding[:], Dilation: o.dilation[:], Groups: o.groups})
		}, func(a []array) array { return conv(a[0], a[1], a[2], o) }})
	}
	// volume takes x (2, 4, 6, 5, 7) and w (6, 4/groups, 2, 3, 2).
	volume := func(a []array, stride, padding, dilation [3]int, groups int) array {
		x, w, shape := a[0], a[1], []int{2, 6, 0, 0, 0}
		for k := range 3 {
			shape[2+k] = (x.shape[2+k]+2*padding[k]-dilation[k]*(w.shape[2+k]-1)-1)/stride[k] + 1
		}
		return build(func(i []int) float64 {
			return a[2].at(i[1]) + sum(build(func(tap []int) float64 {
				at := []int{i[0], i[1]/(6/groups)*w.shape[1] + tap[0], 0, 0, 0}
				for k := range 3 {
					if at[2+k] = i[2+k]*stride[k] - padding[k] + tap[1+k]*dilation[k]; at[2+k] < 0 || at[2+k] >= x.shape[2+k] {
						return 0
					}
				}
				return x.at(at...) * w.at(i[1], tap[0], tap[1], tap[2], tap[3])
			}, w.shape[1:]...).data)
		}, shape...)
	}
	x := normal(2, 4, 6, 5, 7)
	return append(rows,
		row{"Conv3D", in(x, normal(6, 4, 2, 3, 2), normal(6)), func(t []tensor) tensor { return ops.Conv3D(t[0], t[1], t[2], ops.ConvOptions{Stride: 2, Padding: 1}) },
			func(a []array) array { return volume(a, [3]int{2, 2, 2}, [3]int{1, 1, 1}, [3]int{1, 1, 1}, 1) }},
		row{"Conv/volumes", in(x, normal(6, 2, 2, 3, 2), normal(6)), func(t []tensor) tensor {
			return ops.Conv(t[0], t[1], t[2], ops.ConvAxes{Stride: []int{1, 2, 3}, Padding: []int{0, 1, 2}, Dilation: []int{3, 1, 2}, Groups: 2})
		}, func(a []array) array { return volume(a, [3]int{1, 2, 3}, [3]int{0, 1, 2}, [3]int{3, 1, 2}, 2) }})
}

func moreLossRows() []row {
	x, share := normal(5, 7), input{shape: []int{5, 7}, draw: func(d drawing) float64 { return 0.1 + 0.8*d.Float64() }}
	pairwise := func(name string, target input, op func(a, b tensor) tensor, want func(a, b float64) float64) row {
		return row{name, in(x, target), func(t []tensor) tensor { return op(t[0], t[1]) }, func(a []array) array { return fold(zip(a[0], a[1], want), mean) }}
	}
	bce := func(x, y, w float64) float64 { return -w*y*math.Log(sigmoid(x)) - (1-y)*math.Log(sigmoid(-x)) }
	// smoothed returns each row's loss for shares of the 7 classes.
	smoothed := func(logits, shares, weights array, smoothing float64) array {
		shares = each(shares, func(p float64) float64 { return -(p*(1-smoothing) + smoothing/7) })
		return fold(zip(zip(shares, weights, times), logSoftmax(logits, 1), times), sum, 1)
	}
	ignoring := ints(7, 5)
	ignoring.draw = func(d drawing) float64 { return [...]float64{float64(d.IntN(7)), -100}[d.position%3/2] }
	return []row{
		pairwise("L1", x, func(a, b tensor) tensor { return ops.L1(a, b) }, func(a, b float64) float64 { return math.Abs(a - b) }),
		pairwise("Huber", x, func(a, b tensor) tensor { return ops.Huber(a, b, 0.7) }, func(a, b float64) float64 {
			if d := math.Abs(a - b); d > 0.7 {
				return 0.7 * (d - 0.35)
			}
			return (a - b) * (a - b) / 2
		}),
		pairwise("KLDiv", share, func(a, b tensor) tensor { return ops.KLDiv(a, b) }, func(logQ, p float64) float64 { return 7 * p * (math.Log(p) - logQ) }),
		pairwise("BCEWithLogits", share, func(a, b tensor) tensor { return ops.BCEWithLogits(a, b) }, func(x, y float64) float64 { return bce(x, y, 1) }),
		{"BCEWithLogits/weighted", in(x, ints(2, 5, 7), positive(7)), func(t []tensor) tensor {
			return ops.BCEWithLogits(t[0], t[1], ops.BCEOptions{PerTarget: true, PositiveWeights: t[2]})
		}, func(a []array) array {
			return build(func(i []int) float64 { return bce(a[0].at(i...), a[1].at(i...), a[2].at(i...)) }, 5, 7)
		}},
		{"CrossEntropy/soft", in(x, share, positive(7)), func(t []tensor) tensor {
			return ops.CrossEntropy(t[0], t[1], ops.CrossEntropyOptions{Smoothing: 0.2, Weights: t[2]})
		}, func(a []array) array { return fold(smoothed(a[0], a[1], a[2], 0.2), mean) }},
		{"CrossEntropy/smoothed", in(x, ignoring, positive(7)), func(t []tensor) tensor {
			return ops.CrossEntropy(t[0], t[1], ops.CrossEntropyOptions{Smoothing: 0.2, Weights: t[2]})
		}, func(a []array) array {
			hot := build(func(i []int) float64 { return truth(a[1].at(i[0]) == float64(i[1])) }, 5, 7)
			losses := zip(smoothed(a[0], hot, a[2], 0.2), fold(hot, sum, 1), times)
			return array{nil, []float64{sum(losses.data) / sum(zip(hot, a[2], times).data)}}
		}},
	}
}

// einsum takes a spec with an arrow and no dots, and visits every combination of its letters.
func einsum(spec string, operands []array) array {
	left, output, _ := strings.Cut(spec, "->")
	words, letters, sizes := strings.Split(left, ","), output, map[rune]int{}
	for i, word := range words {
		for axis, letter := range word {
			if sizes[letter] = max(sizes[letter], operands[i].shape[axis]); !strings.ContainsRune(letters, letter) {
				letters += string(letter)
			}
		}
	}
	var shape []int
	for _, letter := range letters {
		shape = append(shape, sizes[letter])
	}
	products := build(func(at []int) float64 {
		product := 1.0
		for i, word := range words {
			var index []int
			for _, letter := range word {
				index = append(index, at[strings.IndexRune(letters, letter)])
			}
			product *= operands[i].at(index...)
		}
		return product
	}, shape...)
	kept := shape[:len(output)]
	return fold(products.reshape(count(kept), count(shape[len(output):])), sum, 1).reshape(kept...)
}

func einsumRows() (rows []row) {
	for _, c := range []struct {
		spec, plain string
		inputs      []input
	}{
		{"bhqd, bhkd -> bhqk", "bhqd,bhkd->bhqk", in(normal(2, 3, 5, 4), normal(2, 1, 6, 4))},
		{"kj,ji", "kj,ji->ik", in(normal(5, 7), normal(7, 3))},
		{"...ij,...j->i...", "abij,bj->iab", in(normal(2, 3, 5, 4), normal(3, 4))},
		{"iji->j", "iji->j", in(positive(4, 3, 4))},
		{"i,j", "i,j->ij", in(normal(5), normal(7))},
		{"bi,oij,bj,->bo", "bi,oij,bj,->bo", in(normal(3, 5), normal(2, 5, 4), normal(3, 4), normal())},
		{"ij,jk->k", "ij,jk->k", in(ints(9, 5, 7), ints(9, 7, 3))},
	} {
		rows = append(rows, row{"Einsum/" + c.spec, c.inputs, func(t []tensor) tensor { return ops.Einsum(c.spec, t...) },
			func(a []array) array { return einsum(c.plain, a) }})
	}
	return rows
}
