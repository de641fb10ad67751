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
