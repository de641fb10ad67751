package plot

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"image/color"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/ops/models"
	"kiln/ops/nn"
	"kiln/repl/internal/render"
	"kiln/repl/internal/views"
	"kiln/repl/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func drawn(value any, medium wire.Medium) render.Output {
	return views.FormOf(value).Draw(render.Target{Medium: medium})
}

func expectParts(t *testing.T, value any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := fmt.Sprint(value); !strings.Contains(text, part) {
			t.Errorf("no %q in\n%.1500s", part, text)
		}
	}
}

func expectFloats(t *testing.T, got []float64, want ...float64) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLinesTakeEveryKindOfSeries(t *testing.T) {
	row := ops.New([]float32{1, 2, 3}).RequireGrad()
	series := Lines([]float64{1, 2, 3}, []float32{1, 2, 3}, [3]uint8{1, 2, 3}, []any{1, 2.0, ops.Scalar(3)}, row, row.Unsqueeze(1),
		row.Chunk(0, 3), ops.Stack(0, row, row), [][]int{{1, 2, 3}}, []*ops.Tensor{row}, map[string][]int{"b": {1, 2, 3}, "a": {1, 2, 3}},
	).chart.Panels[0].Series
	for _, s := range series {
		expectFloats(t, s.Y, 1, 2, 3)
	}
	if len(series) != 13 || series[11].Name != "a" {
		t.Errorf("got %d series", len(series))
	}
}

func TestPanelsGiveEachNameItsColour(t *testing.T) {
	line := Lines([]int{1, 2})
	var colors []int
	for _, p := range Panels(line.Names("loss"), line.Names("loss"), line.Names("accuracy")).chart.Panels {
		colors = append(colors, p.Series[0].Color)
	}
	if !slices.Equal(colors, []int{0, 0, 1}) {
		t.Errorf("got colours %v", colors)
	}
}

func TestFiguresNeverChange(t *testing.T) {
	values := []float64{1, 2}
	f, p := Lines(values), Images(ops.Zeros(2, 1, 4, 4))
	before := f.String() + p.String()
	values[0] = 9
	f.Names("a").LogY().X([]int{5, 6}).Title("b").With(f).Smooth(3)
	p.Captions("a").Names("b").Title("c")
	if after := f.String() + p.String(); after != before {
		t.Errorf("%s became %s", before, after)
	}
}

func TestWhatCannotBeDrawnIsSaid(t *testing.T) {
	diverged := []float64{1, 0, -1, 1e30, math.Inf(1), math.NaN()}
	f := Lines(diverged).LogY().Labels("step", "loss")
	for _, text := range []any{f, string(drawn(f, wire.Jupyter).Data[render.SVGType])} {
		expectParts(t, text, "2 NaN or Inf not drawn, the first at step = 4", "2 at or below zero")
	}
	expectParts(t, Histogram(diverged), "4 values", "2 NaN or Inf not counted")
	expectParts(t, Histogram(ops.Full(math.NaN(), 3)), "3 NaN or Inf not counted")
	expectParts(t, Histogram([]int{-1, 0, 0, 1, 2}).LogX(), "3 in bins from zero or below")
	expectParts(t, Lines(ops.Zeros(20, 2)), "and 4 more")
	between := ops.Pad(ops.New([]float32{500, float32(math.NaN())}, 1, 2), 0, 1, 997, 1, 998)
	expectParts(t, Heatmap(between), "the whole goes from 0 to 500", "the whole has 1 NaN")
	expectParts(t, Attention(between.Unsqueeze(0)), "green marks NaN")
	expectParts(t, Images(ops.Full(math.NaN(), 4, 4)), "green marks NaN")
	expectParts(t, Images(ops.Eye(8).To(ops.Int64)), "white is 255, but these go from 0 to 1")
	expectParts(t, Images(ops.Zeros(300, 1, 2, 2)), "the first 256 of 300")
	for _, empty := range []any{Lines(), Lines([]int{}), Images(), Images(ops.Zeros(0, 3, 8, 8)), Heatmap(ops.Zeros(0, 3)), Panels(), Histogram([]int{})} {
		if out := drawn(empty, wire.Jupyter); len(out.Data[wire.Text]) == 0 || out.Data[wire.PNG] == nil {
			t.Errorf("an empty plot gave %q", out.Data)
		}
	}
}

func TestHistogramCounts(t *testing.T) {
	ints, floats := []int{1, 2, 2, 5}, []float32{0, 0.2, 0.6, 0.9, 1}
	for _, values := range []any{ints, ops.NewInts(ints, 2, 2)} {
		bars := Histogram(values).chart.Panels[0].Series[0]
		expectFloats(t, bars.Y, 1, 2, 0, 0, 1)
		expectFloats(t, []float64{bars.X[0], bars.X[5]}, 0.5, 5.5)
	}
	for _, values := range []any{floats, ops.New(floats)} {
		expectFloats(t, Histogram(values, 4).chart.Panels[0].Series[0].Y, 2, 0, 1, 2)
	}
	for _, onEdges := range []any{ops.Arange(50), ops.Arange(50).Ints()} {
		expectFloats(t, Histogram(onEdges, 49).chart.Panels[0].Series[0].Y, append(slices.Repeat([]float64{1}, 48), 2)...)
	}
	expectFloats(t, Histogram(ops.Full(1e30, 7)).chart.Panels[0].Series[0].Y, 7)
}

func TestNumbersAreThoseOfTheData(t *testing.T) {
	narrow := ops.New([]float32{99.99, 100.01}, 1, 2)
	expectParts(t, Lines(narrow), "min 99.99, max 100.01, last 100.01")
	expectParts(t, Heatmap(narrow), "from 99.99 to 100.01")
	expectParts(t, string(drawn(Heatmap(narrow), wire.Jupyter).Data[render.SVGType]), ">99.99<", ">100.01<")
	expectParts(t, Images(ops.Zeros(1000, 1400)), "1 image of 1000 × 1400")
	if text := Heatmap(ops.Full(math.NaN(), 2, 2)).String(); strings.Contains(text, "colours") {
		t.Errorf("a key to no values: %s", text)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const text = `</text><script>"&é` + "\x1b\xff"
	for _, value := range []any{
		Lines([]int{1, 2}).Title(text).Names(text).Labels(text, text), Images(ops.Zeros(4, 4)).Title(text).Names(text).Captions(text),
		Schedules(diffusion.Linear(10).Named(text)),
	} {
		var svg struct {
			Texts   []string `xml:"text"`
			Scripts []string `xml:"script"`
		}
		if err := xml.Unmarshal(drawn(value, wire.Jupyter).Data[render.SVGType], &svg); err != nil || len(svg.Scripts) > 0 {
			t.Errorf("%T: %v, with scripts %q", value, err, svg.Scripts)
		}
		if expectParts(t, svg.Texts, `</text><script>"&é`); strings.Contains(fmt.Sprint(value), "\x1b") {
			t.Errorf("%T lets an escape through to the terminal", value)
		}
	}
}

func TestPixels(t *testing.T) {
	orange := ops.New([]float32{5, 0, -1}, 3, 1, 1).Expand(3, 8, 8)
	for name, c := range map[string]struct {
		picture *Picture
		want    color.NRGBA
	}{
		"channels first":   {Images(orange), color.NRGBA{255, 128, 0, 255}},
		"channels last":    {Images(orange.Permute(1, 2, 0).Unsqueeze(0)), color.NRGBA{255, 128, 0, 255}},
		"averaged down":    {Images(ops.New([]float32{1, -1}, 1, 1, 2).Expand(1000, 500, 2).Reshape(1000, 1000)), color.NRGBA{128, 128, 128, 255}},
		"bytes":            {Images(ops.Full(51, 8, 8).To(ops.Int64)), color.NRGBA{51, 51, 51, 255}},
		"bytes in a range": {Images(ops.Full(2, 8, 8).To(ops.Int64)).Range(0, 10), color.NRGBA{51, 51, 51, 255}},
		"bytes and floats": {Images(ops.Full(51, 8, 8).To(ops.Int64), ops.Zeros(8, 8)), color.NRGBA{51, 51, 51, 255}},
		"a mask":           {Images(ops.Zeros(8, 8).To(ops.Bool)), color.NRGBA{0, 0, 0, 255}},
		"a range":          {Images(ops.Full(0.2, 8, 8)).Range(0, 1), color.NRGBA{51, 51, 51, 255}},
	} {
		for _, medium := range []wire.Medium{wire.Terminal, wire.Document} {
			img := must(png.Decode(bytes.NewReader(drawn(c.picture, medium).Data[wire.PNG])))
			if got := color.NRGBAModel.Convert(img.At(100, 100)); got != c.want {
				t.Errorf("%s: got %v, want %v", name, got, c.want)
			}
		}
	}
}

func TestLargePlotsAreBounded(t *testing.T) {
	x, y := ops.Randn(1_000_000), ops.Rand(1_000_000)
	for i, value := range []any{
		Lines(x), Scatter(x, y), Lines(y.Slice(0, 0, 50_000)).X(x.Slice(0, 0, 50_000)), Lines(x.Reshape(1000, 1000).Slice(0, 0, 60)),
		Images(ops.Randn(64, 3, 64, 64)), Images(ops.Randn(3, 1200, 1600)), Heatmap(x.Reshape(1000, 1000)), FeatureMaps(x.Reshape(100, 100, 100)),
	} {
		if out := drawn(value, wire.Jupyter); out.Size() > render.MaxBytes || out.Data[wire.PNG] == nil {
			t.Errorf("plot %d takes %d bytes", i, out.Size())
		}
	}
}

func TestSchedulesAndNoising(t *testing.T) {
	linear, zero := diffusion.Linear(100), diffusion.Cosine(10).ZeroTerminalSNR()
	f := Schedules(linear, zero)
	expectFloats(t, f.chart.Panels[1].Series[0].Y, linear.AlphaBar()...)
	if expectParts(t, f, "linear (100)", "log-SNR"); strings.Contains(f.String(), "not drawn") {
		t.Errorf("zero terminal SNR is taken for a fault:\n%v", f)
	}
	all := Schedules(diffusion.Linear(1000), diffusion.RectifiedFlow(), diffusion.EDM(0.5))
	if expectParts(t, all, "rectified flow", "EDM", "drawn in training"); strings.Contains(all.String(), "not drawn") {
		t.Errorf("the ends of a flow are taken for faults:\n%v", all)
	}
	if edm := all.chart.Panels[3].Series[2]; math.Abs(edm.X[slices.Index(edm.Y, slices.Max(edm.Y))]-2.4) > 0.13 {
		t.Errorf("EDM should train most at a log-SNR of 2.4: %.3f", edm.Y)
	}
	before := ops.CurrentModes()
	bands := Noising(ops.Ones(2, 1, 16, 16), linear, zero).grid.Bands
	if ops.CurrentModes() != before {
		t.Error("the random stream moved")
	}
	if got := Noising(ops.Full(255, 16, 16).To(ops.Int64), linear).grid.Bands[0].Tiles[3].Values; !slices.Equal(got, bands[0].Tiles[3].Values) {
		t.Errorf("white in bytes is noised to %.3v", got[:4])
	}
	noise, alphaBar := bands[1].Tiles[9].Values, linear.AlphaBar()[33] // the last of zero is the noise itself
	for i, got := range bands[0].Tiles[3].Values {
		if want := math.Sqrt(alphaBar) + math.Sqrt(1-alphaBar)*float64(noise[i]); math.Abs(float64(got)-want) > 1e-5 {
			t.Fatalf("%s, pixel %d: got %v, want %v", bands[0].Tiles[3].Caption, i, got, want)
		}
	}
}

func TestTrajectories(t *testing.T) {
	model := diffusion.ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return x.Scale(0.9) })
	for _, c := range []struct{ channels, side, steps int }{{1, 8, 1}, {1, 32, 7}, {3, 64, 60}} {
		path := diffusion.NewSampler("ddim", model, diffusion.Linear(100), ops.Randn(8, c.channels, c.side, c.side), c.steps).Trajectory()
		expectParts(t, Trajectory(path), "noisy", "predicted", "t = 99", "result")
		out := drawn(Animate(path), wire.Jupyter)
		frames := bytes.Count(out.Data[wire.PNG], []byte("fcTL"))
		must(png.Decode(bytes.NewReader(out.Data[wire.PNG])))
		if frames < min(c.steps+1, 8) || out.Size() > render.MaxBytes || drawn(Animate(path), wire.Terminal).Data[wire.PNG] == nil {
			t.Errorf("%v: %d frames in %d bytes", c, frames, out.Size())
		}
	}
}

func TestPathsOfPoints(t *testing.T) {
	toOrigin := diffusion.ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return ops.ZerosLike(x) })
	sampler := diffusion.NewSampler("euler", toOrigin, diffusion.RectifiedFlow().Predicting(diffusion.Clean), ops.New([]float32{4, 8, -4, 0}, 2, 2), 4)
	sampler.Step()
	if text := string(drawn(sampler, wire.PlainText).Data["text/plain"]); !strings.Contains(text, "predicted") {
		t.Errorf("a sampler of points shows as\n%s", text)
	}
	series := Paths(sampler.Trajectory()).chart.Panels[0].Series
	expectFloats(t, series[1].X, 4, 3, 2, 1, 0)
	expectFloats(t, series[1].Y, 8, 6, 4, 2, 0)
	expectParts(t, Paths(sampler.Trajectory()), "noise", "paths", "result")
}

func TestWordAttention(t *testing.T) {
	tiles := WordAttention(models.WordAttention{Image: ops.Rand(1, 3, 8, 8), Words: []string{"red", "fox"}, Maps: ops.Rand(2, 2, 2)}).grid.Bands[0].Tiles
	if len(tiles) != 2 || tiles[1].Caption != "fox" || tiles[1].H != 8 {
		t.Errorf("got the tiles %v", tiles)
	}
}

// firstChannel decodes latents to their first channel, at twice the size.
type firstChannel struct{ diffusion.Codec }

func (firstChannel) ToImages(z *ops.Tensor) *ops.Tensor { return ops.Upsample(z.Slice(1, 0, 1), 2) }

func TestATrajectoryOfLatentsIsDecoded(t *testing.T) {
	model := diffusion.ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return x })
	path := diffusion.NewSampler("ddim", model, diffusion.Linear(100), ops.Randn(3, 8, 4, 4), 2, diffusion.Latent(firstChannel{})).Trajectory()
	if tile := Trajectory(path).grid.Bands[1].Tiles[0]; tile.C != 1 || tile.H != 8 {
		t.Errorf("a tile has %d channels and %d rows, want 1 and 8", tile.C, tile.H)
	}
}

func TestLayerPlots(t *testing.T) {
	conv := nn.NewConv2D(3, 32, 3)
	model := nn.NewSequential(conv, nn.NewAttentionBlock(32), nn.NewConv2D(32, 2, 3))
	recording := nn.Record(model, func() { model.Forward(ops.Randn(2, 3, 4, 5)).Square().Sum().Backward() })
	activation := recording.Activation("0")
	if got := FeatureMaps(activation).grid.Bands[0].Tiles[7].Values; !slices.Equal(got, activation.Select(0, 0).Select(0, 7).Floats()) {
		t.Errorf("feature map 7 is %v", got)
	}
	if got := Filters(conv).grid.Bands[0].Tiles[5].Values; !slices.Equal(got, conv.Weight.Select(0, 5).Floats()) {
		t.Errorf("filter 5 is %v", got)
	}
	expectParts(t, Filters(model[2]), "2 of 2 outputs down, 16 of 32 inputs")
	attending := recording.Layers[slices.IndexFunc(recording.Layers, (*nn.Recorded).HasAttention)]
	expectParts(t, Attention(attending.Attention()), "20 × 20", "head 0")
	previousToken := ops.Pad(ops.Eye(599), 0, 0, 1, 1, 0).Unsqueeze(0)
	if tile := Attention(previousToken).grid.Bands[0].Tiles[0]; tile.H > 192 || slices.Max(tile.Values) != 1 {
		t.Errorf("in %d rows, the line beside the diagonal is lost", tile.H)
	}
	for _, queries := range []int{1, 601} {
		lastToken := ops.Pad(ops.Ones(1, 1, 1), 0, 600, 0, queries-1, 0).To(ops.Bool)
		if tile := Attention(lastToken).grid.Bands[0].Tiles[0]; tile.Values[len(tile.Values)-1] != 1 || slices.Min(tile.Values) != 0 {
			t.Errorf("of %d queries, the last one's weight on the last key is lost", queries)
		}
	}
	expectParts(t, Histograms(recording, "0", "2"), "output: 1280 values", "gradient: 80 values")
	expectParts(t, Histograms(recording), "Sequential")
}

func TestSave(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plot.PNG")
	if err := Lines([]int{1, 2}).Size(300, 200).Save(path); err != nil {
		t.Fatal(err)
	}
	if config := must(png.DecodeConfig(bytes.NewReader(must(os.ReadFile(path))))); config.Width != 600 || config.Height != 400 {
		t.Errorf("got %d by %d", config.Width, config.Height)
	}
	expectParts(t, Images(ops.Zeros(2, 2)).Save(path+".pdf"), ".png or .svg")
}

func TestMisuse(t *testing.T) {
	for want, misuse := range map[string]func(){
		"plot.Lines: needs a slice of numbers or a tensor, got string": func() { Lines("loss") },
		"got shape [2 3 4]":        func() { Lines(ops.Zeros(2, 3, 4)) },
		"try plot.Heatmap":         func() { Lines(ops.Zeros(2000, 2)) },
		"got 2 and 1":              func() { Scatter([]int{1, 2}, []int{1}) },
		"plot.FeatureMaps draws":   func() { Images(ops.Zeros(2, 16, 8, 8)) },
		"not a histogram":          func() { Histogram([]int{1}).X([]int{1}) },
		"2 names for 1 values":     func() { Bars([]int{1}, "a", "b") },
		"got [a] and [b]":          func() { Bars([]int{1}, "a").With(Bars([]int{2}, "b")) },
		"make up a grid":           func() { Contours(ops.Randn(9, 2), ops.Randn(9)) },
		"1 labels or values for 3": func() { Points(ops.Randn(3, 2)).Colors([]int{1}) },
		"names for 2 rows":         func() { Heatmap(ops.Eye(2)).Ticks([]string{"a"}, nil) },
		"from Heatmap":             func() { Images(ops.Eye(2)).Values() },
		"classes from -100":        func() { Confusion(ops.NewInts([]int{-100}), ops.NewInts([]int{0})) },
		"nil tensor":               func() { Images(nil) },
		"2 names for 1 series":     func() { Lines([]int{1}).Names("a", "b") },
		"from 1 to 2000, got [0]":  func() { Histogram([]int{1}, 0) },
		"schedule 1 is nil":        func() { Schedules(nil) },
		"at least one step":        func() { Animate(diffusion.Trajectory{}) },
	} {
		func() {
			defer func() {
				err, _ := recover().(*ops.Error)
				expectParts(t, err, want)
			}()
			misuse()
		}()
	}
}

func BenchmarkMillionPoints(b *testing.B) {
	values := render.Floats(ops.Randn(1_000_000))
	for b.Loop() {
		drawn(Lines(values), wire.Jupyter)
	}
}

func TestASavedPictureHasEveryPixel(t *testing.T) {
	path := filepath.Join(t.TempDir(), "picture.png")
	for _, c := range []struct{ n, side int }{{8, 256}, {1, 701}, {40, 129}, {300, 20}} {
		images := ops.RandInt(0, 256, c.n, 3, c.side, c.side)
		want, picture := images.Ints(), Images(images).Columns(8)
		images.CopyFrom(ops.ZerosLike(images))
		if err := picture.Save(path); err != nil {
			t.Fatal(err)
		}
		file := must(png.Decode(bytes.NewReader(must(os.ReadFile(path)))))
		const gap = 8
		columns := min(c.n, 8)
		zoom := (file.Bounds().Dx() + gap - gap*columns) / columns / c.side
		pitch := zoom*c.side + gap
		for i, level := range want {
			image, channel, y, x := i/(3*c.side*c.side), i/(c.side*c.side)%3, i/c.side%c.side, i%c.side
			r, g, b, _ := file.At(image%8*pitch+x*zoom, image/8*pitch+y*zoom).RGBA()
			if got := int([]uint32{r, g, b}[channel] >> 8); got != level {
				t.Fatalf("%v: image %d has %d at (%d, %d), want %d", c, image, got, x, y, level)
			}
		}
	}
	if err := Heatmap(ops.Randn(1000, 1900)).Save(path); err != nil {
		t.Fatal(err)
	}
	if size := must(png.DecodeConfig(bytes.NewReader(must(os.ReadFile(path))))); size.Width < 1900 || size.Height < 1000 {
		t.Errorf("a heat map of 1,000 by 1,900 is saved at %d by %d", size.Height, size.Width)
	}
}
