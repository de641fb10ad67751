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

func TestDataAndMetricsFromCells(t *testing.T) {
	c := start(t)
	c.must(fmt.Sprintf("folder := %q", t.TempDir()))
	c.expect(`
_ = os.WriteFile(folder+"/birds.csv", []byte("\ufeffwing;weight;kind\r\n12,5;20;robin\r\n31,0;540;crow\r\n"), 0o666)
table, _ := dataset.ReadTable(folder + "/birds.csv")
birds, _ := table.Set("kind")
sizes, kinds := dataset.NewLoader(birds, 2).NextLabeled()
fmt.Println(birds.Classes(), sizes.Sum(0).Floats(), kinds.Sum().Item())`, "[crow robin] [43.5 560] 1\n")

	// Example i is the image [i, i+10], so its second pixel is the larger unless it was flipped.
	c.expect(`
pairs := dataset.FromFunc(8, func(i int) (*ops.Tensor, *ops.Tensor) {
	return ops.New([]float32{float32(i), float32(i + 10)}, 1, 1, 2), ops.NewInts([]int{i}).Reshape()
})
weight := ops.Ones(1).RequireGrad()
trainer := train.New(train.Config{
	Model: []*ops.Tensor{weight}, ValidateEvery: 10, TensorBoard: folder + "/events",
	Data:       dataset.NewLoader(pairs, 8, dataset.Augment(dataset.Flip())),
	Validation: dataset.NewLoader(pairs, 8, dataset.Augment(dataset.Flip())),
	Loss: func(x, labels *ops.Tensor) *ops.Tensor {
		train.Metric("label", labels)
		train.Metric("flipped", x.Select(3, 1).Lt(x.Select(3, 0)))
		return x.Mul(weight).Mean()
	},
})
trainer.Run(10)
history, flipped := trainer.History().Branches[0], 0.0
for _, m := range history.Metrics["flipped"] {
	flipped += m.Value / 10
}
events, _ := filepath.Glob(folder + "/events/*tfevents*")
fmt.Println(history.Metrics["label"][9].Value, 0.3 < flipped && flipped < 0.7, history.ValidationMetrics["flipped"][0].Value, len(events))`, "3.5 true 0 1\n")
}

func TestPlotsFromCells(t *testing.T) {
	c := start(t)
	c.must(fmt.Sprintf("folder, plane := %q, plot.Plane(-3, 3, -4, 4, 9)", t.TempDir()))
	for cell, parts := range map[string][]string{
		`plot.Bars(map[string]float64{"cat": 4, "dog": -1})`:                                              {"cat │", "dog │", "min -1, max 4"},
		`plot.Arrows(plane, plane.Neg())`:                                                                 {"81 arrows", "a length of 5"},
		`plot.Confusion(ops.NewInts([]int{0, 0, 0, 1}), ops.NewInts([]int{0, 1, 1, 1}), "cat", "dog")`:    {"cat   1   2", "dog   0   1", "2 of 4 right"},
		`plot.Heatmap(ops.Eye(2).Scale(7)).Ticks([]string{"no", "yes"}, []string{"left", "up"}).Values()`: {"left", "yes    0  7"},
	} {
		shown := c.must(cell)
		for _, part := range parts {
			mentions(t, shown, part)
		}
	}
	c.expect(`
import "image/gif"
circles := func(radius float64) *plot.Figure { return plot.Contours(plane, plane.Norm(1), radius).With(plot.Points(plane).Colors(plane.Norm(1))) }
plot.Frames(circles(1), circles(2), circles(3)).Rate(5).Save(folder + "/circles.gif")
file, _ := os.Open(folder + "/circles.gif")
defer file.Close()
saved, _ := gif.DecodeAll(file)
fmt.Println(len(saved.Image), saved.Delay[0], slices.Equal(saved.Image[0].Pix, saved.Image[1].Pix))`, "3 20 false\n")
}
