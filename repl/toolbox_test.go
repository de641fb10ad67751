package repl

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

// toolboxPrelude declares what the cells of testdata/toolbox use.
const toolboxPrelude = `
ops.SetPrecision(ops.FP32)
data, _, err := tensorio.ReadSafetensors(%q)
if err != nil {
	panic(err)
}
checked := map[string]bool{}

func check(name string, got *ops.Tensor) {
	want := data["want/"+name]
	if checked["want/"+name] = true; !slices.Equal(got.Shape(), want.Shape()) || !(got.Sub(want).Norm().Item() < 2e-5*want.Norm().Item()) {
		panic(fmt.Sprintf("%%s is %%v, and in PyTorch %%v", name, got, want))
	}
}

func same(what string, got, want *ops.Tensor) {
	if !(got.Sub(want).Norm().Item() <= 2e-5*want.Norm().Item()) {
		panic(fmt.Sprintf("%%s is %%v, want %%v", what, got, want))
	}
}

func load(model any, prefix string) {
	state := map[string]*ops.Tensor{}
	for name, t := range data {
		if name, ok := strings.CutPrefix(name, prefix); ok {
			state[name] = t
		}
	}
	if err := nn.LoadState(model, state); err != nil {
		panic(err)
	}
}`

func TestToolboxAgreesWithPyTorch(t *testing.T) {
	reference, _ := filepath.Abs("testdata/toolbox/reference.safetensors")
	cells, err := txtar.ParseFile("testdata/toolbox/cells.txt")
	if err != nil {
		t.Fatal(err)
	}
	c := start(t)
	c.must(fmt.Sprintf(toolboxPrelude, reference))
	for _, cell := range cells.Files {
		c.must(string(cell.Data))
	}
	if missed := c.must(`for name := range data { if strings.HasPrefix(name, "want/") && !checked[name] { fmt.Println(name) } }`); strings.TrimSpace(missed) != "" {
		t.Errorf("no cell checks %s", missed)
	}
}

func TestFuncWithHiddenParametersWarns(t *testing.T) {
	c := start(t)
	c.must(`
first, inner := nn.NewLinear(2, 2), nn.NewLinear(2, 2)
func run(uses ...any) {
	net := nn.NewSequential(first, nn.NewFunc("Residual", func(x *ops.Tensor) *ops.Tensor { return first.Forward(inner.Forward(x)) }, uses...))
	nn.Params(net)
	net.Forward(ops.Ones(2).RequireGrad())
}`)
	mentions(t, c.must("run()"), "Residual uses parameters that the model does not hold")
	c.expect("run(inner)", "")
}

func TestEditsHoldThroughGenerationAndSampling(t *testing.T) {
	c := start(t)
	c.must(`
gpt := models.NewGPT2(models.GPT2Config{Layers: 2, Width: 16, Heads: 2, Context: 16, Alphabet: "abcdefgh"})
nn.Init(gpt, nn.Normal(0.5))
greedy := func() []int { return slices.Collect(gpt.Generate([]int{0, 1}, 8, models.Sampling{TopK: 1})) }
plain, cached, whole := greedy(), []int{}, []int{0, 1}
nn.Intervene(gpt, func() {
	cached = greedy()
	for range 8 {
		whole = append(whole, gpt.Forward(ops.NewInts(whole).Unsqueeze(0)).Select(1, -1).ArgMax(1).Ints()...)
	}
}, nn.Ablate("blocks.0:heads").At(1, 0), nn.EditOutput("blocks.1:weights", func(w *ops.Tensor) *ops.Tensor { return w.Sqrt() }))`)
	c.expect(`fmt.Println(slices.Equal(cached, whole[2:]), slices.Equal(cached, plain))`, "true false\n")
	c.expect(`
dictate := nn.EditOutput("GPT2", func(*ops.Tensor) *ops.Tensor { return ops.OneHot(ops.NewInts([]int{nn.Step()}), 8) })
nn.Intervene(gpt, func() { cached = greedy() }, dictate.BetweenSteps(2, 8))
fmt.Println(slices.Equal(cached[:2], plain[:2]), cached[2:])`, "true [2 3 4 5 6 7]\n")

	c.expect(`
unet, schedule, noise := models.NewUNet(models.UNetConfig{Width: 32, Levels: 1, Blocks: 1, Channels: 1}), diffusion.Linear(100), ops.Rand(1, 1, 4, 4).Scale(0.001)
var images *ops.Tensor
var steps []int
nn.Intervene(unet, func() { images = diffusion.DDIM(unet, schedule, noise, 4) }, nn.Ablate("conv_out"),
	nn.EditInput("mid", func(x *ops.Tensor) *ops.Tensor { steps = append(steps, nn.Step()); return x }).AtSteps(1, 3))
silent := diffusion.ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return ops.ZerosLike(x) })
fmt.Println(steps, images.Sub(diffusion.DDIM(silent, schedule, noise, 4)).Norm().Item() == 0)`, "[1 3] true\n")
	mentions(t, c.must(`nn.Intervene(unet, func() { diffusion.DDIM(unet, schedule, noise, 4) }, nn.Ablate("mid").AtSteps(99))`),
		"none of its steps is among the 4 that ran")
}
