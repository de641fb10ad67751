package ops_test

import (
	"fmt"
	"math"
	"slices"

	"kiln/ops"
)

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
