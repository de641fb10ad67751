package dataset

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"kiln/internal/interrupt"
)

// fingerprintBytes is about the most that a fingerprint reads of a column.
const fingerprintBytes = 256 << 20

// Fingerprint returns a short text that is the same for two sets of the same examples in the same order,
// wherever their files lie and whatever size their images are scaled or padded to. Of data over 256 MiB it
// reads that much, from evenly spaced places.
func (s *Set) Fingerprint() string {
	digest := sha256.New()
	fmt.Fprintln(digest, s.count, s.window, s.splits)
	switch {
	case s.computed:
		s.describeComputed(digest)
	case s.inputs.folder != nil:
		s.describeImages(digest)
	default:
		s.inputs.describe(digest)
	}
	if s.labels != nil && !s.computed && s.window == 0 {
		s.labels.describe(digest)
	}
	return hex.EncodeToString(digest.Sum(nil)[:12])
}

// describe writes the column's bytes. A file that cannot be read has a fingerprint too, so that a run can still be saved.
func (c *column) describe(w io.Writer) {
	const blockBytes = 256 << 10
	shape := c.shape
	if c.bare != nil {
		shape = c.bare
	}
	size := max(c.store.size, int64(len(c.store.data))) - c.start
	fmt.Fprintln(w, shape, c.element.Size, size)
	block := make([]byte, blockBytes)
	for at := int64(0); at < size; at += blockBytes * (size/fingerprintBytes + 1) {
		interrupt.Poll()
		if part := block[:min(blockBytes, size-at)]; c.store.fill(part, c.start+at) == nil {
			w.Write(part) //nolint:errcheck // a hash does not fail
		}
	}
}

// describeImages writes the name and size of every image, and the bytes of some.
func (s *Set) describeImages(w io.Writer) {
	f, total := s.inputs.folder, int64(0)
	for i := range s.count {
		interrupt.Poll()
		size := f.fileSize(s.row(i))
		fmt.Fprintln(w, filepath.ToSlash(f.images[s.row(i)]), size)
		total += size
	}
	for i := 0; i < s.count; i += int(total/fingerprintBytes) + 1 {
		interrupt.Poll()
		data, _ := f.content(s.row(i))
		w.Write(data) //nolint:errcheck // a hash does not fail
	}
}

func (f *folder) fileSize(row int) int64 {
	if f.files != nil {
		return int64(len(f.files[row]))
	}
	info, err := os.Stat(filepath.Join(f.root, f.images[row]))
	if err != nil {
		return 0
	}
	return info.Size()
}

func (f *folder) content(row int) ([]byte, error) {
	if f.files != nil {
		return f.files[row], nil
	}
	return os.ReadFile(filepath.Join(f.root, f.images[row]))
}
