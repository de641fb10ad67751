package ops_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"kiln/ops"
)

func TestMisuseNamesTheOpAndTheCause(t *testing.T) {
	m, images := ops.Zeros(2, 3), ops.Zeros(1, 6, 4, 4)
	for want, f := range map[string]func(){
		"Add: shapes [2 3] and [2] do not broadcast":             func() { m.Add(ops.Zeros(2)) },
		"Add: needs a tensor, got nil":                           func() { m.Add(nil) },
		"Shape: needs a tensor, got nil":                         func() { m.Grad().Shape() },
		"MatMul: needs shapes (..., M, K) and (..., K, N), got":  func() { ops.MatMul(m, m) },
		"MatMul: each operand must hold floats":                  func() { ops.MatMul(m.To(ops.Int64), m.T()) },
		"Reshape: cannot turn shape [2 3] (6 elements)":          func() { m.Reshape(4, -1) },
		"Sum: axis 2 is out of range for 2 axes":                 func() { m.Sum(2) },
		"Var: axis 0 appears twice":                              func() { m.Var(0, -2) },
		"Slice: [1:4] is out of range":                           func() { m.Slice(1, 1, 4) },
		"Split: sizes [1 1] must add up":                         func() { m.Split(1, 1, 1) },
		"At: index 3 is out of range":                            func() { m.At(0, 3) },
		"New: shape [2 2] needs 4 values, got 3":                 func() { ops.New(make([]float32, 3), 2, 2) },
		"Zeros: sizes cannot be negative":                        func() { ops.Zeros(-1) },
		"Zeros: shape [4294967296 4294967296] has too many":      func() { ops.Zeros(1<<32, 1<<32) },
		"Ones: a tensor has at most 8 axes":                      func() { ops.Ones(1, 1, 1, 1, 1, 1, 1, 1, 1) },
		"needs an input with 3 channels, got 6":                  func() { ops.Conv2D(images, ops.Zeros(2, 3, 3, 3), nil, ops.ConvOptions{}) },
		"Conv2D: a window 5 wide does not fit":                   func() { ops.Conv2D(images, ops.Zeros(2, 6, 5, 5), nil, ops.ConvOptions{}) },
		"GroupNorm: the 6 channels of shape [1 6 4 4] do not":    func() { ops.GroupNorm(images, nil, nil, 4, eps) },
		"LayerNorm: an input of shape [2 3] needs parameters of": func() { ops.LayerNorm(m, ops.Ones(2), nil, eps) },
		"MSE: needs a prediction and a target of one shape":      func() { ops.MSE(m, ops.Zeros(3)) },
		"Embedding: the ids must hold integers":                  func() { ops.Embedding(m, m) },
		"Attention: the mask's shape [3] does not broadcast":     func() { ops.Attention(m, m, m, ops.AttentionOptions{Mask: ops.Zeros(3)}) },
		"Fill: cannot write to an expanded tensor":               func() { m.Expand(2, 2, 3).Fill(1) },
		"AddInPlace: a result of floats cannot be stored":        func() { ops.Arange(3).AddInPlace(ops.Ones(3)) },
		"Multinomial: weights must be finite":                    func() { ops.Multinomial(vector(1, -1), 1, true) },
		"AsStrided: shape [2 2] with strides [3 1] from 2":       func() { m.Reshape(6).AsStrided(2, []int{2, 2}, []int{3, 1}) },
		"Pad: pads [9223372036854775807 9223372036854775807]":    func() { ops.Pad(m, 0, math.MaxInt, math.MaxInt) },
		"BatchNorm: the momentum must be in [0, 1]":              func() { ops.BatchNorm(m, nil, nil, nil, nil, math.NaN(), eps) },
		"OnGrad: needs a function, got nil":                      func() { m.OnGrad(nil) },
		"Watch: needs a function, got nil":                       func() { ops.Watch(nil) },
		"Item: needs a tensor of one element":                    func() { m.Item() },
	} {
		checkFails(t, want, f)
	}
}

func TestIntegersStayExact(t *testing.T) {
	const big = 1<<60 + 1
	x := ops.NewInts([]int{big, big + 1})
	if got := x.Sub(ops.NewInts([]int{1})).Scale(2).Ints(); !slices.Equal(got, []int{2*big - 2, 2 * big}) {
		t.Errorf("got %v", got)
	}
	if got := x.Eq(x.Max()).Bools(); !slices.Equal(got, []bool{false, true}) {
		t.Errorf("got %v", got)
	}
	if got := ops.NewInts([]int{big, 1, 2, -3, 4}).CumSum(0).Ints(); !slices.Equal(got, []int{big, big + 1, big + 3, big, big + 4}) {
		t.Errorf("got %v", got)
	}
	checkValues(t, ops.NewBools([]bool{true, false, true, true, true, true}, 3, 2).CumSum(0), 1, 0, 2, 1, 3, 2)
	checkFails(t, "works on integers up to", func() { x.TopK(1, 0) })
}

func TestString(t *testing.T) {
	for want, x := range map[string]tensor{
		"tensor([3.0000e-06, 2.0000e-02])":               vector(3e-6, 0.02),
		"tensor(0.5000)":                                 ops.Scalar(0.5),
		"tensor([[ 1, -2],\n        [30,  4]])":          ops.New([]float32{1, -2, 30, 4}, 2, 2),
		"tensor([ true, false])":                         ops.NewBools([]bool{true, false}),
		"tensor([1.0000e-03,        NaN])":               vector(1e-3, float32(math.NaN())),
		"tensor([1.5000], bfloat16)":                     vector(1.5).To(ops.BFloat16),
		"tensor([], shape=[0 2])":                        ops.Zeros(0, 2),
		"tensor([0, 0, 0, ..., 0, 0, 7], shape=[10000])": ops.Zeros(10000).Set(7, -1),
	} {
		if got := x.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestStatsAndHistogram(t *testing.T) {
	x := vector(1, 3, float32(math.Inf(1)), float32(math.NaN()), 3, 1)
	if got, want := x.Stats(), (ops.Stats{Min: 1, Max: 3, Mean: 2, Std: 1, NaNs: 1, Infs: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := x.Histogram(0, 3, 3); !slices.Equal(got, []int{0, 2, 2}) {
		t.Errorf("got %v", got)
	}
}

func TestRandomChainsOfViews(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for range 200 {
		want := randomArray(random, 2, 3, 1, 4, 6)
		got := want.tensor(ops.Float32)
		for range 5 {
			switch axis := random.IntN(len(want.shape)); random.IntN(4) {
			case 0:
				axes := random.Perm(len(want.shape))
				got, want = got.Permute(axes...), want.permute(axes...)
			case 1:
				start, step := random.IntN(want.shape[axis]), 1+random.IntN(2)
				got = got.SliceStep(axis, start, want.shape[axis], step)
				want = want.take(axis, (want.shape[axis]-start+step-1)/step, func(i int) int { return start + i*step })
			case 2:
				if want.shape[axis] == 1 {
					got, want = got.Expand(with(want.shape, axis, 2)...), want.take(axis, 2, func(int) int { return 0 })
				}
			default:
				shape := []int{len(want.data)}
				for range 4 {
					if factor := 1 + random.IntN(4); shape[0]%factor == 0 {
						shape = append(with(shape, 0, shape[0]/factor), factor)
					}
				}
				got, want = got.Reshape(shape...), want.reshape(shape...)
			}
			checkClose(t, "the view", got, want, 0)
		}
	}
}

func TestBatchNormKeepsRunningStatistics(t *testing.T) {
	mean, variance := vector(0, 10), vector(1, 1)
	ops.BatchNorm(ops.New([]float32{1, 0, 3, 0}, 2, 2), nil, nil, mean, variance, 0.1, eps)
	checkValues(t, mean, 0.2, 9)
	checkValues(t, variance, 1.1, 0.9)
}

func TestWatchReportsOutermostOps(t *testing.T) {
	x := ops.Ones(4, 8).RequireGrad()
	var names []string
	var flops []int64
	stop := ops.Watch(func(e ops.OpEvent) {
		if e.Outputs[0].Sum(); e.Elapsed() < 0 {
			t.Errorf("%s took %v", e.Op, e.Elapsed())
		}
		names, flops = append(names, e.Op), append(flops, e.FLOPs)
	})
	ops.MatMul(x, x.T()).Sum().Backward()
	stop()
	x.Exp()
	if !slices.Equal(names, []string{"MatMul", "Sum", "MatMul", "Transpose"}[:len(names)]) || flops[0] != 256 || flops[2] != 512 {
		t.Errorf("got %v with FLOPs %v", names, flops)
	}
}

func TestAWholeScalarIsExactBesideIntegers(t *testing.T) {
	const large = 1<<24 + 1
	ids := ops.NewInts([]int{large - 1, large})
	for name, c := range map[string]struct {
		got  tensor
		want []int
	}{
		"Eq":         {ids.Eq(ops.Scalar(large)), []int{0, 1}},
		"Gt":         {ops.Scalar(large).Gt(ids), []int{1, 0}},
		"Add":        {ids.Add(ops.Scalar(2)), []int{large + 1, large + 2}},
		"Maximum":    {ops.Maximum(ids, ops.Scalar(large)), []int{large, large}},
		"Where":      {ops.Where(ops.NewBools([]bool{true, false}), ops.Scalar(-100), ids), []int{-100, large}},
		"AddInPlace": {ids.Clone().AddInPlace(ops.Scalar(1)), []int{large, large + 1}},
		"CopyFrom":   {ids.Clone().CopyFrom(ops.Scalar(large)), []int{large, large}},
		"edited":     {ops.NewInts([]int{1}).Add(ops.Scalar(5).Fill(1)), []int{2}},
		"bfloat16":   {vector(0.1, 0.2).To(ops.BFloat16).Eq(ops.Scalar(0.1)), []int{1, 0}},
	} {
		if !slices.Equal(c.got.Ints(), c.want) {
			t.Errorf("%s gave %v, want %v", name, c.got.Ints(), c.want)
		}
	}
	checkValues(t, ops.NewInts([]int{1}).Mul(ops.Scalar(0.5)), 0.5)
}

// PyTorch works in float32, where 23·(14/46) falls just short of 7.
func TestResizeNearestPicksPyTorchsColumns(t *testing.T) {
	x := ops.Arange(14).To(ops.Float32).Reshape(1, 1, 1, 14).RequireGrad()
	y := ops.ResizeNearest(x, 1, 46)
	y.Sum().Backward()
	checkValues(t, y.Slice(3, 22, 25), 6, 6, 7)
	checkValues(t, x.Grad().Slice(3, 6, 8), 4, 3)
}

func TestUpsampleRepeatsEachPixelAtAnyFactor(t *testing.T) {
	x := ops.Arange(30).To(ops.Float32).Reshape(1, 2, 15)
	for factor := 1; factor <= 64; factor++ {
		if want := x.RepeatInterleave(1, factor).RepeatInterleave(2, factor); ops.Upsample(x, factor).Ne(want).Sum().Item() != 0 {
			t.Errorf("a factor of %d gives other pixels", factor)
		}
	}
}

func TestReLUPassesAGradientAtNaN(t *testing.T) {
	x := vector(float32(math.NaN()), -1, 0, 1).RequireGrad()
	ops.ReLU(x).Sum().Backward()
	checkValues(t, x.Grad(), 1, 0, 0, 1)
}
