package ops_test

import (
	"fmt"
	"math"
	"slices"

	"kiln/ops"
)

type tensor = *ops.Tensor

// A row of the op table is an op, its float64 twin, and inputs for both.
// TestOps checks values and gradients in each precision and layout.
type row struct {
	name   string
	inputs []input
	op     func(t []tensor) tensor
	want   func(a []array) array
}

func in(inputs ...input) []input { return inputs }

func table() []row {
	return slices.Concat(elementwiseRows(), reductionRows(), shapeRows(), productRows(), convRows(), attentionRows(), normRows(), imageRows(), lossRows())
}

func elementwiseRows() []row {
	unary := func(name string, x input, op func(tensor) tensor, want func(float64) float64) row {
		return row{name, in(x), func(t []tensor) tensor { return op(t[0]) }, func(a []array) array { return each(a[0], want) }}
	}
	binary := func(name string, x, y input, op func(a, b tensor) tensor, want func(a, b float64) float64) row {
		return row{name, in(x, y), func(t []tensor) tensor { return op(t[0], t[1]) }, func(a []array) array { return zip(a[0], a[1], want) }}
	}
	compare := func(name string, op func(a, b tensor) tensor, want func(a, b float64) bool) row {
		return binary(name, ints(3, 4, 7), ints(3, 7).as(ops.Float32), op, func(a, b float64) float64 { return truth(want(a, b)) })
	}
	x, p, d := normal(3, 5, 7), positive(3, 5, 7), distinct(3, 5, 7)
	return []row{
		unary("Neg", x, tensor.Neg, func(x float64) float64 { return -x }),
		unary("Scale", normal(4099), func(t tensor) tensor { return t.Scale(0.3) }, func(x float64) float64 { return 0.3 * x }),
		unary("Scale/ints", ints(9, 11), func(t tensor) tensor { return t.Scale(0.5) }, func(x float64) float64 { return x / 2 }),
		unary("AddScalar", normal(), func(t tensor) tensor { return t.AddScalar(2.5) }, func(x float64) float64 { return x + 2.5 }),
		unary("Abs", x, tensor.Abs, math.Abs),
		unary("Sign", x, tensor.Sign, func(x float64) float64 { return math.Copysign(1, x) }),
		unary("Floor", d, tensor.Floor, math.Floor),
		unary("Ceil", d, tensor.Ceil, math.Ceil),
		unary("Round", d, tensor.Round, math.RoundToEven),
		unary("Clamp", d, func(t tensor) tensor { return t.Clamp(-0.5, 1) }, func(x float64) float64 { return min(max(x, -0.5), 1) }),
		unary("Clamp/ints", ints(9, 11), func(t tensor) tensor { return t.Clamp(3, math.Inf(1)) }, func(x float64) float64 { return max(x, 3) }),
		unary("Square", x, tensor.Square, func(x float64) float64 { return x * x }),
		unary("Pow", p, func(t tensor) tensor { return t.Pow(1.7) }, func(x float64) float64 { return math.Pow(x, 1.7) }),
		unary("Pow/negative", x, func(t tensor) tensor { return t.Pow(3) }, func(x float64) float64 { return x * x * x }),
		unary("Exp", x, tensor.Exp, math.Exp),
		unary("Expm1", x, tensor.Expm1, math.Expm1),
		unary("Log", p, tensor.Log, math.Log),
		unary("Log1p", p, tensor.Log1p, math.Log1p),
		unary("Sqrt", p, tensor.Sqrt, math.Sqrt),
		unary("Rsqrt", p, tensor.Rsqrt, func(x float64) float64 { return 1 / math.Sqrt(x) }),
		unary("Sin", x, tensor.Sin, math.Sin),
		unary("Cos", x, tensor.Cos, math.Cos),
		unary("Tanh", x, tensor.Tanh, math.Tanh),
		unary("Erf", x, tensor.Erf, math.Erf),
		unary("Sigmoid", x, ops.Sigmoid, sigmoid),
		unary("ReLU", normal(2, 8, 6, 6), ops.ReLU, func(x float64) float64 { return max(x, 0) }),
		unary("SiLU", normal(2, 8, 6, 6), ops.SiLU, silu),
		unary("GELU", x, ops.GELU, func(x float64) float64 { return x * (1 + math.Erf(x/math.Sqrt2)) / 2 }),
		unary("GELUTanh", normal(33, 64), ops.GELUTanh, func(x float64) float64 {
			return x * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) / 2
		}),
		unary("Not", ints(2, 13), tensor.Not, func(x float64) float64 { return 1 - x }),
		unary("IsNaN", x, func(t tensor) tensor { return t.Log().IsNaN() }, func(x float64) float64 { return truth(x < 0) }),
		unary("IsFinite", ints(3, 13), func(t tensor) tensor { return t.Log().IsFinite() }, func(x float64) float64 { return truth(x > 0) }),
		unary("To/ints", d, func(t tensor) tensor { return t.To(ops.Int64) }, math.Trunc),
		unary("To/bfloat16", d, func(t tensor) tensor { return t.To(ops.BFloat16).To(ops.Float32) }, func(x float64) float64 { return x }),
		binary("Add", x, x, tensor.Add, plus),
		binary("Add/channels", normal(2, 16, 5, 3), normal(2, 16, 1, 1), tensor.Add, plus),
		binary("Add/ints", ints(100, 5), ints(100, 3, 1), tensor.Add, plus),
		binary("Sub", normal(3, 1, 7), normal(5, 1), tensor.Sub, minus),
		binary("Mul", x, normal(7), tensor.Mul, times),
		binary("Mul/scalar", x, normal(), tensor.Mul, times),
		binary("Mul/mixed", x, ints(5, 7), tensor.Mul, times),
		binary("Div", x, positive(5, 1), tensor.Div, over),
		binary("Power", p, normal(7), ops.Power, math.Pow),
		binary("Maximum", x, normal(5, 7), ops.Maximum, math.Max),
		binary("Minimum", x, normal(5, 7), ops.Minimum, math.Min),
		binary("AddInPlace", x, normal(7), func(a, b tensor) tensor { return a.Clone().AddInPlace(b) }, plus),
		binary("SubInPlace", x, x, func(a, b tensor) tensor { return a.Clone().SubInPlace(b) }, minus),
		binary("MulInPlace", x, normal(5, 1), func(a, b tensor) tensor { return a.Clone().MulInPlace(b).ScaleInPlace(2) },
			func(a, b float64) float64 { return 2 * a * b }),
		compare("Eq", tensor.Eq, func(a, b float64) bool { return a == b }),
		compare("Ne", tensor.Ne, func(a, b float64) bool { return a != b }),
		compare("Lt", tensor.Lt, func(a, b float64) bool { return a < b }),
		compare("Le", tensor.Le, func(a, b float64) bool { return a <= b }),
		compare("Gt", tensor.Gt, func(a, b float64) bool { return a > b }),
		compare("Ge", tensor.Ge, func(a, b float64) bool { return a >= b }),
		compare("And", tensor.And, func(a, b float64) bool { return a != 0 && b != 0 }),
		compare("Or", tensor.Or, func(a, b float64) bool { return a != 0 || b != 0 }),
		{"Where", in(ints(2, 5, 1).as(ops.Bool), x, normal(7)), func(t []tensor) tensor { return ops.Where(t[0], t[1], t[2]) },
			func(a []array) array {
				return zip(zip(a[0], a[1], times), zip(a[0], a[2], func(c, b float64) float64 { return (1 - c) * b }), plus)
			}},
	}
}

func reductionRows() (rows []row) {
	reduce := func(name string, x input, op func(tensor, ...int) tensor, want func([]float64) float64, choices ...[]int) {
		for _, axes := range choices {
			rows = append(rows, row{fmt.Sprint(name, x.shape, axes), in(x), func(t []tensor) tensor { return op(t[0], axes...) },
				func(a []array) array { return fold(a[0], want, axes...) }})
		}
	}
	along := func(name string, x input, axis int, op func(tensor, int) tensor, want func(array, int) array) {
		rows = append(rows, row{fmt.Sprint(name, x.shape, axis), in(x), func(t []tensor) tensor { return op(t[0], axis) },
			func(a []array) array { return want(a[0], axis) }})
	}
	position := func(pick func([]float64) float64) func(array, int) array {
		return func(a array, axis int) array {
			return fold(a, func(v []float64) float64 { return float64(slices.Index(v, pick(v))) }, axis)
		}
	}
	softmax := func(a array, axis int) array { return each(logSoftmax(a, axis), math.Exp) }
	x, all := normal(3, 5, 7), [][]int{nil, {0}, {1}, {2}, {0, 2}}
	reduce("Sum", x, tensor.Sum, sum, all...)
	reduce("Sum", positive(515, 72), tensor.Sum, sum, nil, []int{0}, []int{1})
	reduce("Sum", normal(3, 16, 9, 9), tensor.Sum, sum, []int{0, 2, 3}, []int{2, 3})
	reduce("Sum/ints", ints(1000, 9, 5), tensor.Sum, sum, nil, []int{0})
	reduce("Sum/bools", ints(2, 9, 50).as(ops.Bool), tensor.Sum, sum, []int{1})
	reduce("Mean", positive(3, 5, 7), tensor.Mean, mean, all...)
	reduce("Prod", x, tensor.Prod, func(v []float64) float64 {
		p := 1.0
		for _, factor := range v {
			p *= factor
		}
		return p
	}, []int{0}, []int{1})
	reduce("Max", distinct(3, 5, 7), tensor.Max, largest, all...)
	reduce("Min", distinct(3, 5, 7), tensor.Min, slices.Min, nil, []int{1})
	reduce("Max/ints", ints(1000, 9, 5), tensor.Max, largest, []int{0})
	reduce("Norm", x, tensor.Norm, length, nil, []int{1})
	reduce("Var", x, tensor.Var, func(v []float64) float64 { return variance(v, 1) }, nil, []int{2})
	reduce("Std", x, tensor.Std, func(v []float64) float64 { return math.Sqrt(variance(v, 1)) }, []int{0, 2})
	reduce("LogSumExp", x, tensor.LogSumExp, logSumExp, nil, []int{1})
	along("ArgMax", ints(4, 3, 5, 7), 1, tensor.ArgMax, position(largest))
	along("ArgMax", normal(3, 2051), 1, tensor.ArgMax, position(largest))
	along("ArgMin", x, 0, tensor.ArgMin, position(slices.Min))
	along("Softmax", x, 1, ops.Softmax, softmax)
	along("Softmax", normal(3, 2051), 1, ops.Softmax, softmax)
	along("LogSoftmax", x, 2, ops.LogSoftmax, logSoftmax)
	along("CumSum", normal(3, 300, 2), 1, tensor.CumSum, func(a array, axis int) array {
		return build(func(i []int) float64 {
			return total(i[axis]+1, func(j int) float64 { return a.at(with(i, axis, j)...) })
		}, a.shape...)
	})
	for _, k := range []int{3, 41} {
		along(fmt.Sprint("TopK/", k), distinct(41, 5), 0, func(t tensor, axis int) tensor {
			values, indices := t.TopK(k, axis)
			return values.Add(ops.Gather(t, axis, indices)).Scale(0.5)
		}, func(a array, _ int) array {
			return build(func(i []int) float64 {
				return slices.Sorted(slices.Values(a.take(1, 1, func(int) int { return i[1] }).data))[40-i[0]]
			}, k, 5)
		})
	}
	return rows
}

func shapeRows() []row {
	x := normal(3, 5, 7)
	one := func(name string, op func(tensor) tensor, want func(array) array) row {
		return row{name, in(x), func(t []tensor) tensor { return op(t[0]) }, func(a []array) array { return want(a[0]) }}
	}
	from := func(start, step int) func(int) int { return func(i int) int { return start + i*step } }
	same := func(a array) array { return a }
	return []row{
		one("Clone", tensor.Clone, same),
		one("Contiguous", tensor.Contiguous, same),
		one("ChannelsLast", tensor.ChannelsLast, same),
		one("Reshape", func(t tensor) tensor { return t.Reshape(7, -1) }, func(a array) array { return a.reshape(7, 15) }),
		one("Flatten", func(t tensor) tensor { return t.Flatten(1) }, func(a array) array { return a.reshape(3, 35) }),
		one("Squeeze", func(t tensor) tensor { return t.Unsqueeze(-1).Unsqueeze(1).Squeeze(4) }, func(a array) array { return a.reshape(3, 1, 5, 7) }),
		one("Permute", func(t tensor) tensor { return t.Permute(2, 0, -2) }, func(a array) array { return a.permute(2, 0, 1) }),
		one("Transpose", func(t tensor) tensor { return t.Transpose(0, 1).T() }, func(a array) array { return a.permute(1, 2, 0) }),
		one("Expand", func(t tensor) tensor { return t.Expand(2, -1, 5, 7) },
			func(a array) array { return a.reshape(1, 3, 5, 7).take(0, 2, from(0, 0)) }),
		one("Slice", func(t tensor) tensor { return t.Slice(1, 1, -1) }, func(a array) array { return a.take(1, 3, from(1, 1)) }),
		one("SliceStep", func(t tensor) tensor { return t.SliceStep(2, 2, 7, 2) }, func(a array) array { return a.take(2, 3, from(2, 2)) }),
		one("Select", func(t tensor) tensor { return t.Select(1, -2) }, func(a array) array { return a.take(1, 1, from(3, 0)).reshape(3, 7) }),
		one("Split", func(t tensor) tensor { parts := t.Split(2, 3, 1, 3); return parts[0].Mul(parts[2]) },
			func(a array) array { return zip(a.take(2, 3, from(0, 1)), a.take(2, 3, from(4, 1)), times) }),
		one("Chunk", func(t tensor) tensor { return t.Chunk(2, 3)[2] }, func(a array) array { return a.take(2, 1, from(6, 0)) }),
		one("Flip", func(t tensor) tensor { return t.Flip(0, 2) }, func(a array) array { return a.take(0, 3, from(2, -1)).take(2, 7, from(6, -1)) }),
		one("Pad", func(t tensor) tensor { return ops.Pad(t, 0.5, 2, -1, 0, 1) }, func(a array) array {
			return build(func(i []int) float64 { return a.reshape(1, 3, 5, 7).padded(0.5, 0, i[0], i[1], i[2]-2) }, 3, 6, 8)
		}),
		{"Concat", in(normal(2, 8, 3, 3), normal(2, 24, 3, 3)), func(t []tensor) tensor { return ops.Concat(1, t[0], t[1], t[0]) },
			func(a []array) array { return concat(1, concat(1, a[0], a[1]), a[0]) }},
		{"Stack", in(x, x), func(t []tensor) tensor { return ops.Stack(-2, t...) },
			func(a []array) array { return concat(2, a[0].reshape(3, 5, 1, 7), a[1].reshape(3, 5, 1, 7)) }},
		{"CopyFrom/view", in(x, normal(7)), func(t []tensor) tensor {
			y := t[0].Clone()
			earlier := y.Slice(1, 0, 3)
			y.Select(1, 2).CopyFrom(t[1])
			return earlier
		}, func(a []array) array {
			return concat(1, a[0].take(1, 2, from(0, 1)), a[1].reshape(1, 1, 7).take(0, 3, from(0, 0)))
		}},
		{"Gather", in(x, ints(5, 3, 9, 6)), func(t []tensor) tensor { return ops.Gather(t[0], 1, t[1]) }, func(a []array) array {
			return build(func(i []int) float64 { return a[0].at(i[0], int(a[1].at(i...)), i[2]) }, 3, 9, 6)
		}},
		{"IndexSelect", in(x, ints(7, 11)), func(t []tensor) tensor { return ops.IndexSelect(t[0], -1, t[1]) },
			func(a []array) array { return a[0].take(2, 11, func(i int) int { return int(a[1].data[i]) }) }},
		{"Embedding", in(normal(13, 24), ints(13, 4, 9)), func(t []tensor) tensor { return ops.Embedding(t[0], t[1]) }, func(a []array) array {
			return a[0].take(0, 36, func(i int) int { return int(a[1].data[i]) }).reshape(4, 9, 24)
		}},
		{"TimestepEmbedding", in(ints(1000, 5)), func(t []tensor) tensor { return ops.TimestepEmbedding(t[0], 9, 10000) }, func(a []array) array {
			return build(func(i []int) float64 {
				angle := a[0].at(i[0]) * float64(float32(math.Exp(-math.Log(10000)*float64(i[1]%4)/4)))
				return [...]float64{math.Cos(angle), math.Sin(angle), 0}[i[1]/4]
			}, 5, 9)
		}},
	}
}

func productRows() (rows []row) {
	op := func(t []tensor) tensor { return ops.MatMul(t[0], t[1]) }
	for _, shapes := range [][2][]int{
		{{1, 1}, {1, 1}}, {{5, 7}, {7, 3}}, {{1, 33}, {33, 17}}, {{19, 1}, {1, 5}}, {{72, 40}, {40, 136}}, {{131, 67}, {67, 9}}, {{3, 600}, {600, 8}},
		{{3, 5, 7}, {7, 4}}, {{5, 7}, {3, 7, 4}}, {{3, 16, 8}, {3, 8, 24}}, {{2, 1, 5, 7}, {3, 7, 1}},
	} {
		rows = append(rows, row{fmt.Sprint("MatMul", shapes), in(normal(shapes[0]...), normal(shapes[1]...)), op,
			func(a []array) array { return matMul(a[0], a[1]) }})
	}
	return append(rows,
		row{"MatMul/vectors", in(positive(9), positive(9)), op, func(a []array) array { return array{nil, []float64{dot(a[0].data, a[1].data)}} }},
		row{"MatMul/row", in(normal(7), normal(3, 7, 4)), op, func(a []array) array { return matMul(a[0].reshape(1, 7), a[1]).reshape(3, 4) }},
		row{"Linear", in(normal(3, 5, 7), normal(11, 7), normal(11)), func(t []tensor) tensor { return ops.Linear(t[0], t[1], t[2]) },
			func(a []array) array { return linear(a[0], a[1], a[2]) }},
		row{"LinearAdd", in(normal(2, 9, 32), normal(32, 32), normal(32)), func(t []tensor) tensor { return ops.LinearAdd(t[0], t[1], t[2], t[0]) },
			func(a []array) array { return zip(linear(a[0], a[1], a[2]), a[0], plus) }},
	)
}

func convRows() (rows []row) {
	for _, c := range []struct {
		x, w                              []int
		stride, padding, dilation, groups int
	}{
		{[]int{2, 3, 7, 9}, []int{8, 3, 3, 3}, 1, 1, 1, 1},
		{[]int{2, 16, 6, 5}, []int{3, 16, 3, 3}, 1, 1, 1, 1},
		{[]int{2, 1, 8, 8}, []int{5, 1, 5, 3}, 1, 0, 1, 1},
		{[]int{1, 32, 6, 6}, []int{40, 32, 3, 3}, 1, 1, 1, 1},
		{[]int{3, 24, 5, 4}, []int{16, 24, 1, 1}, 1, 0, 1, 1},
		{[]int{2, 5, 9, 8}, []int{7, 5, 1, 1}, 2, 1, 1, 1},
		{[]int{2, 8, 11, 10}, []int{8, 8, 3, 3}, 2, 1, 1, 1},
		{[]int{2, 6, 12, 11}, []int{9, 2, 2, 3}, 3, 2, 2, 3},
		{[]int{2, 8, 7, 7}, []int{16, 1, 3, 3}, 1, 2, 2, 8},
		{[]int{1, 2, 1, 1}, []int{1, 2, 3, 3}, 1, 1, 1, 1},
	} {
		rows = append(rows, row{fmt.Sprint("Conv2D", c), in(normal(c.x...), normal(c.w...), normal(c.w[0])), func(t []tensor) tensor {
			return ops.Conv2D(t[0], t[1], t[2], ops.ConvOptions{Stride: c.stride, Padding: c.padding, Dilation: c.dilation, Groups: c.groups})
		}, func(a []array) array {
			return conv(a[0], a[1], a[2], square(c.stride, c.padding, c.dilation, c.groups))
		}})
	}
	for _, size := range []int{1, 3} {
		rows = append(rows, row{fmt.Sprint("Conv2DAdd/", size), in(normal(2, 8, 5, 6), normal(16, 8, size, size), normal(16), normal(2, 16, 5, 6)),
			func(t []tensor) tensor {
				return ops.Conv2DAdd(t[0], t[1], t[2], t[3], ops.ConvOptions{Padding: size / 2})
			},
			func(a []array) array { return zip(conv(a[0], a[1], a[2], square(1, size/2, 1, 1)), a[3], plus) }})
	}
	return append(rows,
		row{"Conv2D/one image", in(normal(3, 6, 6), normal(4, 3, 3, 3)), func(t []tensor) tensor { return ops.Conv2D(t[0], t[1], nil, ops.ConvOptions{}) },
			func(a []array) array {
				return conv(a[0].reshape(1, 3, 6, 6), a[1], array{}, square(1, 0, 1, 1)).reshape(4, 4, 4)
			}},
		row{"Conv1D", in(normal(2, 6, 17), normal(4, 3, 3), normal(4)), func(t []tensor) tensor {
			return ops.Conv1D(t[0], t[1], t[2], ops.ConvOptions{Stride: 2, Padding: 2, Dilation: 2, Groups: 2})
		}, func(a []array) array {
			return conv(a[0].reshape(2, 6, 1, 17), a[1].reshape(4, 3, 1, 3), a[2], window{[2]int{1, 2}, [2]int{0, 2}, [2]int{1, 2}, 2}).reshape(2, 4, 9)
		}},
		row{"ConvTranspose2D", in(normal(2, 8, 4, 5), normal(8, 8, 4, 4), normal(8)), func(t []tensor) tensor {
			return ops.ConvTranspose2D(t[0], t[1], t[2], ops.ConvTransposeOptions{Stride: 2, Padding: 1})
		}, func(a []array) array { return convTranspose(a[0], a[1], a[2], square(2, 1, 1, 1), 8, 10) }},
		row{"ConvTranspose2D/groups", in(normal(2, 6, 4, 3), normal(6, 2, 3, 2), normal(4)), func(t []tensor) tensor {
			return ops.ConvTranspose2D(t[0], t[1], t[2], ops.ConvTransposeOptions{Stride: 3, Padding: 1, OutputPadding: 2, Dilation: 2, Groups: 2})
		}, func(a []array) array { return convTranspose(a[0], a[1], a[2], square(3, 1, 2, 2), 14, 9) }},
	)
}

func attentionRows() (rows []row) {
	add := func(name string, q, k, v input, o ops.AttentionOptions, visible func(i, j int) bool) {
		rows = append(rows, row{"Attention/" + name, in(q, k, v), func(t []tensor) tensor { return ops.Attention(t[0], t[1], t[2], o) },
			func(a []array) array { return attention(a[0], a[1], a[2], array{}, o.Scale, visible) }})
	}
	x := normal(2, 3, 9, 5)
	add("plain", x, x, x, ops.AttentionOptions{}, everyKey)
	add("long", normal(1, 2, 70, 32), normal(1, 2, 70, 32), normal(1, 2, 70, 32), ops.AttentionOptions{}, everyKey)
	add("causal", normal(1, 1, 131, 64), normal(1, 1, 131, 64), normal(1, 1, 131, 64), ops.AttentionOptions{Causal: true}, causal(0))
	add("cross", x, normal(2, 3, 21, 5), normal(2, 3, 21, 11), ops.AttentionOptions{Scale: 0.3}, everyKey)
	add("causal cross", x, normal(2, 1, 4, 5), normal(2, 1, 4, 5), ops.AttentionOptions{Causal: true}, causal(0))
	add("decode", normal(2, 2, 1, 16), normal(2, 2, 37, 16), normal(2, 2, 37, 16), ops.AttentionOptions{Causal: true, Offset: 30}, causal(30))
	add("rows with no key", x, x, x, ops.AttentionOptions{Causal: true, Offset: -2}, causal(-2))
	add("wide", normal(1, 1, 7, 200), normal(1, 1, 7, 200), normal(1, 1, 7, 136), ops.AttentionOptions{}, everyKey)
	masked := func(t []tensor) tensor {
		return ops.Attention(t[0], t[1], t[2], ops.AttentionOptions{Causal: true, Mask: t[3]})
	}
	added := func(a []array) array { return attention(a[0], a[1], a[2], a[3], 0, causal(0)) }
	return append(rows,
		row{"Attention/mask", in(x, x, x, normal(3, 9, 9).fixed()), masked, added},
		row{"Attention/learned mask", in(x, x, x, normal(3, 9, 9)), masked, added},
		row{"Attention/bool mask", in(x, x, x, ints(2, 2, 1, 9, 9).as(ops.Bool)), masked,
			func(a []array) array { return attention(a[0], a[1], a[2], each(a[3], math.Log), 0, causal(0)) }},
		row{"Attention/no batch", in(normal(9, 5), normal(6, 5), normal(6, 3)), func(t []tensor) tensor { return ops.Attention(t[0], t[1], t[2], ops.AttentionOptions{}) },
			func(a []array) array {
				return attention(a[0].reshape(1, 1, 9, 5), a[1].reshape(1, 1, 6, 5), a[2].reshape(1, 1, 6, 3), array{}, 0, everyKey).reshape(9, 3)
			}},
		row{"SelfAttention", in(normal(2, 19, 192)), func(t []tensor) tensor { return ops.SelfAttention(t[0], 2, ops.AttentionOptions{Causal: true}) },
			func(a []array) array {
				part := func(i int) array {
					return a[0].take(2, 64, func(j int) int { return 64*i + j }).reshape(2, 19, 2, 32).permute(0, 2, 1, 3)
				}
				return attention(part(0), part(1), part(2), array{}, 0, causal(0)).permute(0, 2, 1, 3).reshape(2, 19, 64)
			}},
	)
}

func normRows() (rows []row) {
	for _, c := range []struct {
		shape  []int
		groups int
	}{{[]int{3, 6, 5, 7}, 3}, {[]int{2, 64, 8, 8}, 32}, {[]int{2, 192, 3, 3}, 32}, {[]int{1, 16, 37, 35}, 1}, {[]int{4, 10}, 2}} {
		x, n, channels := normal(c.shape...), c.shape[0], c.shape[1]
		rows = append(rows,
			row{fmt.Sprint("GroupNorm", c), in(x, normal(channels), normal(channels)),
				func(t []tensor) tensor { return ops.GroupNorm(t[0], t[1], t[2], c.groups, eps).Add(t[0]) },
				func(a []array) array { return zip(perChannel(groupNorm(a[0], c.groups), a[1], a[2]), a[0], plus) }},
			row{fmt.Sprint("GroupNormSiLU", c), in(x, normal(n, channels), normal(channels), normal(channels)),
				func(t []tensor) tensor { return ops.GroupNormSiLU(t[0], t[1], t[2], t[3], c.groups, eps) },
				func(a []array) array {
					shifted := build(func(i []int) float64 { return a[0].at(i...) + a[1].at(i[0], i[1]) }, c.shape...)
					return each(perChannel(groupNorm(shifted, c.groups), a[2], a[3]), silu)
				}})
	}
	for _, shape := range [][]int{{2, 3, 17}, {2, 8, 5, 6}, {2, 5, 3, 4, 3}} {
		rows = append(rows, row{fmt.Sprint("InstanceNorm", shape), in(normal(shape...), normal(shape[1]), normal(shape[1])),
			func(t []tensor) tensor { return ops.InstanceNorm(t[0], t[1], t[2], eps) },
			func(a []array) array { return perChannel(groupNorm(a[0], shape[1]), a[1], a[2]) }})
	}
	for _, shape := range [][]int{{3, 5, 7}, {9, 768}, {2, 5003}} {
		x, p := normal(shape...), normal(shape[len(shape)-1])
		rows = append(rows,
			row{fmt.Sprint("LayerNorm", shape), in(x, p, p), func(t []tensor) tensor { return ops.LayerNorm(t[0], t[1], t[2], eps).Add(t[0]) },
				func(a []array) array { return zip(layerNorm(a[0], a[1], a[2]), a[0], plus) }},
			row{fmt.Sprint("AddLayerNorm", shape), in(x, x, p, p),
				func(t []tensor) tensor { return tensor.Mul(ops.AddLayerNorm(t[0], t[1], t[2], t[3], eps)) },
				func(a []array) array { s := zip(a[0], a[1], plus); return zip(s, layerNorm(s, a[2], a[3]), times) }},
			row{fmt.Sprint("RMSNorm", shape), in(x, p), func(t []tensor) tensor { return ops.RMSNorm(t[0], t[1], eps) }, func(a []array) array {
				rms := foldKeeping(a[0], func(v []float64) float64 { return math.Sqrt(dot(v, v)/float64(len(v)) + eps) }, len(shape)-1)
				return zip(zip(a[0], rms, over), a[1], times)
			}})
	}
	images, p := normal(3, 6, 5, 4), normal(6)
	return append(rows,
		row{"GroupNorm/no parameters", in(images), func(t []tensor) tensor { return ops.GroupNorm(t[0], nil, nil, 2, eps) },
			func(a []array) array { return groupNorm(a[0], 2) }},
		row{"LayerNorm/two axes", in(images, normal(5, 4)), func(t []tensor) tensor { return ops.LayerNorm(t[0], t[1], nil, eps) },
			func(a []array) array { return zip(standardize(a[0], 2, 3), a[1], times) }},
		row{"BatchNorm", in(images, p, p), func(t []tensor) tensor { return ops.BatchNorm(t[0], t[1], t[2], nil, nil, 0.1, eps) },
			func(a []array) array { return perChannel(standardize(a[0], 0, 2, 3), a[1], a[2]) }},
		row{"BatchNorm/eval", in(images, p, p, p.fixed(), positive(6).fixed()), func(t []tensor) (y tensor) {
			ops.Eval(func() { y = ops.BatchNorm(t[0], t[1], t[2], t[3], t[4], 0.1, eps) })
			return y
		}, func(a []array) array {
			spread := each(a[4], func(v float64) float64 { return math.Sqrt(v + eps) })
			return perChannel(zip(zip(a[0], a[3].reshape(6, 1, 1), minus), spread.reshape(6, 1, 1), over), a[1], a[2])
		}},
	)
}

func imageRows() (rows []row) {
	for _, x := range []input{distinct(2, 3, 7, 9), distinct(2, 16, 6, 8)} {
		add := func(name string, op func(tensor) tensor, want func(array) array) {
			rows = append(rows, row{fmt.Sprint(name, x.shape), in(x), func(t []tensor) tensor { return op(t[0]) }, func(a []array) array { return want(a[0]) }})
		}
		overlapping, none := ops.PoolOptions{Stride: 2, Padding: 1}, math.Inf(-1)
		add("AvgPool2D", func(t tensor) tensor { return ops.AvgPool2D(t, 2) }, func(a array) array { return pool(a, 2, square(2, 0, 1, 1), 0, mean) })
		add("AvgPool2D/overlapping", func(t tensor) tensor { return ops.AvgPool2D(t, 3, overlapping) },
			func(a array) array { return pool(a, 3, square(2, 1, 1, 1), 0, mean) })
		add("MaxPool2D", func(t tensor) tensor { return ops.MaxPool2D(t, 2) }, func(a array) array { return pool(a, 2, square(2, 0, 1, 1), none, largest) })
		add("MaxPool2D/overlapping", func(t tensor) tensor { return ops.MaxPool2D(t, 3, overlapping) },
			func(a array) array { return pool(a, 3, square(2, 1, 1, 1), none, largest) })
		add("Upsample", func(t tensor) tensor { return ops.Upsample(t, 2) }, func(a array) array { return nearest(a, 2*a.shape[2], 2*a.shape[3]) })
		add("ResizeNearest", func(t tensor) tensor { return ops.ResizeNearest(t, 4, 19) }, func(a array) array { return nearest(a, 4, 19) })
		add("ResizeBilinear", func(t tensor) tensor { return ops.ResizeBilinear(t, 17, 5) }, func(a array) array { return blend(blend(a, 2, 17), 3, 5) })
	}
	return rows
}

func lossRows() []row {
	ignoring := ints(11, 15)
	ignoring.draw = func(d drawing) float64 { return [...]float64{float64(d.IntN(11)), -100, 3}[d.position%3] }
	return []row{
		{"MSE", in(normal(2, 3, 5, 7), normal(2, 3, 5, 7)), func(t []tensor) tensor { return ops.MSE(t[0], t[1]) },
			func(a []array) array { d := zip(a[0], a[1], minus); return fold(zip(d, d, times), mean) }},
		{"CrossEntropy", in(normal(3, 5, 11), ints(11, 3, 5)), func(t []tensor) tensor { return ops.CrossEntropy(t[0], t[1]) },
			func(a []array) array { return fold(crossEntropy(a[0].reshape(15, 11), a[1], 11), mean) }},
		{"CrossEntropy/ignored", in(normal(15, 11), ignoring), func(t []tensor) tensor { return ops.CrossEntropy(t[0], t[1]) }, func(a []array) array {
			counted := sum(each(a[1], func(target float64) float64 { return truth(target >= 0) }).data)
			return fold(crossEntropy(a[0], a[1], 11), func(v []float64) float64 { return sum(v) / counted })
		}},
		{"CrossEntropy/padded", in(normal(4, 2112), ints(2057, 4)), func(t []tensor) tensor {
			return ops.CrossEntropy(t[0], t[1], ops.CrossEntropyOptions{Classes: 2057, PerTarget: true})
		}, func(a []array) array { return crossEntropy(a[0], a[1], 2057) }},
	}
}
