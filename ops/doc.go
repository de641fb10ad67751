// Package ops holds tensors, the operations on them, and their gradients.
//
// A [Tensor] lives on one device for the whole process: the GPU where there is
// one, or what KILN_DEVICE names. Operations are recorded, and run fused in
// batches, so they return before the work is done and only reading a value waits.
// Shapes, broadcasting and defaults follow PyTorch. Negative axes count from the end,
// and a nil weight or bias means none.
//
//	w := ops.Randn(3, 2).RequireGrad()
//	loss := ops.MSE(ops.MatMul(x, w), y)
//	loss.Backward()
//	fmt.Println(w.Grad())
//
// Nothing has to be freed. A misused operation panics with an [*Error] and
// changes nothing. Operations may be called from several goroutines. [Modes] says
// which settings those share.
//
// [Capture] marks where a repeated step ends, [CustomGrad] and [CompileCUDA] add
// operations, and [Watch] reports each one that runs.
package ops
