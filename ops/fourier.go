package ops

import (
	"gonum.org/v1/gonum/dsp/fourier"

	"kiln/internal/interrupt"
)

// FFTMagnitude returns the size of each coefficient of x's discrete Fourier transform along the
// given axes, or with none given along the last. The result has x's shape, with frequency 0 first,
// as torch.fft.fftn(x, dim=axes).abs(). It runs on the host, in float64, and has a gradient.
func FFTMagnitude(x *Tensor, axes ...int) *Tensor {
	c := begin("FFTMagnitude", x)
	defer c.end()
	if len(axes) == 0 {
		axes = []int{-1}
	}
	along, reals := c.axisSet(axes, x.rank()), c.inner(x).To(Float32)
	return c.result(fourierTransform(Stack(0, reals, ZerosLike(reals)), along, false).Norm(0))
}

// fourierTransform takes and gives real parts and imaginary ones along a first axis of size 2. along
// marks the other axes to transform. The adjoint is the inverse without its division by their size.
func fourierTransform(z *Tensor, along []bool, adjoint bool) *Tensor {
	c := begin("FFTMagnitude", z)
	defer c.end()
	parts := c.plain(z).Floats()
	values := make([]complex128, len(parts)/2)
	for i := range values {
		values[i] = complex(float64(parts[i]), float64(parts[len(values)+i]))
	}
	for axis, chosen := range along {
		if chosen && len(values) > 0 {
			transformLines(values, z.shape[axis+1], product(z.shape[axis+2:]), adjoint)
		}
	}
	for i, v := range values {
		parts[i], parts[len(values)+i] = float32(real(v)), float32(imag(v))
	}
	c.grad(z, func(g *Tensor) *Tensor { return fourierTransform(g, along, !adjoint) })
	return c.result(c.upload(Float32, z.shape, bytesOf(parts)))
}

// transformLines transforms, in place, the axis of a row-major array that has this size and stride.
func transformLines(values []complex128, size, stride int, adjoint bool) {
	plan, line := fourier.NewCmplxFFT(size), make([]complex128, size)
	transform := plan.Coefficients
	if adjoint {
		transform = plan.Sequence
	}
	for n := range len(values) / size {
		interrupt.Poll()
		start := n/stride*size*stride + n%stride
		for i := range line {
			line[i] = values[start+i*stride]
		}
		for i, v := range transform(line, line) {
			values[start+i*stride] = v
		}
	}
}
