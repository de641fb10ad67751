package canvas

import (
	"image"
	"image/color"
	"math"
	"sync"

	"github.com/disintegration/imaging"
	"golang.org/x/image/draw"
	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/gomedium"
	"golang.org/x/image/font/gofont/goregular"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/fixed"
	"golang.org/x/image/vector"
)

// Raster paints the canvas over a background, with scale pixels to each CSS pixel.
func (c *Canvas) Raster(scale float64, background color.Color) *image.RGBA {
	bounds := image.Rect(0, 0, max(int(c.Width*scale), 1), max(int(c.Height*scale), 1))
	p := &painter{image: image.NewRGBA(bounds), scale: scale, faces: map[Label]font.Face{}}
	draw.Draw(p.image, bounds, image.NewUniform(background), image.Point{}, draw.Src)
	for _, shape := range c.Shapes {
		shape.paint(p)
	}
	return p.image
}

type painter struct {
	image      *image.RGBA
	scale      float64
	rasterizer vector.Rasterizer
	faces      map[Label]font.Face // by size and weight
}

// fill paints the union of polygons that all wind the same way.
func (p *painter) fill(c color.NRGBA, polygons ...[]Point) {
	var area image.Rectangle
	for _, polygon := range polygons {
		for _, v := range polygon {
			corner := image.Pt(int(v.X*p.scale), int(v.Y*p.scale))
			area = area.Union(image.Rectangle{corner, corner.Add(image.Pt(1, 1))})
		}
	}
	if area = area.Intersect(p.image.Rect); area.Empty() {
		return
	}
	p.rasterizer.Reset(area.Dx(), area.Dy())
	for _, polygon := range polygons {
		move := p.rasterizer.MoveTo
		for _, v := range polygon {
			move(float32(v.X*p.scale-float64(area.Min.X)), float32(v.Y*p.scale-float64(area.Min.Y)))
			move = p.rasterizer.LineTo
		}
		p.rasterizer.ClosePath()
	}
	mask := image.NewAlpha(image.Rectangle{Max: area.Size()})
	p.rasterizer.DrawOp = draw.Src
	p.rasterizer.Draw(mask, mask.Rect, image.Opaque, image.Point{})
	draw.DrawMask(p.image, area, image.NewUniform(c), image.Point{}, mask, image.Point{}, draw.Over)
}

func disc(center Point, radius float64, sides int) []Point {
	outline := make([]Point, sides)
	for i := range outline {
		sin, cos := math.Sincos(2 * math.Pi * float64(i) / float64(sides))
		outline[i] = Point{center.X + radius*cos, center.Y + radius*sin}
	}
	return outline
}

func (s Stroke) paint(p *painter) {
	var pieces [][]Point
	for _, path := range s.Paths {
		for i := 1; i < len(path); i++ {
			a, b := path[i-1], path[i]
			span := math.Hypot(b.X-a.X, b.Y-a.Y)
			if span == 0 {
				continue
			}
			x, y := (b.Y-a.Y)*s.Width/2/span, (a.X-b.X)*s.Width/2/span
			pieces = append(pieces, []Point{{a.X + x, a.Y + y}, {b.X + x, b.Y + y}, {b.X - x, b.Y - y}, {a.X - x, a.Y - y}})
			if i > 1 && span > s.Width {
				pieces = append(pieces, disc(a, s.Width/2, 6))
			}
		}
	}
	p.fill(s.Color, pieces...)
}

func (f Fill) paint(p *painter) { p.fill(f.Color, f.Outline) }

func (d Dots) paint(p *painter) {
	for _, center := range d.Centers {
		p.fill(d.Color, disc(center, d.Radius, 16))
	}
}

// fonts holds Go's regular and bold fonts, which have Latin, Greek and Cyrillic letters.
var fonts = sync.OnceValue(func() map[bool]*opentype.Font {
	regular, _ := opentype.Parse(goregular.TTF) // both are known to parse
	bold, _ := opentype.Parse(gomedium.TTF)
	return map[bool]*opentype.Font{false: regular, true: bold}
})

func (l Label) paint(p *painter) {
	style := Label{Size: l.Size, Bold: l.Bold}
	if p.faces[style] == nil {
		p.faces[style], _ = opentype.NewFace(fonts()[l.Bold], &opentype.FaceOptions{Size: l.Size * p.scale, DPI: 72}) // it never fails
	}
	d := font.Drawer{Dst: p.image, Src: image.NewUniform(l.Color), Face: p.faces[style]}
	at, width := image.Pt(int(l.At.X*p.scale), int(l.At.Y*p.scale)), d.MeasureString(l.Text)
	before := width * fixed.Int26_6(l.Anchor) / 2
	if !l.Upward {
		d.Dot = fixed.P(at.X, at.Y).Sub(fixed.Point26_6{X: before})
		d.DrawString(l.Text)
		return
	}
	ascent := int(math.Ceil(l.Size * p.scale))
	level := image.NewNRGBA(image.Rect(0, 0, width.Ceil(), 2*ascent))
	d.Dst, d.Dot = level, fixed.P(0, ascent)
	d.DrawString(l.Text)
	turned := imaging.Rotate90(level)
	draw.Draw(p.image, turned.Rect.Add(at.Sub(image.Pt(ascent, (width-before).Ceil()))), turned, image.Point{}, draw.Over)
}

func (m Bitmap) paint(p *painter) {
	pixel := func(x float64) int { return int(math.Round(x * p.scale)) }
	area := image.Rect(pixel(m.Box.X), pixel(m.Box.Y), pixel(m.Box.Right()), pixel(m.Box.Bottom()))
	var scaler draw.Scaler = draw.NearestNeighbor
	if area.Dx() < m.Image.Bounds().Dx() {
		scaler = draw.BiLinear
	}
	scaler.Scale(p.image, area, m.Image, m.Image.Bounds(), draw.Over, nil)
}
