package dataset

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"kiln/internal/homepath"
	"kiln/ops"
	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
)

// IDX opens images and labels in the format of MNIST, gzipped or not. labelsPath may be empty.
func IDX(imagesPath, labelsPath string) (*Set, error) {
	set, err := openWith(imagesPath, idxImages)
	if err != nil || labelsPath == "" {
		return set, err
	}
	f, err := binfile.Open(labelsPath)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := set.addIDXLabels(f); err != nil {
		return nil, err
	}
	return set, nil
}

// labelsBeside returns the path of the labels that go with MNIST's name for images, if they are there.
func labelsBeside(path string) string {
	dir, name := filepath.Split(homepath.Expand(path))
	labels := strings.NewReplacer("images", "labels", "idx3", "idx1").Replace(name)
	if labels == name {
		return ""
	}
	plain := strings.TrimSuffix(labels, ".gz")
	for _, candidate := range []string{plain, plain + ".gz"} {
		if _, err := os.Stat(dir + candidate); err == nil {
			return dir + candidate
		}
	}
	return ""
}

func idxImages(f *binfile.File) (*Set, error) {
	f, layout, err := readIDXHeader(f)
	if err != nil {
		return nil, err
	}
	return images(f, layout)
}

// maxClasses bounds the labels of an IDX file.
const maxClasses = 1 << 20

func (s *Set) addIDXLabels(f *binfile.File) error {
	f, layout, err := readIDXHeader(f)
	if err != nil {
		return err
	}
	if !slices.Equal(layout.Shape, []int{s.count}) || layout.DType() != ops.Int64 {
		return f.Errorf("has shape %v, but %s needs %d integer labels", layout.Shape, s.name, s.count)
	}
	if err := f.NeedExactly(layout.Bytes(), "the labels"); err != nil {
		return err
	}
	stored, err := f.Next(layout.Bytes(), "the labels")
	labels, data := make([]int, s.count), make([]byte, 8*s.count)
	if err := errors.Join(err, layout.Convert(data, stored)); err != nil {
		return err
	}
	for i := range labels {
		if labels[i] = int(binary.LittleEndian.Uint64(data[8*i:])); labels[i] < 0 || labels[i] >= maxClasses {
			return f.Errorf("label %d is %d, but classes go from 0 to %d", i, labels[i], maxClasses-1)
		}
	}
	for class := range slices.Max(labels) + 1 {
		s.classes = append(s.classes, strconv.Itoa(class))
	}
	s.labels = intColumn(labels)
	return nil
}

var idxElements = map[byte]array.Element{
	0x08: {Class: array.Uint, Size: 1}, 0x09: {Class: array.Int, Size: 1},
	0x0b: {Class: array.Int, Size: 2}, 0x0c: {Class: array.Int, Size: 4},
	0x0d: {Class: array.Float, Size: 4}, 0x0e: {Class: array.Float, Size: 8},
}

// readIDXHeader returns the unpacked file, at its data.
func readIDXHeader(f *binfile.File) (_ *binfile.File, layout array.Layout, err error) {
	if f, err = unpacked(f); err != nil {
		return nil, layout, err
	}
	if err := f.Expect(binfile.IDX); err != nil {
		return nil, layout, err
	}
	magic, err := f.Next(4, "the header")
	if err != nil {
		return nil, layout, err
	}
	element, ok := idxElements[magic[2]]
	if !ok {
		return nil, layout, f.Errorf("has the unknown element type %#x", magic[2])
	}
	element.BigEndian = true
	sizes, err := f.Next(4*int64(magic[3]), "the header")
	for size := range slices.Chunk(sizes, 4) {
		layout.Shape = append(layout.Shape, int(binary.BigEndian.Uint32(size)))
	}
	layout.Element = element
	return f, layout, err
}

// maxUnpacked bounds what is unpacked into memory.
const maxUnpacked = 2 << 30

// unpacked returns the content of a gzipped file, and any other file as it is.
func unpacked(f *binfile.File) (*binfile.File, error) {
	if f.Kind() != binfile.Gzip {
		return f, nil
	}
	var data bytes.Buffer
	r, err := gzip.NewReader(f)
	if err == nil {
		_, err = data.ReadFrom(io.LimitReader(r, maxUnpacked+1))
	}
	if err != nil {
		return nil, f.Errorf("is a truncated or damaged gzip archive: %w", err)
	}
	if data.Len() > maxUnpacked {
		return nil, f.Errorf("unpacks to over 2 GiB: unpack it with gunzip first")
	}
	return binfile.FromBytes(f.Name(), data.Bytes())
}
