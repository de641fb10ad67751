package views

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/color/palette"
	"image/draw"
	"image/gif"

	"kiln/ops/diffusion"
	"kiln/repl/internal/canvas"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

// A movie is a trajectory as a GIF, with a pixel for each of the images' pixels. The page enlarges it.
type movie struct {
	moments []moment
	still   render.Grid
	text    string
}

// Movie animates a trajectory that is [Drawable].
func Movie(t diffusion.Trajectory) render.Form {
	images := 6
	if t.Codec != nil || render.AsImages(t.Noisy[0]).Dim(2) > 32 {
		images = 2 // noise does not compress
	}
	return movie{moments(t, 26, images, 64), render.Grid(Strip(t)), t.String()}
}

func (m movie) Draw(target render.Target) render.Output {
	if !target.Rich() {
		return m.still.Draw(target)
	}
	for stride := 1; ; stride++ {
		data, width := m.encode(stride)
		markup := fmt.Sprintf(`<img src="%s" width="%d" style="image-rendering:pixelated">`,
			canvas.DataURL(render.GIFType, data), width*max(640/width, 1))
		markup += render.Line(render.Span(render.Muted+"font-size:11px", "noisy above, predicted below · "+m.text))
		if out := (render.Card{Text: m.text, Markup: markup}).Draw(target); out.Size() <= render.MaxBytes || stride >= len(m.moments) {
			return out
		}
	}
}

// encode makes a GIF of every so many moments, ending on the last.
func (m movie) encode(stride int) (data []byte, width int) {
	const playing, pause = 300, 150 // hundredths of a second
	var film gif.GIF
	last := len(m.moments) - 1
	for i := last % stride; i <= last; i += stride {
		film.Image = append(film.Image, m.moments[i].frame(float64(i)/float64(last)))
		film.Delay = append(film.Delay, min(playing*stride/last, 40))
	}
	film.Delay[len(film.Delay)-1] = pause
	var encoded bytes.Buffer
	if err := gif.EncodeAll(&encoded, &film); err != nil {
		panic(err) // the frames are small and alike
	}
	return encoded.Bytes(), film.Image[0].Rect.Dx()
}

// frame draws the moment over a bar that shows how far along it is.
func (m moment) frame(progress float64) *image.Paletted {
	const gap = 2
	w, h := m.noisy[0].W+gap, m.noisy[0].H+gap
	colors := color.Palette{color.Transparent, color.NRGBA{0x3d, 0x8b, 0xfd, 0xff}}
	for level := 0; level < 256; level += 8 {
		colors = append(colors, color.Gray{uint8(level + level/32)})
	}
	var painter draw.Drawer = draw.Src
	if m.noisy[0].C > 1 {
		colors, painter = append(colors, palette.WebSafe...), draw.FloydSteinberg
	}
	frame := image.NewPaletted(image.Rect(0, 0, w*len(m.noisy)-gap, 2*h+1), colors)
	for row, tiles := range [][]chart.Tile{m.noisy, m.predicted} {
		for column, tile := range tiles {
			painter.Draw(frame, image.Rect(0, 0, tile.W, tile.H).Add(image.Pt(column*w, row*h)), tile.Photo(), image.Point{})
		}
	}
	for x := range int(progress * float64(frame.Rect.Dx())) {
		frame.SetColorIndex(x, 2*h, 1)
	}
	return frame
}
