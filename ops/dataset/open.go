package dataset

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
)

// Open opens images of any kind that the package reads: a folder, an image set of unet.cu, an IDX
// file with the labels that lie beside it, or a .npy of (N, C, H, W) or (N, H, W).
//
// A folder's images are scaled to size by size, and smaller ones of the other kinds are padded to it
// with black. A size of 0 means 64 for a folder, the next multiple of 8 for IDX, and otherwise no change.
func Open(path string, size int) (*Set, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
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
		set, err = openWith(path, npyImages)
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

// openWith makes a set of a file, and names it after the file.
func openWith(path string, parse func(f *binfile.File) (*Set, error)) (*Set, error) {
	f, err := binfile.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	set, err := parse(f)
	if err != nil {
		return nil, err
	}
	set.name = filepath.Base(path)
	return set, nil
}

// ImageSet opens a file of images as unet.cu trains on.
func ImageSet(path string) (*Set, error) {
	return openWith(path, func(f *binfile.File) (*Set, error) {
		header, err := f.Header(binfile.ImageSet)
		if err != nil {
			return nil, err
		}
		return images(f, array.Layout{Element: array.ElementOf(ops.Float32), Shape: header[1:5]})
	})
}

func npyImages(f *binfile.File) (*Set, error) {
	layout, _, err := array.ReadNPYHeader(f)
	switch {
	case err != nil:
		return nil, f.Errorf("%w", err)
	case layout.ColumnMajor:
		return nil, f.Errorf("is in Fortran order, which cannot be streamed: use tensorio.ReadNPY and dataset.FromTensors")
	case len(layout.Shape) == 4 && layout.Shape[3] <= 4 && layout.Shape[1] > 4:
		return nil, f.Errorf("has shape %v, with the channels last: save it as (N, C, H, W)", layout.Shape)
	}
	return images(f, layout)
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
	inputs, err := fileColumn(f, layout.Element, layout.Shape[1:]...)
	if err != nil {
		return nil, err
	}
	inputs.pixels = layout.Class == array.Uint && layout.Size == 1
	if inputs.dtype() != ops.Float32 {
		return nil, f.Errorf("holds neither unsigned bytes nor floats, so the range of its pixels is unknown")
	}
	return &Set{count: layout.Shape[0], inputs: inputs}, nil
}
