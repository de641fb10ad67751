package kernels

// Imaging kernels take images of one Float type, and follow PyTorch.
type Imaging interface {
	Pool(y, x View, p Pool)
	// PoolBackward is given x only for max pooling, where a window's gradient
	// goes to its first maximum in row-major order, or to a NaN.
	PoolBackward(dx, dy, x View, p Pool)
	// Resize scales x to y's height and width. Without bilinear, position i reads
	// i·(in/out), computed in float32 and rounded down. With it, pixel centres align (align_corners=False).
	Resize(y, x View, bilinear bool)
	ResizeBackward(dx, dy View, bilinear bool)
}

// Pool is a window's maximum, which keeps NaN, or its mean, in which padding
// counts as zeros. Pairs are (height, width).
type Pool struct {
	Size, Stride, Padding [2]int
	Max                   bool
}
