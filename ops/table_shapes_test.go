package ops_test

import (
	"fmt"
	"math"

	"kiln/ops"
)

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
