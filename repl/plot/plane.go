package plot

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"kiln/ops"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

// Limits on what is drawn over a plane.
const (
	maxLabels      = 16 // as there are colours
	maxArrows      = 10_000
	maxContourSide = 200
)

// Points draws points (N, 2) on equal axes.
//
//	plot.Points(ops.PCA(features, 2).Scores).Colors(labels)
func Points(points *ops.Tensor) *Figure {
	x, y := coordinates("plot.Points", "points", points)
	return newFigure(chart.Series{X: x, Y: y, Mark: chart.Points}).Equal()
}

// coordinates copies out a tensor of shape (..., 2).
func coordinates(op, what string, t *ops.Tensor) (x, y []float64) {
	if t == nil || t.Rank() == 0 || t.Dim(-1) != 2 {
		panic(ops.Errorf(op, "needs %s of shape (N, 2), got %s", what, render.Brief(t)))
	}
	t = t.Detach().Reshape(t.Len()/2, 2)
	return numbers(op, t.Select(1, 0)), numbers(op, t.Select(1, 1))
}

// Colors colours the points of a scatter plot, given a label or a value for each. Strings,
// booleans and up to 16 different integers are labels, which a legend names. Other
// numbers are values, along a key.
func (f *Figure) Colors(by any) *Figure {
	const op = "plot.Colors"
	labels, values := labelsOrValues(op, by)
	return f.edit(func(p *chart.Panel) {
		if len(p.Series) != 1 || p.Series[0].Mark != chart.Points {
			panic(ops.Errorf(op, "needs a figure from Scatter or Points; colour it before With"))
		}
		all := p.Series[0]
		if len(values) != len(all.Y) {
			panic(ops.Errorf(op, "got %d labels or values for %d points", len(values), len(all.Y)))
		}
		if labels == nil {
			p.Series[0].Values = values
			return
		}
		p.Series = make([]chart.Series, len(labels))
		for i, name := range labels {
			p.Series[i] = chart.Series{Name: name, Mark: chart.Points, Color: i}
		}
		for i, label := range values {
			s := &p.Series[int(label)]
			s.X, s.Y = append(s.X, all.X[i]), append(s.Y, all.Y[i])
		}
	})
}

// labelsOrValues returns the labels in order and each point's place among them, or nil and its value.
func labelsOrValues(op string, by any) (labels []string, values []float64) {
	if names, ok := by.([]string); ok {
		if labels = slices.Compact(slices.Sorted(slices.Values(names))); len(labels) > maxSeries {
			panic(ops.Errorf(op, "takes at most %d different labels, got %d", maxSeries, len(labels)))
		}
		for _, name := range names {
			i, _ := slices.BinarySearch(labels, name)
			values = append(values, float64(i))
		}
		return labels, values
	}
	values = numbers(op, by)
	distinct := slices.Compact(slices.Sorted(slices.Values(values)))
	if len(distinct) > maxLabels || !holdsIntegers(by) {
		return nil, values
	}
	for _, label := range distinct {
		labels = append(labels, fmt.Sprintf("%.0f", label))
	}
	for i, label := range values {
		values[i] = float64(slices.Index(distinct, label))
	}
	return labels, values
}

// holdsIntegers reports whether a tensor or a list has a type of integers or booleans.
func holdsIntegers(values any) bool {
	if t, ok := values.(*ops.Tensor); ok {
		return !t.DType().IsFloat()
	}
	element := reflect.Zero(reflect.TypeOf(values).Elem())
	return element.CanInt() || element.CanUint() || element.Kind() == reflect.Bool
}

// Plane returns an n by n grid of points, (n·n, 2), that covers x from left to right and y
// from bottom to top: where to evaluate a field for [Arrows] or [Contours].
//
//	points := plot.Plane(-3, 3, -3, 3, 25)
//	plot.Arrows(points, score(points)).With(plot.Points(data))
func Plane(left, right, bottom, top float64, n int) *ops.Tensor {
	const op = "plot.Plane"
	checkRange(op, left, right)
	checkRange(op, bottom, top)
	if n < 2 {
		panic(ops.Errorf(op, "needs at least 2 points a side, got %d", n))
	}
	return ops.Stack(2, ops.Linspace(left, right, n).Expand(n, n), ops.Linspace(bottom, top, n).Unsqueeze(1).Expand(n, n)).Reshape(-1, 2)
}

// Arrows draws vectors (N, 2), each centred on its point of (N, 2). They are scaled so that the
// longest is about as long as the points are apart, and a note gives its true length.
func Arrows(points, vectors *ops.Tensor) *Figure {
	const op = "plot.Arrows"
	x, y := coordinates(op, "points", points)
	u, v := coordinates(op, "vectors", vectors)
	if len(u) != len(x) || len(x) > maxArrows {
		panic(ops.Errorf(op, "needs a vector for each of at most %d points, got %d for %d", maxArrows, len(u), len(x)))
	}
	longest := 0.0
	for i := range u {
		if length := math.Hypot(u[i], v[i]); length < math.Inf(1) {
			longest = max(longest, length)
		}
	}
	half := 0.0
	if longest > 0 {
		half = 0.6 * spacing(x, y) / longest
	}
	s := chart.Series{Mark: chart.Arrows}
	for i := range x {
		s.X, s.Y = append(s.X, x[i]-half*u[i], x[i]+half*u[i]), append(s.Y, y[i]-half*v[i], y[i]+half*v[i])
	}
	f := newFigure(s).Equal()
	f.chart.Notes = []string{"the longest arrow stands for a length of " + chart.Number(longest)}
	return f
}

// spacing is how far apart points would be if they filled their range evenly.
func spacing(x, y []float64) float64 {
	xs, ys := hostSample(slices.Clone(x)), hostSample(slices.Clone(y))
	width, height, count := xs.hi-xs.lo, ys.hi-ys.lo, float64(len(x))
	if apart := max(math.Sqrt(width*height/count), max(width, height)/count); apart > 0 {
		return apart
	}
	return 1
}

// Contours draws lines of equal height, given a height for each of points (N, 2), which must
// make up a grid, as those of [Plane] do. Without levels it draws ten, evenly spaced.
func Contours(points, heights *ops.Tensor, levels ...float64) *Figure {
	const op, usualLevels, maxLevels = "plot.Contours", 10, 100
	x, y := coordinates(op, "points", points)
	if heights == nil || heights.Len() != len(x) || len(levels) > maxLevels {
		panic(ops.Errorf(op, "needs a height for each of %d points and at most %d levels, got %s and %d", len(x), maxLevels, render.Brief(heights), len(levels)))
	}
	z := numbers(op, heights.Detach().Reshape(heights.Len()))
	grid, all := newHeightGrid(op, x, y, z), hostSample(slices.Clone(z))
	if len(levels) == 0 {
		for i := range usualLevels {
			levels = append(levels, all.lo+(all.hi-all.lo)*(float64(i)+0.5)/usualLevels)
		}
	}
	s := chart.Series{Mark: chart.Contours}
	for _, level := range levels {
		grid.trace(level, func(x, y float64) { s.X, s.Y, s.Values = append(s.X, x), append(s.Y, y), append(s.Values, level) })
	}
	f := newFigure(s).Equal().XRange(grid.x[0], slices.Max(grid.x)).YRange(grid.y[0], slices.Max(grid.y))
	if all.omitted > 0 {
		f.chart.Warnings = []string{fmt.Sprintf("%d NaN or Inf not drawn", all.omitted)}
	}
	return f
}

// A heightGrid has the height z[j][i] at (x[i], y[j]).
type heightGrid struct {
	x, y []float64
	z    [][]float64
}

func newHeightGrid(op string, x, y, z []float64) heightGrid {
	g := heightGrid{x: slices.Compact(slices.Sorted(slices.Values(x))), y: slices.Compact(slices.Sorted(slices.Values(y)))}
	if len(g.x) < 2 || len(g.y) < 2 || len(g.x)*len(g.y) != len(z) || hostSample(slices.Concat(g.x, g.y)).omitted > 0 {
		panic(ops.Errorf(op, "needs points that make up a grid, as those of plot.Plane do; these %d have %d different x and %d different y",
			len(z), len(g.x), len(g.y)))
	}
	g.z = slices.Collect(slices.Chunk(slices.Repeat([]float64{math.NaN()}, len(z)), len(g.x)))
	for n, height := range z {
		i, _ := slices.BinarySearch(g.x, x[n])
		j, _ := slices.BinarySearch(g.y, y[n])
		g.z[j][i] = height
	}
	return g
}

// trace calls add with both ends of each piece of the contour at level. It cuts each cell
// of the grid into two triangles, which a contour crosses at most once.
func (g heightGrid) trace(level float64, add func(x, y float64)) {
	type corner struct{ x, y, z float64 }
	cross := func(triangle [3]corner) {
		if sum := triangle[0].z + triangle[1].z + triangle[2].z; sum-sum != 0 {
			return
		}
		for n, a := range triangle {
			if b := triangle[(n+1)%3]; (a.z < level) != (b.z < level) {
				share := (level - a.z) / (b.z - a.z)
				add(a.x+share*(b.x-a.x), a.y+share*(b.y-a.y))
			}
		}
	}
	at := func(i, j int) corner {
		i, j = min(i, len(g.x)-1), min(j, len(g.y)-1)
		return corner{g.x[i], g.y[j], g.z[j][i]}
	}
	across, up := (len(g.x)-1)/maxContourSide+1, (len(g.y)-1)/maxContourSide+1
	for j := 0; j < len(g.y)-1; j += up {
		for i := 0; i < len(g.x)-1; i += across {
			cross([3]corner{at(i, j), at(i+across, j), at(i+across, j+up)})
			cross([3]corner{at(i, j), at(i, j+up), at(i+across, j+up)})
		}
	}
}
