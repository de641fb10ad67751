package plot

import (
	"cmp"
	"math"
	"slices"

	"kiln/ops"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

// A Figure is one or more panels of lines, points or bars. It never changes.
type Figure struct{ chart chart.Figure }

func newFigure(series ...chart.Series) *Figure {
	return &Figure{chart.Figure{Panels: []chart.Panel{{Series: series}}}}
}

// Display returns what is shown for the figure.
func (f *Figure) Display() any { return render.Figure(f.chart) }

// String draws the figure in text.
func (f *Figure) String() string { return f.chart.Text(chart.Braille) }

// edit returns a copy with each panel changed.
func (f *Figure) edit(change func(p *chart.Panel)) *Figure {
	edited := *f
	edited.chart.Panels = slices.Clone(f.chart.Panels)
	for i := range edited.chart.Panels {
		p := &edited.chart.Panels[i]
		p.Series = slices.Clone(p.Series)
		change(p)
	}
	return &edited
}

// Title puts a heading above the figure.
func (f *Figure) Title(title string) *Figure {
	edited := *f
	edited.chart.Title = title
	return &edited
}

// Size sets the figure's width, and the height of a row of its panels, in pixels from 120 to 4,000.
func (f *Figure) Size(width, height int) *Figure {
	if min(width, height) < 120 || max(width, height) > 4000 {
		panic(ops.Errorf("plot.Size", "needs sizes from 120 to 4000, got %d by %d", width, height))
	}
	edited := *f
	edited.chart.Width, edited.chart.Height = float64(width), float64(height)
	return &edited
}

// Labels names the axes.
func (f *Figure) Labels(x, y string) *Figure {
	return f.edit(func(p *chart.Panel) { p.X.Label, p.Y.Label = x, y })
}

// Names names the series, in order, in a legend.
func (f *Figure) Names(names ...string) *Figure {
	return f.edit(func(p *chart.Panel) {
		if len(names) > len(p.Series) {
			panic(ops.Errorf("plot.Names", "got %d names for %d series", len(names), len(p.Series)))
		}
		for i, name := range names {
			p.Series[i].Name = name
		}
	})
}

// X places the points of every line at xs, instead of at 0, 1, 2 and so on.
func (f *Figure) X(xs any) *Figure {
	values := numbers("plot.X", xs)
	return f.edit(func(p *chart.Panel) {
		for i, s := range p.Series {
			if s.Mark > chart.Points {
				panic(ops.Errorf("plot.X", "needs lines or points, not a histogram, bars, arrows or contours"))
			}
			if len(s.Y) != len(values) {
				panic(ops.Errorf("plot.X", "needs lines with a point for each of %d values, got %d points", len(values), len(s.Y)))
			}
			p.Series[i].X = values
		}
	})
}

// LogX makes the horizontal axis logarithmic. Points at or below zero are left out.
func (f *Figure) LogX() *Figure { return f.edit(func(p *chart.Panel) { p.X.Log = true }) }

// LogY makes the vertical axis logarithmic. Points at or below zero are left out.
func (f *Figure) LogY() *Figure { return f.edit(func(p *chart.Panel) { p.Y.Log = true }) }

// Equal gives a unit the same length on both axes, so that a circle is round.
func (f *Figure) Equal() *Figure { return f.edit(func(p *chart.Panel) { p.Equal = true }) }

// XRange shows only from lo to hi along the horizontal axis.
func (f *Figure) XRange(lo, hi float64) *Figure {
	checkRange("plot.XRange", lo, hi)
	return f.edit(func(p *chart.Panel) { p.X.Min, p.X.Max = lo, hi })
}

// YRange shows only from lo to hi along the vertical axis.
func (f *Figure) YRange(lo, hi float64) *Figure {
	checkRange("plot.YRange", lo, hi)
	return f.edit(func(p *chart.Panel) { p.Y.Min, p.Y.Max = lo, hi })
}

func checkRange(op string, lo, hi float64) {
	if !(lo < hi) || math.IsInf(lo, 0) || math.IsInf(hi, 0) {
		panic(ops.Errorf(op, "needs finite lo < hi, got %v and %v", lo, hi))
	}
}

// Smooth draws each line faintly, under its mean over a window of so many points.
func (f *Figure) Smooth(window int) *Figure {
	return f.edit(func(p *chart.Panel) {
		for i := range p.Series {
			p.Series[i].Smooth = window
		}
	})
}

// With draws the series of other figures on this one's axes. If several have named bars, the names must be the same.
func (f *Figure) With(others ...*Figure) *Figure {
	combined := f.edit(func(*chart.Panel) {})
	for _, other := range others {
		if other == nil || len(other.chart.Panels) != len(f.chart.Panels) {
			panic(ops.Errorf("plot.With", "needs figures with the same number of panels"))
		}
		for i := range combined.chart.Panels {
			p := &combined.chart.Panels[i]
			p.Equal = p.Equal || other.chart.Panels[i].Equal
			if names := other.chart.Panels[i].X.Names; p.X.Names == nil {
				p.X.Names = names
			} else if names != nil && !slices.Equal(names, p.X.Names) {
				panic(ops.Errorf("plot.With", "needs bars with the same names in the same order, got %s and %s", render.Brief(p.X.Names), render.Brief(names)))
			}
			for _, s := range other.chart.Panels[i].Series {
				s.Color = len(p.Series)
				p.Series = append(p.Series, s)
			}
		}
		combined.addNotesOf(other)
	}
	return combined
}

func (f *Figure) addNotesOf(other *Figure) {
	f.chart.Notes = slices.Compact(slices.Concat(f.chart.Notes, other.chart.Notes))
	f.chart.Warnings = slices.Concat(f.chart.Warnings, other.chart.Warnings)
}

// Panels sets figures side by side, three to a row.
func Panels(figures ...*Figure) *Figure {
	var all Figure
	for _, f := range figures {
		if f == nil {
			panic(ops.Errorf("plot.Panels", "got a nil figure"))
		}
		shift := all.firstColorFor(f)
		added := f.edit(func(p *chart.Panel) {
			p.Title = cmp.Or(p.Title, f.chart.Title)
			for i := range p.Series {
				p.Series[i].Color += shift
			}
		})
		all.chart.Panels = append(all.chart.Panels, added.chart.Panels...)
		all.addNotesOf(f)
	}
	return &all
}

// firstColorFor returns where the other figure's colours must begin, so that in a legend
// that the two share no colour has two names.
func (f *Figure) firstColorFor(other *Figure) int {
	names, unused := map[int]string{}, 0
	for _, p := range f.chart.Panels {
		for _, s := range p.Series {
			names[s.Color], unused = cmp.Or(names[s.Color], s.Name), max(unused, s.Color+1)
		}
	}
	for _, p := range other.chart.Panels {
		for _, s := range p.Series {
			if name := names[s.Color]; name != "" && s.Name != "" && name != s.Name {
				return unused
			}
		}
	}
	return 0
}
