package nn_test

import (
	"math"
	"sync"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
)

// chain returns identity layers, two of them one level down.
func chain() nn.Sequential {
	return nn.Sequential{nn.NewIdentity(), nn.Sequential{nn.NewIdentity(), nn.NewIdentity()}, nn.NewIdentity()}
}

func plusOne(x *ops.Tensor) *ops.Tensor { return x.AddScalar(1) }

// edited returns the output of model for x under edits.
func edited(model nn.Layer, x *ops.Tensor, edits ...nn.Edit) (y *ops.Tensor) {
	nn.Intervene(model, func() { y = model.Forward(x) }, edits...)
	return y
}

func TestPatternsCountTheirLayers(t *testing.T) {
	for pattern, want := range map[string]string{
		"1.0": "1", "*": "3", "1.*": "2", "**": "6", "**.0": "2", "{0, 2}": "2", "{1.*,2}": "3", "": "1", "Sequential": "1", "*:{input,output}": "6", "2#1": "1",
	} {
		expect.Equal(t, "the matches of "+pattern, edited(chain(), ops.Zeros(1), nn.EditOutput(pattern, plusOne)).Item(), want)
	}
}

func FuzzNames(f *testing.F) {
	for _, name := range []string{"**.{0,1}#2:input2", "{", "\\*", "\xff:", "1.[0]", "{**,\\}"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		defer func() {
			if r := recover(); r != nil {
				if _, ok := r.(*ops.Error); !ok {
					t.Errorf("%q: %v", name, r)
				}
			}
		}()
		if edited(chain(), ops.Zeros(1), nn.EditOutput(name, plusOne)).Item() == 0 {
			t.Errorf("%q changed nothing, in silence", name)
		}
	})
}

func TestEditsThatCannotApplyAreErrors(t *testing.T) {
	net, x, emb := newSmall(), ops.Zeros(1, 4, 5, 5), ops.Zeros(1, 3)
	returning := func(y *ops.Tensor) func(*ops.Tensor) *ops.Tensor { return func(*ops.Tensor) *ops.Tensor { return y } }
	for want, edit := range map[string]nn.Edit{
		`no layer "block.cnov1"; the nearest names are ["block.conv1"`: nn.Ablate("block.cnov1"),
		`no layer "norm2"; the nearest names are ["block.norm2"`:       nn.Ablate("norm2"),
		`no layer "scale.*"; the nearest names are ["scales.*"`:        nn.Ablate("scale.*"),
		`no layer "block.cnov2"; the nearest names are ["block.conv2"`: nn.Ablate("block.{conv1,cnov2}"),
		`no part "exits"`:                                  nn.Ablate("block:{input2,exits}"),
		`no part "pattern"`:                                nn.Ablate("block:pattern"),
		`never reached "scales.0"`:                         nn.Ablate("scales.0"),
		`never reached "head:heads"`:                       nn.Ablate("head:heads"),
		`never reached "head#3"`:                           nn.Ablate("head#3"),
		"needs nn.WithStep":                                nn.Ablate("head").AtSteps(0),
		"no position 4 on axis 1":                          nn.Ablate("head").At(1, 4),
		"no axis 4":                                        nn.Ablate("head").At(4, 0),
		"head has shape [1 4 5 5], and cannot be replaced": nn.EditOutput("head", returning(ops.Zeros(2))),
		"returned nil":                                     nn.EditOutput("head", returning(nil)),
		`the recording holds no "head"`:                    nn.Patch("head", nn.Record(net, func() { net.Forward(x, emb) }, "block")),
		"an empty Edit":                                    {},
	} {
		expect.Panic(t, want, func() { nn.Intervene(net, func() { net.Forward(x, emb) }, edit) })
	}
	expect.Panic(t, "an axis and then positions", func() { nn.Ablate("head").At(3) })
	expect.Panic(t, "did not run it", func() { nn.Intervene(net, func() {}, nn.Ablate("head")) })
	expect.Equal(t, "the output after those failures", net.Forward(x, emb).Norm().Item() > 0, "true")
}

func TestEditsSeePlainOutputsOfFusedLayers(t *testing.T) {
	expect.Precision(t, ops.FP32)
	b, x, emb := nn.NewResBlock(4, 3, 4, nn.Groups(2)), ops.Randn(2, 4, 5, 5), ops.Randn(2, 3)
	var y *ops.Tensor
	nn.Intervene(b, func() { y = b.Forward(x, emb) }, nn.Ablate("conv2"))
	expect.Close(t, "a block without its branch", y, x, 0)
	nn.Intervene(b, func() { y = b.Forward(x, emb) }, nn.Ablate(":input2"))
	expect.Close(t, "a block without its embedding", y, b.Forward(x, ops.Zeros(2, 3)), 1e-5)
}

func TestEditsShareNoTensorWithTheModel(t *testing.T) {
	inPlace := nn.NewFunc("InPlace", func(x *ops.Tensor) *ops.Tensor { return x.ScaleInPlace(2) })
	net, x, mine := nn.Sequential{nn.NewReLU(), nn.NewReLU(), inPlace}, ops.Ones(2), ops.Full(3, 2)
	var kept *ops.Tensor
	y := edited(net, x,
		nn.EditInput("0", func(x *ops.Tensor) *ops.Tensor { return x.Fill(5) }),
		nn.EditOutput("{0,1}", func(x *ops.Tensor) *ops.Tensor { kept = x; return mine }))
	expect.Equal(t, "the input, the replacement, what was kept and the output", [][]float32{x.Floats(), mine.Floats(), kept.Floats(), y.Floats()},
		"[[1 1] [3 3] [3 3] [6 6]]")
}

func TestEditsKeepToTheirModelAndGoroutine(t *testing.T) {
	net, twin := chain(), chain()
	start, done := make(chan bool), make(chan float64)
	go func() { <-start; done <- net.Forward(ops.Zeros(1)).Item() }()
	nn.Intervene(net, func() {
		start <- true
		expect.Equal(t, "another goroutine's output", <-done, "0")
		expect.Equal(t, "another model's output", twin.Forward(ops.Zeros(1)).Item(), "0")
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				expect.Equal(t, "the output in a goroutine started inside", net.Forward(ops.Zeros(1)).Item(), "2")
			})
		}
		group.Wait()
	}, nn.EditOutput("**.0", func(x *ops.Tensor) *ops.Tensor { return net[0].Forward(x).AddScalar(1) }))
}

func TestRecordingsSeeEdits(t *testing.T) {
	net, edit := chain(), nn.EditOutput("0", plusOne)
	run := func() { net.Forward(ops.Zeros(1)) }
	outer, inner := nn.Record(net, func() { nn.Intervene(net, run, edit) }), (*nn.Recording)(nil)
	nn.Intervene(net, func() { inner = nn.Record(net, run) }, edit)
	expect.Equal(t, "the outputs", []float64{outer.Activation("0").Item(), inner.Activation("0").Item()}, "[1 1]")
}

func TestRecordedInputHasItsOwnGradient(t *testing.T) {
	double, x := nn.Sequential{nn.NewFunc("Double", func(x *ops.Tensor) *ops.Tensor { return x.Scale(2) })}, ops.Ones(1).RequireGrad()
	r := nn.Record(double, func() { double.Forward(x).Add(x).Backward() }, "0:input")
	expect.Equal(t, "the names and gradients", []any{r.Names(), r.Gradient("0:input").Item(), x.Grad().Item()}, "[[0:input] 2 3]")
}

func TestEditsByStep(t *testing.T) {
	net := chain()
	loop := func(edits ...nn.Edit) (outputs []float64) {
		nn.Intervene(net, func() {
			for step := range 4 {
				nn.WithStep(step, func() { outputs = append(outputs, net.Forward(ops.Zeros(1)).Item()) })
			}
		}, edits...)
		return outputs
	}
	byStep := nn.EditOutput("0", func(x *ops.Tensor) *ops.Tensor { return x.AddScalar(float64(10 + nn.Step())) })
	expect.Equal(t, "some steps", loop(byStep.AtSteps(0, 3)), "[10 0 0 13]")
	var all *nn.Recording
	nn.Intervene(net, func() { all = nn.Record(net, func() { loop() }) }, byStep)
	expect.Equal(t, "a recording of the steps", all.Stack("2").Floats(), "[10 11 12 13]")
	expect.Equal(t, "a patch of some steps", loop(nn.Patch("2", all).BetweenSteps(1, 3)), "[0 11 12 0]")
	expect.Equal(t, "a patch from one call", loop(nn.Patch("2", nn.Record(net, func() { net.Forward(ops.Ones(1)) }))), "[1 1 1 1]")
}

func TestPatchFromALongerRun(t *testing.T) {
	net := chain()
	long := nn.Record(net, func() { net.Forward(ops.New([]float32{1, 2, 3, 4, 5})) })
	expect.Equal(t, "the ends", edited(net, ops.Zeros(3), nn.Patch("1", long).At(0, 0, -1)).Floats(), "[1 0 5]")
	expect.Panic(t, "cannot be replaced by a tensor of shape [5]", func() { edited(net, ops.Zeros(3), nn.Patch("1", long)) })
}

func TestPartsOfBuiltInAttention(t *testing.T) {
	for _, precision := range []ops.Precision{ops.FP32, ops.BF16} {
		expect.Precision(t, precision)
		self, x := nn.NewSelfAttention(12, 3, nn.Causal()), ops.Randn(2, 5, 12)
		same := nn.EditOutput(":{queries,keys,values,weights,heads}", func(x *ops.Tensor) *ops.Tensor { return x })
		y := edited(self, x, same)
		expect.Close(t, "the output in steps", y, self.Forward(x), map[ops.Precision]float64{ops.FP32: 1e-5, ops.BF16: 2e-2}[precision])
		expect.Equal(t, "its type", y.DType(), self.Forward(x).DType().String())
		expect.Close(t, "the output without head 1", edited(self, x, nn.Ablate(":heads").At(1, 1)),
			edited(self, x, nn.EditInput("proj", func(x *ops.Tensor) *ops.Tensor { return x.Slice(2, 4, 8).Fill(0).Sum().Add(x) })), 1e-5)
		r := nn.Record(self, func() { edited(self, x, nn.Ablate(":queries")) })
		expect.Close(t, "the last query's weights", r.Attention("SelfAttention").Select(2, -1), ops.Full(0.2, 2, 3, 5), 1e-5)
	}
}

func TestSweep(t *testing.T) {
	expect.Precision(t, ops.FP32)
	grow := nn.NewFunc("Grow", func(x *ops.Tensor) *ops.Tensor { return ops.Concat(1, x, x.Slice(1, 0, 1)) })
	net, x := nn.Sequential{nn.NewDropout(0.5), grow}, ops.New([]float32{1, 20}, 1, 2)
	e := nn.Sweep(net, func() *ops.Tensor { return net.Forward(x).Sum().Add(ops.Rand(1)) }, nn.Ablate("*"), -1)
	changes, rows := e.Changes()
	expect.Equal(t, "the changes", []any{rows, changes.Round().Floats()}, "[[0 1] [-2 -20 NaN -1 -20 -1]]")
	expect.Panic(t, "must return one number, got [1 3]", func() { nn.Sweep(net, func() *ops.Tensor { return net.Forward(x) }, nn.Ablate("0")) })
}

func TestSweepKeepsNoActivations(t *testing.T) {
	net, x := nn.Sequential{nn.NewTanh(), nn.NewTanh()}, ops.Randn(64, 4096)
	before, most := ops.MemoryInUse(), int64(0)
	calls := 0
	nn.Sweep(net, func() *ops.Tensor {
		if calls++; calls%32 == 0 {
			most = max(most, ops.MemoryInUse()-before)
		}
		return net.Forward(x).Sum()
	}, nn.Ablate("*"), 0)
	if most > 4<<20 {
		t.Errorf("128 runs on 1 MiB held %d bytes", most)
	}
}

func TestIntegratedGradientsAddUpToTheScore(t *testing.T) {
	expect.Precision(t, ops.FP32)
	net, x := nn.Sequential{nn.NewLinear(6, 9), nn.NewDropout(0.5), nn.NewTanh(), nn.NewLinear(9, 3)}, ops.Randn(4, 6)
	var shares, rise *ops.Tensor
	ops.NoGrad(func() { shares = nn.IntegratedGradients(net, x, nil, 20, 2) })
	ops.Eval(func() { rise = net.Forward(x).Sub(net.Forward(ops.Zeros(4, 6))).Select(1, 2) })
	expect.Close(t, "the sum of the shares", shares.Sum(1), rise, 1e-5)
	expect.Equal(t, "a parameter's gradient, and whether x needs one", []any{nn.Params(net)[0].Grad() == nil, x.RequiresGrad()}, "[true false]")
	expect.Panic(t, "needs targets from 0 to 2", func() { nn.Saliency(net, x, 3) })
	expect.Panic(t, "needs a layer whose output is (N, C, h, w)", func() { nn.GradCAM(net, "0", x) })
}

func TestMaximizeFindsTheSignsOfAFilter(t *testing.T) {
	expect.Precision(t, ops.FP32)
	conv := nn.NewConv2D(3, 4, 1)
	conv.Weight.Detach().Select(0, 2).CopyFrom(ops.New([]float32{0.5, -0.2, 0.3}, 3, 1, 1))
	net := nn.Sequential{conv, nn.NewReLU()}
	nn.Freeze(net)
	image := nn.Maximize(net, "0", 2, ops.Zeros(1, 3, 32, 32), nn.MaximizeOptions{Steps: 50})
	expect.Close(t, "the image", image, conv.Weight.Select(0, 2).Sign().Expand(1, 3, 32, 32), 0)
	conv.Bias.Fill(math.Inf(-1))
	expect.Panic(t, "name the layer before", func() { nn.Maximize(net, "1", 2, ops.Zeros(1, 3, 4, 4)) })
}

func TestGradCAMOfTokens(t *testing.T) {
	score := nn.NewFunc("Score", func(x *ops.Tensor) *ops.Tensor { return x.Select(2, 0).Sum(1) })
	tokens := ops.New([]float32{9, 9, 1, 9, 2, 9, -3, 9, 4, 9}, 1, 5, 2)
	expect.Close(t, "the map", nn.GradCAM(nn.Sequential{nn.NewIdentity(), score}, "0", tokens), ops.New([]float32{1, 2, 0, 4}, 1, 2, 2), 0)
}
