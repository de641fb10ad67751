package render

import (
	"cmp"
	"fmt"
	"image"
	"image/color"

	"github.com/disintegration/imaging"

	"kiln/repl/internal/canvas"
	"kiln/repl/internal/chart"
	"kiln/repl/wire"
)

// terminalBackground lies behind a picture in a terminal, whose own colour is not known.
var terminalBackground = color.NRGBA{0x16, 0x18, 0x1d, 0xff}

// drawCanvas adds a picture to out, in as many bytes as out has left. A notebook gets SVG, which is
// sharp, and PNG, which is shown even where the notebook is not trusted.
func drawCanvas(out Output, layout func() *canvas.Canvas, target Target) Output {
	if target.Medium == wire.PlainText {
		return out
	}
	c, room := layout(), MaxBytes-out.Size()
	var background color.Color = terminalBackground
	if target.Rich() {
		background = color.Transparent
		svg := c.SVG()
		switch size := encodedSize(string(svg)); {
		case target.Draft && size <= room:
			out.Data[SVGType], out.Draft = svg, true
			return out
		case size <= room*2/3:
			out.Data[SVGType], room = svg, room-size
		}
	}
	out.Data[wire.PNG] = pngWithin(room*3/4, c, background)
	out.Metadata = fmt.Appendf(nil, `{"image/png":{"width":%.0f,"height":%.0f}}`, c.Width, c.Height)
	return out
}

// pngWithin paints a canvas at double density. While that is too large it gives up density, and
// then depth of colour.
func pngWithin(size int, c *canvas.Canvas, background color.Color) []byte {
	scale := min(2, 4000/max(c.Width, c.Height))
	for attempt := 0; ; attempt++ {
		img := c.Raster(scale, background)
		if attempt >= 2 {
			for i, level := range img.Pix {
				img.Pix[i] = level >> 4 * 0x11
			}
		}
		data := canvas.PNG(img)
		switch {
		case len(data) <= size || scale < 0.01:
			return data
		case attempt == 0:
			scale /= 2
		case attempt >= 2:
			scale *= 0.75
		}
	}
}

// Figure is the form of a chart of series.
type Figure chart.Figure

// Draw implements [Form].
func (f Figure) Draw(target Target) Output {
	style := map[wire.Medium]chart.TextStyle{wire.PlainText: chart.Braille, wire.Terminal: chart.ColorBraille}[target.Medium]
	out := drawCanvas(Output{Data: wire.Plain(Shorten(chart.Figure(f).Text(style), maxText))}, chart.Figure(f).Canvas, target)
	if target.Medium == wire.Terminal {
		return preferText(out)
	}
	return out
}

// preferText tells a terminal that the text is better than the picture in coloured blocks.
func preferText(out Output) Output {
	out.Metadata = append(out.Metadata[:len(out.Metadata)-1], `,"kiln":{"textArt":true}}`...)
	return out
}

// Grid is the form of a grid of images.
type Grid chart.Grid

// Draw implements [Form].
func (g Grid) Draw(target Target) Output {
	return drawCanvas(Output{Data: wire.Plain(chart.Grid(g).Text())}, chart.Grid(g).Canvas, target)
}

// A photo is the form of a Go image.
type photo struct {
	image *image.NRGBA
	text  string
}

// maxPhotoSide is the most pixels that are kept of either side of an image.
const maxPhotoSide = 1600

func photoOf(img image.Image) Form {
	size := img.Bounds().Size()
	text := fmt.Sprintf("%T of %d by %d pixels", img, size.X, size.Y)
	if img.Bounds().Empty() || max(size.X, size.Y) > 1<<16 { // image.Uniform has no end
		return Text(text)
	}
	shrink := cmp.Or((max(size.X, size.Y)+maxPhotoSide-1)/maxPhotoSide, 1)
	return photo{imaging.Resize(img, max(size.X/shrink, 1), max(size.Y/shrink, 1), imaging.Box), text}
}

func (p photo) Draw(target Target) Output {
	out := Output{Data: wire.Plain(p.text)}
	if target.Medium == wire.PlainText {
		return out
	}
	for img := p.image; out.Data[wire.PNG] == nil || out.Size() > MaxBytes; {
		out.Data[wire.PNG] = canvas.PNG(img)
		img = imaging.Resize(img, max(img.Rect.Dx()*3/4, 1), max(img.Rect.Dy()*3/4, 1), imaging.Box)
	}
	return out
}
