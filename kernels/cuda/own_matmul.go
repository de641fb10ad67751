package cuda

import "kiln/kernels"

func matMulProduct(m kernels.MatMul) product {
	batches, rows, columns, depth := m.C.Shape[0], m.C.Shape[1], m.C.Shape[2], m.A.Shape[2]
	left, right := m.A.Strides, m.B.Strides
	p := product{
		a: windows{data: m.A.Addr, pixels: steps{2: left[1]}, taps: steps{2: left[2]}, size: [2]int32{1, 1}},
		b: weights{data: m.B.Addr, k: steps{2: right[1]}, n: right[2]},
		c: output{
			data: m.C.Addr, add: m.Add.Addr, bias: m.Bias.Addr, batch: m.C.Strides[0], m: steps{2: m.C.Strides[1]}, n: 1,
			dtype: int32(m.C.DType), biasType: int32(m.C.DType), activation: int32(m.Activation),
		},
		batches: batches, m: loops{1, 1, rows}, n: columns, k: loops{1, 1, depth},
		aDown: left[2] != 1, bDown: right[1] != 1, dtype: m.A.DType, tf32: m.TF32,
		direct: rows*columns <= 64, matrices: true,
	}
	if batches > 1 {
		p.a.batch, p.b.batch = left[0], right[0]
	}
	if p.aDown {
		p.a.pixels, p.a.taps = p.a.taps, p.a.pixels
	}
	return p
}
