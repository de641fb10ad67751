package ops_test

import (
	"fmt"
	"math"

	"kiln/ops"
)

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
