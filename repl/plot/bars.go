package plot

import (
	"reflect"

	"kiln/ops"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/reach"
	"kiln/repl/internal/render"
)

// maxBars is the most bars of a figure.
const maxBars = 5000

// Bars draws a bar for each value, over its name if names are given. values are as one
// argument of [Lines], and several series stand side by side. A map from names to
// numbers is a bar for each.
//
//	plot.Bars(probabilities, "cat", "dog", "bird")
func Bars(values any, names ...string) *Figure {
	const op = "plot.Bars"
	if v := reflect.ValueOf(values); v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String {
		if entries := render.SortedEntries(v); len(entries) > 0 && !isSeries(entries[0].Value.Interface()) {
			return barsOfMap(entries, names)
		}
	}
	series, longest := seriesOf(op, values), 0
	for i := range series {
		series[i].Mark, series[i].Color, longest = chart.Bars, i, max(longest, len(series[i].Y))
		if len(names) > 0 && len(names) != len(series[i].Y) {
			panic(ops.Errorf(op, "got %d names for %d values", len(names), len(series[i].Y)))
		}
	}
	if longest*len(series) > maxBars {
		panic(ops.Errorf(op, "draws at most %d bars, got %d; try plot.Lines or plot.Histogram", maxBars, longest*len(series)))
	}
	f := newFigure(series...)
	f.chart.Panels[0].X.Names = append([]string(nil), names...)
	return f
}

// barsOfMap draws the named entries, or with no names all.
func barsOfMap(entries []reach.Entry, names []string) *Figure {
	values := map[string]float64{}
	var all []string
	for _, e := range entries {
		values[e.Key.String()], all = number("plot.Bars", e.Value), append(all, e.Key.String())
	}
	if len(names) == 0 {
		names = all
	}
	heights := make([]float64, len(names))
	for i, name := range names {
		var found bool
		if heights[i], found = values[name]; !found {
			panic(ops.Errorf("plot.Bars", "the map has no entry %q", name))
		}
	}
	return Bars(heights, names...)
}
