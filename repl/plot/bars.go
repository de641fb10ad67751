package plot

import (
	"reflect"

	"kiln/ops"
	"kiln/repl/internal/chart"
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
	if v := reflect.ValueOf(values); v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String && v.Len() > 0 {
		if keys := sortedKeys(v); !isSeries(v.MapIndex(keys[0]).Interface()) {
			return barsOfMap(v, keys, names)
		}
	}
	series, longest := seriesOf(op, values), 0
	for i := range series {
		series[i].Mark, series[i].Color, longest = chart.Columns, i, max(longest, len(series[i].Y))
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
func barsOfMap(entries reflect.Value, keys []reflect.Value, names []string) *Figure {
	values := map[string]float64{}
	var all []string
	for _, key := range keys {
		values[key.String()], all = number("plot.Bars", entries.MapIndex(key)), append(all, key.String())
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
