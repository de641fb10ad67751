package cuda

import "kiln/kernels"

// vendor is the state of cuBLASLt and cuDNN. Its zero value is ready.
type vendor struct{}

// MatMul multiplies matrices.
func (b *Backend) MatMul(kernels.MatMul) { panic("cuda: MatMul is not written") }

// Conv convolves images.
func (b *Backend) Conv(_, _, _, _, _ kernels.View, _ kernels.Conv) {
	panic("cuda: Conv is not written")
}

// ConvBackwardData is the gradient of Conv's images.
func (b *Backend) ConvBackwardData(_, _, _ kernels.View, _ kernels.Conv) {
	panic("cuda: Conv is not written")
}

// ConvBackwardFilter is the gradient of Conv's filters.
func (b *Backend) ConvBackwardFilter(_, _, _ kernels.View, _ kernels.Conv) {
	panic("cuda: Conv is not written")
}

// Attention attends.
func (b *Backend) Attention(kernels.Attention) { panic("cuda: Attention is not written") }

// AttentionBackward is the gradient of Attention.
func (b *Backend) AttentionBackward(_, _, _, _ kernels.View, _ kernels.Attention) {
	panic("cuda: Attention is not written")
}
