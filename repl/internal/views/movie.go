package views

import (
	"fmt"
	"image"
	"image/color"
	"image/color/palette"
	"image/draw"
	"slices"
	"time"

	"kiln/ops/diffusion"
	"kiln/repl/internal/canvas"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
	"kiln/repl/wire"
)

// A movie is a trajectory as an animated PNG, which plays even in a notebook that is not trusted, and survives an export.
// Unlike a [Film], it draws the images' own pixels with no chart around them, so that more frames of noise fit in a display.
type movie struct {
	moments []moment
	still   render.Grid
	text    string
}

// Movie animates a trajectory that is [Drawable].
func Movie(t diffusion.Trajectory) render.Form {
	images := 6
	if t.Codec != nil || render.AsImages(t.Noisy[0]).Dim(2) > 32 {
		// Noisy frames compress badly, so fewer large images fit in a display.
		images = 2
	}
	return movie{moments(t, 26, images, 64), render.Grid(Strip(t)), t.String()}
}

func (m movie) Draw(target render.Target) render.Output {
	if !target.Rich() {
		return m.still.Draw(target)
	}
	// Enlarged here, the pixels stay sharp. Where that takes too many bytes, the page enlarges them instead.
	for stride := 1; ; stride++ {
		frames, delays := m.frames(stride)
		out := render.Output{Data: wire.Plain(m.text)}
		if out.Data[wire.PNG] = canvas.AnimatedPNG(frames, delays); out.Size() > render.MaxBytes && stride < len(m.moments) {
			continue
		}
		sharp := render.Output{Data: wire.Plain(m.text)}
		if sharp.Data[wire.PNG] = canvas.AnimatedPNG(m.enlarge(frames), delays); sharp.Size() <= render.MaxBytes {
			return sharp
		}
		out.Metadata = fmt.Appendf(nil, `{"image/png":{"width":%d}}`, movieWidth)
		return out
	}
}

// frames draws every so many moments, ending on the last, and says for how long each is shown.
func (m movie) frames(stride int) (frames []*image.Paletted, delays []time.Duration) {
	const pause = 1500 * time.Millisecond
	last := len(m.moments) - 1
	for i := last % stride; i <= last; i += stride {
		frames = append(frames, m.moments[i].frame(float64(i)/float64(last)))
		delays = append(delays, m.delay(stride))
	}
	delays[len(delays)-1] = pause
	return frames, delays
}

// delay is how long a frame is shown, if there is one for every so many moments.
func (m movie) delay(stride int) time.Duration {
	const playing, longest = 3 * time.Second, 400 * time.Millisecond
	return min(playing*time.Duration(stride)/time.Duration(max(len(m.moments)-1, 1)), longest)
}

// movieWidth is the width in pixels of a movie, unless its images are wider.
const movieWidth = 640

// captionInk is the colour of a movie's caption, at an opacity.
func captionInk(opacity uint8) color.NRGBA { return color.NRGBA{0x86, 0x8c, 0x96, opacity} }

// enlarge repeats the pixels of frames until they are nearly movieWidth wide, and puts a caption below.
func (m movie) enlarge(frames []*image.Paletted) (enlarged []*image.Paletted) {
	text := canvas.Canvas{Width: movieWidth, Height: 20}
	text.Add(canvas.Label{At: canvas.Point{Y: 15}, Text: "noisy above, predicted below · " + m.text, Size: 12, Color: captionInk(0xff)})
	caption := text.Raster(1, color.Transparent)
	zoom := max(movieWidth/frames[0].Rect.Dx(), 1)
	size := frames[0].Rect.Size().Mul(zoom)
	blank := image.NewPaletted(image.Rect(0, 0, max(size.X, movieWidth), size.Y+caption.Rect.Dy()), frames[0].Palette)
	draw.Draw(blank, caption.Rect.Add(image.Pt(0, size.Y)), caption, image.Point{}, draw.Src)
	for _, frame := range frames {
		large := *blank
		large.Pix = slices.Clone(blank.Pix)
		for y := range size.Y {
			for x := range size.X {
				large.SetColorIndex(x, y, frame.ColorIndexAt(x/zoom, y/zoom))
			}
		}
		enlarged = append(enlarged, &large)
	}
	return enlarged
}

// frame draws the moment over a bar that shows how far along it is.
func (m moment) frame(progress float64) *image.Paletted {
	const gap = 2
	w, h := m.noisy[0].W+gap, m.noisy[0].H+gap
	colors := color.Palette{color.Transparent, color.NRGBA{0x3d, 0x8b, 0xfd, 0xff}, captionInk(0x40), captionInk(0x80), captionInk(0xc0), captionInk(0xff)}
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
