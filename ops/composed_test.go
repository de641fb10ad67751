package ops_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
)

func TestSortIsExactForAnyIntegers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{10, 5000} {
		values := []int{math.MaxInt, math.MaxInt - 1, math.MinInt + 1, math.MinInt, 1<<24 + 1, 1 << 24}
		for range n {
			values = append(values, int(random.Uint64())>>random.IntN(64), 1<<random.IntN(63)+random.IntN(5)-2, -1<<40+random.IntN(9))
		}
		sorted, indices := ops.NewInts(values).Sort(0)
		got, from := sorted.Ints(), indices.Ints()
		if !slices.Equal(got, slices.Sorted(slices.Values(values))) {
			t.Fatalf("%d integers are not sorted", len(values))
		}
		for i := range got {
			if values[from[i]] != got[i] || i > 0 && got[i] == got[i-1] && from[i] < from[i-1] {
				t.Fatalf("position %d came from %d", i, from[i])
			}
		}
	}
}

func TestSortPutsNaNLast(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	x := ops.New([]float32{nan, 0, inf, float32(math.Copysign(0, -1)), nan, -inf, 3, 2, 1, 5, 4, 0}, 2, 6)
	checkValues(t, x.ArgSort(1), 5, 1, 3, 2, 0, 4, 5, 2, 1, 0, 4, 3)
	checkValues(t, x.Quantile(0.5, 1), nan, 2.5)
}

func TestRandPermIsUniform(t *testing.T) {
	ops.Seed(3)
	counts := map[[3]int]int{}
	for range 1200 {
		counts[[3]int(ops.RandPerm(3).Ints())]++
	}
	for order, count := range counts {
		if len(counts) != 6 || count < 150 || count > 250 {
			t.Errorf("of %d orders, %v came %d times in 1,200", len(counts), order, count)
		}
	}
	if long := ops.RandPerm(10_000).Ints(); !slices.Equal(slices.Sorted(slices.Values(long)), ops.Arange(10_000).Ints()) {
		t.Error("a long permutation misses a position")
	}
}

func TestLossesAtTheirExtremes(t *testing.T) {
	inf := float32(math.Inf(1))
	logits := ops.New([]float32{0, 100, -100, 18, inf}).RequireGrad()
	losses := ops.BCEWithLogits(logits, ops.New([]float32{1, 0, 0, 1, 1}), ops.BCEOptions{PerTarget: true})
	checkValues(t, losses.Slice(0, 0, 2), math.Ln2, 100)
	checkValues(t, losses.Slice(0, 3, 5), 1.522998e-8, 0)
	losses.Sum().Backward()
	checkValues(t, logits.Grad().Scale(2).Round(), -1, 2, 0, 0, 0)

	masked, target := ops.New([]float32{0, 0, -inf}).RequireGrad(), ops.New([]float32{1, 0, 0})
	loss := ops.CrossEntropy(masked, target).Add(ops.KLDiv(ops.LogSoftmax(masked, 0), target))
	loss.Backward()
	checkValues(t, loss, 2*math.Ln2)
	checkValues(t, masked.Grad(), -1, 1, 0)
}

func TestSingularValuesHaveGradientsWhenEqual(t *testing.T) {
	a := ops.Pad(ops.Eye(2), 0, 0, 0, 0, 1).RequireGrad()
	_, s, _ := ops.SVD(a)
	s.Sum().Backward()
	checkValues(t, a.Grad(), 1, 0, 0, 1, 0, 0)
}

func TestPCAFindsThePlantedDirections(t *testing.T) {
	usePrecision(t, ops.BF16)
	for _, features := range []int{2, 9} {
		// Four points: ±5 along (0.6, 0.8), and ±1 across it, around (10, 10).
		x := ops.Pad(ops.New([]float32{3, 4, -3, -4, 0.8, -0.6, -0.8, 0.6}, 4, 2), 0, 0, features-2).AddScalar(10)
		p := ops.PCA(x, 2)
		checkValues(t, p.Components.Slice(1, 0, 2), 0.6, 0.8, 0.8, -0.6)
		checkValues(t, p.Variances, 50.0/3, 2.0/3)
		checkValues(t, p.Shares, 25.0/26, 1.0/26)
		checkValues(t, p.Scores.Select(1, 0).Slice(0, 0, 2), 5, -5)
		checkValues(t, p.Project(x.Slice(0, 3, 4)).Select(1, 1), -1)
	}
}

func TestComposedOpsSayWhatIsWrong(t *testing.T) {
	m, ids := ops.New([]float32{1, 2, 2, 4}, 2, 2), ops.NewInts([]int{0, 2})
	for want, misuse := range map[string]func(){
		"ops.MaskedSelect picks":               func() { ops.IndexSelect(m, 0, ids.To(ops.Bool)) },
		"the mask must hold booleans":          func() { ops.MaskedSelect(m, m) },
		"OneHot: index 2 is out of range":      func() { ops.OneHot(ids, 2).Floats() },
		"Scatter: index 2 is out of range":     func() { ops.Scatter(ops.Ones(2), 0, ids, ops.Ones(2)).Floats() },
		"ScatterAdd: index 2 is out of range":  func() { ops.ScatterAdd(ids, 0, ids, ids) },
		"cannot count -2":                      func() { ops.BinCount(ids.Neg(), 0) },
		"names 2 operands, got 1":              func() { ops.Einsum("ij,jk", m) },
		"does not name each axis of operand 0": func() { ops.Einsum("ijk", m) },
		"must have size 2":                     func() { ops.Einsum("ij,j", m, ops.Ones(3)) },
		"'k' must occur before the arrow":      func() { ops.Einsum("ij->k", m) },
		"Solve: matrix 0 is singular":          func() { ops.Solve(m, m) },
		"Cholesky: needs positive definite":    func() { ops.Cholesky(m.Neg()) },
		"Eigh: needs symmetric":                func() { ops.Eigh(m.Tril(0)) },
		"SVD: needs finite values":             func() { ops.SVD(m.Div(ops.Scalar(0))) },
		"one for each of 2 spatial axes": func() {
			ops.Conv(m.Reshape(1, 1, 2, 2), m.Reshape(1, 1, 2, 2), nil, ops.ConvAxes{Stride: []int{1, 1, 1}})
		},
	} {
		checkFails(t, want, misuse)
	}
}

func TestEinsumOnRandomSpecs(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		var words []string
		var arrays []array
		var operands []tensor
		for range 1 + random.IntN(4) {
			word, shape := "", []int{}
			for range random.IntN(4) {
				letter := random.IntN(5)
				word, shape = word+string(rune('a'+letter)), append(shape, 1+letter%3)
			}
			a := build(func([]int) float64 { return float64(random.IntN(7) - 3) }, shape...)
			words, arrays, operands = append(words, word), append(arrays, a), append(operands, a.tensor(oneOf(random, ops.Float32, ops.Int64)))
		}
		spec := strings.Join(words, ",") + "->"
		for _, letter := range random.Perm(5)[:random.IntN(5)] {
			if strings.ContainsRune(spec, rune('a'+letter)) {
				spec += string(rune('a' + letter))
			}
		}
		checkClose(t, spec, ops.Einsum(spec, operands...), einsum(spec, arrays), 0)
	}
}

func FuzzEinsum(f *testing.F) {
	for _, spec := range []string{"ij,jk->ik", "...i,i...", "ii,...->...", "α β,βα ->", "->->,"} {
		f.Add(spec)
	}
	a, b := ops.Ones(2, 2), ops.Ones(2, 1)
	f.Fuzz(func(t *testing.T, spec string) {
		var y tensor
		if failure(func() { y = ops.Einsum(spec, a, b) }) == nil && !slices.Contains([]float64{2, 4, 8}, y.Sum().Item()) {
			t.Errorf("%q gives %v", spec, y)
		}
	})
}
