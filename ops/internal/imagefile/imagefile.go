// Package imagefile decodes image files to planes of floats, as they look in a viewer:
// upright, and over white.
package imagefile

import (
	"bufio"
	"errors"
	"fmt"
	"image"
	"image/draw"
	"io"

	"github.com/bep/imagemeta"
	"github.com/disintegration/imaging" // also registers the decoders of PNG, JPEG, GIF, BMP and TIFF
	_ "golang.org/x/image/webp"         // registers its decoder

	"kiln/ops/internal/binfile"
)

// MaxPixels bounds the size of an image.
const MaxPixels = 200_000_000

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
func Read(path string, size int) (_ Pixels, err error) {
	defer func() { // some decoders let a palette index out of range through
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%s: is a damaged image: %v", path, failure)
		}
	}()
	f, err := binfile.Open(path)
	if err != nil {
		return Pixels{}, err
	}
	defer f.Close()
	config, format, err := readConfig(f)
	if err != nil {
		return Pixels{}, err
	}
	img, _, err := image.Decode(bufio.NewReader(fromStart(f)))
	if err != nil {
		return Pixels{}, damaged(f, format, err)
	}
	if format == "webp" {
		expandRange(img)
	}
	if canvas := image.Rect(0, 0, config.Width, config.Height); img.Bounds() != canvas {
		whole := image.NewNRGBA(canvas) // a GIF's first frame may cover only a part
		draw.Draw(whole, img.Bounds(), img, img.Bounds().Min, draw.Src)
		img = whole
	}
	if size != 0 && img.Bounds().Size() != image.Pt(size, size) {
		side := min(config.Width, config.Height)
		square := image.NewRGBA(image.Rect(0, 0, side, side))
		draw.Draw(square, square.Rect, img, image.Pt((config.Width-side)/2, (config.Height-side)/2), draw.Src)
		img = imaging.Resize(square, size, size, imaging.CatmullRom)
	}
	return planes(img, orientation(f, format)), nil
}

// expandRange corrects a lossy WebP, whose levels go from 16 to 235 or 240. Go's decoder
// presents them as JPEG's, which go from 0 to 255, so the image would look washed out.
func expandRange(img image.Image) {
	lossy, _ := img.(*image.YCbCr)
	if withAlpha, ok := img.(*image.NYCbCrA); ok {
		lossy = &withAlpha.YCbCr
	}
	if lossy == nil {
		return
	}
	stretch := func(levels []uint8, from, to, gain float64) {
		for i, level := range levels {
			levels[i] = uint8(min(max((float64(level)-from)*gain+to+0.5, 0), 255))
		}
	}
	stretch(lossy.Y, 16, 0, 255.0/219)
	stretch(lossy.Cb, 128, 128, 255.0/224)
	stretch(lossy.Cr, 128, 128, 255.0/224)
}

func fromStart(f *binfile.File) io.ReadSeeker { return io.NewSectionReader(f, 0, f.Size()) }

func readConfig(f *binfile.File) (image.Config, string, error) {
	config, format, err := image.DecodeConfig(fromStart(f))
	switch {
	case errors.Is(err, image.ErrFormat) && f.Kind() != binfile.Image:
		err = f.IsNot("a PNG, JPEG, WebP, GIF, BMP or TIFF image")
	case err != nil:
		err = damaged(f, format, err)
	case config.Width < 1 || config.Height < 1:
		err = f.Errorf("has no pixels")
	case binfile.Product(config.Width, config.Height) > MaxPixels:
		err = f.Errorf("is %d by %d pixels; the limit is %d million", config.Width, config.Height, MaxPixels/1_000_000)
	}
	return config, format, err
}

func damaged(f *binfile.File, format string, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return f.Errorf("is a truncated %s image", format)
	}
	return f.Errorf("is a %s image that is truncated, damaged or of an unusual sort: %w", format, err)
}

var exifFormats = map[string]imagemeta.ImageFormat{
	"jpeg": imagemeta.JPEG, "png": imagemeta.PNG, "webp": imagemeta.WebP, "tiff": imagemeta.TIFF,
}

// orientation returns the EXIF orientation, from 1 to 8. Like a viewer, it ignores damaged metadata.
func orientation(f *binfile.File, format string) int {
	found := 1
	if _, ok := exifFormats[format]; !ok {
		return found
	}
	_, _ = imagemeta.Decode(imagemeta.Options{
		R: fromStart(f), ImageFormat: exifFormats[format], Sources: imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Tag == "Orientation" && tag.Namespace == "IFD0" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			if text := fmt.Sprint(tag.Value); len(text) == 1 && text >= "1" && text <= "8" {
				found = int(text[0] - '0')
			}
			return imagemeta.ErrStopWalking
		},
	})
	return found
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
