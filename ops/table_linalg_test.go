package ops_test

import (
	"cmp"
	"fmt"
	"math"
	"math/cmplx"
	"slices"

	"kiln/ops"
)

// ladder returns a matrix with 2, 4, 6, ... on its diagonal. Added to small noise, it keeps
// the factors far from where they have no gradient.
func ladder(rows, columns int) array {
	return build(func(i []int) float64 { return truth(i[0] == i[1]) * float64(2*i[0]+2) }, rows, columns)
}

// eachMatrix applies f to the matrices along a's first axis.
func eachMatrix(a array, f func(array) array) (all array) {
	for data := range slices.Chunk(a.data, count(a.shape[1:])) {
		y := f(array{a.shape[1:], data})
		all = array{append([]int{a.shape[0]}, y.shape...), append(all.data, y.data...)}
	}
	return all
}

// gramSchmidt returns orthonormal columns for the first k of a's.
func gramSchmidt(a array, k int) array {
	columns := slices.Collect(slices.Chunk(a.permute(1, 0).data, a.shape[0]))[:k]
	for j, column := range columns {
		for _, earlier := range columns[:j] {
			along := dot(column, earlier)
			for i := range column {
				column[i] -= along * earlier[i]
			}
		}
		size := length(column)
		for i := range column {
			column[i] /= size
		}
	}
	return array{[]int{k, a.shape[0]}, slices.Concat(columns...)}.permute(1, 0)
}

// jacobi returns the eigenvalues of a symmetric matrix, rising, and the vectors as columns.
func jacobi(a array) (values, vectors array) {
	n := a.shape[0]
	identity := func() array { return build(func(i []int) float64 { return truth(i[0] == i[1]) }, n, n) }
	vectors = identity()
	for step := range 8 * n * n {
		if p, q := step/n%n, step%n; p < q {
			sin, cos := math.Sincos(math.Atan(2*a.at(p, q)/(a.at(q, q)-a.at(p, p))) / 2)
			turn := identity()
			turn.data[p*n+p], turn.data[p*n+q], turn.data[q*n+p], turn.data[q*n+q] = cos, sin, -sin, cos
			a, vectors = matMul(matMul(turn.permute(1, 0), a), turn), matMul(vectors, turn)
		}
	}
	order := make([]int, n)
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(p, q int) int { return cmp.Compare(a.at(p, p), a.at(q, q)) })
	vectors = vectors.take(1, n, func(i int) int { return order[i] })
	signs := foldKeeping(vectors, func(v []float64) float64 { return math.Copysign(1, largest(v)+slices.Min(v)) }, 0)
	return build(func(i []int) float64 { return a.at(order[i[1]], order[i[1]]) }, 1, n), zip(vectors, signs, times)
}

// solve is Gauss-Seidel iteration, which converges as the diagonal dominates.
func solve(a, b array) array {
	x, n, k := each(b, math.Abs), b.shape[0], b.shape[1]
	for step := range 100 * len(x.data) {
		i, j := step/k%n, step%k
		x.data[i*k+j] += (b.at(i, j) - total(n, func(m int) float64 { return a.at(i, m) * x.at(m, j) })) / a.at(i, i)
	}
	return x
}

func cholesky(a array) array {
	n := a.shape[0]
	l := array{a.shape, make([]float64, n*n)}
	for i := range n {
		for j := range i + 1 {
			rest := a.at(i, j) - dot(l.data[i*n:][:j], l.data[j*n:][:j])
			if l.data[i*n+j] = rest / l.at(j, j); i == j {
				l.data[i*n+j] = math.Sqrt(rest)
			}
		}
	}
	return l
}

func dftMagnitude(a array, axes ...int) array {
	return build(func(k []int) float64 {
		var z complex128
		build(func(i []int) float64 {
			turns := 0.0
			for axis := range i {
				if slices.Contains(axes, axis) {
					turns += float64(i[axis]*k[axis]) / float64(a.shape[axis])
				} else if i[axis] != k[axis] {
					return 0
				}
			}
			z += cmplx.Rect(a.at(i...), -2*math.Pi*turns)
			return 0
		}, a.shape...)
		return cmplx.Abs(z)
	}, a.shape...)
}

func linalgRows() (rows []row) {
	add := func(name string, m, n int, symmetric bool, op func(tensor) tensor, want func(array) array) {
		rows = append(rows, oneInput(fmt.Sprint(name, []int{m, n}), normal(2, m, n), func(t tensor) tensor {
			if t = t.To(ops.Float32).Scale(0.15); symmetric {
				t = t.Add(t.T())
			}
			return op(t.Add(ladder(m, n).tensor(ops.Float32)))
		}, func(all array) array {
			return eachMatrix(all, func(a array) array {
				if a = each(a, func(x float64) float64 { return 0.15 * x }); symmetric {
					a = zip(a, a.permute(1, 0), plus)
				}
				return want(zip(a, ladder(m, n), plus))
			})
		}))
	}
	for _, size := range [][2]int{{4, 4}, {5, 3}, {3, 5}} {
		m, n, k := size[0], size[1], min(size[0], size[1])
		add("SVD", m, n, false, func(t tensor) tensor {
			u, s, vt := ops.SVD(t)
			return ops.Concat(1, u, s.Unsqueeze(1), vt.T())
		}, func(a array) array {
			squares, v := jacobi(matMul(a.permute(1, 0), a))
			falling := func(i int) int { return n - 1 - i }
			s, v := each(squares.take(1, k, falling), math.Sqrt), v.take(1, k, falling)
			return concat(0, concat(0, zip(matMul(a, v), s, over), s), v)
		})
		add("QR", m, n, false, func(t tensor) tensor { q, r := ops.QR(t); return ops.Concat(1, q, r.T()) }, func(a array) array {
			q := gramSchmidt(a, k)
			return concat(0, q, matMul(a.permute(1, 0), q))
		})
	}
	add("Eigh", 4, 4, true, func(t tensor) tensor { w, v := ops.Eigh(t); return ops.Concat(1, w.Unsqueeze(1), v) },
		func(a array) array { w, v := jacobi(a); return concat(0, w, v) })
	add("Cholesky", 4, 4, true, ops.Cholesky, cholesky)
	add("Inverse", 4, 4, false, ops.Inverse, func(a array) array {
		return solve(a, each(ladder(4, 4), func(x float64) float64 { return truth(x > 0) }))
	})
	return append(rows,
		row{"Solve", in(normal(4, 4), normal(2, 4, 3)), func(t []tensor) tensor {
			return ops.Solve(t[0].To(ops.Float32).Scale(0.15).Add(ladder(4, 4).tensor(ops.Float32)), t[1])
		}, func(a []array) array {
			return eachMatrix(a[1], func(b array) array {
				return solve(zip(a[0], ladder(4, 4), func(x, d float64) float64 { return 0.15*x + d }), b)
			})
		}},
		oneInput("FFTMagnitude", normal(3, 7), func(t tensor) tensor { return ops.FFTMagnitude(t) }, func(a array) array { return dftMagnitude(a, 1) }),
		oneInput("FFTMagnitude/images", normal(2, 6, 2, 5), func(t tensor) tensor { return ops.FFTMagnitude(t, 1, -1) },
			func(a array) array { return dftMagnitude(a, 1, 3) }))
}
