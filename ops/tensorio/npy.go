// Package tensorio reads and writes tensors as NumPy's .npy and .npz, as safetensors, and as images.
// It also reads PyTorch's files, and writes TensorBoard's logs.
//
// Floats of any width load as float32 (bfloat16 stays as it is), and integers as int64. An error
// names the file and the cause. A write that fails leaves the earlier file whole.
package tensorio

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
)

// ReadNPY reads an array that numpy.save wrote, in any byte order, axis order or real number type.
func ReadNPY(path string) (*ops.Tensor, error) { return binfile.With(path, readNPY) }

func readNPY(f *binfile.File) (*ops.Tensor, error) {
	if err := f.Expect(binfile.NPY); err != nil {
		return nil, err
	}
	t, err := decodeNPY(f, f.Size())
	if err != nil {
		return nil, f.Errorf("%w", err)
	}
	return t, nil
}

// decodeNPY reads a .npy file of the given size.
func decodeNPY(r io.Reader, size int64) (*ops.Tensor, error) {
	layout, headerSize, err := array.ReadNPYHeader(r)
	if err != nil {
		return nil, err
	}
	switch left := size - headerSize; {
	case layout.Bytes() > left:
		return nil, fmt.Errorf("is truncated, or its header is wrong: %d bytes of data are too few for shape %v", left, layout.Shape)
	case layout.Bytes() < left:
		return nil, fmt.Errorf("does not match its header: %d bytes follow the data of shape %v", left-layout.Bytes(), layout.Shape)
	}
	return layout.Read(r)
}

// WriteNPY saves a tensor for numpy.load. NumPy has no bfloat16, so that is saved as float32.
func WriteNPY(path string, t *ops.Tensor) error {
	return atomicfile.Save(path, func(w io.Writer) error { return encodeNPY(w, t) })
}

var errNilTensor = errors.New("the tensor is nil")

func encodeNPY(w io.Writer, t *ops.Tensor) error {
	if t == nil {
		return errNilTensor
	}
	if t.DType() == ops.BFloat16 {
		t = t.Detach().To(ops.Float32)
	}
	if err := array.WriteNPYHeader(w, array.ElementOf(t.DType()), t.Shape()); err != nil {
		return err
	}
	_, err := w.Write(t.Bytes())
	return err
}

// ReadNPZ reads the arrays that numpy.savez or numpy.savez_compressed wrote: those named, or all.
func ReadNPZ(path string, names ...string) (map[string]*ops.Tensor, error) {
	return binfile.With(path, func(f *binfile.File) (map[string]*ops.Tensor, error) { return readNPZ(f, names) })
}

func readNPZ(f *binfile.File, names []string) (map[string]*ops.Tensor, error) {
	members, err := listNPZ(f)
	if err != nil {
		return nil, err
	}
	all, advice := slices.Sorted(maps.Keys(members)), ""
	if len(names) == 0 {
		names, advice = all, fmt.Sprintf("; to read only some arrays, name those that you want of %q", all[:min(len(all), 20)])
	}
	tensors := map[string]*ops.Tensor{}
	for _, name := range names {
		if members[name] == nil {
			return nil, f.Errorf("has no array %q, only %q", name, all)
		}
		if tensors[name], err = readMember(members[name], f.Size()); err != nil {
			return nil, f.Errorf("array %q %w%s", name, err, advice)
		}
	}
	return tensors, nil
}

func listNPZ(f *binfile.File) (map[string]*zip.File, error) {
	if f.Kind() != binfile.Zip {
		return nil, f.IsNot("a .npz archive")
	}
	archive, err := zip.NewReader(f, f.Size())
	if err != nil {
		return nil, f.Errorf("is truncated or damaged: %w", err)
	}
	members := map[string]*zip.File{}
	for _, member := range archive.File {
		if name, ok := strings.CutSuffix(member.Name, ".npy"); ok && !strings.HasPrefix(name, "__MACOSX/") {
			members[name] = member
		}
	}
	if len(members) == 0 && len(archive.File) > 0 {
		return nil, f.Errorf("is a zip archive with no .npy arrays, not a .npz; if it is PyTorch's, use tensorio.ReadTorch")
	}
	return members, nil
}

// maxDeflateRatio is the most that deflate can shrink data.
const maxDeflateRatio = 1032

func readMember(member *zip.File, archiveSize int64) (*ops.Tensor, error) {
	if member.CompressedSize64 > uint64(archiveSize) || member.UncompressedSize64/maxDeflateRatio > member.CompressedSize64 {
		return nil, fmt.Errorf("is damaged: it claims %d bytes, more than the archive can hold", member.UncompressedSize64)
	}
	r, err := member.Open()
	if err != nil {
		return nil, fmt.Errorf("cannot be unpacked: %w", err)
	}
	defer r.Close()
	t, err := decodeNPY(r, int64(member.UncompressedSize64))
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(io.Discard, r); err != nil { // the checksum is compared at the end
		return nil, fmt.Errorf("is damaged: %w", err)
	}
	return t, nil
}

// WriteNPZ saves named tensors for numpy.load, uncompressed.
func WriteNPZ(path string, tensors map[string]*ops.Tensor) error {
	return atomicfile.Save(path, func(w io.Writer) error {
		archive := zip.NewWriter(w)
		for _, name := range slices.Sorted(maps.Keys(tensors)) {
			member, err := archive.CreateHeader(&zip.FileHeader{Name: name + ".npy", Method: zip.Store})
			if err == nil {
				err = encodeNPY(member, tensors[name])
			}
			if err != nil {
				return fmt.Errorf("array %q: %w", name, err)
			}
		}
		return archive.Close()
	})
}
