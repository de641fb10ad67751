// Package torchfile reads the state dicts that torch.save writes (.pt, .pth, .bin), in its
// zip format and in the one before PyTorch 1.6. It runs no code from a file.
package torchfile

import (
	"archive/zip"
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path"
	"slices"
	"strings"
	"sync"

	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
)

// Is reports whether f begins as PyTorch's files do.
func Is(f *binfile.File) bool { return f.Kind() == binfile.Zip || f.Kind() == binfile.Pickle }

// List returns the tensors of the state dict in f, which stay in the file.
// Of a training checkpoint that holds a state dict beside other things, it returns the model's.
func List(f *binfile.File) (map[string]array.Stored, error) {
	if !Is(f) {
		return nil, f.IsNot("a file of PyTorch")
	}
	arrays, err := listArrays(f)
	if err != nil {
		return nil, f.Errorf("%w", err)
	}
	return arrays, nil
}

// A region is where the bytes of a storage lie in the file.
type region struct {
	offset, size int64
	checksum     func() error
}

func listArrays(f *binfile.File) (map[string]array.Stored, error) {
	read := readZip
	if f.Kind() == binfile.Pickle {
		read = readLegacy
	}
	root, regions, err := read(f)
	if err != nil {
		return nil, err
	}
	tensors, err := findStateDict(root)
	if err != nil {
		return nil, err
	}
	arrays := make(map[string]array.Stored, len(tensors))
	for name, t := range tensors {
		r, found := regions[t.key]
		stored := array.Stored{Element: t.element, Shape: t.shape, Strides: t.strides, File: f, Name: name, Checksum: r.checksum}
		if room := r.size/int64(t.element.Size) - int64(t.offset); !found || stored.Span() > max(room, 0) {
			return nil, fmt.Errorf("is damaged: tensor %q of shape %v does not lie within its storage", name, t.shape)
		}
		stored.Offset = r.offset + min(binfile.Product(t.offset, t.element.Size), r.size)
		arrays[name] = stored
	}
	return arrays, nil
}

// readZip reads an archive of NAME/data.pkl and, for each storage, NAME/data/KEY.
func readZip(f *binfile.File) (root any, regions map[string]region, err error) {
	archive, err := zip.NewReader(f, f.Size())
	if err != nil {
		return nil, nil, fmt.Errorf("is truncated or damaged: %w", err)
	}
	members := map[string]region{}
	for _, member := range archive.File {
		_, name, _ := strings.Cut(member.Name, "/")
		switch {
		case name == "constants.pkl":
			return nil, nil, fmt.Errorf("is a TorchScript program, not a state dict; %s", advice)
		case name == "data.pkl" || name == "byteorder" || path.Dir(name) == "data":
			if members[name], err = locate(f, member); err != nil {
				return nil, nil, err
			}
		}
	}
	pickle, found := members["data.pkl"]
	if !found {
		return nil, nil, errors.New("is a zip archive with no data.pkl, so not a file of PyTorch")
	}
	if members["byteorder"].size == int64(len("big")) {
		return nil, nil, errBigEndian
	}
	if err := pickle.checksum(); err != nil {
		return nil, nil, err
	}
	regions = map[string]region{}
	for name, r := range members {
		if key, ok := strings.CutPrefix(name, "data/"); ok {
			regions[key] = r
		}
	}
	root, err = unpickle(bufio.NewReader(io.NewSectionReader(f, pickle.offset, pickle.size)), nil)
	return root, regions, err
}

var errBigEndian = errors.New("was saved on a big-endian machine; load and save it again with PyTorch on this one")

func locate(f *binfile.File, member *zip.File) (region, error) {
	if member.Method != zip.Store {
		return region{}, errors.New("is a compressed archive, which torch.save does not write; unzip it, or load and save it again with PyTorch")
	}
	offset, err := member.DataOffset()
	if err != nil || offset < 0 || offset > f.Size() || member.UncompressedSize64 > uint64(f.Size()-offset) {
		return region{}, fmt.Errorf("is truncated or damaged at %q", member.Name)
	}
	size := int64(member.UncompressedSize64)
	return region{offset, size, sync.OnceValue(func() error {
		if member.CRC32 == 0 { // PyTorch can be told not to compute it
			return nil
		}
		sum := crc32.NewIEEE()
		if _, err := io.Copy(sum, io.NewSectionReader(f, offset, size)); err != nil {
			return err
		}
		if sum.Sum32() != member.CRC32 {
			return errors.New("is damaged: the data does not match its checksum")
		}
		return nil
	})}, nil
}

// readLegacy reads five pickles (a magic number, a version, a description of the machine, the saved
// value and the keys of its storages), and then for each key a count of elements and the elements.
func readLegacy(f *binfile.File) (root any, regions map[string]region, err error) {
	in, elements := bufio.NewReader(f), map[string]array.Element{}
	var pickles [5]any
	for i := range pickles {
		if pickles[i], err = unpickle(in, elements); err != nil {
			return nil, nil, err
		}
		if _, isMagic := pickles[0].(opaque); !isMagic {
			return nil, nil, fmt.Errorf("is a pickle that torch.save did not write; %s", advice)
		}
	}
	if machine, ok := pickles[2].(*dict); !ok || slices.Contains(machine.values, any(false)) { // its one boolean is little_endian
		return nil, nil, errBigEndian
	}
	keys, ok := pickles[4].(*list)
	if !ok {
		return nil, nil, errDamaged
	}
	regions = map[string]region{}
	at := f.Offset() - int64(in.Buffered())
	for _, item := range keys.items {
		key, _ := item.(string)
		element, known := elements[key]
		if !known {
			return nil, nil, errDamaged
		}
		var count [8]byte
		_, err := f.ReadAt(count[:], at)
		size := binfile.Product(int(binary.LittleEndian.Uint64(count[:])), element.Size)
		if at += int64(len(count)); err != nil || size > f.Size()-at {
			return nil, nil, errors.New("is truncated: it ends inside its tensors")
		}
		regions[key], at = region{offset: at, size: size}, at+size
	}
	return pickles[3], regions, nil
}
