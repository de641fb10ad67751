package ops_test

import (
	"math"
	"math/rand/v2"
	"os"
	"testing"

	"kiln/ops"
)

func TestNormsOfValuesFarFromZero(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	x := each(randomArray(random, 2, 8, 4096), func(v float64) float64 { return float64(float32(100 + 0.01*v)) })
	want := groupNorm(x, 1)
	checkClose(t, "GroupNorm", ops.GroupNorm(x.tensor(ops.Float32), nil, nil, 1, eps), want, 2e-5)
	checkClose(t, "LayerNorm", ops.LayerNorm(x.tensor(ops.Float32).Flatten(1), nil, nil, eps), want.reshape(2, 32768), 2e-5)
}

func TestThirtyMillionInAGroup(t *testing.T) {
	if testing.Short() {
		t.Skip("needs 30 million elements, and -short was given")
	}
	// Three values in equal numbers have a mean and a variance known in closed form.
	values := []float32{99.99, 100, 100.02}
	want := groupNorm(array{[]int{1, 3}, []float64{float64(values[0]), float64(values[1]), float64(values[2])}}, 1)
	x := vector(values...).Expand(10_000_000, 3).Contiguous()
	checkClose(t, "GroupNorm", ops.GroupNorm(x.Reshape(1, 4, -1), nil, nil, 1, eps).Reshape(-1, 3).Slice(0, -1, 10_000_000), want, 1e-4)
	checkClose(t, "LayerNorm", ops.LayerNorm(x.Reshape(1, -1), nil, nil, eps).Slice(1, 0, 3), want, 1e-4)
}

func TestMoreThanTwoBillionElements(t *testing.T) {
	if testing.Short() || os.Getenv("KILN_MEMORY") == "exact" {
		t.Skip("needs 9 GB, too much with -short or under a memory checker")
	}
	defer ops.EmptyCache()
	const rows, width = 1<<21 + 3, 1024
	x := ops.Scalar(0).To(ops.BFloat16).Expand(rows, width).Contiguous().Set(3, -1, -2).Set(1, 5, 0)
	y := x.AddScalar(1)
	checkValues(t, y.Select(0, -1).Slice(0, -3, width), 1, 4, 1)
	ops.Discard(y)
	checkValues(t, x.Sum(), 4)
	checkValues(t, ops.Embedding(x, ops.NewInts([]int{rows - 1})).Sum(), 3)
	checkValues(t, ops.MatMul(x, ops.Ones(width).To(ops.BFloat16)).Slice(0, -2, rows), 0, 3)
	if got := x.Reshape(-1).ArgMax(0).Item(); got != rows*width-2 {
		t.Errorf("the largest is at %v, want %d", got, rows*width-2)
	}
}

// Adding a huge finite mask leaves every score equal, so attention is uniform.
func TestARowMaskedByAFiniteValue(t *testing.T) {
	for _, p := range []ops.Precision{ops.FP32, ops.TF32, ops.BF16} {
		for _, hidden := range []float64{-1e9, -math.MaxFloat32} {
			usePrecision(t, p)
			q, k, v := ops.Randn(1, 1, 1, 32), ops.Randn(1, 1, 8, 32), ops.Ones(1, 1, 8, 32).RequireGrad()
			ops.Attention(q, k, v, ops.AttentionOptions{Mask: ops.Full(hidden, 1, 8)}).Sum().Backward()
			checkClose(t, "v's gradient", v.Grad(), build(func([]int) float64 { return 1.0 / 8 }, 1, 1, 8, 32), 1e-2)
		}
	}
}

func TestAWhollyMaskedRowGivesZeros(t *testing.T) {
	keep := ops.NewBools([]bool{true, false, true}, 3, 1)
	for _, mask := range []tensor{keep, keep.Log(), keep.Log().RequireGrad()} {
		x := ops.Randn(2, 2, 3, 16).RequireGrad()
		y := ops.Attention(x, x, x, ops.AttentionOptions{Mask: mask})
		checkValues(t, y.Select(2, 1).Norm(), 0)
		y.Sum().Backward()
		checkValues(t, x.Grad().IsFinite().Min(), 1)
	}
}

func TestAConvolutionKeepsNaNAndInfToTheirWindows(t *testing.T) {
	if ops.Device() != "cpu" {
		t.Skip("cuDNN may choose a method that does not")
	}
	for _, wild := range []float64{math.Inf(1), math.NaN()} {
		x, w := ops.Ones(1, 16, 16, 16).Set(wild, 0, 3, 5, 5).RequireGrad(), ops.Ones(16, 16, 3, 3).RequireGrad()
		y := ops.Conv2D(x, w, nil, ops.ConvOptions{Padding: 1})
		checkValues(t, y.IsFinite().Not().Sum(), 16*9)
		checkValues(t, y.Select(1, 0).Select(1, 4).Select(1, 4), float32(wild))
		y.BackwardWith(ops.OnesLike(y).Set(wild, 0, 0, 9, 9))
		checkValues(t, x.Grad().IsFinite().Not().Sum(), 16*9)
		checkValues(t, w.Grad().Select(0, 1).Select(0, 3).Min(), float32(wild))
	}
}
