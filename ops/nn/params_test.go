package nn_test

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/optim"
)

func param() *ops.Tensor { return ops.Randn(2).RequireGrad() }

func names(named []nn.Named) (all []string) {
	for _, n := range named {
		all = append(all, n.Name)
	}
	return all
}

type holder struct{ w *ops.Tensor }

type tangle struct {
	holder
	LMHead   *nn.Linear
	convIn   nn.Layer
	byName   map[string]any
	byNumber map[int]holder
	grid     [2][]*ops.Tensor
	indirect **ops.Tensor
	renamed  *ops.Tensor `nn:"gamma"`
	ignored  *ops.Tensor `nn:"-"`
	self     *tangle
	again    *nn.Linear
	mask     *ops.Tensor
	cached   *ops.Tensor
	act      func(*ops.Tensor) *ops.Tensor
	data     []float32
}

func newTangle() *tangle {
	p := param()
	m := &tangle{
		holder: holder{param()}, LMHead: nn.NewLinear(2, 2, nn.NoBias()), convIn: nn.Sequential{nn.NewReLU(), nn.NewBatchNorm(2)},
		byName: map[string]any{"b": holder{param()}, "a": []any{nil, param()}}, byNumber: map[int]holder{10: {param()}, 9: {param()}},
		grid: [2][]*ops.Tensor{nil, {nil, param()}}, indirect: &p, renamed: param(), ignored: param(),
		mask: ops.Ones(2), cached: p.Scale(2), act: ops.SiLU, data: make([]float32, 1<<20),
	}
	m.self, m.again, m.byName["loop"] = m, m.LMHead, m.byName
	return m
}

func TestParamsFindEverythingOnce(t *testing.T) {
	m := newTangle()
	const want = "[holder.w lm_head.weight conv_in.1.weight conv_in.1.bias by_name.a.1 by_name.b.w by_number.9.w by_number.10.w grid.1.1 indirect gamma]"
	expect.Equal(t, "the parameters", names(nn.NamedParams(m)), want)
	expect.Equal(t, "the buffers", names(nn.Buffers(m)), "[conv_in.1.running_mean conv_in.1.running_var conv_in.1.num_batches_tracked mask]")
	expect.Equal(t, "the count, of a copy", nn.CountParams(*m), "24")

	nn.Freeze(m.LMHead)
	expect.Equal(t, "the parameters after Freeze", names(nn.NamedParams(m)), want)
	expect.Equal(t, "a frozen weight's RequiresGrad", m.LMHead.Weight.RequiresGrad(), "false")
	nn.Unfreeze(m)
	expect.Equal(t, "RequiresGrad after Unfreeze", []bool{m.LMHead.Weight.RequiresGrad(), m.mask.RequiresGrad()}, "[true false]")
}

// Any graph of slices, maps and structs, however it loops, gives up each parameter once.
func TestParamsOfRandomGraphs(t *testing.T) {
	type vertex struct {
		p     *ops.Tensor
		links []any
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		vertices := make([]*vertex, 1+random.IntN(30))
		for i := range vertices {
			vertices[i] = &vertex{p: param()}
			if i > 0 {
				parent := vertices[random.IntN(i)]
				parent.links = append(parent.links, map[int]*vertex{i: vertices[i]})
			}
		}
		for range 3 * len(vertices) {
			from, to := vertices[random.IntN(len(vertices))], vertices[random.IntN(len(vertices))]
			from.links = append(from.links, []any{to, to.p, *to}[random.IntN(3)])
		}
		if got := len(nn.Params(vertices[0])); got != len(vertices) {
			t.Fatalf("found %d of %d parameters", got, len(vertices))
		}
	}
}

func TestParamsOfUnusualFields(t *testing.T) {
	var m struct {
		opt      *optim.AdamW
		schedule *diffusion.Schedule
		swapped  atomic.Pointer[nn.RMSNorm]
		experts  sync.Map
		calls    atomic.Int64
	}
	m.swapped.Store(nn.NewRMSNorm(2))
	m.experts.Store("a", nn.NewRMSNorm(2))
	m.opt, m.schedule = optim.NewAdamW(nn.Params(&m), 1), diffusion.Linear(100)
	expect.Equal(t, "the state", slices.Sorted(maps.Keys(nn.State(&m))), "[experts.a.weight swapped.weight]")
}

func TestParamsRefuseWhatTheyCannotSee(t *testing.T) {
	type hidden struct{ f func(*ops.Tensor) *ops.Tensor }
	type twins struct{ W, w *ops.Tensor }
	for want, model := range map[string]any{
		"got nil":                       (*tangle)(nil),
		"got int":                       3,
		"f is a method value":           hidden{nn.NewLinear(1, 1).Forward},
		`two fields are both named "w"`: twins{param(), param()},
	} {
		expect.Panic(t, want, func() { nn.Params(model) })
	}
}

func TestParamsRefuseAWeightThatCannotBeTrained(t *testing.T) {
	first, second := nn.NewLinear(2, 2), nn.NewLinear(2, 2)
	net := nn.Sequential{first, second}
	for _, weight := range []*ops.Tensor{ops.Zeros(2, 2), second.Weight.Scale(0.1), ops.Zeros(4).RequireGrad().Reshape(2, 2)} {
		second.Weight = weight
		expect.Panic(t, "1.weight was replaced", func() { nn.Params(net) })
		expect.Equal(t, "the count", nn.CountParams(net), "8")
	}
	for _, weight := range []*ops.Tensor{first.Weight, first.Weight.T(), ops.Zeros(2, 2).RequireGrad().Freeze()} {
		second.Weight = weight
		expect.Equal(t, "the first name", nn.NamedParams(net)[0].Name, "0.weight")
	}
}

func TestParamsWarnOfAClosureOnce(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	expect.OK(t, err)
	defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
	os.Stderr = file
	hidden := nn.NewLinear(1, 1)
	m := struct{ plain, closed func(*ops.Tensor) *ops.Tensor }{ops.SiLU, func(x *ops.Tensor) *ops.Tensor { return hidden.Forward(x) }}
	nn.Params(m)
	nn.Params(m)
	text, err := os.ReadFile(file.Name())
	expect.OK(t, err)
	if !strings.HasPrefix(string(text), "nn.Params: closed is a function") || strings.Count(string(text), "\n") != 1 {
		t.Errorf("the warning is %q", text)
	}
}

func TestSaveAndLoad(t *testing.T) {
	saved, loaded, path := newTangle(), newTangle(), filepath.Join(t.TempDir(), "m.safetensors")
	for tolerance, save := range map[float64]func(string, any) error{0: nn.Save, 1e-2: nn.SaveBFloat16} {
		expect.OK(t, save(path, saved))
		expect.OK(t, nn.Load(path, loaded))
		for name, tensor := range nn.State(saved) {
			expect.Close(t, name, nn.State(loaded)[name], tensor, tolerance)
		}
	}
	mismatch, err := nn.LoadPartial(path, &struct{ Gamma, Other *ops.Tensor }{param(), param()})
	expect.OK(t, err)
	expect.Equal(t, "the mismatch", []any{mismatch.Missing, len(mismatch.Extra)}, "[[other] 14]")
	_, err = nn.LoadPartial(path, nn.NewLinear(1, 1))
	expect.Error(t, err, path, "2 missing")

	expect.OK(t, os.WriteFile(path, []byte("PK\x03\x04 a pickle"), 0o666))
	expect.Error(t, nn.Load(path, loaded), path, "truncated or damaged")
}

func TestLoadStateByName(t *testing.T) {
	type tied struct {
		Embed   *nn.Embedding
		lmHead  *nn.Linear
		OutNorm *nn.RMSNorm
	}
	table := nn.NewEmbedding(3, 2)
	m := &tied{table, &nn.Linear{Weight: table.Weight}, nn.NewRMSNorm(2)}
	ones, twos := ops.Ones(3, 2), ops.Full(2, 2)
	for _, state := range []map[string]*ops.Tensor{
		{"embed.weight": ones, "out_norm.weight": twos},
		{"lm_head.weight": ones, "outNorm.weight": twos},
		{"module.embed.weight": ones, "module.lm_head.weight": ones, "module._orig_mod.outnorm.weight": twos.To(ops.BFloat16)},
	} {
		ops.NoGrad(func() { table.Weight.Fill(0) })
		expect.OK(t, nn.LoadState(m, state))
		expect.Close(t, "the table", table.Weight, ones, 0)
	}
	zeros := ops.Zeros(3, 2)
	for want, state := range map[string]map[string]*ops.Tensor{
		"1 missing (out_norm.weight); 1 extra (x)": {"embed.weight": zeros, "x": twos},
		"out_norm.weight is [3 2], not [2]":        {"embed.weight": zeros, "out_norm.weight": ones},
		"out_norm.weight is int64, not float32":    {"embed.weight": zeros, "out_norm.weight": twos.To(ops.Int64)},
		"which the model ties it to":               {"embed.weight": zeros, "lm_head.weight": ones, "out_norm.weight": twos},
	} {
		err := nn.LoadState(m, state)
		expect.Error(t, err, want)
		if _, ok := errors.AsType[*nn.Mismatch](err); !ok {
			t.Errorf("got a %T, want a *nn.Mismatch", err)
		}
		expect.Close(t, "the table after a failed load", table.Weight, ones, 0)
	}
}

func TestLoadMeetsAnExpandedBuffer(t *testing.T) {
	build := func(value float64) []*ops.Tensor {
		return []*ops.Tensor{ops.Full(value, 1).RequireGrad(), ops.Ones(1).Expand(3)}
	}
	model, state := build(1), nn.State(build(2))
	state["1"] = ops.Zeros(3)
	expect.Error(t, nn.LoadState(model, state), "1 differs, and is an expanded tensor")
	expect.Near(t, "the parameter after a refusal", model[0].Item(), 1, 0)
	expect.OK(t, nn.LoadState(model, nn.State(build(2))))
	expect.Near(t, "the parameter", model[0].Item(), 2, 0)
}

func TestFuncHoldsTheLayersThatItIsGiven(t *testing.T) {
	inner := nn.NewLinear(2, 2)
	net := nn.Sequential{nn.NewFunc("Residual", func(x *ops.Tensor) *ops.Tensor { return x.Add(inner.Forward(x)) }, inner)}
	expect.Equal(t, "the first parameter", nn.NamedParams(net)[0].Name, "0.uses.0.weight")
}
