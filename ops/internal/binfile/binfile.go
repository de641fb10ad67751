// Package binfile reads files whose headers cannot be trusted.
//
// Every error names the file and the cause, and a size is checked against what is left of the
// file before anything is allocated for it.
package binfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"

	"kiln/internal/homepath"
)

// A File is read from front to back, or at any offset.
type File struct {
	*io.SectionReader
	name   string
	kind   Kind
	closer io.Closer
	data   []byte
}

// Open opens a regular file. It refuses an empty one, and a Git LFS pointer.
func Open(path string) (*File, error) {
	path = homepath.Expand(path)
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s: is a folder, not a file", path)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: is a pipe or a device, not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f, err := newFile(path, file, info.Size())
	if err != nil {
		file.Close()
		return nil, err
	}
	f.closer = file
	return f, nil
}

// With opens the file at path, and closes it after read.
func With[T any](path string, read func(*File) (T, error)) (T, error) {
	f, err := Open(path)
	if err != nil {
		var none T
		return none, err
	}
	defer f.Close()
	return read(f)
}

// FromBytes is like [Open] for a file that is in memory. Errors call it name.
func FromBytes(name string, data []byte) (*File, error) {
	f, err := newFile(name, bytes.NewReader(data), int64(len(data)))
	if err == nil {
		f.data = data
	}
	return f, err
}

// Content returns the bytes of a file that is in memory, and nil for any other.
func (f *File) Content() []byte { return f.data }

func newFile(name string, r io.ReaderAt, size int64) (*File, error) {
	f := &File{SectionReader: io.NewSectionReader(r, 0, size), name: name}
	if size == 0 {
		return nil, f.Errorf("is empty")
	}
	start := make([]byte, min(size, sniffBytes))
	if err := f.Fill(start, 0); err != nil {
		return nil, err
	}
	if f.kind = sniff(start); f.kind == lfsPointer {
		return nil, f.Errorf("is a Git LFS pointer, not the file itself: fetch that with `git lfs pull`")
	}
	return f, nil
}

// Close releases the file.
func (f *File) Close() error {
	if f.closer == nil {
		return nil
	}
	return f.closer.Close()
}

// Name is what errors call the file.
func (f *File) Name() string { return f.name }

// Errorf returns an error that begins with the file's name.
func (f *File) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", f.name, fmt.Errorf(format, args...))
}

// Kind says what the file looks like, by its first bytes.
func (f *File) Kind() Kind { return f.kind }

// Expect returns an error that says what the file is, unless it is of the given kind.
func (f *File) Expect(kind Kind) error {
	if f.kind == kind {
		return nil
	}
	return f.IsNot(string(kind))
}

// IsNot returns the error for a file of the wrong kind. wanted begins with its article.
func (f *File) IsNot(wanted string) error {
	if f.kind == Unknown {
		return f.Errorf("is not %s", wanted)
	}
	return f.Errorf("is %s, not %s", f.kind, wanted)
}

// Offset is how many bytes have been read.
func (f *File) Offset() int64 {
	offset, _ := f.Seek(0, io.SeekCurrent)
	return offset
}

// Remaining is how many bytes are left to read.
func (f *File) Remaining() int64 { return f.Size() - f.Offset() }

// Need returns an error unless n bytes are left for what comes next.
func (f *File) Need(n int64, what string) error {
	if n < 0 || n == math.MaxInt64 {
		return f.Errorf("is damaged: the header gives an impossible size for %s", what)
	}
	if left := f.Remaining(); n > left {
		return f.Errorf("is truncated, or its header is wrong: %d bytes are needed for %s, but %d are left", n, what, left)
	}
	return nil
}

// NeedExactly is like [File.Need] for the last part of a file, which nothing may follow.
func (f *File) NeedExactly(n int64, what string) error {
	if err := f.Need(n, what); err != nil {
		return err
	}
	if extra := f.Remaining() - n; extra > 0 {
		return f.Errorf("does not match its header: %d bytes follow the %d of %s", extra, n, what)
	}
	return nil
}

// Next reads n bytes.
func (f *File) Next(n int64, what string) ([]byte, error) {
	if err := f.Need(n, what); err != nil {
		return nil, err
	}
	data := make([]byte, n)
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, f.Errorf("reading %s: %w", what, err)
	}
	return data, nil
}

// Fill reads len(data) bytes at an offset. Goroutines may call it at the same time.
func (f *File) Fill(data []byte, offset int64) error {
	if n, err := f.ReadAt(data, offset); n < len(data) {
		return f.Errorf("reading %d bytes at offset %d: %w", len(data), offset, err)
	}
	return nil
}

// headerFields is the number of int32 that begin a file of unet.cu or llm.c.
const headerFields = 256

// Header reads the header of a file of unet.cu or llm.c. Entry 0 is the magic number.
func (f *File) Header(kind Kind) ([]int, error) {
	if err := f.Expect(kind); err != nil {
		return nil, err
	}
	data, err := f.Next(4*headerFields, "the header")
	if err != nil {
		return nil, err
	}
	fields := make([]int, headerFields)
	for i := range fields {
		fields[i] = int(int32(binary.LittleEndian.Uint32(data[4*i:])))
	}
	return fields, nil
}

// WriteHeader writes the header of a file of unet.cu or llm.c: its magic number, the fields, and zeros.
func WriteHeader(w io.Writer, kind Kind, fields ...int) error {
	header := [headerFields]int32{magics[kind]}
	for i, field := range fields {
		if int(int32(field)) != field {
			return fmt.Errorf("%d is too large for the header of %s", field, kind)
		}
		header[i+1] = int32(field)
	}
	return binary.Write(w, binary.LittleEndian, header[:])
}

// Product multiplies sizes from a header. If one is negative, or those that are not zero overflow,
// it returns math.MaxInt64, which [File.Need] refuses.
func Product(sizes ...int) int64 {
	product, empty := int64(1), false
	for _, size := range sizes {
		switch {
		case size == 0:
			empty = true
		case size < 0 || product > math.MaxInt64/int64(size):
			return math.MaxInt64
		default:
			product *= int64(size)
		}
	}
	if empty {
		return 0
	}
	return product
}
