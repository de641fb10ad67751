package nn_test

import (
	"math"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/internal/layer"
	"kiln/ops/nn"
)

func layerCases() map[string]any {
	return map[string]any{
		"linear":             nn.NewLinear(5, 3),
		"conv":               nn.NewConv2D(4, 6, 3),
		"conv even":          nn.NewConv2D(4, 6, 4),
		"conv dilated":       nn.NewConv2D(4, 6, 3, nn.Dilation(2), nn.Groups(2), nn.NoBias()),
		"conv strided":       nn.NewConv2D(4, 6, 4, nn.Stride(2)),
		"conv valid":         nn.NewConv2D(4, 6, 3, nn.Padding(0)),
		"conv1d":             nn.NewConv1D(4, 6, 2),
		"transposed":         nn.NewConvTranspose2D(4, 6, 3, nn.Stride(2), nn.Padding(1), nn.OutputPadding(1), nn.Groups(2)),
		"group norm":         nn.NewGroupNorm(2, 4, nn.Eps(0.1)),
		"layer norm":         nn.NewLayerNorm(6),
		"rms norm":           nn.NewRMSNorm(6),
		"instance norm":      nn.NewInstanceNorm(4),
		"instance norm last": nn.NewInstanceNorm(4, nn.Affine(true), nn.ChannelsLast()),
		"batch norm":         nn.NewBatchNorm(4, nn.Momentum(0.3)),
		"sequential": nn.NewSequential(
			nn.NewConv2D(4, 4, 1), nn.NewGELU(), nn.NewUpsampleBilinear(2), nn.NewMaxPool2D(3, nn.Stride(2), nn.Padding(1)),
			nn.NewGELUTanh(), nn.NewUpsample(2), nn.NewSiLU(), nn.NewAvgPool2D(3), nn.NewSigmoid(), nn.NewFlatten(),
			nn.NewLinear(64, 9), nn.NewTanh(), nn.NewReLU()),
		"resblock":         nn.NewResBlock(4, 5, 6, nn.Groups(2)),
		"resblock up":      nn.NewResBlock(4, 5, 4, nn.Groups(2), nn.Up()),
		"resblock down":    nn.NewResBlock(4, 5, 6, nn.Groups(2), nn.Down()),
		"causal attention": nn.NewSelfAttention(12, 3, nn.Causal()),
		"masked attention": nn.NewSelfAttention(12, 3),
		"cross attention":  nn.NewCrossAttention(12, 7, 3),
	}
}

func forward(l any, x, second *ops.Tensor) *ops.Tensor {
	switch l := l.(type) {
	case *nn.SelfAttention:
		return l.ForwardMasked(x, second)
	case interface {
		Forward(x, y *ops.Tensor) *ops.Tensor
	}:
		return l.Forward(x, second)
	}
	return l.(nn.Layer).Forward(x)
}

func TestLayersMatchPyTorch(t *testing.T) {
	want := expect.Arrays(t, "testdata/layers.safetensors")
	check := func(t *testing.T, tolerance float64) {
		for name, l := range layerCases() {
			state := map[string]*ops.Tensor{}
			for key, tensor := range want {
				if rest, ok := strings.CutPrefix(key, name+"/state/"); ok {
					state[rest] = tensor
				}
			}
			expect.OK(t, nn.LoadState(l, state))
			x := want[name+"/input0"].Clone().RequireGrad()
			y := forward(l, x, want[name+"/input1"])
			expect.Close(t, name, y, want[name+"/output"], tolerance)
			y.Sin().Sum().Backward()
			if tolerance < 1e-3 {
				expect.Close(t, name+"'s gradient", x.Grad(), want[name+"/gradient"], tolerance)
			}
			if evaluated := want[name+"/eval"]; evaluated != nil {
				ops.Eval(func() { expect.Close(t, name+" in evaluation", forward(l, x, nil), evaluated, tolerance) })
				expect.Equal(t, "the batches tracked", nn.State(l)["num_batches_tracked"].Ints(), "[1]")
			}
		}
	}
	expect.Precision(t, ops.FP32)
	t.Run("fused", func(t *testing.T) { check(t, 2e-5) })
	t.Run("plain", func(t *testing.T) {
		defer layer.Unfuse()()
		check(t, 2e-5)
	})
	expect.Precision(t, ops.BF16)
	t.Run("bf16", func(t *testing.T) { check(t, 5e-2) })
}

func TestInitialisationIsPyTorchs(t *testing.T) {
	expect.Precision(t, ops.FP32)
	conv := nn.NewConv2D(32, 512, 3, nn.Groups(2))
	for _, c := range []struct {
		tensor *ops.Tensor
		fanIn  float64
	}{
		{nn.NewLinear(50, 400).Weight, 50}, {nn.NewLinear(3, 4000).Bias, 3}, {conv.Weight, 144}, {conv.Bias, 144},
		{nn.NewConv1D(20, 200, 5).Weight, 100}, {nn.NewConvTranspose2D(200, 10, 2).Weight, 40},
	} {
		stats, bound := c.tensor.Stats(), 1/math.Sqrt(c.fanIn)
		expect.Near(t, "the largest weight", stats.Max, bound, 0.02)
		expect.Near(t, "the smallest weight", stats.Min, -bound, 0.02)
		expect.Near(t, "the deviation", stats.Std, bound/math.Sqrt(3), 0.06)
	}
	expect.Near(t, "an embedding's deviation", nn.NewEmbedding(100, 100).Weight.Stats().Std, 1, 0.03)
	expect.Equal(t, "the strides of filters", conv.Weight.Strides(), "[144 1 48 16]")
}

func TestConvolutionsKeepTheSize(t *testing.T) {
	for kernel := 1; kernel <= 6; kernel++ {
		for _, stride := range []int{1, 2, 3} {
			for _, dilation := range []int{1, 2, 3} {
				y := nn.NewConv2D(1, 1, kernel, nn.Stride(stride), nn.Dilation(dilation)).Forward(ops.Zeros(1, 1, 24, 36))
				if y.Dim(2) != 24/stride || y.Dim(3) != 36/stride {
					t.Errorf("kernel %d, stride %d and dilation %d give %v", kernel, stride, dilation, y.Shape())
				}
			}
		}
	}
}

// keeper returns its input, and keeps it.
type keeper struct{ seen *ops.Tensor }

func (k *keeper) Forward(x *ops.Tensor) *ops.Tensor {
	k.seen = x
	return x
}

func TestSequentialLeavesWhatUsersKeep(t *testing.T) {
	k, x := &keeper{}, ops.Ones(2, 3)
	var inFunc *ops.Tensor
	spy := nn.NewFunc("spy", func(x *ops.Tensor) *ops.Tensor { inFunc = x; return x })
	y := nn.Sequential{nn.NewReLU(), k, nn.NewDropout(0), spy, nn.Sequential{}, nn.NewReLU()}.Forward(x)
	for _, tensor := range []*ops.Tensor{x, k.seen, inFunc, y} {
		expect.Equal(t, "the sum", tensor.Sum().Item(), "6")
	}
}

func TestDropoutFollowsTheMode(t *testing.T) {
	dropout, x := nn.NewDropout(0.25), ops.Ones(10000)
	expect.Near(t, "the share kept", dropout.Forward(x).Sign().Mean().Item(), 0.75, 0.03)
	ops.Eval(func() { expect.Close(t, "dropout in evaluation", dropout.Forward(x), x, 0) })
}

func TestLayersRunInsideACheckpoint(t *testing.T) {
	run := func(apply func(f func(*ops.Tensor) *ops.Tensor, x *ops.Tensor) *ops.Tensor) (map[string]*ops.Tensor, *ops.Tensor) {
		expect.Precision(t, ops.FP32)
		net := nn.Sequential{
			nn.NewConv2D(2, 4, 2), nn.NewBatchNorm(4), nn.NewDropout(0.2), nn.NewConvTranspose2D(4, 4, 1), nn.NewInstanceNorm(4),
			nn.NewAttentionBlock(4, nn.Groups(2)), nn.NewMaxPool2D(2), nn.NewLayerNorm(3), nn.NewRMSNorm(3), nn.NewLinear(3, 2),
		}
		x := ops.Randn(3, 2, 6, 6).RequireGrad()
		apply(net.Forward, x).Square().Sum().Backward()
		return nn.State(net), x.Grad()
	}
	wantState, want := run(func(f func(*ops.Tensor) *ops.Tensor, x *ops.Tensor) *ops.Tensor { return f(x) })
	state, got := run(ops.Checkpoint)
	expect.Close(t, "the gradient", got, want, 1e-5)
	expect.Close(t, "the running mean", state["1.running_mean"], wantState["1.running_mean"], 1e-6)
	expect.Equal(t, "the batches counted", state["1.num_batches_tracked"].Item(), "1")
}

func TestAnnouncingIsFreeWithNoListener(t *testing.T) {
	l, x := nn.NewReLU(), ops.Ones(4)
	bare := testing.AllocsPerRun(200, func() { ops.Discard(ops.ReLU(x)) })
	expect.Near(t, "the allocations of a layer", testing.AllocsPerRun(200, func() { ops.Discard(l.Forward(x)) }), bare, 0)
}

func TestMisusedLayers(t *testing.T) {
	for want, f := range map[string]func(){
		"needs positive sizes, got [0 3]":             func() { nn.NewLinear(0, 3) },
		`takes the options NoBias, got "Stride"`:      func() { nn.NewLinear(2, 3, nn.Stride(2)) },
		"cannot split 30 channels into 32 equal":      func() { nn.NewGroupNorm(32, 30) },
		"see nn.Groups":                               func() { nn.NewResBlock(16, 8, 16) },
		"cannot split 10 channels into 3 equal heads": func() { nn.NewSelfAttention(10, 3) },
		"needs a value from 0 to 1, got 1.5":          func() { nn.NewDropout(1.5) },
		"needs an embedding":                          func() { nn.NewResBlock(32, 8, 32).Forward(ops.Zeros(1, 32, 2, 2), nil) },
		"needs images (N, C, H, W), got [2 32]":       func() { nn.NewAttentionBlock(32).Forward(ops.Zeros(2, 32)) },
		"a size of 3 at axis 1, got [2 8 8 3]":        func() { nn.NewInstanceNorm(3).Forward(ops.Zeros(2, 8, 8, 3)) },
		"a size of 3 at axis -1, got [2 3 8]":         func() { nn.NewInstanceNorm(3, nn.ChannelsLast()).Forward(ops.Zeros(2, 3, 8)) },
		"LayerNorm: needs a size of 3":                func() { nn.NewLayerNorm(3, nn.Affine(false)).Forward(ops.Zeros(3, 8)) },
		"RMSNorm: needs a size of 3":                  func() { nn.NewRMSNorm(3, nn.Affine(false)).Forward(ops.Zeros(3, 8)) },
		"nn.Profile: needs a function":                func() { nn.Profile(nil, nil) },
		"nn.DetectNaN: needs a function":              func() { nn.DetectNaN(nil) },
		"nn.CheckGradients: needs a function":         func() { nn.CheckGradients(nn.NewLinear(1, 1), nil) },
		"layer 1 is nil":                              func() { nn.Sequential{nn.NewReLU(), nil}.Forward(ops.Zeros(1)) },
	} {
		expect.Panic(t, want, f)
	}
}
