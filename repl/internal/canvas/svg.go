package canvas

import (
	"bytes"
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math"
	"strconv"
	"strings"
	"sync"
)

// SVG writes the canvas as a document.
func (c *Canvas) SVG() []byte {
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" viewBox="0 0 %.0[1]f %.0[2]f" `+
		`font-family="system-ui,-apple-system,Segoe UI,Helvetica,Arial,sans-serif" stroke-linejoin="round">`, c.Width, c.Height)
	for _, shape := range c.Shapes {
		shape.writeSVG(&b)
	}
	b.WriteString("</svg>")
	return []byte(b.String())
}

func length(x float64) string { return strconv.FormatFloat(math.Round(x*10)/10, 'f', -1, 64) }

// paint is the attributes that colour a fill or a stroke.
func paint(attribute string, c color.NRGBA) string {
	text := fmt.Sprintf(`%s="#%02x%02x%02x"`, attribute, c.R, c.G, c.B)
	if c.A < 255 {
		text += fmt.Sprintf(` %s-opacity="%.2f"`, attribute, float64(c.A)/255)
	}
	return text
}

func writePath(b *strings.Builder, paths ...[]Point) {
	b.WriteString(`<path d="`)
	for _, path := range paths {
		separator := "M"
		for _, p := range path {
			b.WriteString(separator + length(p.X) + " " + length(p.Y))
			separator = " "
		}
	}
	b.WriteString(`" `)
}

func (s Stroke) writeSVG(b *strings.Builder) {
	writePath(b, s.Paths...)
	fmt.Fprintf(b, `fill="none" stroke-width="%s" %s/>`, length(s.Width), paint("stroke", s.Color))
}

func (f Fill) writeSVG(b *strings.Builder) {
	writePath(b, f.Outline)
	b.WriteString(paint("fill", f.Color) + "/>")
}

func (d Dots) writeSVG(b *strings.Builder) {
	fmt.Fprintf(b, "<g %s>", paint("fill", d.Color))
	for _, p := range d.Centers {
		fmt.Fprintf(b, `<circle cx="%s" cy="%s" r="%s"/>`, length(p.X), length(p.Y), length(d.Radius))
	}
	b.WriteString("</g>")
}

func (l Label) writeSVG(b *strings.Builder) {
	fmt.Fprintf(b, `<text x="%s" y="%s" font-size="%s" %s`, length(l.At.X), length(l.At.Y), length(l.Size), paint("fill", l.Color))
	b.WriteString([]string{Start: "", Middle: ` text-anchor="middle"`, End: ` text-anchor="end"`}[l.Anchor])
	if l.Bold {
		b.WriteString(` font-weight="600"`)
	}
	if l.Upward {
		fmt.Fprintf(b, ` transform="rotate(-90 %s %s)"`, length(l.At.X), length(l.At.Y))
	}
	b.WriteString(">")
	_ = xml.EscapeText(b, []byte(l.Text)) // a Builder does not fail
	b.WriteString("</text>")
}

func (m Bitmap) writeSVG(b *strings.Builder) {
	fmt.Fprintf(b, `<image x="%s" y="%s" width="%s" height="%s" preserveAspectRatio="none" style="image-rendering:pixelated" href="%s"/>`,
		length(m.Box.X), length(m.Box.Y), length(m.Box.W), length(m.Box.H), DataURL("image/png", PNG(m.Image)))
}

// pngBuffers spares each tile of a grid the megabyte that a new compressor takes.
var pngBuffers bufferPool

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Put(b *png.EncoderBuffer) { p.pool.Put(b) }

func (p *bufferPool) Get() *png.EncoderBuffer {
	b, _ := p.pool.Get().(*png.EncoderBuffer)
	return b
}

// PNG encodes an image that is not empty.
func PNG(img image.Image) []byte {
	var data bytes.Buffer
	encoder := png.Encoder{BufferPool: &pngBuffers}
	if err := encoder.Encode(&data, img); err != nil {
		panic(err)
	}
	return data.Bytes()
}

// DataURL embeds a file in a URL.
func DataURL(mime string, data []byte) string {
	return "data:" + mime + ";base64," + base64.StdEncoding.EncodeToString(data)
}
