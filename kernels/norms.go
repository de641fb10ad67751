package kernels

// Norms kernels keep StatsWidth float32 values for each normalized set: its
// mean, what rounding the mean lost (so that centring is (x-mean)-lost),
// 1/√(variance+eps), and the variance, which divides by n. They agree with
// float64 even where the mean is 10,000 times the spread, or a set has tens of
// millions of elements.
//
// Activations and their gradients are dense and share one Float type. Weight,
// Bias, Shift and their gradients are dense Float32, and each is optional.
type Norms interface {
	// GroupNorm writes y and Stats.
	GroupNorm(y View, n GroupNorm)
	GroupNormBackward(g NormGrads, n GroupNorm)
	// RowNorm writes y and Stats. If residual is given it writes X + residual to
	// sum, and normalizes that as it was stored.
	RowNorm(y, sum, residual View, n RowNorm)
	// RowNormBackward takes as X what was normalized.
	RowNormBackward(g NormGrads, n RowNorm)
}

// StatsWidth is the number of statistics kept for each normalized set.
const StatsWidth = 4

// GroupNorm is act(normalize(X + Shift)·Weight + Bias), over all S positions of
// each group of C/Groups neighbouring channels. Instance and batch norms are
// the case Groups = C.
type GroupNorm struct {
	X            View // (N, S, C)
	Shift        View // (N, C)
	Weight, Bias View // (C)
	Stats        View // (N, Groups, StatsWidth)
	Groups       int
	Eps          float64
	SiLU         bool
}

// RowNorm is normalize(X)·Weight + Bias along each row. With RMS the mean is
// taken as 0.
type RowNorm struct {
	X            View // (rows, C)
	Weight, Bias View // (C)
	Stats        View // (rows, StatsWidth)
	Eps          float64
	RMS          bool
}

// NormGrads holds the gradients of a norm.
type NormGrads struct {
	DY View
	// DX receives the input's gradient plus Add, which is optional.
	DX, Add View
	// DShift, which leaves Add out, is only for a GroupNorm with a Shift.
	DWeight, DBias, DShift View
}
