package ops_test

import (
	"fmt"
	"math"

	"kiln/ops"
)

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
		row{"Conv1D/one sequence", in(normal(3, 6), normal(4, 3, 2)), func(t []tensor) tensor { return ops.Conv1D(t[0], t[1], nil, ops.ConvOptions{}) },
			func(a []array) array {
				return conv(a[0].reshape(1, 3, 1, 6), a[1].reshape(4, 3, 1, 2), array{}, square(1, 0, 1, 1)).reshape(4, 5)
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
	// grouped takes 6 query heads and 2 key heads, and a mask if there is one.
	grouped := func(name string, offset int, inputs ...input) {
		rows = append(rows, row{"Attention/grouped " + name, in(inputs...), func(t []tensor) tensor {
			return ops.Attention(t[0], t[1], t[2], ops.AttentionOptions{Causal: true, Offset: offset, Mask: append(t, nil)[3]})
		}, func(a []array) array {
			repeat := func(keys array) array { return keys.take(1, 6, func(head int) int { return head / 3 }) }
			return attention(a[0], repeat(a[1]), repeat(a[2]), append(a, array{})[3], 0, causal(offset))
		}})
	}
	grouped("keys", 0, normal(2, 6, 70, 16), normal(2, 2, 70, 16), normal(2, 2, 70, 8))
	grouped("decode", 30, normal(2, 6, 1, 16), normal(1, 2, 37, 16), normal(1, 2, 37, 16), normal(6, 1, 37).fixed())
	grouped("learned mask", 0, normal(2, 6, 5, 3), normal(2, 2, 5, 3), normal(1, 2, 5, 3), normal(6, 5, 5))
	return append(rows,
		row{"AttentionWeights/grouped", in(normal(2, 4, 3, 5), normal(1, 2, 6, 5)),
			func(t []tensor) tensor { return ops.AttentionWeights(t[0], t[1], ops.AttentionOptions{}) },
			func(a []array) array {
				identity := build(func(i []int) float64 { return truth(i[2] == i[3]) }, 1, 1, 6, 6)
				return attention(a[0], a[1].take(1, 4, func(head int) int { return head / 2 }), identity, array{}, 0, everyKey)
			}},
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
