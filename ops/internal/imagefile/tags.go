package imagefile

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/bep/imagemeta"

	"kiln/ops/internal/binfile"
)

// tags are the numbers in an image's EXIF data that change how it looks, by name.
type tags map[string]int

var (
	tagNames    = []string{"Orientation", "Compression", "PhotometricInterpretation", "FillOrder", "SamplesPerPixel", "PlanarConfiguration"}
	exifFormats = map[string]imagemeta.ImageFormat{
		"jpeg": imagemeta.JPEG, "png": imagemeta.PNG, "tiff": imagemeta.TIFF, "webp": imagemeta.TIFF,
	}
)

// readTags ignores damaged metadata, as a viewer does.
func readTags(f *binfile.File, format string) tags {
	found, r := tags{}, fromStart(f)
	if _, ok := exifFormats[format]; !ok {
		return found
	}
	if format == "webp" { // imagemeta loses its place after a chunk of odd length
		chunk, _ := findChunk(f, "EXIF")
		r = bytes.NewReader(bytes.TrimPrefix(chunk, []byte("Exif\x00\x00")))
	}
	_, _ = imagemeta.Decode(imagemeta.Options{
		R: r, ImageFormat: exifFormats[format], Sources: imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Namespace == "IFD0" && slices.Contains(tagNames, tag.Tag) },
		HandleTag: func(tag imagemeta.TagInfo) error {
			found[tag.Tag], _ = strconv.Atoi(fmt.Sprint(tag.Value))
			if tag.Tag == "Orientation" && format != "tiff" { // the others matter only in a TIFF
				return imagemeta.ErrStopWalking
			}
			return nil
		},
	})
	return found
}

// orientation is from 1 to 8.
func (t tags) orientation() int {
	if o := t["Orientation"]; o >= 1 && o <= 8 {
		return o
	}
	return 1
}

func (t tags) fax() bool {
	const group3, group4 = 3, 4
	return t["Compression"] == group3 || t["Compression"] == group4
}

// negativeFax reports whether a TIFF is coded as a fax in which zero is black, as Pillow writes
// them. Go's decoder takes zero for white in every fax.
func (t tags) negativeFax() bool {
	const blackIsZero = 1
	return t.fax() && t["PhotometricInterpretation"] == blackIsZero
}

// unsupported names a layout of a TIFF that Go's decoder overlooks, and would read as other pixels.
func (t tags) unsupported() string {
	switch {
	case t["PlanarConfiguration"] == 2 && t["SamplesPerPixel"] > 1:
		return "its colours in separate planes"
	case t["FillOrder"] == 2 && !t.fax():
		return "the bits of each byte reversed (FillOrder 2)"
	}
	return ""
}
