package ops

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/lapack/lapack64"
	"gonum.org/v1/gonum/mat"

	"kiln/internal/interrupt"
)

// The ops of this file copy their matrices to the host, and work on them there in float64.
// Their results are float32, and their gradients are made of ops, in FP32 whatever the precision.

// beginLinear begins such an op.
func beginLinear(op string, inputs ...*Tensor) *call {
	c := begin(op, inputs...)
	c.modes.Precision = FP32
	return c
}

// hostMatrices copies out the matrices of t's last two axes.
func (c *call) hostMatrices(t *Tensor) (all []*mat.Dense) {
	rows, columns := c.matrixSizes(t)
	if rows == 0 || columns == 0 {
		c.failf("needs matrices that are not empty, got shape %v", t.shape)
	}
	for values := range slices.Chunk(c.plain(t).Floats(), rows*columns) {
		data := make([]float64, len(values))
		for i, v := range values {
			if data[i] = float64(v); v-v != 0 {
				c.failf("needs finite values, got %v in matrix %d", v, len(all))
			}
		}
		all = append(all, mat.NewDense(rows, columns, data))
	}
	return all
}

func (c *call) squareSize(t *Tensor) int {
	if rows, columns := c.matrixSizes(t); rows != columns {
		c.failf("needs square matrices, got shape %v", t.shape)
	}
	return t.Dim(-1)
}

// A factoring is the shapes of the matrices that an op makes of each of its input's. They travel
// as one tensor (..., all their elements), so that the op has one result and one gradient.
type factoring [][2]int

// compute returns a temporary with the factors of each of a's matrices.
func (f factoring) compute(c *call, a *Tensor, factors func(i int, m *mat.Dense) []mat.Matrix) *Tensor {
	var values []float32
	for i, m := range c.hostMatrices(a) {
		interrupt.Poll()
		for _, factor := range factors(i, m) {
			for _, v := range mat.DenseCopyOf(factor).RawMatrix().Data {
				values = append(values, float32(v))
			}
		}
	}
	size := 0
	for _, shape := range f {
		size += shape[0] * shape[1]
	}
	return c.upload(Float32, append(slices.Clone(a.shape[:a.rank()-2]), size), bytesOf(values))
}

// split returns views of the factors in packed, or of their gradients.
func (f factoring) split(packed *Tensor) (factors []*Tensor) {
	start := 0
	for _, shape := range f {
		end := start + shape[0]*shape[1]
		factors, start = append(factors, packed.Slice(-1, start, end).Reshape(slices.Concat(packed.shape[:packed.rank()-1], shape[:])...)), end
	}
	return factors
}

// apply is an op that factors a. gradient returns a's, given the factors and theirs.
func (f factoring) apply(a *Tensor, factors func(c *call, m *mat.Dense) []mat.Matrix, gradient func(y, g []*Tensor) *Tensor) []*Tensor {
	// The call needs no name, since a is a temporary of the public op, whose name errors then use.
	c := beginLinear("", a)
	defer c.end()
	packed := f.compute(c, a, func(_ int, m *mat.Dense) []mat.Matrix { return factors(c, m) })
	if c.needs(a) {
		kept := c.save(packed)
		c.grad(a, func(g *Tensor) *Tensor { return gradient(f.split(kept), f.split(g.To(Float32))) })
	}
	return f.split(c.result(packed))
}

// quotient is a/b, and 0 wherever a is. A factor that the loss does not use then adds
// nothing to a gradient, even where its own is undefined.
func quotient(a, b *Tensor) *Tensor { return a.Div(b.Add(a.Or(b).Not())) }

func symmetricPart(a *Tensor) *Tensor { return a.Add(a.T()).Scale(0.5) }

// onDiagonal turns rows (..., 1, N) into diagonal matrices.
func onDiagonal(row *Tensor) *Tensor {
	return row.Expand(with(row.shape, row.rank()-2, row.Dim(-1))...).Tril(0).Triu(0)
}

// makeLargestPositive flips each column of v whose largest element is negative, and the same
// column of the others. That fixes the signs, which a decomposition leaves open.
func makeLargestPositive(v *mat.Dense, others ...*mat.Dense) {
	_, columns := v.Dims()
	for j := range columns {
		if column := mat.Col(nil, j, v); -slices.Min(column) > slices.Max(column) {
			for _, m := range append(others, v) {
				view := m.ColView(j).(*mat.VecDense)
				view.ScaleVec(-1, view)
			}
		}
	}
}

// SVD factors matrices a (..., M, N) as u·diag(s)·vt, with K = min(M, N): u is (..., M, K), s is
// (..., K) in falling order, and vt is (..., K, N). The largest element of each row of vt is
// positive. It runs on the host, in float64. s always has a gradient; u and vt have one where
// the singular values differ and are not zero.
func SVD(a *Tensor) (u, s, vt *Tensor) {
	c := beginLinear("SVD", a)
	defer c.end()
	m, n := c.matrixSizes(a)
	k := min(m, n)
	y := factoring{{m, k}, {1, k}, {k, n}}.apply(c.inner(a), func(c *call, a *mat.Dense) []mat.Matrix {
		var svd mat.SVD
		var u, v mat.Dense
		if !svd.Factorize(a, mat.SVDThin) {
			c.failf("did not converge")
		}
		svd.UTo(&u)
		svd.VTo(&v)
		makeLargestPositive(&v, &u)
		return []mat.Matrix{&u, mat.NewVecDense(k, svd.Values(nil)), v.T()}
	}, svdGradient)
	u, s, vt = y[0].Clone(), y[1].Squeeze(-2).Clone(), y[2].Clone()
	c.results(u, s, vt)
	return u, s, vt
}

// svdGradient is from Townsend, "Differentiating the Singular Value Decomposition" (2016).
func svdGradient(y, g []*Tensor) *Tensor {
	u, s, vt := y[0], y[1], y[2]
	alongU, alongV := MatMul(u.T(), g[0]), MatMul(vt, g[2].T())
	turn := alongU.Sub(alongU.T()).Mul(s).Add(s.T().Mul(alongV.Sub(alongV.T())))
	gradient := MatMul(MatMul(u, quotient(turn, s.Sub(s.T()).Mul(s.Add(s.T()))).Add(onDiagonal(g[1]))), vt)
	switch m, n := u.Dim(-2), vt.Dim(-1); {
	case m > n:
		return gradient.Add(MatMul(quotient(g[0].Sub(MatMul(u, alongU)), s), vt))
	case m < n:
		return gradient.Add(MatMul(u, quotient(g[2].Sub(MatMul(alongV.T(), vt)), s.T())))
	}
	return gradient
}

// symmetric returns the mean of m and its transpose, which may differ only by rounding.
func (c *call) symmetric(m *mat.Dense) *mat.SymDense {
	const tolerance = 0.02 // of the largest element: more than bfloat16 loses
	n, _ := m.Dims()
	s, largest := mat.NewSymDense(n, nil), max(mat.Max(m), -mat.Min(m))
	for i := range n {
		for j := range i + 1 {
			if math.Abs(m.At(i, j)-m.At(j, i)) > tolerance*largest {
				c.failf("needs symmetric matrices, but element (%d, %d) is %.4g and its mirror image %.4g", i, j, m.At(i, j), m.At(j, i))
			}
			s.SetSym(i, j, (m.At(i, j)+m.At(j, i))/2)
		}
	}
	return s
}

// Eigh returns the eigenvalues (..., N) of symmetric matrices a (..., N, N), in rising order, and
// their eigenvectors as columns, each with its largest element positive. It runs on the host, in
// float64. The values always have a gradient, and the vectors where the values differ.
func Eigh(a *Tensor) (values, vectors *Tensor) {
	c := beginLinear("Eigh", a)
	defer c.end()
	n := c.squareSize(a)
	y := factoring{{1, n}, {n, n}}.apply(c.inner(a), func(c *call, a *mat.Dense) []mat.Matrix {
		var eigen mat.EigenSym
		var v mat.Dense
		if !eigen.Factorize(c.symmetric(a), true) {
			c.failf("did not converge")
		}
		eigen.VectorsTo(&v)
		makeLargestPositive(&v)
		return []mat.Matrix{mat.NewVecDense(n, eigen.Values(nil)), &v}
	}, func(y, g []*Tensor) *Tensor {
		w, v := y[0], y[1]
		along := MatMul(v.T(), g[1])
		inner := quotient(along.Sub(along.T()).Scale(0.5), w.Sub(w.T())).Add(onDiagonal(g[0]))
		return MatMul(MatMul(v, inner), v.T())
	})
	values, vectors = y[0].Squeeze(-2).Clone(), y[1].Clone()
	c.results(values, vectors)
	return values, vectors
}

// QR factors matrices a (..., M, N) as q·r, with K = min(M, N): q (..., M, K) has orthonormal
// columns, and r (..., K, N) is upper triangular, with no negative element on its diagonal. It runs
// on the host, in float64. Both have gradients if the first K columns of a are independent.
func QR(a *Tensor) (q, r *Tensor) {
	c := beginLinear("QR", a)
	defer c.end()
	m, n := c.matrixSizes(a)
	k := min(m, n)
	y := factoring{{m, k}, {k, k}}.apply(c.inner(a).Slice(-1, 0, k), thinQR, func(y, g []*Tensor) *Tensor {
		q, r := y[0], y[1]
		lower := MatMul(r, g[1].T()).Sub(MatMul(g[0].T(), q))
		return Solve(r, g[0].Add(MatMul(q, lower.Tril(0).Add(lower.Tril(-1).T()))).T()).T()
	})
	q = y[0].Clone()
	r = Concat(-1, y[1], MatMul(q.T(), c.inner(a).To(Float32).Slice(-1, k, n)))
	c.results(q, r)
	return q, r
}

// thinQR overwrites a, which is no wider than tall. mat.QR would make all M by M of q.
func thinQR(_ *call, a *mat.Dense) []mat.Matrix {
	const blockSize = 64
	_, n := a.Dims()
	tau, work, r := make([]float64, n), make([]float64, blockSize*n), mat.NewDense(n, n, nil)
	lapack64.Geqrf(a.RawMatrix(), tau, work, len(work))
	for i := range n {
		copy(r.RawRowView(i)[i:], a.RawRowView(i)[i:])
	}
	lapack64.Orgqr(a.RawMatrix(), tau, work, len(work))
	signs := make([]float64, n)
	for i := range signs {
		signs[i] = math.Copysign(1, r.At(i, i))
	}
	a.Apply(func(_, j int, v float64) float64 { return v * signs[j] }, a)
	r.Apply(func(i, _ int, v float64) float64 { return v*signs[i] + 0 }, r)
	return []mat.Matrix{a, r}
}

// Cholesky returns the lower triangular l with l·lᵀ = a, for symmetric, positive definite matrices
// a (..., N, N). It runs on the host, in float64, and has a gradient.
func Cholesky(a *Tensor) *Tensor {
	c := beginLinear("Cholesky", a)
	defer c.end()
	n := c.squareSize(a)
	return c.result(factoring{{n, n}}.apply(c.inner(a), func(c *call, a *mat.Dense) []mat.Matrix {
		var cholesky mat.Cholesky
		var l mat.TriDense
		if !cholesky.Factorize(c.symmetric(a)) {
			c.failf("needs positive definite matrices; if one is so only up to rounding, add a little to its diagonal")
		}
		cholesky.LTo(&l)
		return []mat.Matrix{&l}
	}, func(y, g []*Tensor) *Tensor {
		// Murray, "Differentiation of the Cholesky decomposition" (2016).
		upper := y[0].T()
		p := MatMul(upper, g[0].Tril(0))
		p = p.Tril(0).Add(p.Tril(-1)).Scale(0.5)
		return symmetricPart(Solve(upper, Solve(upper, p).T()))
	})[0])
}

// Solve returns x with a·x = b, for matrices a (..., N, N), and b (..., N, K) or a vector (N). The
// leading axes broadcast. It runs on the host, in float64, and has gradients.
func Solve(a, b *Tensor) *Tensor {
	c := beginLinear("Solve", a, b)
	defer c.end()
	n := c.squareSize(a)
	if b.rank() == 1 {
		return c.result(Solve(a, c.inner(b).Unsqueeze(1)).Squeeze(-1))
	}
	rows, columns := c.matrixSizes(b)
	batch, ok := broadcastShapes(a.shape[:a.rank()-2], b.shape[:b.rank()-2])
	if !ok || rows != n {
		c.failf("needs shapes (..., N, N) and (..., N, K) or (N), got %v and %v", a.shape, b.shape)
	}
	right := c.hostMatrices(c.plain(b).Expand(slices.Concat(batch, []int{n, columns})...))
	x := factoring{{n, columns}}.compute(c, c.plain(a).Expand(slices.Concat(batch, []int{n, n})...), func(i int, a *mat.Dense) []mat.Matrix {
		var x mat.Dense
		if err := x.Solve(a, right[i]); err != nil {
			c.failf("matrix %d is singular, or too nearly so", i)
		}
		return []mat.Matrix{&x}
	})
	x = c.reshaped(x, slices.Concat(batch, []int{n, columns})...)
	if c.needs(a, b) {
		keptA, keptX := c.save(a), c.save(x)
		c.grad(a, func(g *Tensor) *Tensor { return MatMul(Solve(keptA.T(), g), keptX.T()).Neg() })
		c.grad(b, func(g *Tensor) *Tensor { return Solve(keptA.T(), g) })
	}
	return c.result(x)
}

// Inverse returns the inverse of matrices a (..., N, N), by [Solve].
func Inverse(a *Tensor) *Tensor {
	c := beginLinear("Inverse", a)
	defer c.end()
	return c.result(Solve(a, c.diagonalMatrices(c.full(Float32, rowMajor([]int{c.squareSize(a)}), 1))))
}
