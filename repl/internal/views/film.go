package views

import (
	"fmt"
	"image"
	"image/color"
	"time"

	"kiln/internal/interrupt"
	"kiln/repl/internal/canvas"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
	"kiln/repl/wire"
)

// A Film is charts that are shown one after another.
type Film struct {
	// Frames are each a render.Figure or a render.Grid. There is at least one.
	Frames []render.Form
	Delay  time.Duration
}

// Draw implements [render.Form]. It leaves out as many frames as it must to fit, and where nothing moves it shows the last.
func (f Film) Draw(target render.Target) render.Output {
	const mostFrames = 60
	last := len(f.Frames) - 1
	for stride := last/mostFrames + 1; target.Rich() && stride <= last; stride *= 2 {
		out := render.Output{Data: wire.Plain(fmt.Sprintf("an animation of %d frames", len(f.Frames)))}
		if out.Data[wire.PNG] = canvas.AnimatedPNG(f.Paint(stride, 1)); out.Size() <= render.MaxBytes {
			return out
		}
	}
	return f.Frames[last].Draw(target)
}

// Paint draws every so many frames on white, ending on the last, and says for how long each is shown.
func (f Film) Paint(stride int, scale float64) (frames []*image.Paletted, delays []time.Duration) {
	const pause = time.Second
	var canvases []*canvas.Canvas
	var width, height float64
	for i := (len(f.Frames) - 1) % stride; i < len(f.Frames); i += stride {
		var c *canvas.Canvas
		switch frame := f.Frames[i].(type) {
		case render.Figure:
			c = chart.Figure(frame).Canvas()
		case render.Grid:
			c = chart.Grid(frame).Canvas()
		}
		canvases, width, height = append(canvases, c), max(width, c.Width), max(height, c.Height)
	}
	_, dither := f.Frames[0].(render.Grid) // which suits images, but would fray lines
	for _, c := range canvases {
		interrupt.Poll()
		c.Width, c.Height = width, height
		frames, delays = append(frames, quantize(c.Raster(scale, color.White), dither)), append(delays, f.Delay*time.Duration(stride))
	}
	delays[len(delays)-1] += pause
	return frames, delays
}

// quantize gives each pixel the nearest colour of the charts' palette. To dither, it first adds a
// fixed pattern to those that are not grey, which unlike error diffusion does not flicker.
func quantize(pixels *image.RGBA, dither bool) *image.Paletted {
	const spacing = 0x33 // of the palette's colours
	pattern := [4][4]int{{0, 8, 2, 10}, {12, 4, 14, 6}, {3, 11, 1, 9}, {15, 7, 13, 5}}
	frame, nearest := image.NewPaletted(pixels.Rect, chart.Palette()), map[color.RGBA]uint8{}
	for y := range pixels.Rect.Dy() {
		for x := range pixels.Rect.Dx() {
			c := pixels.RGBAAt(x, y)
			if dither && (c.R != c.G || c.G != c.B) {
				shifted := func(level uint8) uint8 {
					return uint8(min(max(int(level)+(2*pattern[y%4][x%4]-15)*spacing/32, 0), 255))
				}
				c.R, c.G, c.B = shifted(c.R)|7, shifted(c.G)|7, shifted(c.B)|7 // fewer colours to look up
			}
			index, known := nearest[c]
			if !known {
				index = uint8(frame.Palette.Index(c))
				nearest[c] = index
			}
			frame.SetColorIndex(x, y, index)
		}
	}
	return frame
}

// FilmOf returns a Film as it is, and the moments of a [Movie] as frames.
func FilmOf(animation render.Form) Film {
	m, ok := animation.(movie)
	if !ok {
		return animation.(Film)
	}
	film := Film{Delay: m.delay(1)}
	for _, at := range m.moments {
		bands := []chart.Band{{Label: "noisy", Tiles: at.noisy}, {Label: "predicted", Tiles: at.predicted}}
		film.Frames = append(film.Frames, render.Grid{Title: at.caption, Min: -1, Max: 1, Bands: bands})
	}
	return film
}
