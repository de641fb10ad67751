package render

import (
	"fmt"
	"html"
	"image/color"
	"strings"

	"kiln/repl/internal/canvas"
	"kiln/repl/wire"
)

// A Card is a display made of parts, one under another.
type Card struct {
	Text    string
	Markup  string         // HTML
	Picture *canvas.Canvas // may be nil
	Below   string         // HTML under the picture
	Caption []string       // lines under the picture in a terminal; if there are none, a terminal shows Text instead
}

// size is what the card takes in a message, but for its picture.
func (c Card) size() int { return encodedSize(c.Text + html.EscapeString(c.Text) + c.Markup + c.Below) }

// Draw implements [Form].
func (c Card) Draw(target Target) Output {
	lines := strings.Split(c.Text, "\n")
	for i, line := range lines {
		lines[i] = canvas.OneLine(line) // names come from files too
	}
	out := Output{Data: wire.Plain(strings.Join(lines, "\n"))}
	switch {
	case target.Rich():
		markup := c.Markup
		if c.Picture != nil {
			markup += `<div style="margin-top:6px">` + imageTag(c.Picture, MaxBytes-c.size()-700) + "</div>"
		}
		out.Data[HTMLType] = []byte(withFallback(markup+c.Below, string(out.Data[wire.Text])))
	case target.Medium == wire.Terminal && c.Picture != nil && c.Caption != nil:
		out = preferText(drawCanvas(out, c.captioned, target))
	}
	return out
}

// withFallback returns HTML that shows markup, or text once it has been through the sanitizer of JupyterLab's
// "Export as HTML". That drops styles, keeps classes, and prints as they are written most tags, img and details
// among them. So a style shows the markup, over a class that JupyterLab's style sheet hides.
func withFallback(markup, text string) string {
	const notLaTeX = "mathjax_ignore tex2jax_ignore" // or Jupyter would typeset users' text between dollar signs
	return fmt.Sprintf(`<div class="%s"><div class="jp-FileSize-hidden" style="display:block">%s</div><pre hidden style="display:none"><code>%s</code></pre></div>`,
		notLaTeX, markup, html.EscapeString(text))
}

// captioned returns the picture with the caption under it.
func (c Card) captioned() *canvas.Canvas {
	const size = 12
	both := &canvas.Canvas{Width: c.Picture.Width, Height: c.Picture.Height}
	both.Add(c.Picture.Shapes...)
	for _, line := range c.Caption {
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

// Span is HTML for text in a CSS style.
func Span(style, text string) string {
	return fmt.Sprintf(`<span style="%s">%s</span>`, style, html.EscapeString(text))
}

// Line is HTML for parts of markup on a line of their own, in the font of code.
func Line(parts ...string) string {
	return `<div style="` + monospace + `font-size:13px;line-height:24px">` + strings.Join(parts, "&ensp; ") + "</div>"
}

// Folded is markup that shows when its heading is clicked.
func Folded(heading, markup string, open bool) string {
	return details(open) + `<summary style="cursor:pointer;margin:4px 0">` + Span(Muted, heading) + "</summary>" + markup + "</details>"
}

func details(open bool) string {
	if open {
		return "<details open>"
	}
	return "<details>"
}

// Preformatted is HTML for text that keeps its lines and spaces.
func Preformatted(text string) string {
	return `<pre style="` + monospace + `margin:4px 0;padding:0;background:transparent;line-height:17px">` + html.EscapeString(text) + "</pre>"
}
