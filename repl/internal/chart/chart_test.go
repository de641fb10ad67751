package chart

import (
	"image/color"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"kiln/repl/internal/canvas"
)

func tickTexts(a Axis, lo, hi float64) string {
	var data extent
	data.add(lo)
	data.add(hi)
	var texts []string
	for _, t := range a.scale(data, 0.01).ticks(5) {
		texts = append(texts, t.text)
	}
	return strings.Join(texts, " ")
}

func TestTicks(t *testing.T) {
	for _, c := range []struct {
		log    bool
		lo, hi float64
		want   string
	}{
		{false, 0, 999, "0 200 400 600 800 1000"},
		{false, 0, 2, "0 1 2"},
		{false, -0.25, 0.31, "-0.2 -0.1 0 0.1 0.2 0.3"},
		{false, 100.001, 100.004, "100.001 100.002 100.003 100.004"},
		{false, 0, 0.0006, "0 1e-4 2e-4 3e-4 4e-4 5e-4 6e-4"},
		{false, 5, 5, "4 5 6"},
		{false, -1.7e308, 1.7e308, "-1e308 0 1e308"},
		{true, 1e-4, 1, "1e-4 0.001 0.01 0.1 1"},
		{true, 0.02, 1, "0.02 0.05 0.1 0.2 0.5 1"},
	} {
		if got := tickTexts(Axis{Log: c.log}, c.lo, c.hi); got != c.want {
			t.Errorf("%v to %v: got %q, want %q", c.lo, c.hi, got, c.want)
		}
	}
}

func TestTickLabelsTellTheirValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		var data extent
		lo := random.NormFloat64() * math.Pow10(random.IntN(40)-20)
		data.add(lo)
		data.add(lo + math.Abs(lo)*math.Pow(10, random.Float64()*16-10))
		s := Axis{Log: lo > 0 && random.IntN(2) == 0}.scale(data, 0.04)
		ticks := s.ticks(2 + random.IntN(8))
		if len(ticks) < 2 {
			t.Fatalf("%+v has ticks %v", s, ticks)
		}
		for _, tick := range ticks {
			if said, err := strconv.ParseFloat(tick.text, 64); err != nil || math.Abs(s.share(said)-s.share(tick.value)) > 2e-3 {
				t.Fatalf("%+v: %q stands at %v", s, tick.text, tick.value)
			}
		}
	}
}

func unitFrame(p *Panel) frame {
	f, _ := p.survey()
	f.Box = canvas.Box{W: 500, H: 100}
	return f
}

func TestThinningKeepsSpikes(t *testing.T) {
	s := Series{Y: make([]float64, 1_000_000)}
	s.Y[333_333], s.Y[777_777] = 1, -1
	paths := unitFrame(&Panel{Series: []Series{s}, X: Axis{Max: 1e6}, Y: Axis{Min: -1, Max: 1}}).paths(s)
	has := func(x, y float64) bool {
		return slices.ContainsFunc(paths[0], func(p canvas.Point) bool { return math.Abs(p.X-x) < 0.01 && p.Y == y })
	}
	if len(paths) != 1 || len(paths[0]) > 2000 || !has(166.667, 0) || !has(388.889, 100) {
		t.Errorf("got %d paths, the first of %d points, without both spikes", len(paths), len(paths[0]))
	}
}

func TestLinesBreakAtNaNAndAtTheEdge(t *testing.T) {
	s := Series{Y: []float64{0, 1, math.NaN(), 0, 2, 0}}
	got := unitFrame(&Panel{Series: []Series{s}, X: Axis{Max: 5}, Y: Axis{Max: 1}}).paths(s)
	want := [][]canvas.Point{{{X: 0, Y: 100}, {X: 100}}, {{X: 300, Y: 100}, {X: 350}}, {{X: 450}, {X: 500, Y: 100}}}
	if !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSmoothingIsTheMeanOfAWindow(t *testing.T) {
	got := Series{Y: []float64{9, 3, 6, 1e30, 1, 2, 3, math.Inf(1), 5}, Smooth: 3}.smoothed().Y
	if want := []float64{9, 6, 1e30 / 3, 1e30 / 3, 1e30 / 3, 2, 2.5, math.Inf(1), 5}; !slices.EqualFunc(got, want, func(a, b float64) bool {
		return a == b || math.Abs(a/b-1) < 1e-12
	}) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnyNumbersCanBeDrawn(t *testing.T) {
	awkward := []float64{0, 1, -1, 1 + 1e-15, 1e-300, 5e-324, -5e-324, 1e300, math.MaxFloat64, -math.MaxFloat64, math.NaN(), math.Inf(1), math.Inf(-1)}
	random := rand.New(rand.NewPCG(3, 4))
	some := func(n int) []float64 {
		values := make([]float64, n)
		for i := range values {
			values[i] = awkward[random.IntN(len(awkward))]
		}
		return values
	}
	axis := func() Axis { return Axis{Log: random.IntN(2) == 0, Min: some(1)[0], Max: some(1)[0]} }
	for i := range 3000 {
		n := random.IntN(5)
		s := Series{X: some(n + 1), Y: some(n), Mark: Mark(random.IntN(4)), Smooth: random.IntN(4)}
		f := Figure{Panels: []Panel{{X: axis(), Y: axis(), Series: []Series{s}}}, Width: 200, Height: 120}
		c := f.Canvas()
		for _, element := range strings.SplitAfter(string(c.SVG()), ">") {
			if strings.HasPrefix(element, "<") && (strings.Contains(element, "NaN") || strings.Contains(element, "Inf") || len(element) > 400) {
				t.Fatalf("%+v has %s", f.Panels[0], element)
			}
		}
		if f.Text(ColorBraille); i%10 == 0 {
			c.Raster(1, color.White)
		}
	}
}

func TestEachNameInALegendHasItsOwnColour(t *testing.T) {
	colors, tints := map[color.NRGBA]bool{}, map[string]bool{}
	for i := range maxLegend {
		colors[Series{Color: i}.color()], tints[tint("", Series{Color: i}, ColorBraille)] = true, true
	}
	if len(colors) != maxLegend || len(tints) != maxLegend {
		t.Errorf("%d colours, and %d in a terminal", len(colors), len(tints))
	}
}
