package ops

// PrincipalComponents are the directions along which some examples vary most.
type PrincipalComponents struct {
	// Scores (N, k) are the examples along the Components (k, D), measured from their Mean (D).
	Scores, Components, Mean *Tensor
	// Variances (k) are those of the scores, in falling order, and Shares their part of all the variance.
	Variances, Shares *Tensor
}

// PCA returns the first k principal components of examples x (N, ...), each flattened to D
// features. Their signs are scikit-learn's: the largest element of each is positive. It uses
// [Eigh] of the covariance, or [SVD] where there are fewer examples than features, and has their gradients.
func PCA(x *Tensor, k int) PrincipalComponents {
	c := beginLinear("PCA", x)
	defer c.end()
	if x.rank() < 2 || x.shape[0] < 2 || k < 1 || k > min(x.shape[0], product(x.shape[1:])) {
		c.failf("needs at least 2 examples (N, D), and 1 to min(N, D) components, got shape %v and %d", x.shape, k)
	}
	examples, share := c.inner(x).To(Float32).Flatten(1), 1/float64(x.shape[0]-1)
	p := PrincipalComponents{Mean: examples.Mean(0)}
	centred := examples.Sub(p.Mean)
	if n, features := examples.shape[0], examples.shape[1]; n < features {
		_, _, vt := SVD(centred)
		p.Components = vt.Slice(0, 0, k).Clone()
	} else {
		_, vectors := Eigh(MatMul(centred.T(), centred))
		p.Components = vectors.Slice(1, features-k, features).T().Flip(0)
	}
	p.Scores = MatMul(centred, p.Components.T())
	p.Variances = p.Scores.Square().Sum(0).Scale(share)
	p.Shares = quotient(p.Variances, centred.Square().Sum().Scale(share))
	c.results(p.Scores, p.Components, p.Mean, p.Variances, p.Shares)
	return p
}

// Project returns the scores (N, k) of other examples (N, ...).
func (p PrincipalComponents) Project(x *Tensor) *Tensor {
	c := beginLinear("Project", x, p.Mean, p.Components)
	defer c.end()
	return c.result(MatMul(c.inner(x).Flatten(1).Sub(p.Mean), c.inner(p.Components).T()))
}
