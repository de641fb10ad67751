// Package chart lays out plots of series and grids of images, on a canvas or as text.
//
// A notebook does not tell a picture its theme, so backgrounds are transparent and every colour
// reads on both white and black. Any float64 may appear in the data: what cannot be drawn is left
// out, and a note under the chart says so.
package chart

import (
	"fmt"
	"image/color"
	colorpalette "image/color/palette"
	"math"
	"strconv"
	"strings"

	"kiln/repl/internal/canvas"
)

var (
	ink      = color.NRGBA{0x7d, 0x85, 0x90, 0xff}
	gridLine = fade(ink, 0.2)
	alarm    = color.NRGBA{0xe5, 0x48, 0x4d, 0xff}
	palette  = []color.NRGBA{
		{0x3d, 0x8b, 0xfd, 0xff}, {0xf0, 0x88, 0x3e, 0xff}, {0x2f, 0xb3, 0x80, 0xff}, {0xa3, 0x71, 0xf7, 0xff},
		{0xe8, 0x5a, 0x9b, 0xff}, {0x22, 0xb8, 0xcf, 0xff}, {0xc9, 0xa2, 0x27, 0xff}, {0x94, 0x9c, 0xa8, 0xff},
		{0x8c, 0xb3, 0x3a, 0xff}, {0xa8, 0x64, 0x3e, 0xff}, {0x5a, 0x5f, 0xd6, 0xff}, {0xd9, 0x7f, 0xdc, 0xff},
		{0x1a, 0x80, 0x80, 0xff}, {0xf0, 0x94, 0x8f, 0xff}, {0x86, 0xb2, 0xe0, 0xff}, {0x7d, 0x7d, 0x2e, 0xff},
	}
)

// Sizes of text.
const (
	titleSize = 14
	textSize  = 12
	smallSize = 11
)

func fade(c color.NRGBA, opacity float64) color.NRGBA {
	c.A = uint8(float64(c.A) * opacity)
	return c
}

func label(x, y float64, text string, size float64, anchor canvas.Anchor) canvas.Label {
	return canvas.Label{At: canvas.Point{X: x, Y: y}, Text: text, Size: size, Anchor: anchor, Color: ink}
}

// addTitle draws a title at the canvas's foot, and makes room for it.
func addTitle(c *canvas.Canvas, title string) {
	if title != "" {
		l := label(2, c.Height+15, canvas.Fit(title, titleSize, c.Width), titleSize, canvas.Start)
		l.Bold = true
		c.Add(l)
		c.Height += 24
	}
}

// addNotes draws lines of small print at the canvas's foot, and makes room for them.
func addNotes(c *canvas.Canvas, notes []string, color color.NRGBA) {
	for _, note := range notes {
		l := label(2, c.Height+12, canvas.Fit(note, smallSize, c.Width*1.1), smallSize, canvas.Start)
		l.Color = color
		c.Add(l)
		c.Height += 16
	}
}

func finite(x float64) bool { return x-x == 0 }

// Number writes x to about four digits, as briefly as it can.
func Number(x float64) string {
	if size := math.Abs(x); size >= 1000 && size < 1e7 {
		return strconv.FormatFloat(x, 'f', 0, 64)
	}
	return significant(x, 4)
}

// NumberWithin is like [Number], with as many more digits as tell lo from hi.
func NumberWithin(x, lo, hi float64) string {
	if size := max(-lo, hi); lo < hi && hi-lo < size/100 {
		return significant(x, min(int(math.Log10(size/(hi-lo)))+3, 15))
	}
	return Number(x)
}

// Ends writes the ends of a range so that they can be told apart.
func Ends(lo, hi float64) (from, to string) {
	return NumberWithin(lo, lo, hi), NumberWithin(hi, lo, hi)
}

func significant(x float64, digits int) string {
	if x == 0 {
		return "0"
	}
	text := strconv.FormatFloat(x, 'g', digits, 64)
	if math.Abs(x) < 1e-3 { // %g keeps three leading zeros
		rounded, _ := strconv.ParseFloat(text, 64)
		text = strconv.FormatFloat(rounded, 'e', -1, 64)
	}
	mantissa, exponent, found := strings.Cut(text, "e")
	if !found {
		return mantissa
	}
	power, _ := strconv.Atoi(exponent)
	return fmt.Sprintf("%se%d", mantissa, power)
}

// A colorMap gives the colours of evenly spaced values.
type colorMap []color.NRGBA

// Colour maps for intensities, for magnitudes, and for values of either sign.
var (
	grey       = colorMap{{0, 0, 0, 255}, {255, 255, 255, 255}}
	sequential = colorMap{{16, 12, 48, 255}, {84, 28, 124, 255}, {182, 54, 121, 255}, {248, 130, 92, 255}, {252, 244, 184, 255}}
	diverging  = colorMap{{24, 72, 160, 255}, {104, 164, 224, 255}, {240, 238, 234, 255}, {240, 144, 104, 255}, {172, 28, 44, 255}}
	// Thin marks need colours that are neither near white nor near black.
	markColors = colorMap{{90, 60, 200, 255}, {50, 130, 230, 255}, {30, 175, 160, 255}, {130, 190, 60, 255}, {240, 170, 30, 255}}
)

// at returns the colour of a share from 0 to 1.
func (m colorMap) at(share float64) color.NRGBA {
	place := share * float64(len(m)-1)
	i := min(int(place), len(m)-2)
	mix := func(a, b uint8) uint8 { return uint8(float64(a) + (float64(b)-float64(a))*(place-float64(i)) + 0.5) }
	return color.NRGBA{mix(m[i].R, m[i+1].R), mix(m[i].G, m[i+1].G), mix(m[i].B, m[i+1].B), 255}
}

// Palette returns 256 colours that suit any chart on white: those of its series and its text, greys, and a spread of all others.
func Palette() color.Palette {
	all := append(color.Palette{ink}, colorpalette.WebSafe...)
	for _, c := range palette {
		all = append(all, c)
	}
	for level := 254; len(all) < 256; level -= 11 {
		all = append(all, color.Gray{uint8(level)})
	}
	return all
}
