package views

import (
	"encoding/json"
	"image"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/nn"
	"kiln/repl/internal/render"
	"kiln/repl/wire"
)

func TestAFlawedGradientLeavesTheOutputsStatistics(t *testing.T) {
	layer := nn.NewFunc("Same", func(x *ops.Tensor) *ops.Tensor { return x.Scale(1) })
	x := ops.New([]float32{0, 4}, 2).RequireGrad()
	text := drawn(nn.Record(layer, func() { layer.Forward(x).Sqrt().Sum().Backward() }), wire.PlainText).Data[wire.Text]
	expectParts(t, []byte(strings.Join(strings.Fields(string(text)), " ")), " 0 4 2 2 ", "1 Inf in the gradient")
}

func TestLargeNumbersAreRounded(t *testing.T) {
	for n, want := range map[int64]string{0: "0", 999: "999", 32_768: "32.8 k", 999_999: "1 M", 1_048_576: "1.05 M", 2_359_296_000: "2.36 G"} {
		if got := large(n); got != want {
			t.Errorf("%d is %q, want %q", n, got, want)
		}
	}
}

type named struct{ Layers map[string]*nn.Linear }

func (n *named) Forward(x *ops.Tensor) *ops.Tensor {
	for _, layer := range n.Layers {
		x = layer.Forward(x)
	}
	return x
}

func TestLayerDisplaysKeepNamesAsText(t *testing.T) {
	model, x := &named{map[string]*nn.Linear{"<script>\x1b[2J\r": nn.NewLinear(100, 20)}}, ops.Ones(3, 100)
	step := func() { model.Forward(x).Sum().Backward() }
	for _, c := range []struct {
		value any
		want  string
	}{
		{model, "2,020"}, {nn.Summary(model, x), "[3 20]"}, {nn.Record(model, step), "[3 20]"}, {nn.Profile(model, step), "TFLOP/s"},
		{nn.State(model), "[20 100]"}, {render.Table{Title: "<script>", Rows: [][]string{{"<script>", "a&b"}}}, "b"},
	} {
		out := drawn(c.value, wire.Jupyter)
		expectParts(t, out.Data[wire.Text], "<script>", c.want)
		if expectParts(t, out.Data[render.HTMLType], "&lt;script&gt;", c.want); strings.Contains(string(out.Data[render.HTMLType]), "<script") {
			t.Errorf("%T lets markup through", c.value)
		}
		if text := string(drawn(c.value, wire.Terminal).Data[wire.Text]); strings.ContainsAny(text, "\x1b\r") {
			t.Errorf("%T lets a control character through: %q", c.value, text)
		}
	}
	out := drawn(map[string]*ops.Tensor{"no NaN\nhere": x}, wire.Jupyter)
	if expectParts(t, out.Data[wire.Text], "no NaN here"); strings.Contains(string(out.Data[render.HTMLType]), render.Alarm) {
		t.Error("a name is taken for a count of NaNs")
	}
}

func TestLargeValuesAreBounded(t *testing.T) {
	var deep nn.Sequential
	for range 3000 {
		deep = append(deep, nn.NewLinear(2, 2))
	}
	x, photo := ops.Ones(1, 2), image.NewNRGBA(image.Rect(0, 0, 700, 500))
	_, _ = rand.NewChaCha8([32]byte{}).Read(photo.Pix)
	step := func() { deep.Forward(x) }
	for _, value := range []any{
		deep, nn.Summary(deep, x), nn.Record(deep, step), nn.Profile(deep, step), nn.State(deep), photo, strings.Repeat("é", 1<<20),
		ops.Full(math.NaN(), 8, 8, 8, 8, 8, 8), render.Table{Rows: slices.Repeat([][]string{{strings.Repeat("<", 200)}}, 2000)},
	} {
		if sent, err := json.Marshal(drawn(value, wire.Jupyter).Data); err != nil || len(sent) > 300_000 {
			t.Errorf("%T takes %d bytes: %v", value, len(sent), err)
		}
	}
}

func TestSetShowsExamples(t *testing.T) {
	expectParts(t, drawn(dataset.NewLoader(dataset.FashionMNIST(), 8), wire.Document).Data[render.HTMLType], "batches of 8", "2000 examples", "<img")
}

func TestARecordingNamesItsLayersAndTellsOfZeros(t *testing.T) {
	scaled := func(by float64) nn.Layer {
		return nn.NewFunc("Scale", func(x *ops.Tensor) *ops.Tensor { return x.Scale(by) })
	}
	model, x := nn.NewSequential(scaled(1), scaled(1), scaled(0), scaled(1)), ops.New([]float32{1, 3}).RequireGrad()
	recording := nn.Record(model, func() { model.Forward(x).Mul(x.Detach()).Sum().Backward() })
	expectParts(t, FormOf(recording).(render.Card).Picture.SVG(), "output: 3 at or below zero", "gradient: 2 at or below zero")
	if drawn(recording, wire.Terminal).Data[wire.PNG] != nil {
		t.Error("a terminal would show the chart, which has no names, in place of the table")
	}
}
func drawn(value any, medium wire.Medium) render.Output {
	return FormOf(value).Draw(render.Target{Medium: medium})
}

func expectParts(t *testing.T, data []byte, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(string(data), part) {
			t.Errorf("no %q in %.600s", part, data)
		}
	}
}
