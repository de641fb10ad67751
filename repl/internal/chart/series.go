package chart

import (
	"fmt"
	"image"
	"image/color"
	"math"
	"slices"

	"kiln/repl/internal/canvas"
)

// A Mark is a way to draw a series.
type Mark int

// The marks.
const (
	Line       Mark = iota
	DottedLine      // a line with a dot at each point
	Points
	Bins     // of a histogram: X holds the edges, one more than Y has heights
	Bars     // a bar from zero to each Y, beside those of the panel's other series
	Arrows   // the points come in pairs: a tail, then a tip
	Contours // the points come in pairs, each a short piece of a contour line
)

// A Series is the points (X[i], Y[i]). Nothing changes its slices.
type Series struct {
	Name   string
	X, Y   []float64 // a nil X counts from 0
	Mark   Mark
	Color  int // an index into the palette
	Smooth int // if over 1, the line is faint, under its mean over that many points
	// Values colour each of Points or Contours, along a key, in place of Color.
	Values []float64
}

func (s Series) x(i int) float64 {
	if s.X == nil {
		return float64(i)
	}
	return s.X[i]
}

func (s Series) color() color.NRGBA { return palette[s.Color%len(palette)] }

// smoothed returns the mean of a window around each point. It narrows at the start, where a loss falls fast.
func (s Series) smoothed() Series {
	means := make([]float64, len(s.Y))
	sum, count, from, to := 0.0, 0, 0, 0
	for i, y := range s.Y {
		reach := min(s.Smooth/2, i)
		for ; to <= min(i+reach, len(s.Y)-1); to++ {
			if finite(s.Y[to]) {
				sum, count = sum+s.Y[to], count+1
			}
		}
		for ; from < i-reach; from++ {
			if dropped := s.Y[from]; finite(dropped) {
				sum, count = sum-dropped, count-1
				// Adding and removing a far larger value has rounded away the sum's digits, so it is computed again.
				if !(math.Abs(dropped) <= 1e6*math.Abs(sum)) {
					sum = finiteSum(s.Y[from+1 : to])
				}
			}
		}
		if means[i] = y; finite(y) {
			means[i] = sum / float64(count)
		}
	}
	s.Y, s.Smooth = means, 0
	return s
}

func finiteSum(values []float64) (sum float64) {
	for _, x := range values {
		if finite(x) {
			sum += x
		}
	}
	return sum
}

// A frame places data in a box.
type frame struct {
	canvas.Box
	panel *Panel
	x, y  scale
	key   key // for series that have Values
}

func (f frame) at(x, y float64) canvas.Point {
	return canvas.Point{X: f.X + f.x.share(x)*f.W, Y: f.Bottom() - f.y.share(y)*f.H}
}

func (f frame) contains(p canvas.Point) bool {
	const slack = 0.01
	return p.X >= f.X-slack && p.X <= f.Right()+slack && p.Y >= f.Y-slack && p.Y <= f.Bottom()+slack
}

// clip returns the part of the segment from a to b that is in the box.
func (f frame) clip(a, b canvas.Point) (from, to canvas.Point, ok bool) {
	enter, leave := 0.0, 1.0
	dx, dy := b.X-a.X, b.Y-a.Y
	for _, edge := range [4][2]float64{{-dx, a.X - f.X}, {dx, f.Right() - a.X}, {-dy, a.Y - f.Y}, {dy, f.Bottom() - a.Y}} {
		switch toward, room := edge[0], edge[1]; {
		case toward < 0:
			enter = max(enter, room/toward)
		case toward > 0:
			leave = min(leave, room/toward)
		case room < 0:
			return a, b, false
		}
	}
	along := func(t float64) canvas.Point { return canvas.Point{X: a.X + t*dx, Y: a.Y + t*dy} }
	return along(enter), along(leave), enter <= leave
}

// maxPathPoints bounds a line that goes back and forth, which thinning by columns does not shorten.
const maxPathPoints = 20_000

// paths returns the runs of a line that can be drawn. Of the points in a column of pixels it keeps
// the lowest and the highest, so a million points cost little and no spike is lost.
func (f frame) paths(s Series) [][]canvas.Point {
	var t tracer
	var previous canvas.Point
	joined := false
	for i, y := range s.Y {
		if !f.panel.X.shows(s.x(i)) || !f.panel.Y.shows(y) {
			joined = false
			t.lift()
			continue
		}
		p := f.at(s.x(i), y)
		if joined && (!f.contains(previous) || !f.contains(p)) {
			if from, to, ok := f.clip(previous, p); ok {
				t.add(from)
				t.add(to)
			}
		}
		if f.contains(p) {
			t.add(p)
		} else {
			t.lift()
		}
		previous, joined = p, true
	}
	return t.finish()
}

// A tracer gathers paths, a column of pixels at a time.
type tracer struct {
	paths           [][]canvas.Point
	path            []canvas.Point
	count           int // of points in this column
	first, top, low canvas.Point
	last            canvas.Point
	lifted          bool
}

func (t *tracer) add(p canvas.Point) {
	if t.count > 0 && int(p.X) != int(t.first.X) {
		t.endColumn()
		if t.lifted {
			t.paths, t.path = append(t.paths, t.path), nil
		}
	}
	if t.count == 0 {
		t.first, t.top, t.low = p, p, p
	} else if p.Y < t.top.Y {
		t.top = p
	} else if p.Y > t.low.Y {
		t.low = p
	}
	t.count, t.last, t.lifted = t.count+1, p, false
}

// lift ends the path, unless it goes on within the same column, where a gap would not be seen.
func (t *tracer) lift() { t.lifted = true }

func (t *tracer) endColumn() {
	if t.top.X > t.low.X {
		t.top, t.low = t.low, t.top
	}
	t.path = append(t.path, slices.Compact([]canvas.Point{t.first, t.top, t.low, t.last})...)
	t.count = 0
}

func (t *tracer) finish() [][]canvas.Point {
	if t.count > 0 {
		t.endColumn()
		t.paths = append(t.paths, t.path)
	}
	total := 0
	for _, path := range t.paths {
		total += len(path)
	}
	stride := total/maxPathPoints + 1
	for i, path := range t.paths {
		t.paths[i] = every(stride, path)
	}
	return every(len(t.paths)/maxPathPoints+1, t.paths)
}

func every[T any](stride int, all []T) (kept []T) {
	for i := 0; i < len(all); i += stride {
		kept = append(kept, all[i])
	}
	return kept
}

// points returns the places of a series' points that are in the box.
func (f frame) points(s Series) []canvas.Point {
	points := make([]canvas.Point, 0, len(s.Y))
	for i, y := range s.Y {
		if f.panel.X.shows(s.x(i)) && f.panel.Y.shows(y) {
			if p := f.at(s.x(i), y); f.contains(p) {
				points = append(points, p)
			}
		}
	}
	return points
}

// bins returns the boxes of a histogram.
func (f frame) bins(s Series) (boxes []canvas.Box) {
	for i, y := range s.Y {
		if !(y > 0 && finite(y)) || !f.panel.X.shows(s.X[i]) {
			continue
		}
		corner, right := f.at(s.X[i], y), min(f.at(s.X[i+1], y).X, f.Right())
		left, top := max(corner.X, f.X), min(max(corner.Y, f.Y), f.Bottom()-1) // a lone outlier stays in sight
		if right > left {
			boxes = append(boxes, canvas.Box{X: left, Y: top, W: right - left, H: f.Bottom() - top})
		}
	}
	return boxes
}

// maxDots is the most points that are drawn one by one.
const maxDots = 3000

func (f frame) draw(c *canvas.Canvas, s Series) {
	switch s.Mark {
	case Bins:
		opacity := 0.9
		if len(f.panel.Series) > 1 {
			opacity = 0.6
		}
		for _, bar := range f.bins(s) {
			if bar.W > 4 {
				bar.W--
			}
			c.Add(canvas.Fill{Outline: bar.Corners(), Color: fade(s.color(), opacity)})
		}
	case Points:
		f.drawPoints(c, s)
	case Bars:
		for _, bar := range f.bars(s) {
			c.Add(canvas.Fill{Outline: bar.Corners(), Color: fade(s.color(), 0.9)})
		}
	case Arrows:
		c.Add(canvas.Stroke{Paths: withHeads(f.segments(s)), Width: 1.2, Color: s.color()})
	case Contours:
		for _, level := range f.key.split(s) {
			c.Add(canvas.Stroke{Paths: f.segments(level.Series), Width: 1.5, Color: level.shade})
		}
	default:
		if s.Smooth > 1 {
			c.Add(canvas.Stroke{Paths: f.paths(s), Width: 1, Color: fade(s.color(), 0.3)})
			s = s.smoothed()
		}
		f.drawLine(c, s)
	}
}

func (f frame) drawLine(c *canvas.Canvas, s Series) {
	stroke := canvas.Stroke{Paths: f.paths(s), Width: 1.8, Color: s.color()}
	dots := canvas.Dots{Radius: 2.5, Color: s.color()}
	if s.Mark == DottedLine && len(s.Y) <= 100 {
		dots.Centers = f.points(s)
	}
	for _, path := range stroke.Paths {
		if len(path) == 1 {
			dots.Centers = append(dots.Centers, path[0])
		}
	}
	c.Add(stroke, dots)
}

// density draws a cloud of points as small cells, which are more solid the more points they hold.
func (f frame) density(points []canvas.Point, c color.NRGBA) canvas.Bitmap {
	const cell, shades = 2, 8
	w, h := int(f.W/cell)+1, int(f.H/cell)+1
	counts := make([]int, w*h)
	for _, p := range points {
		counts[min(int((p.Y-f.Y)/cell), h-1)*w+min(int((p.X-f.X)/cell), w-1)]++
	}
	img := image.NewPaletted(image.Rect(0, 0, w, h), color.Palette{color.NRGBA{}})
	for shade := range shades {
		img.Palette = append(img.Palette, fade(c, 0.4+0.6*float64(shade)/(shades-1)))
	}
	most := math.Sqrt(float64(slices.Max(counts)))
	for i, count := range counts {
		if count > 0 {
			img.Pix[i] = 1 + uint8((shades-1)*math.Sqrt(float64(count))/most)
		}
	}
	return canvas.Bitmap{Box: canvas.Box{X: f.X, Y: f.Y, W: float64(w * cell), H: float64(h * cell)}, Image: img}
}

// summary describes a series in a line.
func (s Series) summary() string {
	var values extent
	for _, y := range s.Y {
		if finite(y) {
			values.add(y)
		}
	}
	switch {
	case len(s.Y) == 0:
		return "no points"
	case s.Mark == Bins:
		lo, hi := Ends(s.X[0], s.X[len(s.Y)])
		return fmt.Sprintf("%.0f values, in bins from %s to %s", finiteSum(s.Y), lo, hi)
	case s.Mark == Arrows:
		return fmt.Sprintf("%d arrows", len(s.Y)/2)
	case s.Mark == Contours:
		return fmt.Sprintf("%d contours", len(slices.Compact(slices.Clone(s.Values))))
	case !values.seen:
		return fmt.Sprintf("%d points, none finite", len(s.Y))
	}
	if len(s.Y) == 1 {
		return "1 point, at " + Number(values.lo)
	}
	lo, hi := Ends(values.lo, values.hi)
	text := fmt.Sprintf("%d points, min %s, max %s", len(s.Y), lo, hi)
	if s.Mark == Line || s.Mark == DottedLine {
		text += ", last " + NumberWithin(s.Y[len(s.Y)-1], values.lo, values.hi)
	}
	return text
}
