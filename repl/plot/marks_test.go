package plot

import (
	"bytes"
	"encoding/xml"
	"image/gif"
	"image/png"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/diffusion"
	"kiln/repl/internal/canvas"
	"kiln/repl/internal/render"
	"kiln/repl/wire"
)

func shapesOf[S canvas.Shape](c *canvas.Canvas) (found []S) {
	for _, shape := range c.Shapes {
		if s, ok := shape.(S); ok {
			found = append(found, s)
		}
	}
	return found
}

func TestEqualAxesKeepACircleRound(t *testing.T) {
	angles := ops.Linspace(0, 2*math.Pi, 201)
	circle := Scatter(angles.Cos().Scale(3).AddScalar(100), angles.Sin().Scale(3)).Equal()
	for i, f := range []*Figure{circle, circle.Size(800, 200), circle.XRange(80, 110), circle.XRange(90, 110).YRange(-4, 50)} {
		var x, y []float64
		for _, p := range shapesOf[canvas.Dots](f.chart.Canvas())[0].Centers {
			x, y = append(x, p.X), append(y, p.Y)
		}
		if w, h := slices.Max(x)-slices.Min(x), slices.Max(y)-slices.Min(y); len(x) != 201 || math.Abs(w/h-1) > 1e-3 {
			t.Errorf("figure %d has %d points in a circle of %g by %g", i, len(x), w, h)
		}
	}
}

func TestColors(t *testing.T) {
	f := Scatter([]int{1, 2, 3}, []int{4, 5, 6})
	for want, by := range map[string]any{"b": []string{"b", "a", "b"}, "7": ops.NewInts([]int{7, -2, 7}), "1": []bool{true, false, true}} {
		series := f.Colors(by).chart.Panels[0].Series
		if expectFloats(t, series[1].Y, 4, 6); len(series) != 2 || series[1].Name != want {
			t.Errorf("by %v, got %+v", by, series)
		}
	}
	byValue := f.Colors([]float64{9, math.NaN(), 1})
	dots := shapesOf[canvas.Dots](byValue.chart.Canvas())
	if len(dots) != 2 || dots[0].Color == dots[1].Color || dots[0].Centers[0].X < dots[1].Centers[0].X {
		t.Errorf("got the dots %+v", dots)
	}
	expectParts(t, byValue, "1 NaN or Inf not drawn")
}

func TestBars(t *testing.T) {
	expectParts(t, Bars(map[string]float64{"cat": 4, "dog": -1}), "cat │"+strings.Repeat("█", 40)+" 4", "dog │"+strings.Repeat("█", 10)+" -1")
	bars := slices.DeleteFunc(shapesOf[canvas.Fill](Bars([][]int{{4}, {-1}}, "a").chart.Canvas()), func(f canvas.Fill) bool {
		return f.Outline[2].Y-f.Outline[0].Y <= 1 // a line of the grid
	})
	up, down := bars[0].Outline, bars[1].Outline
	if math.Abs(up[2].Y-down[0].Y)+math.Abs(up[2].X-down[0].X) > 1e-6 || math.Abs((up[2].Y-up[0].Y)/(down[2].Y-down[0].Y)-4) > 1e-6 {
		t.Errorf("bars of 4 and -1 are %v and %v", up, down)
	}
}

func TestWithKeepsTheNamesAndTheScaleOfBars(t *testing.T) {
	bars, line := Bars([]int{4, 1}, "cat", "dog"), Lines([]int{100, 200})
	for _, f := range []*Figure{bars.With(line), line.With(bars)} {
		expectParts(t, f, "cat │"+strings.Repeat("█", 40)+" 4", "dog │"+strings.Repeat("█", 10)+" 1")
	}
}

func TestArrowsPointAlongTheField(t *testing.T) {
	f := Arrows(ops.New([]float32{0, 0, 2, 2}, 2, 2), ops.New([]float32{30, 40, 0, -25}, 2, 2))
	s := f.chart.Panels[0].Series[0]
	if dx, dy := s.X[1]-s.X[0], s.Y[1]-s.Y[0]; math.Abs(dy/dx-4.0/3) > 1e-9 || dx < 0 || math.Abs((s.Y[3]-s.Y[2])/dy+25.0/40) > 1e-9 {
		t.Errorf("got %+v", s)
	}
	expectParts(t, f, "2 arrows", "a length of 50")
}

func TestContoursOfAConeAreCircles(t *testing.T) {
	points := Plane(-3, 3, -2.5, 2.5, 61)
	for _, points := range []*ops.Tensor{points, points.Flip(0)} {
		s, length := Contours(points, points.Norm(1), 1, 2).chart.Panels[0].Series[0], 0.0
		for i, level := range s.Values {
			if radius := math.Hypot(s.X[i], s.Y[i]); math.Abs(radius-level) > 0.01 {
				t.Fatalf("the contour at %g passes at a radius of %g", level, radius)
			}
			length += math.Hypot(s.X[i]-s.X[i^1], s.Y[i]-s.Y[i^1]) / 2
		}
		if math.Abs(length/(6*math.Pi)-1) > 0.01 {
			t.Errorf("the contours are %g long", length)
		}
	}
}

func TestLabelledHeatMaps(t *testing.T) {
	scores := ops.New([]float32{2, 1, 0, 1, 0, 3, 0, 9}, 4, 2)
	expectParts(t, Confusion(ops.NewInts([]int{0, 0, 0, 1}), scores, "cat", "dog"), "cat dog", "cat   1   2", "dog   0   1", "2 of 4 right")
	expectParts(t, Heatmap(scores.Scale(0.1)).Ticks(nil, []string{"x", "y"}), "3    0 0.90")
	words := []string{"no", "yes"}
	lens := Predictions(scores.Reshape(2, 1, 2, 2), func(tokens []int) string { return words[tokens[0]] })
	if expectParts(t, lens, "0  no yes", "1 yes yes"); math.Abs(float64(lens.grid.Bands[0].Tiles[0].Values[0])-1/(1+math.Exp(-1))) > 1e-6 {
		t.Errorf("got the probabilities %v", lens.grid.Bands[0].Tiles[0].Values)
	}
	expectParts(t, string(Heatmap(ops.Rand(100, 100)).Values().grid.Canvas().SVG()), "too many to write in")

	const text = `<b>&a long name`
	var svg struct {
		Texts []string `xml:"text"`
	}
	names := slices.Repeat([]string{text}, 8)
	for _, value := range []any{Attention(ops.Eye(8)).Ticks(names, names), Bars(ops.Ones(8), names...)} {
		svg.Texts = nil
		if err := xml.Unmarshal(drawn(value, wire.Jupyter).Data[render.SVGType], &svg); err != nil || strings.Count(strings.Join(svg.Texts, ""), "<b>&a") < 8 {
			t.Errorf("%T: %v, with the texts %q", value, err, svg.Texts)
		}
	}
}

func TestOverlayColoursWhereTheMapIs(t *testing.T) {
	maps := ops.New([]float32{-3, 0, 0, 3}, 1, 2, 2)
	img := must(png.Decode(bytes.NewReader(drawn(Overlay(ops.Zeros(1, 3, 16, 16), maps), wire.Terminal).Data[wire.PNG])))
	r0, _, b0, _ := img.At(10, 10).RGBA()
	r1, _, b1, _ := img.At(370, 370).RGBA()
	if b0 < 2*r0 || r1 < 2*b1 {
		t.Errorf("against has red %d and blue %d, and for has %d and %d", r0, b0, r1, b1)
	}
	expectParts(t, Overlay(ops.Rand(3, 16, 16), ops.Rand(5, 4, 4)), "5 images of 16 × 16")
	expectParts(t, Overlay(ops.Rand(3, 16, 16), ops.Full(math.NaN(), 4, 4)), "green marks NaN")
}

func TestAnyNumbersCanBeDrawn(t *testing.T) {
	random, odd := rand.New(rand.NewPCG(1, 2)), []float32{0, 1, -1, 3e38, -3e38, 1e-40, float32(math.NaN()), float32(math.Inf(1))}
	for range 25 {
		n := random.IntN(4)
		draw := func(shape ...int) *ops.Tensor {
			values := make([]float32, ops.Zeros(shape...).Len())
			for i := range values {
				values[i] = odd[random.IntN(len(odd))]
			}
			return ops.New(values, shape...)
		}
		for _, f := range []*Figure{Bars(draw(2, n)), Arrows(draw(n, 2), draw(n, 2)), Points(draw(n, 2)).Colors(draw(n)), Contours(Plane(0, 1, 0, 1, 3), draw(9))} {
			for _, value := range []any{f, f.LogX().LogY(), Heatmap(draw(n, 2)).Values()} {
				out := render.FormOf(value).Draw(render.Target{Medium: wire.Jupyter, Draft: true})
				if svg := string(out.Data[render.SVGType]); strings.Contains(svg, `"NaN`) || strings.Contains(svg, "MNaN") {
					t.Fatalf("%v gives %s", value, svg)
				}
				drawn(value, wire.PlainText)
			}
		}
	}
}

func TestLargeMarksAreBounded(t *testing.T) {
	points, plane := ops.Randn(200_000, 2), Plane(0, 1, 0, 1, 100)
	for i, value := range []any{
		Points(points).Colors(points.Sum(1)), Arrows(plane, ops.RandnLike(plane)), Contours(plane, ops.Randn(10_000)), Bars(ops.Randn(5000)),
		Attention(ops.Rand(12, 300, 300)).Ticks(nil, nil), Heatmap(ops.Randn(50, 50)).Values(),
	} {
		if out := drawn(value, wire.Jupyter); out.Size() > render.MaxBytes || out.Data[wire.PNG] == nil {
			t.Errorf("plot %d takes %d bytes", i, out.Size())
		}
	}
}

func TestAnimationsSaveAsGIF(t *testing.T) {
	saved := func(a *Animation) *gif.GIF {
		path := filepath.Join(t.TempDir(), "a.GIF")
		if err := a.Save(path); err != nil {
			t.Fatal(err)
		}
		return must(gif.DecodeAll(bytes.NewReader(must(os.ReadFile(path)))))
	}
	black, white := Images(ops.Full(-1, 8, 8)), Images(ops.Ones(8, 8))
	fade := Frames([]*Picture{black, white}, Lines([]int{1, 2})).Rate(4)
	film := saved(fade)
	first, _, _, _ := film.Image[0].At(9, 9).RGBA()
	second, _, _, _ := film.Image[1].At(9, 9).RGBA()
	if !slices.Equal(film.Delay, []int{25, 25, 125}) || first != 0 || second != 0xffff {
		t.Errorf("got the delays %v and the levels %d and %d", film.Delay, first, second)
	}
	if !bytes.Contains(drawn(fade, wire.Jupyter).Data[wire.PNG], []byte("acTL")) {
		t.Error("the display does not move")
	}
	model := diffusion.ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return x })
	if film := saved(Animate(diffusion.NewSampler("ddim", model, diffusion.Linear(100), ops.Randn(1, 3, 300, 300), 2).Trajectory())); len(film.Image) != 3 || film.Config.Height < 600 {
		t.Errorf("2 steps and their result make %d frames, %d high", len(film.Image), film.Config.Height)
	}
	expectParts(t, fade.Save("a.png"), "must end in .gif")
}
