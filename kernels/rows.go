package kernels

// Indexing kernels take views of one rank with any strides. An index is Int64;
// one outside src's or dst's axis raises an [IndexFault] that carries site.
type Indexing interface {
	// Gather sets dst[..., i, ...] = src[..., index[..., i, ...], ...] along axis.
	// index has dst's shape, and so has src but for that axis. dst and src have
	// one type, any. An embedding is a Gather whose index has a last stride of 0.
	Gather(dst, src, index View, axis, site int)
	// ScatterAdd does dst[..., index[..., i, ...], ...] += src[..., i, ...].
	// index has src's shape, dst is Float32 and src is Float.
	ScatterAdd(dst, src, index View, axis, site int)
}

// Rows kernels take dense row-major matrices (rows, width), and vectors (rows).
type Rows interface {
	// Softmax writes each row's softmax, or its logarithm. dst and src are Float
	// of one type. A row that is all -Inf gives NaN.
	Softmax(dst, src View, log bool)
	// SoftmaxBackward takes y as Softmax wrote it, and dy of the same type.
	SoftmaxBackward(dx, dy, y View, log bool)
	// CrossEntropy writes Loss and LogSumExp.
	CrossEntropy(c CrossEntropy)
	// CrossEntropyBackward writes dLogits, of Logits' type and shape, and zero in
	// the padding and in ignored rows. dLoss is Float32 (rows), with any stride.
	// If c.Loss is present, which only a [Folding] back end is asked for, it does
	// the work of CrossEntropy first.
	CrossEntropyBackward(dLogits, dLoss View, c CrossEntropy)
	// TopK writes each row's k largest values in falling order, and where they
	// were, as Int64; values and indices are (rows, k). NaN is largest, and among
	// equals the first comes first. src and values are Float32. k may be the width.
	TopK(values, indices, src View)
	// CumSum writes each row's running sum, which for values that are not
	// negative never falls and does not move at a zero. Both are Float32.
	CumSum(dst, src View)
	// Search sets dst[r, j], an Int64, to the count of sorted[r] that is at most
	// values[r, j]. Both inputs are Float32.
	Search(dst, sorted, values View)
}

// CrossEntropy is Loss[r] = LogSumExp[r] - Logits[r, Targets[r]], over the first
// Classes columns. A target equal to Ignore has loss 0; any other outside
// [0, Classes) also raises an [IndexFault].
type CrossEntropy struct {
	Loss, LogSumExp View // Float32 (rows)
	Logits          View // Float (rows, width)
	Targets         View // Int64 (rows)
	Classes         int
	Ignore          int64
	Site            int
}
