package dataset

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"kiln/internal/interrupt"
	"kiln/ops/internal/imagefile"
)

const (
	maxImageSize = 8192
	cacheBytes   = 1 << 30 // of decoded images, for each folder
)

var imageExtensions = []string{".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".gif", ".bmp", ".tif", ".tiff"}

// ImageFolder opens the images in a folder and the folders below it, in the order of their names.
// Each is read as tensorio.ReadImage reads it, and its central square is scaled to (3, size, size).
//
// If all lie in subfolders, the subfolders of dir are the classes. Hidden files, and those whose
// names are not an image's, are skipped and counted on standard error.
func ImageFolder(dir string, size int) (*Set, error) {
	if size < 1 || size > maxImageSize {
		return nil, fmt.Errorf("%s: images need a size from 1 to %d, got %d", dir, maxImageSize, size)
	}
	found := listing{root: dir}
	if err := found.walk("", nil); err != nil {
		return nil, err
	}
	if len(found.images) == 0 {
		return nil, fmt.Errorf("%s: holds no PNG, JPEG, WebP, GIF, BMP or TIFF images%s", dir, found.describeSkipped())
	}
	if len(found.skipped) > 0 {
		fmt.Fprintf(os.Stderr, "%s: found %d images%s\n", dir, len(found.images), found.describeSkipped())
	}
	root, err := filepath.Abs(dir) // the working directory may change while the set lives
	if err != nil {
		return nil, err
	}
	inputs := &column{shape: []int{3, size, size}, folder: &folder{root: root, images: found.images}}
	set := &Set{name: filepath.Base(root), count: len(found.images), inputs: inputs}
	set.labels, set.classes = found.labels()
	return set, nil
}

// A listing holds paths below its root.
type listing struct {
	root            string
	images, skipped []string
}

// walk follows symbolic links, but not back into one of the folders above.
func (l *listing) walk(dir string, above []os.FileInfo) error {
	self, err := os.Stat(filepath.Join(l.root, dir))
	if err != nil {
		return err
	}
	if !self.IsDir() {
		return fmt.Errorf("%s: is a file, not a folder of images", l.root)
	}
	if slices.ContainsFunc(above, func(info os.FileInfo) bool { return os.SameFile(info, self) }) {
		return nil
	}
	entries, err := os.ReadDir(filepath.Join(l.root, dir))
	for _, entry := range entries {
		interrupt.Poll()
		name := filepath.Join(dir, entry.Name())
		info, statErr := os.Stat(filepath.Join(l.root, name))
		switch {
		case strings.HasPrefix(entry.Name(), ".") || entry.Name() == "__MACOSX":
			l.skipped = append(l.skipped, name)
		case statErr == nil && info.IsDir():
			err = l.walk(name, append(above, self))
		case slices.Contains(imageExtensions, strings.ToLower(filepath.Ext(name))):
			l.images = append(l.images, name)
			err = imagefile.Check(filepath.Join(l.root, name))
		default:
			l.skipped = append(l.skipped, name)
		}
		if err != nil {
			break
		}
	}
	return err
}

func (l *listing) describeSkipped() string {
	if len(l.skipped) == 0 {
		return ""
	}
	names := strings.Join(l.skipped[:min(len(l.skipped), 3)], ", ")
	if len(l.skipped) > 3 {
		names += ", …"
	}
	return fmt.Sprintf("; skipped %d that are hidden or not images (%s)", len(l.skipped), names)
}

// labels numbers the subfolders of the root. It returns nil if an image lies in the root itself.
func (l *listing) labels() (*column, []string) {
	var classes []string
	labels := make([]int, len(l.images))
	for i, name := range l.images {
		class, _, nested := strings.Cut(name, string(filepath.Separator))
		if !nested {
			if slices.ContainsFunc(l.images, func(other string) bool { return filepath.Dir(other) != "." }) {
				fmt.Fprintf(os.Stderr, "%s: its images have no labels, since %s is in no subfolder\n", l.root, name)
			}
			return nil, nil
		}
		if i == 0 || class != classes[len(classes)-1] {
			classes = append(classes, class)
		}
		labels[i] = len(classes) - 1
	}
	return intColumn(labels), classes
}

// A folder decodes images. It keeps those that it reads first, up to cacheBytes: an epoch reads each
// once, so replacing them would gain nothing.
type folder struct {
	root   string
	images []string

	cache  sync.Map     `save:"-"`
	cached atomic.Int64 `save:"-"`
}

func (f *folder) read(row, size int, dst []byte) error {
	if kept, ok := f.cache.Load(row); ok {
		copy(dst, kept.([]byte))
		return nil
	}
	pixels, err := imagefile.Read(filepath.Join(f.root, f.images[row]), size)
	for i, value := range pixels.Values {
		putFloat(dst[4*i:], value)
	}
	if err == nil && f.cached.Add(int64(len(dst))) <= cacheBytes {
		f.cache.Store(row, slices.Clone(dst))
	}
	return err
}
