// Package imagefile decodes image files to planes of floats, as they look in a viewer:
// upright, and over white.
package imagefile

import (
	"bufio"
	"errors"
	"image"
	"image/draw"
	"io"
	"strings"

	"github.com/disintegration/imaging" // also registers the decoders of PNG, JPEG, GIF, BMP and TIFF
	"github.com/jsummers/gobmp"

	"kiln/ops/internal/binfile"
)

// maxPixels bounds the size of an image.
const maxPixels = 200_000_000

// densest is the most pixels that a byte of each format can stand for, so that a header which
// claims more is refused before its pixels are allocated. A WebP or a TIFF has no such bound.
var densest = map[string]int64{"png": 8 * 1032, "jpeg": 1024, "gif": 4096, "bmp": 1024}

// Pixels are the red, green and blue planes of an image, in [-1, 1].
type Pixels struct {
	Values        []float32 // (3, Height, Width)
	Height, Width int
}

// Check reads only as much of a file as says whether it is an image that [Read] takes.
func Check(path string) error {
	f, err := binfile.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, _, err = readConfig(f)
	return err
}

// Read decodes an image. If size is not 0, it scales the central square to size by size.
func Read(path string, size int) (Pixels, error) {
	return binfile.With(path, func(f *binfile.File) (Pixels, error) { return read(f, size) })
}

// Decode is Read of a file that is in memory. Errors call it name.
func Decode(name string, data []byte, size int) (Pixels, error) {
	f, err := binfile.FromBytes(name, data)
	if err != nil {
		return Pixels{}, err
	}
	return read(f, size)
}

func read(f *binfile.File, size int) (_ Pixels, err error) {
	defer func() { // some decoders let a palette index out of range through
		if failure := recover(); failure != nil {
			err = f.Errorf("is a damaged image: %v", failure)
		}
	}()
	config, format, err := readConfig(f)
	if err != nil {
		return Pixels{}, err
	}
	canvas := image.Rect(0, 0, config.Width, config.Height)
	img, err := decode(f, format, canvas)
	if err != nil {
		return Pixels{}, damaged(f, format, err)
	}
	tags := readTags(f, format)
	if format == "tiff" && tags.negativeFax() {
		img = imaging.Invert(img)
	}
	if img.Bounds() != canvas {
		whole := image.NewNRGBA(canvas) // an animation's first frame may cover only a part
		draw.Draw(whole, img.Bounds(), img, img.Bounds().Min, draw.Src)
		img = whole
	}
	if size != 0 && img.Bounds().Size() != image.Pt(size, size) {
		side := min(config.Width, config.Height)
		square := image.NewRGBA(image.Rect(0, 0, side, side))
		draw.Draw(square, square.Rect, img, image.Pt((config.Width-side)/2, (config.Height-side)/2), draw.Src)
		img = imaging.Resize(square, size, size, imaging.CatmullRom)
	}
	return planes(img, tags.orientation()), nil
}

func decode(f *binfile.File, format string, canvas image.Rectangle) (image.Image, error) {
	switch format {
	case "webp":
		return decodeWebP(f, canvas)
	case "bmp":
		return gobmp.Decode(bufio.NewReader(fromStart(f)))
	}
	img, _, err := image.Decode(fromStart(f))
	return img, err
}

func fromStart(f *binfile.File) io.ReadSeeker { return io.NewSectionReader(f, 0, f.Size()) }

func readConfig(f *binfile.File) (image.Config, string, error) {
	config, format, err := image.DecodeConfig(fromStart(f))
	if format == "bmp" { // imaging's decoder, which is registered too, lacks 16 bits and run lengths
		config, err = gobmp.DecodeConfig(fromStart(f))
	}
	switch {
	case errors.Is(err, image.ErrFormat) && f.Kind() != binfile.Image:
		err = f.IsNot("a PNG, JPEG, WebP, GIF, BMP or TIFF image")
	case err != nil:
		err = damaged(f, format, err)
	case config.Width < 1 || config.Height < 1:
		err = f.Errorf("has no pixels")
	case binfile.Product(config.Width, config.Height) > maxPixels:
		err = f.Errorf("is %d by %d pixels; the limit is %d million", config.Width, config.Height, maxPixels/1_000_000)
	case densest[format] > 0 && binfile.Product(config.Width, config.Height) > densest[format]*f.Size():
		err = f.Errorf("is truncated, or its header is wrong: %d bytes cannot hold %d by %d pixels", f.Size(), config.Width, config.Height)
	case format == "tiff":
		if layout := readTags(f, format).unsupported(); layout != "" {
			err = f.Errorf("is a TIFF with %s, which kiln cannot read; save it as PNG", layout)
		}
	}
	return config, format, err
}

func damaged(f *binfile.File, format string, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return f.Errorf("is a truncated %s image", strings.ToUpper(format))
	}
	return f.Errorf("is a %s image that is truncated, damaged or of an unusual sort: %w", strings.ToUpper(format), err)
}

// planes converts an image whose corner is at (0, 0), turning it upright.
func planes(img image.Image, orientation int) Pixels {
	w, h := img.Bounds().Dx(), img.Bounds().Dy()
	p := Pixels{make([]float32, 3*w*h), h, w}
	if orientation >= 5 {
		p.Height, p.Width = w, h
	}
	// Where the stored pixel (0, 0) goes, and how far a step along x and along y moves it.
	last, row := w*h-1, p.Width
	walk := [...][3]int{
		1: {0, 1, row}, 2: {row - 1, -1, row}, 3: {last, -1, -row}, 4: {last - row + 1, 1, -row},
		5: {0, row, 1}, 6: {row - 1, row, -1}, 7: {last, -row, -1}, 8: {last - row + 1, -row, 1},
	}[orientation]
	line := image.NewRGBA64(image.Rect(0, 0, w, 1))
	for y := range h {
		draw.Draw(line, line.Rect, img, image.Pt(0, y), draw.Src)
		for x := range w {
			c, at := line.RGBA64At(x, 0), walk[0]+x*walk[1]+y*walk[2]
			for plane, value := range [3]uint16{c.R, c.G, c.B} {
				overWhite := int(value) + 0xffff - int(c.A)
				p.Values[plane*w*h+at] = float32(2*overWhite-0xffff) / 0xffff
			}
		}
	}
	return p
}
