package chart

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"kiln/repl/internal/canvas"
)

// A Panel is series on one pair of axes. One with none leaves a gap among others.
type Panel struct {
	Title  string
	X, Y   Axis
	Series []Series
	// Equal gives a unit the same length on both axes.
	Equal bool
}

// A Figure is panels in rows, under one legend.
type Figure struct {
	Title         string
	Panels        []Panel
	Columns       int     // 0 means up to three
	Width, Height float64 // of the whole, and of a row of panels; 0 means a size that suits
	Notes         []string
	Warnings      []string
}

// omissions counts the points of a panel that cannot be drawn.
type omissions struct {
	notFinite, notPositive, inBins int
	first                          float64 // the x of the first that is not finite
}

// survey finds the scales that hold a panel's data.
func (p *Panel) survey() (frame, omissions) {
	var xs, ys extent
	var left omissions
	xMargin := 0.005
	for _, s := range p.Series {
		if s.Mark != Line {
			xMargin = 0.02
		}
		if s.Mark == Bins {
			left.inBins += p.surveyBins(s, &xs, &ys)
			continue
		}
		if s.Mark == Bars {
			p.surveyBars(s, &xs, &ys)
		}
		for i, y := range s.Y {
			x := s.x(i)
			if p.X.shows(x) {
				xs.add(x)
			}
			switch {
			case !finite(x) || !finite(y) || s.Values != nil && !finite(s.Values[i]):
				if left.notFinite++; left.notFinite == 1 {
					left.first = x
				}
			case !p.X.shows(x) || !p.Y.shows(y):
				left.notPositive++
			default:
				ys.add(y)
			}
		}
	}
	return frame{panel: p, x: p.X.scale(xs, xMargin), y: p.Y.scale(ys, 0.04)}, left
}

// surveyBins returns how many values are in bars that have no place on a log axis.
func (p *Panel) surveyBins(s Series, xs, ys *extent) (hidden int) {
	for i, x := range s.X {
		if p.X.shows(x) {
			xs.add(x)
		} else if i < len(s.Y) {
			hidden += int(s.Y[i])
		}
	}
	for _, y := range append([]float64{0}, s.Y...) {
		if p.Y.shows(y) {
			ys.add(y)
		}
	}
	if p.Y.Log {
		// The axis begins below 1, so that a bin with one value has a bar.
		ys.add(0.7)
	}
	return hidden
}

func (o omissions) warnings(p *Panel) (warnings []string) {
	prefix := ""
	if p.Title != "" {
		prefix = canvas.FitCells(p.Title, 30) + ": "
	}
	if o.notFinite > 0 {
		warnings = append(warnings, fmt.Sprintf("%s%d NaN or Inf not drawn, the first at %s = %s",
			prefix, o.notFinite, canvas.FitCells(cmp.Or(p.X.Label, "x"), 20), Number(o.first)))
	}
	if o.notPositive > 0 {
		warnings = append(warnings, fmt.Sprintf("%s%d at or below zero not drawn on a log axis", prefix, o.notPositive))
	}
	if o.inBins > 0 {
		warnings = append(warnings, fmt.Sprintf("%s%d in bins from zero or below not drawn on a log axis", prefix, o.inBins))
	}
	return warnings
}

// Canvas lays the figure out.
func (f Figure) Canvas() *canvas.Canvas {
	columns := max(min(cmp.Or(f.Columns, 3), len(f.Panels)), 1)
	c := &canvas.Canvas{Width: cmp.Or(f.Width, min(400+200*float64(columns), 840))}
	height := cmp.Or(f.Height, max(360-40*float64(columns), 220))
	if f.Width == 0 && f.Height == 0 && len(f.Panels) > 0 && !slices.ContainsFunc(f.Panels, func(p Panel) bool { return !p.Equal }) {
		c.Width = min(440*float64(columns), 840)
		height = (c.Width/float64(columns)-60)*f.Panels[0].aspect() + 50
	}
	colors, keyed := f.key()
	addTitle(c, f.Title)
	f.addLegend(c)
	warnings := slices.Clone(f.Warnings)
	for row := range slices.Chunk(f.Panels, columns) {
		headed := slices.ContainsFunc(row, func(p Panel) bool { return p.heading() != "" })
		for i := range row {
			if row[i].Series == nil && len(f.Panels) > 1 {
				continue
			}
			width := c.Width / float64(columns)
			left := row[i].draw(c, canvas.Box{X: float64(i) * width, Y: c.Height, W: width, H: height}, headed, colors)
			warnings = append(warnings, left.warnings(&row[i])...)
		}
		c.Height += height
	}
	if keyed {
		addKey(c, colors, 2)
	}
	addNotes(c, f.Notes, ink)
	addNotes(c, warnings, alarm)
	return c
}

// aspect is the height, over its width, that suits a panel with equal axes.
func (p *Panel) aspect() float64 {
	if p.X.Min < p.X.Max && p.Y.Min < p.Y.Max {
		return min(max((p.Y.Max/2-p.Y.Min/2)/(p.X.Max/2-p.X.Min/2), 0.25), 1.5)
	}
	return 1
}

// maxLegend is the most series that a legend names, and the number of colours.
const maxLegend = 16

// legend returns a series for each name and colour.
func (f Figure) legend() (entries []Series, more int) {
	for _, p := range f.Panels {
		for _, s := range p.Series {
			if s.Name == "" || slices.ContainsFunc(entries, func(e Series) bool { return e.Name == s.Name && e.Color == s.Color }) {
				continue
			}
			if len(entries) < maxLegend {
				entries = append(entries, s)
			} else {
				more++
			}
		}
	}
	return entries, more
}

func (f Figure) addLegend(c *canvas.Canvas) {
	const rowHeight, swatch = 18, 14
	entries, more := f.legend()
	if len(entries) == 0 {
		return
	}
	x := 2.0
	place := func(width float64) canvas.Point {
		if x+width > c.Width && x > 2 {
			x, c.Height = 2, c.Height+rowHeight
		}
		x += width + 12
		return canvas.Point{X: x - width - 12, Y: c.Height + 12}
	}
	for _, s := range entries {
		name := canvas.Fit(s.Name, textSize, c.Width/2)
		at := place(swatch + 5 + canvas.TextWidth(name, textSize))
		c.Add(canvas.Fill{Outline: canvas.Box{X: at.X, Y: at.Y - 6, W: swatch, H: 4}.Corners(), Color: s.color()},
			label(at.X+swatch+5, at.Y, name, textSize, canvas.Start))
	}
	if more > 0 {
		at := place(90)
		c.Add(label(at.X, at.Y, fmt.Sprintf("and %d more", more), textSize, canvas.Start))
	}
	c.Height += rowHeight + 4
}

func (p *Panel) heading() string {
	if p.Title != "" && p.Y.Label != "" {
		return p.Title + " · " + p.Y.Label
	}
	return p.Title + p.Y.Label
}

// draw fills a box with the panel and its ticks, under a heading if its row has any.
func (p *Panel) draw(c *canvas.Canvas, outer canvas.Box, headed bool, colors key) omissions {
	f, left := p.survey()
	f.key = colors
	names := layOutNames(p.X.Names, (outer.W-60)/float64(len(p.X.Names)), outer.H/3)
	top, bottom := 8.0, 8+max(names.height, 16)
	if headed {
		l := label(outer.X+2, outer.Y+13, canvas.Fit(p.heading(), textSize, outer.W-12), textSize, canvas.Start)
		l.Bold = p.Title != ""
		c.Add(l)
		top += 18
	}
	if p.X.Label != "" {
		bottom += 16
	}
	f.Y, f.H = outer.Y+top, outer.H-top-bottom
	yTicks := f.fitWidth(outer)
	if p.Equal {
		yTicks = f.equalize(outer)
	}
	f.drawTicks(c, yTicks)
	names.draw(c, f.Box, func(i int) float64 { return f.at(float64(i), 1).X })
	if p.X.Label != "" {
		c.Add(label(f.X+f.W/2, outer.Bottom()-7, canvas.Fit(p.X.Label, textSize, f.W), textSize, canvas.Middle))
	}
	if left.notFinite > 0 && p.X.shows(left.first) {
		if x := f.X + f.x.share(left.first)*f.W; f.contains(canvas.Point{X: x, Y: f.Y}) {
			c.Add(canvas.Fill{Outline: canvas.Box{X: x - 0.5, Y: f.Y, W: 1, H: f.H}.Corners(), Color: fade(alarm, 0.6)})
		}
	}
	for _, s := range p.Series {
		f.draw(c, s)
	}
	return left
}

// fitWidth gives the frame what is left of outer's width beside its vertical ticks, which it returns.
func (f *frame) fitWidth(outer canvas.Box) []tick {
	ticks, gutter := f.y.ticks(int(f.H/42)), 20.0
	for _, t := range ticks {
		gutter = max(gutter, canvas.TextWidth(t.text, smallSize)+12)
	}
	f.X, f.W = outer.X+math.Round(gutter), max(outer.W-math.Round(gutter)-20, 10)
	return ticks
}

// equalize makes a unit as long on one axis as on the other. It widens the data's
// range where it may, and shrinks the box where a range was set.
func (f *frame) equalize(outer canvas.Box) []tick {
	ratio := func() float64 { return (f.x.hi/2 - f.x.lo/2) / f.W / ((f.y.hi/2 - f.y.lo/2) / f.H) }
	if r := ratio(); r > 1 && f.panel.Y.Min == f.panel.Y.Max {
		f.y.widen(r)
	} else if r < 1 && f.panel.X.Min == f.panel.X.Max {
		f.x.widen(1 / r)
	}
	f.fitWidth(outer)
	if r := ratio(); r > 1 {
		f.Y, f.H = f.Bottom()-max(f.H/r, 1), max(f.H/r, 1)
	} else {
		f.W = max(f.W*r, 1)
	}
	return f.y.ticks(int(f.H / 42))
}

func (f frame) drawTicks(c *canvas.Canvas, yTicks []tick) {
	rule := func(x, y, w, h float64) canvas.Fill {
		return canvas.Fill{Outline: canvas.Box{X: math.Round(x), Y: math.Round(y), W: w, H: h}.Corners(), Color: gridLine}
	}
	for _, t := range yTicks {
		y := f.Bottom() - f.y.share(t.value)*f.H
		c.Add(rule(f.X, y, f.W, 1), label(f.X-6, y+4, t.text, smallSize, canvas.End))
	}
	base := rule(f.X, f.Bottom(), f.W, 1)
	base.Color = fade(ink, 0.6)
	c.Add(base)
	if f.panel.X.Names != nil {
		return
	}
	free := math.Inf(-1)
	for _, t := range f.x.ticks(int(f.W / 56)) {
		x, half := f.X+f.x.share(t.value)*f.W, canvas.TextWidth(t.text, smallSize)/2
		if x-half > free && x+half < f.Right()+22 {
			mark := rule(x, f.Bottom()+1, 1, 4)
			mark.Color = base.Color
			c.Add(mark, label(x, f.Bottom()+17, t.text, smallSize, canvas.Middle))
			free = x + half + 6
		}
	}
}
