package plot

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"slices"

	"kiln/ops"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

// Limits on what a figure copies.
const (
	maxPoints = 50_000_000
	maxSeries = 1000
	maxBins   = 2000
)

// Lines draws each series against 0, 1, 2 and so on; [Figure.X] gives other places. A series is a slice
// of numbers or of scalar tensors, or a vector. A matrix or a slice of slices is a series for each row,
// and a map from names is a series for each name.
func Lines(series ...any) *Figure {
	var all []chart.Series
	for _, values := range series {
		all = append(all, seriesOf("plot.Lines", values)...)
	}
	for i := range all {
		all[i].Color = i
	}
	return newFigure(all...)
}

func seriesOf(op string, values any) (series []chart.Series) {
	count, row := 1, func(int) (name string, row any) { return "", values }
	v := reflect.ValueOf(values)
	switch t, _ := values.(*ops.Tensor); {
	case t != nil && t.Rank() == 2 && !isVector(t):
		count, row = t.Dim(0), func(i int) (string, any) { return "", t.Detach().Select(0, i) }
	case isList(v) && v.Len() > 0 && isSeries(v.Index(0).Interface()):
		count, row = v.Len(), func(i int) (string, any) { return "", v.Index(i).Interface() }
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		entries := render.SortedEntries(v)
		count, row = len(entries), func(i int) (string, any) { return entries[i].Key.String(), entries[i].Value.Interface() }
	}
	if count > maxSeries {
		panic(ops.Errorf(op, "draws at most %d series, one for each row, got %d; try plot.Heatmap", maxSeries, count))
	}
	for i := range count {
		name, values := row(i)
		series = append(series, chart.Series{Name: name, Y: numbers(op, values)})
	}
	return series
}

func isList(v reflect.Value) bool { return v.Kind() == reflect.Slice || v.Kind() == reflect.Array }

func isVector(t *ops.Tensor) bool { return t.Len() <= 1 || t.Len() == slices.Max(t.Shape()) }

func isSeries(value any) bool {
	t, _ := value.(*ops.Tensor)
	return isList(reflect.ValueOf(value)) || t != nil && t.Len() > 1
}

// numbers copies a vector, or a slice of numbers or of scalar tensors.
func numbers(op string, values any) []float64 {
	switch v := values.(type) {
	case []float64:
		return append([]float64{}, v...)
	case *ops.Tensor:
		if v == nil {
			panic(ops.Errorf(op, "got a nil tensor"))
		}
		if !isVector(v) || v.Len() > maxPoints {
			panic(ops.Errorf(op, "needs a vector of at most %d values, got shape %v", maxPoints, v.Shape()))
		}
		return render.Floats(v)
	}
	list := reflect.ValueOf(values)
	if !isList(list) {
		panic(ops.Errorf(op, "needs a slice of numbers or a tensor, got %T", values))
	}
	result := make([]float64, list.Len())
	for i := range result {
		result[i] = number(op, list.Index(i))
	}
	return result
}

func number(op string, v reflect.Value) float64 {
	switch {
	case v.CanFloat():
		return v.Float()
	case v.CanInt():
		return float64(v.Int())
	case v.CanUint():
		return float64(v.Uint())
	case v.Kind() == reflect.Bool && v.Bool():
		return 1
	case v.Kind() == reflect.Bool:
		return 0
	case v.Kind() == reflect.Interface && !v.IsNil():
		return number(op, v.Elem())
	}
	if t, _ := v.Interface().(*ops.Tensor); t != nil && t.Len() == 1 {
		return t.Item()
	}
	panic(ops.Errorf(op, "needs numbers or scalar tensors, got %s", render.Brief(v.Interface())))
}

// Scatter draws a point at each (x[i], y[i]). Both are slices of numbers or vectors.
// Where there are very many points, it shades by their density.
func Scatter(x, y any) *Figure {
	const op = "plot.Scatter"
	s := chart.Series{X: numbers(op, x), Y: numbers(op, y), Mark: chart.Points}
	if len(s.X) != len(s.Y) {
		panic(ops.Errorf(op, "needs as many x as y, got %d and %d", len(s.X), len(s.Y)))
	}
	return newFigure(s)
}

// Histogram counts the values of a slice of numbers, or of a tensor of any shape, which is counted on
// the device. The number of bins is optional.
func Histogram(values any, bins ...int) *Figure {
	const op = "plot.Histogram"
	if len(bins) > 1 || len(bins) == 1 && (bins[0] < 1 || bins[0] > maxBins) {
		panic(ops.Errorf(op, "takes one number of bins, from 1 to %d, got %v", maxBins, bins))
	}
	var s sample
	if t, _ := values.(*ops.Tensor); t != nil {
		s = deviceSample(t)
	} else {
		s = hostSample(numbers(op, values))
	}
	f := newFigure(s.histogram(cmp.Or(bins...)))
	if s.omitted > 0 {
		f.chart.Warnings = []string{fmt.Sprintf("%d NaN or Inf not counted", s.omitted)}
	}
	return f
}

// A sample is values to be counted.
type sample struct {
	lo, hi          float64
	finite, omitted int
	whole           bool // all are integers
	count           func(lo, hi float64, bins int) []int
}

func deviceSample(t *ops.Tensor) sample {
	stats := t.Stats()
	omitted := stats.NaNs + stats.Infs
	return sample{stats.Min, stats.Max, t.Len() - omitted, omitted, !t.DType().IsFloat(), t.Histogram}
}

func hostSample(values []float64) sample {
	s := sample{lo: math.Inf(1), hi: math.Inf(-1), omitted: len(values), whole: true}
	values = slices.DeleteFunc(values, func(x float64) bool { return math.IsNaN(x) || math.IsInf(x, 0) })
	s.finite, s.omitted = len(values), s.omitted-len(values)
	for _, x := range values {
		s.lo, s.hi, s.whole = min(s.lo, x), max(s.hi, x), s.whole && x == math.Trunc(x)
	}
	s.count = func(lo, hi float64, bins int) []int {
		counts := make([]int, bins)
		for _, x := range values {
			const small = 1.0 / 4096 // scaling by it is exact, and keeps the product from overflowing
			bin := (x*small - lo*small) * float64(bins) / (hi*small - lo*small)
			counts[min(max(int(bin), 0), bins-1)]++
		}
		return counts
	}
	return s
}

// histogram counts the sample in so many bins, or if that is 0 in a number that suits it.
func (s sample) histogram(bins int) chart.Series {
	if s.finite == 0 {
		return chart.Series{Mark: chart.Bins}
	}
	lo, hi := s.lo, s.hi
	switch {
	case lo == hi:
		reach := max(0.5, math.Abs(lo)*1e-3)
		lo, hi, bins = max(lo-reach, -math.MaxFloat64), min(hi+reach, math.MaxFloat64), 1
	case bins == 0 && s.whole && max(-lo, hi) < 1e6: // each bin holds as many integers
		width := math.Ceil((hi - lo + 1) / 80)
		bins = int(math.Ceil((hi - lo + 1) / width))
		lo, hi = lo-0.5, lo-0.5+float64(bins)*width
	case bins == 0:
		bins = min(max(int(math.Sqrt(float64(s.finite))), 8), 60)
	}
	edges := make([]float64, bins+1)
	for i := range edges {
		share := float64(i) / float64(bins)
		edges[i] = lo*(1-share) + hi*share
	}
	return chart.Series{X: edges, Y: render.Widen(s.count(lo, hi, bins)), Mark: chart.Bins}
}
