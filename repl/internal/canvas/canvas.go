// Package canvas holds a drawing as a list of shapes, and writes it as SVG or as pixels.
// Lengths are CSS pixels, from the top left. The background is transparent.
package canvas

import (
	"image"
	"image/color"
	"strings"
	"unicode"

	"github.com/rivo/uniseg"
)

// A Point is a place on a canvas.
type Point struct{ X, Y float64 }

// A Box is a rectangle.
type Box struct{ X, Y, W, H float64 }

// Right is the x of the box's right edge.
func (b Box) Right() float64 { return b.X + b.W }

// Bottom is the y of the box's lower edge.
func (b Box) Bottom() float64 { return b.Y + b.H }

// Corners returns the box's outline.
func (b Box) Corners() []Point {
	return []Point{{b.X, b.Y}, {b.Right(), b.Y}, {b.Right(), b.Bottom()}, {b.X, b.Bottom()}}
}

// A Canvas is a drawing. Later shapes cover earlier ones.
type Canvas struct {
	Width, Height float64
	Shapes        []Shape
}

// Add draws shapes.
func (c *Canvas) Add(shapes ...Shape) { c.Shapes = append(c.Shapes, shapes...) }

// A Shape is a [Stroke], [Fill], [Dots], [Label] or [Bitmap].
type Shape interface {
	writeSVG(b *strings.Builder)
	paint(p *painter)
}

// A Stroke is lines through the points of each path.
type Stroke struct {
	Paths [][]Point
	Width float64
	Color color.NRGBA
}

// A Fill is a polygon.
type Fill struct {
	Outline []Point
	Color   color.NRGBA
}

// Dots are discs, which darken where they overlap.
type Dots struct {
	Centers []Point
	Radius  float64
	Color   color.NRGBA
}

// An Anchor says which part of a label lies at its point.
type Anchor int

// The anchors, which count half widths.
const (
	Start Anchor = iota
	Middle
	End
)

// A Label is a line of text. At is on its baseline.
type Label struct {
	At     Point
	Text   string
	Size   float64
	Anchor Anchor
	Bold   bool
	Color  color.NRGBA
	Upward bool // turned about At, to read from the bottom up
}

// A Bitmap is an image stretched over a box, with its pixels kept sharp.
type Bitmap struct {
	Box   Box
	Image image.Image
}

// advance is about how wide a character is, as a share of the font's size. A viewer chooses the font.
const advance = 0.56

// TextWidth estimates the width of a label.
func TextWidth(text string, size float64) float64 {
	return float64(uniseg.StringWidth(text)) * advance * size
}

// Fit makes text one line with no control characters, cut to about the given width.
func Fit(text string, size, width float64) string {
	return FitCells(text, int(width/(advance*size)))
}

// FitCells is like [Fit] for a number of a terminal's cells.
func FitCells(text string, cells int) string {
	var fitted strings.Builder
	used := 0
	for i, r := range OneLine(text) {
		used += max(uniseg.StringWidth(string(r)), 0)
		if used > cells || i > 8*cells {
			return strings.TrimRight(fitted.String(), " ") + "…"
		}
		fitted.WriteRune(r)
	}
	return fitted.String()
}

// OneLine puts a space for each control character, which a terminal would obey.
func OneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
