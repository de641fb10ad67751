package kernels

// Elementwise kernels take views with any strides and any element types.
type Elementwise interface {
	// Map computes one function at every element. See [Map].
	Map(m Map)
	// Reduce folds src along the axes where dst, of the same rank, has size 1.
	// dst is Float when src is; otherwise Int64 for Sum and Prod, and of src's
	// type for Maximum and Minimum. A Float result is multiplied by scale. Sums
	// stay accurate over billions of elements, and are the same on every run.
	Reduce(op ReduceOp, dst, src View, scale float64)
	// ArgReduce writes, as Int64, the first position along axis of src's Maximum
	// or Minimum, or of its first NaN. dst has size 1 on that axis.
	ArgReduce(op ReduceOp, dst, src View, axis int)
	// Random fills dst, which is dense and row-major. See [Random].
	Random(dst View, r Random)
	// Summarize waits and describes src, without a copy of it.
	Summarize(src View) Summary
	// Histogram waits and counts src's finite values in equal bins over
	// [lo, hi], lo < hi. The last bin holds hi; values outside are not counted.
	Histogram(src View, lo, hi float64, bins int) []int
}

// Map is Dst = Op(A, B, C). The operands that Op takes have Dst's shape. Dst may
// be the very same view as an operand.
//
// Operands are converted to float32, or if Integer is set to int64, and the
// result to Dst's type. A Bool reads as 0 or 1, and is written as "not zero".
// A float becomes an Int64 by truncation, saturating, with NaN as 0.
type Map struct {
	Op           MapOp
	Dst, A, B, C View
	Alpha, Beta  float64
	Integer      bool
}

// MapOp is a function of a, b and c, and of the scalars α and β.
type MapOp uint8

// Functions of floats and of integers. Max, Min, Clamp and ReLU keep NaN.
const (
	Fill     MapOp = iota // α
	Copy                  // a
	Affine                // α·a + β
	Abs                   // |a|
	Sign                  // -1, 0 or 1; 0 for NaN
	Clamp                 // min(max(a, α), β); the bounds may be infinite
	Not                   // a == 0
	Axpby                 // α·a + β·b
	Mul                   // a·b
	Max                   // max(a, b)
	Min                   // min(a, b)
	Equal                 // a == b
	NotEqual              // a != b
	Less                  // a < b
	LessEq                // a <= b
	And                   // a != 0 && b != 0
	Or                    // a != 0 || b != 0
	MulAdd                // a·b + c
	Where                 // a != 0 ? b : c
)

// Functions of floats only.
const (
	Exp       MapOp = iota + Where + 1
	Expm1           // exp(a) - 1
	Log             // natural
	Log1p           // log(1 + a)
	Sqrt            // √a
	Rsqrt           // 1/√a
	Sin             // accurate at large angles too
	Cos             // likewise
	Tanh            // tanh(a)
	Sigmoid         // 1/(1 + exp(-a))
	Erf             // the error function
	Floor           // towards -∞
	Ceil            // towards +∞
	Round           // ties to even
	IsNaN           // a != a
	IsFinite        // neither NaN nor infinite
	PowScalar       // a^α, as C's pow
	ReLU            // max(a, 0)
	SiLU            // a·sigmoid(a)
	GELU            // a·Φ(a)
	GELUTanh        // the tanh approximation
	Div             // a/b
	Pow             // a^b

	// In gradients, a is the gradient of the result.

	ReLUGrad     // b <= 0 ? 0 : a
	SiLUGrad     // a·SiLU'(b)
	GELUGrad     // a·GELU'(b)
	GELUTanhGrad // a·GELUTanh'(b)
	TanhGrad     // a·(1 - b²), where b is the result
	SigmoidGrad  // a·b·(1 - b), where b is the result
)

// ReduceOp is a way to fold values. Maximum and Minimum keep NaN.
type ReduceOp uint8

// The reductions. SumSquares takes only Float.
const (
	Sum ReduceOp = iota
	SumSquares
	Prod
	Maximum
	Minimum
)

// Random describes a draw. Element i comes from word i%4 of the Philox4x32-10
// block whose key is Seed (low word first) and whose counter is the 64-bit
// Counter + i/4 in its first two words. With u(w) = (w>>8)/2²⁴, in float32:
//
//	Uniform    Lo + (Hi-Lo)·u(w)
//	Normal     Lo + Hi·z. Words (0, 1) and (2, 3) each give r·cos θ and r·sin θ,
//	           with r = √(-2·log(1 - u(first))) and θ = 2π·u(second)
//	Integers   Lo + (w·(Hi-Lo))>>32, in 64 bits, as Int64; Hi-Lo is at most 2³²
//	Bernoulli  Hi if u(w) < Lo, else 0
type Random struct {
	Kind          Distribution
	Seed, Counter uint64
	Lo, Hi        float64
}

// Distribution is the kind of a [Random] draw.
type Distribution uint8

// The distributions.
const (
	Uniform Distribution = iota
	Normal
	Integers
	Bernoulli
)

// A Summary describes the finite values of a view, and counts the rest. With no
// finite value the statistics are NaN. Variance is centred and divides by n.
type Summary struct {
	Min, Max, Mean, Variance float64
	NaNs, Infs               int
}
