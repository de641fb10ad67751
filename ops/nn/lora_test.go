package nn_test

import (
	"math"
	"path/filepath"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/optim"
)

func TestLoRATrainsSavesMergesAndLeaves(t *testing.T) {
	expect.Precision(t, ops.FP32)
	build := func() nn.Sequential {
		ops.Seed(2)
		return nn.Sequential{nn.NewConv2D(2, 32, 3), nn.NewAttentionBlock(32), nn.NewConv(32, 2, []int{1, 2}), nn.NewFlatten(), nn.NewLinear(18, 3)}
	}
	net, x, target := build(), ops.Randn(4, 2, 3, 3), ops.Randn(4, 3)
	original := net.Forward(x)
	adapter := nn.LoRA(net, 2).SetScale(2)
	expect.Close(t, "the output at first", net.Forward(x), original, 1e-6)
	expect.Equal(t, "the adapter", adapter, `LoRA of 658 parameters on 5 layers, such as ["0" "1.proj" "1.qkv"]`)

	optimizer := optim.NewAdamW(nn.Params(net), 0.03)
	for range 60 {
		ops.MSE(net.Forward(x), target).Backward()
		optimizer.Step()
		optimizer.ZeroGrad()
	}
	trained := net.Forward(x)
	if before, after := ops.MSE(original, target).Item(), ops.MSE(trained, target).Item(); after > before/10 {
		t.Errorf("the loss went from %g to %g", before, after)
	}
	path := filepath.Join(t.TempDir(), "adapter.safetensors")
	expect.OK(t, nn.Save(path, adapter))
	adapter.Remove()
	expect.Close(t, "the output without the adapter", net.Forward(x), original, 0)
	expect.Panic(t, "no longer in the model", adapter.Merge)

	fresh := build()
	stale, loaded := nn.LoRA(fresh, 2), nn.LoRA(fresh, 2)
	stale.Remove()
	expect.OK(t, nn.Load(path, loaded))
	expect.Close(t, "the output once loaded", fresh.Forward(x), trained, 0)
	loaded.Merge()
	expect.Close(t, "the output once merged", fresh.Forward(x), trained, 1e-4)
	expect.OK(t, nn.LoadState(fresh, nn.State(net)))
	expect.Panic(t, `"3" holds no Linear`, func() { nn.LoRA(net, 2, "3") })
}

func TestMergeUntiesAWeight(t *testing.T) {
	expect.Precision(t, ops.FP32)
	embed := nn.NewEmbedding(5, 3)
	net, ids := nn.Sequential{embed, &nn.Linear{Weight: embed.Weight}}, ops.Arange(5)
	adapter := nn.LoRA(net, 2, "1")
	nn.Init(adapter, ops.Randn, "**.b")
	want := net.Forward(ids)
	adapter.Merge()
	expect.Close(t, "the output", net.Forward(ids), want, 1e-5)
}

func TestInitializers(t *testing.T) {
	expect.Precision(t, ops.FP32)
	const fanIn, fanOut = 40 * 9, 100 * 9
	for name, c := range map[string]struct {
		initializer nn.Initializer
		variance    float64
		bounded     bool
	}{
		"Normal":         {nn.Normal(0.02), 0.02 * 0.02, false},
		"XavierNormal":   {nn.XavierNormal(2), 8.0 / (fanIn + fanOut), false},
		"XavierUniform":  {nn.XavierUniform(1), 2.0 / (fanIn + fanOut), true},
		"KaimingNormal":  {nn.KaimingNormal(0), 2.0 / fanIn, false},
		"KaimingUniform": {nn.KaimingUniform(1), 1.0 / fanIn, true},
		"Orthogonal":     {nn.Orthogonal(1), 1.0 / fanIn, false},
	} {
		conv, norm := nn.NewConv2D(40, 100, 3), nn.NewBatchNorm(100)
		nn.Init(nn.Sequential{conv, norm}, c.initializer)
		expect.Near(t, name+"'s variance", conv.Weight.Var().Item(), c.variance, 0.03)
		bounded := conv.Weight.Abs().Max().Item() <= math.Sqrt(3*c.variance)*1.0001
		expect.Equal(t, name+"'s bound, bias and norm", []any{bounded == c.bounded, conv.Bias.Norm().Item(), norm.Weight.Mean().Item()}, "[true 0 1]")
	}
	for _, shape := range [][]int{{3, 7}, {7, 3}} {
		_, s, _ := ops.SVD(nn.Orthogonal(2)(shape...))
		expect.Close(t, "an orthogonal weight's singular values", s, ops.Full(2, 3), 1e-5)
	}
	net := nn.Sequential{nn.NewLinear(2, 2), nn.NewLayerNorm(2)}
	nn.Init(net, ops.Ones, "*.bias")
	expect.Equal(t, "a bias that was named", nn.State(net)["1.bias"].Floats(), "[1 1]")
	expect.Panic(t, "name the tensor itself", func() { nn.Init(net, ops.Zeros, "1") })
	expect.Panic(t, "two or more axes", func() { nn.Init(net, nn.Orthogonal(1), "*.weight") })
}

func TestConvKeepsOrDividesEachAxis(t *testing.T) {
	expect.Equal(t, "a volume's shape", nn.NewConv3D(2, 3, 2).Forward(ops.Zeros(1, 2, 3, 4, 5)).Shape(), "[1 3 3 4 5]")
	expect.Equal(t, "an image's shape", nn.NewConv(2, 3, []int{4, 3}, nn.Stride(1, 2)).Forward(ops.Zeros(1, 2, 5, 8)).Shape(), "[1 3 5 4]")
	expect.Panic(t, "nn.NewConv takes one for each axis", func() { nn.NewConv2D(2, 3, 3, nn.Stride(2, 1)) })
}
