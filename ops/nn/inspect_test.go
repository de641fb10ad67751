package nn_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"kiln/internal/layerhook"
	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
)

// scaler announces itself, with a value receiver.
type scaler struct{ gain *ops.Tensor }

func (s scaler) Forward(x *ops.Tensor) *ops.Tensor {
	return nn.Call(s, func() *ops.Tensor { return x.Mul(s.gain) }, &x)
}

// negator has nothing to tell one from another.
type negator struct{}

func (n negator) Forward(x *ops.Tensor) *ops.Tensor {
	return nn.Call(n, func() *ops.Tensor { return x.Neg() }, &x)
}

func TestEmptyLayersAreNamedWhereTheyCanBe(t *testing.T) {
	net := nn.Sequential{negator{}, nn.Sequential{negator{}, negator{}}}
	expect.Equal(t, "the names", nn.Record(net, func() { net.Forward(ops.Ones(1)) }).Names(), "[Sequential 0 1 1.negator 1.negator#2]")
}

type small struct {
	block  *nn.ResBlock
	scales []scaler
	head   *nn.Linear
}

func newSmall() *small {
	gain := func() scaler { return scaler{ops.Full(2, 1).RequireGrad()} }
	return &small{nn.NewResBlock(4, 3, 4, nn.Groups(2)), []scaler{gain(), gain()}, nn.NewLinear(5, 5)}
}

func (s *small) Forward(x, emb *ops.Tensor) *ops.Tensor {
	h := s.scales[1].Forward(s.block.Forward(x, emb))
	return s.head.Forward(nn.NewDropout(0).Forward(s.head.Forward(h)))
}

func TestDescribe(t *testing.T) {
	shared := nn.NewLinear(1000, 2)
	expect.Equal(t, "the tree", nn.Describe(nn.Sequential{shared, nn.Sequential{nn.NewMaxPool2D(2), shared}}), `
layer    type                             parameters
(model)  Sequential                            2,002
  0      Linear(1000 → 2)                      2,002
  1      Sequential                                0
    0    MaxPool2D(2)                              0
    1    Linear(1000 → 2), shared with 0           0`[1:])
}

func TestSummary(t *testing.T) {
	net := nn.Sequential{nn.NewConv2D(3, 8, 3, nn.NoBias()), nn.NewBatchNorm(8), nn.NewDropout(0.5), nn.NewFlatten(), nn.NewLinear(128, 10)}
	nn.Freeze(net[0])
	x, modes := ops.Randn(2, 3, 4, 4), ops.CurrentModes()
	s := nn.Summary(net, x)
	expect.Equal(t, "the convolution", s.Layers[1], fmt.Sprint("{0 Conv2D(3 → 8, kernel 3) 1 [2 8 4 4] 1024 216 ", 2*256*27, "}"))
	expect.Equal(t, "the totals", []any{len(s.Layers), s.Params, s.Trainable, s.ParamBytes, s.ActivationBytes}, "[6 1522 1306 6088 4176]")
	expect.Equal(t, "the running mean", nn.State(net)["1.running_mean"].Norm().Item(), "0")
	expect.Equal(t, "the modes", ops.CurrentModes(), fmt.Sprint(modes))
	expect.Equal(t, "a plain struct's first row", nn.Summary(newSmall(), ops.Zeros(1, 4, 5, 5), ops.Zeros(1, 3)).Layers[0].Shape, "[1 4 5 5]")

	expect.Panic(t, "got 0 inputs", func() { nn.Summary(net) })
	expect.Panic(t, "as input 0, got string", func() { nn.Summary(net, "x") })
	expect.Panic(t, "pass a pointer", func() { nn.Summary(*newSmall(), x, x) })
	expect.Panic(t, "Conv2D", func() { nn.Summary(net, ops.Zeros(1, 5, 4, 4)) })
	expect.Equal(t, "listening after a panic", layerhook.Active(), "false")
}

// tied uses a table of its own on both sides of a layer.
type tied struct {
	table *ops.Tensor
	body  *nn.Linear
}

func (m *tied) Forward(ids *ops.Tensor) *ops.Tensor {
	return ops.Linear(m.body.Forward(ops.Embedding(m.table.Slice(0, 0, 6), ids)), m.table, nil)
}

func TestSummaryListsParametersOutsideLayers(t *testing.T) {
	s := nn.Summary(&tied{ops.Randn(7, 3).RequireGrad(), nn.NewLinear(3, 3)}, ops.NewInts([]int{1, 5}, 2))
	expect.Equal(t, "the rows", s.Layers, "[{tied tied 0 [2 7] 56 33 126} "+
		"{table Embedding 1 [2 3] 24 21 6} {body Linear(3 → 3) 1 [2 3] 24 12 36} {table Linear 1 [2 7] 56 0 84}]")
}

func TestRecord(t *testing.T) {
	expect.Precision(t, ops.FP32)
	net, x, emb := newSmall(), ops.Randn(2, 4, 5, 5), ops.Randn(2, 3)
	var y *ops.Tensor
	r := nn.Record(net, func() { y = net.Forward(x, emb) })
	expect.Equal(t, "the names", r.Names(), "[block block.norm1 block.emb block.conv1 block.norm2 block.conv2 scales.1 head Func head#2]")
	expect.Close(t, "the output", y, net.Forward(x, emb), 1e-5)
	b := net.block
	expect.Close(t, "conv1, with its bias", r.Activation("block.conv1"), b.Conv1.Forward(ops.SiLU(b.Norm1.Forward(x))), 1e-5)
	expect.Panic(t, "no Backward has reached", func() { r.Gradient("block") })

	y.Sum().Backward()
	want := ops.MatMul(ops.MatMul(ops.OnesLike(y), net.head.Weight), net.head.Weight).Scale(2)
	expect.Close(t, "the block's gradient", r.Gradient("block"), want, 1e-5)
	expect.Close(t, "conv2's gradient", r.Gradient("block.conv2"), want, 1e-5)
	expect.Panic(t, `the nearest names are ["block.conv1" "block.conv2"`, func() { r.Layer("block.conv") })

	ops.NoGrad(func() {
		only := nn.Record(net, func() { net.Forward(x, emb).Fill(0) }, "head", "block.emb")
		expect.Equal(t, "the names chosen", only.Names(), "[block.emb head head#2]")
		expect.Close(t, "an output that was changed later", only.Activation("head#2"), y, 1e-5)
	})
	expect.Panic(t, `has no layer "tail"`, func() { nn.Record(net, func() {}, "tail") })
}

func TestRecordedAttentionGivesTheOutput(t *testing.T) {
	expect.Precision(t, ops.FP32)
	q, k, v, mask := ops.Randn(2, 3, 4, 8), ops.Randn(2, 3, 6, 8), ops.Randn(2, 3, 6, 5), ops.Randn(4, 6)
	mask.Select(0, 1).Fill(math.Inf(-1))
	for _, options := range []ops.AttentionOptions{{}, {Causal: true, Offset: 1}, {Mask: mask, Scale: 0.7, Causal: true}} {
		r := nn.Record(nil, func() { ops.Attention(q, k, v, options) })
		expect.Close(t, "weights times values", ops.MatMul(r.Attention("attention"), v), r.Activation("attention"), 1e-5)
	}
	block := nn.NewAttentionBlock(64)
	r := nn.Record(block, func() { block.Forward(ops.Randn(1, 64, 3, 2)) })
	expect.Close(t, "the sums of a block's weights", r.Attention("AttentionBlock").Sum(3), ops.Ones(1, 2, 6), 1e-5)
	expect.Panic(t, `the layers that did are ["AttentionBlock"]`, func() { r.Attention("qkv") })
}

func TestProfile(t *testing.T) {
	net, x, emb := newSmall(), ops.Randn(2, 4, 5, 5), ops.Randn(2, 3)
	var inner *nn.Timings
	outer := nn.Profile(nil, func() { inner = nn.Profile(net, func() { net.Forward(x, emb).Sum().Backward() }) })
	find := func(rows []nn.Timing, name string) nn.Timing {
		i := slices.IndexFunc(rows, func(row nn.Timing) bool { return row.Name == name })
		if i < 0 {
			t.Fatalf("no row %q in %v", name, rows)
		}
		return rows[i]
	}
	// Two calls, each one product forward and two backward.
	head := find(inner.Layers, "head")
	expect.Equal(t, "the head", []any{head.Calls, head.FLOPs, head.Forward > 0, head.Backward > 0}, fmt.Sprint([]any{2, 2 * 3 * 2 * 40 * 25, true, true}))
	expect.Equal(t, "the calls of the fused op", find(inner.Ops, "GroupNormSiLU").Calls, "2")
	expect.Equal(t, "the calls of a layer named by no model", find(outer.Layers, "ResBlock.conv2").Calls, "1")
	expect.Equal(t, "the calls seen from outside", outer.Total.Calls, fmt.Sprint(inner.Total.Calls))
	loss := net.Forward(x, emb).Sum()
	expect.Equal(t, "the calls of a backward pass alone", find(nn.Profile(net, loss.Backward).Ops, "GroupNormSiLU").Calls, "2")
}

func TestDetectNaN(t *testing.T) {
	net := nn.Sequential{nn.NewReLU(), nn.NewFunc("Log", func(x *ops.Tensor) *ops.Tensor { return x.AddScalar(-1).Log() }), nn.NewTanh()}
	x := ops.New([]float32{0, 3}, 2).RequireGrad()
	expect.Panic(t, "Log: in Sequential.1, gave NaN in 1 of 2 values, from [2] in [-1, 2]", func() { nn.DetectNaN(func() { net.Forward(x) }) })
	expect.Panic(t, "Sqrt: its gradient gave NaN", func() { nn.DetectNaN(func() { x.Sqrt().Scale(0).Sum().Backward() }) })
	nn.DetectNaN(func() { x.Log() })
	expect.Equal(t, "the NaNs once it is off", net.Forward(x).Stats().NaNs, "1")
}

func TestCheckGradients(t *testing.T) {
	expect.Precision(t, ops.BF16)
	net := nn.Sequential{nn.NewConv2D(2, 4, 3), nn.NewBatchNorm(4), nn.NewReLU(), nn.NewDropout(0.3), nn.NewFlatten(), nn.NewLinear(36, 3)}
	x, before := ops.Randn(5, 2, 3, 3), map[string]*ops.Tensor{}
	for name, tensor := range nn.State(net) {
		before[name] = tensor.Detach().Clone()
	}
	if check := nn.CheckGradients(net, func() *ops.Tensor { return net.Forward(x) }); !check.OK() || len(check.Tensors) != 6 {
		t.Errorf("right gradients fail:\n%v", check)
	}
	for name, tensor := range nn.State(net) {
		expect.Close(t, name+" after the check", tensor, before[name], 0)
	}

	w := ops.Randn(100).RequireGrad()
	for slope, ok := range map[float64]bool{2: true, 2.1: false, 0: false, math.NaN(): false} {
		check := nn.CheckGradients(w, func() *ops.Tensor {
			return ops.CustomGrad(w.Square(), []*ops.Tensor{w}, func(g *ops.Tensor) []*ops.Tensor { return []*ops.Tensor{g.Mul(w).Scale(slope)} }).Sum()
		})
		if check.OK() != ok {
			t.Errorf("with a slope of %v:\n%v", slope, check)
		}
	}
	if text := nn.CheckGradients(w, func() *ops.Tensor { return w.Scale(3) }).String(); !strings.Contains(text, "within rounding") {
		t.Errorf("a difference that is all rounding shows as:\n%s", text)
	}
	expect.Equal(t, "a detached gradient's verdict", nn.CheckGradients(w, func() *ops.Tensor { return w.Detach().Sin() }).OK(), "false")
	expect.Panic(t, "call RequireGrad", func() { nn.CheckGradients(x, x.Sin) })
}

func TestCheckGradientsRaisesNoFalseAlarm(t *testing.T) {
	expect.Precision(t, ops.FP32)
	net, x := nn.Sequential{nn.NewConv2D(2, 8, 3), nn.NewBatchNorm(8), nn.NewTanh()}, ops.Randn(4, 2, 6, 6).Scale(0.01)
	if check := nn.CheckGradients(net, func() *ops.Tensor { return net.Forward(x) }); !check.OK() {
		t.Errorf("a bias that a norm cancels fails:\n%v", check)
	}
	w := ops.New([]float32{1e-6, -1e-6}, 2).RequireGrad()
	if check := nn.CheckGradients(w, func() *ops.Tensor { return ops.ReLU(w) }); !check.OK() {
		t.Errorf("values beside a kink fail:\n%v", check)
	}
	doubled := func() *ops.Tensor { return ops.ReLU(w.Scale(2).Sub(w.Detach())) }
	expect.Equal(t, "the verdict on a wrong gradient beside a kink", nn.CheckGradients(w, doubled).OK(), "false")
}
