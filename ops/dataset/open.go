package dataset

import (
	"encoding/binary"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"

	"kiln/internal/homepath"
	"kiln/ops"
	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
)

// Open opens images of any kind that the package reads: a folder, an image set of unet.cu, an IDX
// file with the labels that lie beside it, or a .npy of (N, C, H, W), (N, H, W, C) or (N, H, W).
// Unsigned bytes are scaled to [-1, 1], and floats are taken as they are.
//
// A folder's images are scaled to size by size, and smaller ones of the other kinds are padded to it
// with black. A size of 0 means 64 for a folder, the next multiple of 8 for IDX, and otherwise no change.
func Open(path string, size int) (*Set, error) {
	if info, err := os.Stat(homepath.Expand(path)); err == nil && info.IsDir() {
		if size == 0 {
			size = 64
		}
		return ImageFolder(path, size)
	}
	f, err := binfile.Open(path)
	if err != nil {
		return nil, err
	}
	f.Close()
	var set *Set
	switch f.Kind() {
	case binfile.ImageSet:
		set, err = ImageSet(path)
	case binfile.NPY:
		if set, err = openWith(path, npyImages); err == nil {
			warnOfRange(path, set)
		}
	case binfile.IDX, binfile.Gzip:
		if set, err = IDX(path, labelsBeside(path)); err == nil && size == 0 {
			size = (slices.Max(set.inputs.shape) + 7) &^ 7
		}
	default:
		err = f.IsNot("a folder of images, an image set of unet.cu, an IDX file or a .npy array")
	}
	if err != nil || size == 0 {
		return set, err
	}
	if shape := set.inputs.shape; max(shape[1], shape[2]) > size || size > maxImageSize {
		return nil, f.Errorf("holds images of %d by %d, which cannot be padded to a size of %d", shape[1], shape[2], size)
	}
	set.inputs.pad(size)
	return set, nil
}

// warnOfRange says so if the first images are floats that were never moved to [-1, 1], as NumPy's often are not.
func warnOfRange(path string, set *Set) {
	images := set.inputs
	if images.pixels {
		return
	}
	count := min(set.count*images.stride, 1<<20)
	data := make([]byte, 4*count)
	if images.read(0, data) != nil {
		return // the batch that holds it will say why
	}
	lo, hi := float32(math.Inf(1)), float32(math.Inf(-1))
	for value := range slices.Chunk(data, 4) {
		x := math.Float32frombits(binary.LittleEndian.Uint32(value))
		lo, hi = min(lo, x), max(hi, x)
	}
	if lo >= 0 || max(-lo, hi) > 1.01 {
		fmt.Fprintf(log.Writer(), "%s: its first pixels go from %.3g to %.3g, but kiln's images go from -1 to 1\n", path, lo, hi)
	}
}

// openWith makes a set of a file, and names it after the file.
func openWith(path string, parse func(f *binfile.File) (*Set, error)) (*Set, error) {
	set, err := binfile.With(path, parse)
	if err != nil {
		return nil, err
	}
	set.name = filepath.Base(path)
	return set, nil
}

// ImageSet opens a file of images as unet.cu trains on.
func ImageSet(path string) (*Set, error) { return openWith(path, imageSet) }

func imageSet(f *binfile.File) (*Set, error) {
	header, err := f.Header(binfile.ImageSet)
	if err != nil {
		return nil, err
	}
	return images(f, array.Layout{Element: array.ElementOf(ops.Float32), Shape: header[1:5]})
}

func npyImages(f *binfile.File) (*Set, error) {
	layout, _, err := array.ReadNPYHeader(f)
	if err != nil {
		return nil, f.Errorf("%w", err)
	}
	if layout.ColumnMajor {
		if f, err = inRowOrder(f, &layout); err != nil {
			return nil, err
		}
	}
	return images(f, layout)
}

// inRowOrder reads an array in Fortran order, where every image is spread over the whole file, into memory.
func inRowOrder(f *binfile.File, layout *array.Layout) (*binfile.File, error) {
	if layout.Bytes() > maxUnpacked {
		return nil, f.Errorf("is in Fortran order, which cannot be streamed, and over 2 GiB: save it with numpy.ascontiguousarray")
	}
	if err := f.NeedExactly(layout.Bytes(), fmt.Sprintf("images of shape %v", layout.Shape)); err != nil {
		return nil, err
	}
	stored, err := f.Next(layout.Bytes(), "the images")
	if err != nil {
		return nil, err
	}
	data := make([]byte, len(stored))
	for from := range len(stored) / layout.Size {
		to, rest := 0, from
		for _, size := range layout.Shape {
			to, rest = to*size+rest%size, rest/size
		}
		copy(data[to*layout.Size:], stored[from*layout.Size:][:layout.Size])
	}
	layout.ColumnMajor = false
	return binfile.FromBytes(f.Name(), data)
}

// images makes a set of the array that fills the rest of f. Bytes are scaled to [-1, 1].
func images(f *binfile.File, layout array.Layout) (*Set, error) {
	if len(layout.Shape) == 3 {
		layout.Shape = slices.Insert(layout.Shape, 1, 1)
	}
	if len(layout.Shape) != 4 || slices.Min(layout.Shape) < 1 {
		return nil, f.Errorf("has shape %v, but images are (N, H, W) or (N, C, H, W)", layout.Shape)
	}
	if err := f.NeedExactly(layout.Bytes(), fmt.Sprintf("images of shape %v", layout.Shape)); err != nil {
		return nil, err
	}
	shape := layout.Shape[1:]
	last := shape[2] <= 4 && min(shape[0], shape[1]) > 4
	if last {
		shape = []int{shape[2], shape[0], shape[1]}
	}
	inputs, err := fileColumn(f, layout.Element, shape...)
	if err != nil {
		return nil, err
	}
	inputs.last = last
	inputs.pixels = layout.Class == array.Uint && layout.Size == 1
	if inputs.dtype() != ops.Float32 {
		return nil, f.Errorf("holds neither unsigned bytes nor floats, so the range of its pixels is unknown")
	}
	return &Set{count: layout.Shape[0], inputs: inputs}, nil
}
