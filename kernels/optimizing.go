package kernels

// Optimizing kernels work on many tensors in one launch.
type Optimizing interface {
	// Update applies a rule to every slot. It does nothing at all while an
	// [IndexFault] raised by earlier work has not been taken.
	Update(u Update, slots []Slot)
	// Norms writes scale times each span's Euclidean length to dst, a Float32 vector.
	// The squares neither overflow nor underflow on the way.
	Norms(dst Addr, spans []Span, scale float64)
}

// A Span is Len neighbouring Float elements.
type Span struct {
	Addr  Addr
	DType DType
	Len   int
}

// A Slot is one tensor with what its update needs, all of one length and order.
type Slot struct {
	// Param is Float32, except under Rescale, and Grad is Float.
	Param, Grad Span
	// M and V are Float32 state. Step is one Int64: the updates made so far.
	M, V, Step Addr
	// Shadow, if not 0, receives the new Param as BFloat16.
	Shadow Addr
}

// Rule is a way to update p, the parameter, from g.
type Rule uint8

// The rules. AdamW and SGD are PyTorch's.
const (
	// AdamW uses M, V and Step, to which it adds 1 first.
	AdamW Rule = iota
	// SGD has g += WeightDecay·p; with M, m = Beta1·m + g and g becomes m, or
	// with Nesterov g + Beta1·m; then p -= Rate·g.
	SGD
	// Lerp is p += Rate·(g - p), and exactly g when Rate is 1.
	Lerp
	// Rescale multiplies p by the Float32 at Factor, and has no Grad.
	Rescale
)

// Update is a rule with its settings.
type Update struct {
	Rule                                 Rule
	Rate, Beta1, Beta2, Eps, WeightDecay float64
	Nesterov                             bool
	Factor                               Addr
}
