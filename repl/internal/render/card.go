package render

import (
	"fmt"
	"html"
	"image/color"
	"strings"

	"kiln/repl/internal/canvas"
	"kiln/repl/wire"
)

// A card is a display made of parts, one under another.
type card struct {
	text    string
	markup  string         // HTML
	picture *canvas.Canvas // may be nil
	below   string         // HTML under the picture
	caption []string       // what stands for the text in a terminal that shows the picture; without one it shows the text
}

// size is what the card takes in a message, but for its picture.
func (c card) size() int { return encodedSize(c.text + c.markup + c.below) }

func (c card) Draw(target Target) Output {
	lines := strings.Split(c.text, "\n")
	for i, line := range lines {
		lines[i] = canvas.OneLine(line) // names come from files too
	}
	out := Output{Data: wire.Plain(strings.Join(lines, "\n"))}
	switch {
	case target.rich():
		markup := c.markup
		if c.picture != nil {
			markup += `<div style="margin-top:6px">` + imageTag(c.picture, MaxBytes-c.size()-400) + "</div>"
		}
		// Without these classes, Jupyter takes users' text between dollar signs for LaTeX.
		out.Data[HTMLType] = []byte(`<div class="mathjax_ignore tex2jax_ignore">` + markup + c.below + "</div>")
	case target.Medium == wire.Terminal && c.picture != nil && c.caption != nil:
		out = preferText(drawCanvas(out, c.captioned, target))
	}
	return out
}

// captioned returns the picture with the caption under it.
func (c card) captioned() *canvas.Canvas {
	const size = 12
	both := &canvas.Canvas{Width: c.picture.Width, Height: c.picture.Height}
	both.Add(c.picture.Shapes...)
	for _, line := range c.caption {
		line = canvas.FitCells(line, 120)
		both.Height += 18
		both.Width = max(both.Width, canvas.TextWidth(line, size))
		both.Add(canvas.Label{At: canvas.Point{X: 2, Y: both.Height - 5}, Text: line, Size: size, Color: color.NRGBA{0xd0, 0xd4, 0xda, 0xff}})
	}
	return both
}

// imageTag embeds a picture in at most about size bytes. Even a notebook that is not trusted shows it.
func imageTag(c *canvas.Canvas, size int) string {
	mime, data := SVGType, c.SVG()
	if size = size * 3 / 4; len(data) > size {
		mime, data = wire.PNG, pngWithin(size, c, color.Transparent)
	}
	return fmt.Sprintf(`<img src="%s" width="%.0f" style="vertical-align:middle;margin:0">`, canvas.DataURL(mime, data), c.Width)
}

// span is text in a style.
func span(style, text string) string {
	return fmt.Sprintf(`<span style="%s">%s</span>`, style, html.EscapeString(text))
}

// line is markup on a line of its own, in the font of code.
func line(parts ...string) string {
	return `<div style="` + monospace + `font-size:13px;line-height:24px">` + strings.Join(parts, "&ensp; ") + "</div>"
}

// folded is markup that shows when its heading is clicked.
func folded(heading, markup string, open bool) string {
	return details(open) + `<summary style="cursor:pointer;margin:4px 0">` + span(muted, heading) + "</summary>" + markup + "</details>"
}

func details(open bool) string {
	if open {
		return "<details open>"
	}
	return "<details>"
}

func preformatted(text string) string {
	return `<pre style="` + monospace + `margin:4px 0;padding:0;background:transparent;line-height:17px">` + html.EscapeString(text) + "</pre>"
}
