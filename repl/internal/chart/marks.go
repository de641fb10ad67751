package chart

import (
	"fmt"
	"image"
	"image/color"
	"math"
	"slices"
	"strings"

	"kiln/repl/internal/canvas"
)

// key returns a colour scale that covers the Values of all the figure's series, and reports whether there are any.
func (f Figure) key() (k key, ok bool) {
	var values extent
	for _, p := range f.Panels {
		for _, s := range p.Series {
			for _, v := range s.Values {
				if finite(v) {
					values.add(v)
				}
			}
		}
	}
	return key{lo: values.lo, hi: values.hi, colors: markColors}, values.seen
}

// A shadedSeries is the points of a series whose Values have one colour.
type shadedSeries struct {
	Series
	shade color.NRGBA
}

// split groups the points of s by colour, from the lowest values up, keeping their order.
func (k key) split(s Series) []shadedSeries {
	const shades = 32
	parts := make([]shadedSeries, shades)
	for i, v := range s.Values {
		if finite(v) {
			shade := math.Round(k.share(v) * (shades - 1))
			p := &parts[int(shade)]
			p.X, p.Y, p.shade = append(p.X, s.x(i)), append(p.Y, s.Y[i]), k.colors.at(shade/(shades-1))
		}
	}
	return slices.DeleteFunc(parts, func(p shadedSeries) bool { return p.Y == nil })
}

func (f frame) drawPoints(c *canvas.Canvas, s Series) {
	crowd := 0 // the dots of all series have one size
	for _, other := range f.panel.Series {
		if other.Mark == Points {
			crowd += len(other.Y)
		}
	}
	dots := func(points []canvas.Point, shade color.NRGBA) canvas.Dots {
		return canvas.Dots{Centers: points, Radius: 3.5 - min(float64(crowd)/500, 1.5), Color: fade(shade, 0.7)}
	}
	switch points := f.points(s); {
	case s.Values == nil && len(points) > maxDots:
		c.Add(f.density(points, s.color()))
	case s.Values == nil:
		c.Add(dots(points, s.color()))
	case len(points) > maxDots:
		c.Add(f.meanValues(s))
	default:
		for _, part := range f.key.split(s) {
			c.Add(dots(f.points(part.Series), part.shade))
		}
	}
}

// meanValues draws a cloud of points as small cells, each coloured by the mean of its Values.
func (f frame) meanValues(s Series) canvas.Bitmap {
	const cell = 3
	w, h := int(f.W/cell)+1, int(f.H/cell)+1
	shares, counts := make([]float64, w*h), make([]float64, w*h)
	for i, v := range s.Values {
		if p := f.at(s.x(i), s.Y[i]); finite(v) && f.panel.X.shows(s.x(i)) && f.panel.Y.shows(s.Y[i]) && f.contains(p) {
			at := min(int((p.Y-f.Y)/cell), h-1)*w + min(int((p.X-f.X)/cell), w-1)
			shares[at], counts[at] = shares[at]+f.key.share(v), counts[at]+1
		}
	}
	img := image.NewNRGBA(image.Rect(0, 0, w, h))
	for i, count := range counts {
		if count > 0 {
			img.SetNRGBA(i%w, i/w, f.key.colors.at(shares[i]/count))
		}
	}
	return canvas.Bitmap{Box: canvas.Box{X: f.X, Y: f.Y, W: float64(w * cell), H: float64(h * cell)}, Image: img}
}

// segments returns the part in the box of the line between each pair of points.
func (f frame) segments(s Series) (paths [][]canvas.Point) {
	shown := func(i int) bool { return f.panel.X.shows(s.X[i]) && f.panel.Y.shows(s.Y[i]) }
	for i := 0; i+1 < len(s.Y); i += 2 {
		if shown(i) && shown(i+1) {
			if from, to, ok := f.clip(f.at(s.X[i], s.Y[i]), f.at(s.X[i+1], s.Y[i+1])); ok {
				paths = append(paths, []canvas.Point{from, to})
			}
		}
	}
	return paths
}

// withHeads makes an arrow of each segment.
func withHeads(segments [][]canvas.Point) [][]canvas.Point {
	const longestHead, spread = 6, 0.45
	arrows := slices.Clone(segments)
	for _, s := range segments {
		tip, dx, dy := s[1], s[0].X-s[1].X, s[0].Y-s[1].Y
		size, back := min(0.45*math.Hypot(dx, dy), longestHead), math.Atan2(dy, dx)
		barb := func(angle float64) canvas.Point {
			return canvas.Point{X: tip.X + size*math.Cos(angle), Y: tip.Y + size*math.Sin(angle)}
		}
		arrows = append(arrows, []canvas.Point{barb(back - spread), tip, barb(back + spread)})
	}
	return arrows
}

// surveyBars adds what bars cover besides their tops: their width, and their foot.
func (p *Panel) surveyBars(s Series, xs, ys *extent) {
	if !p.X.Log {
		xs.add(-0.5)
		xs.add(float64(len(s.Y)) - 0.5)
	}
	for _, y := range s.Y {
		if !p.Y.Log {
			ys.add(0)
		} else if p.Y.shows(y / 2) {
			ys.add(y / 2)
		}
	}
}

// bars returns the bars of a series, which stand in groups with those of the panel's others.
func (f frame) bars(s Series) (boxes []canvas.Box) {
	const groupWidth = 0.8
	group := slices.DeleteFunc(slices.Clone(f.panel.Series), func(other Series) bool { return other.Mark != Bars })
	width := groupWidth / float64(len(group))
	offset := width*float64(slices.IndexFunc(group, func(other Series) bool { return other.Color == s.Color })) - groupWidth/2
	foot := f.Bottom()
	if !f.y.log {
		foot = min(max(f.at(1, 0).Y, f.Y), foot)
	}
	for i, y := range s.Y {
		if x := float64(i) + offset; f.panel.X.shows(x) && f.panel.Y.shows(y) {
			left, right := max(f.at(x, y).X, f.X), min(f.at(x+width, y).X, f.Right())
			if end := min(max(f.at(x, y).Y, f.Y), f.Bottom()); right > left {
				boxes = append(boxes, canvas.Box{X: left, Y: min(end, foot), W: right - left, H: math.Abs(end - foot)})
			}
		}
	}
	return boxes
}

// textBars lists named bars, a line for each.
func (p *Panel) textBars(style TextStyle) (lines []string) {
	const most, nameWidth, barWidth = 40, 24, 40
	largest, widest := 0.0, 0
	for _, s := range p.Series {
		for _, y := range s.Y {
			if s.Mark == Bars && finite(y) {
				largest = max(largest, math.Abs(y))
			}
		}
	}
	names := p.X.Names[:min(len(p.X.Names), most)]
	for _, name := range names {
		widest = max(widest, len([]rune(canvas.FitCells(name, nameWidth))))
	}
	for i, name := range names {
		for _, s := range p.Series[:min(len(p.Series), maxLegend)] {
			if s.Mark != Bars || i >= len(s.Y) {
				continue
			}
			bar := ""
			if finite(s.Y[i]) && largest > 0 && style != Words {
				bar = tint(strings.Repeat("█", int(math.Round(math.Abs(s.Y[i])/largest*barWidth))), s, style) + " "
			}
			lines, name = append(lines, fmt.Sprintf("%*s │%s%s", widest, canvas.FitCells(name, nameWidth), bar, Number(s.Y[i]))), ""
		}
	}
	if more := len(p.X.Names) - most; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return lines
}
