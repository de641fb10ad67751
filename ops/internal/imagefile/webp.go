package imagefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"image/draw"
	"io"
	"slices"

	"golang.org/x/image/riff"
	"golang.org/x/image/webp"

	"kiln/ops/internal/binfile"
)

// decodeWebP returns a still image, or the first frame of an animation at its place in the canvas.
func decodeWebP(f *binfile.File, canvas image.Rectangle) (image.Image, error) {
	frame, err := findChunk(f, "ANMF", "VP8 ", "VP8L")
	if err != nil {
		return nil, err
	}
	if frame == nil {
		return decodeStill(fromStart(f))
	}
	const frameHeader = 16 // x/2, y/2, width-1, height-1 and duration in 3 bytes each, and flags
	if len(frame) < frameHeader {
		return nil, io.ErrUnexpectedEOF
	}
	field := func(i int) int { return int(binary.LittleEndian.Uint32(frame[3*i:]) & 0xffffff) }
	place := image.Rect(0, 0, field(2)+1, field(3)+1).Add(image.Pt(2*field(0), 2*field(1)))
	if !place.In(canvas) {
		return nil, errors.New("its first frame lies outside it")
	}
	img, err := decodeStill(asStill(frame[6:12], frame[frameHeader:]))
	if err != nil {
		return nil, err
	}
	placed := image.NewNRGBA(place)
	draw.Draw(placed, place, img, image.Point{}, draw.Src)
	return placed, nil
}

// findChunk returns the content of the first chunk of the wanted kind, or nil if one of the
// kinds in unless comes before it.
func findChunk(f *binfile.File, wanted string, unless ...string) ([]byte, error) {
	_, chunks, err := riff.NewReader(fromStart(f))
	if err != nil {
		return nil, err
	}
	for {
		id, _, content, err := chunks.Next()
		if err != nil || slices.Contains(unless, string(id[:])) {
			return nil, err
		}
		if string(id[:]) == wanted {
			return io.ReadAll(content)
		}
	}
}

// asStill wraps the chunks of a frame as a file of their own, since Go's decoder knows no animations.
func asStill(size, chunks []byte) io.Reader {
	flags := make([]byte, 4)
	if bytes.HasPrefix(chunks, []byte("ALPH")) {
		flags[0] = 1 << 4
	}
	body := slices.Concat([]byte("WEBPVP8X\x0a\x00\x00\x00"), flags, size, chunks)
	return bytes.NewReader(append(binary.LittleEndian.AppendUint32([]byte("RIFF"), uint32(len(body))), body...))
}

func decodeStill(r io.Reader) (image.Image, error) {
	img, err := webp.Decode(r)
	if err == nil {
		expandRange(img)
	}
	return img, err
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
