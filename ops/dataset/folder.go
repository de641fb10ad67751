package dataset

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"kiln/internal/homepath"
	"kiln/internal/interrupt"
	"kiln/ops/internal/imagefile"
)

const (
	maxImageSize = 8192
	cacheBytes   = 1 << 30 // of decoded images, for each folder
)

var imageExtensions = []string{".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".gif", ".bmp", ".tif", ".tiff"}

// systemFiles are hidden on the systems that make them.
var systemFiles = []string{"__MACOSX", "Thumbs.db", "desktop.ini"}

// ImageFolder opens the images in a folder and the folders below it, in the order of their names.
// Each is read as tensorio.ReadImage reads it, and its central square is scaled to (3, size, size).
//
// If all lie in subfolders, the subfolders of dir are the classes, even empty ones, but not those that hold
// only other files. Hidden files, those whose names are not an image's, and damaged images are skipped,
// and counted on standard error.
func ImageFolder(dir string, size int) (*Set, error) {
	if size < 1 || size > maxImageSize {
		return nil, fmt.Errorf("%s: images need a size from 1 to %d, got %d", dir, maxImageSize, size)
	}
	dir = homepath.Expand(dir)
	found := listing{root: dir}
	if err := found.walk("", nil); err != nil {
		return nil, err
	}
	if len(found.images) == 0 && len(found.damaged) > 0 {
		return nil, fmt.Errorf("%s: none of its %d images can be read: %w", dir, len(found.damaged), found.damaged[0])
	}
	if len(found.images) == 0 {
		return nil, fmt.Errorf("%s: holds no PNG, JPEG, WebP, GIF, BMP or TIFF images%s", dir, found.describeSkipped())
	}
	if len(found.skipped) > 0 {
		fmt.Fprintf(log.Writer(), "%s: found %d images%s\n", dir, len(found.images), found.describeSkipped())
	}
	root, err := filepath.Abs(dir) // the working directory may change while the set lives
	if err != nil {
		return nil, err
	}
	inputs := &column{shape: []int{3, size, size}, folder: &folder{root: root, images: found.images}}
	set := &Set{name: filepath.Base(root), count: len(found.images), inputs: inputs}
	inputs.folder.damage.note(found.damaged...)
	old := *set
	if set.format1 = &old; found.labeled() {
		set.labels, set.classes = found.labels(found.classes)
		old.labels, old.classes = found.labels(nil)
	}
	return set, nil
}

// A listing holds paths below its root.
type listing struct {
	root            string
	images, skipped []string
	damaged         []error
	classes         []string
	others          int // how many of the skipped files are a user's own, and not a system's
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
		case strings.HasPrefix(entry.Name(), ".") || slices.Contains(systemFiles, entry.Name()):
			l.skipped = append(l.skipped, name)
		case statErr == nil && info.IsDir():
			images, others := len(l.images)+len(l.damaged), l.others
			err = l.walk(name, append(above, self))
			if dir == "" && !os.SameFile(info, self) && (len(l.images)+len(l.damaged) > images || l.others == others) {
				l.classes = append(l.classes, name)
			}
		case slices.Contains(imageExtensions, strings.ToLower(filepath.Ext(name))):
			if cause := imagefile.Check(filepath.Join(l.root, name)); cause != nil {
				l.damaged = append(l.damaged, cause)
			} else {
				l.images = append(l.images, name)
			}
		default:
			l.skipped, l.others = append(l.skipped, name), l.others+1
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

// labeled reports whether every image lies in a subfolder.
func (l *listing) labeled() bool {
	inRoot := func(name string) bool { return filepath.Dir(name) == "." }
	i := slices.IndexFunc(l.images, inRoot)
	if i >= 0 && slices.ContainsFunc(l.images, func(name string) bool { return !inRoot(name) }) {
		fmt.Fprintf(log.Writer(), "%s: its images have no labels, since %s is in no subfolder\n", l.root, l.images[i])
	}
	return i < 0
}

// labels numbers the images by their subfolders. Those that are not yet among classes are added to them.
func (l *listing) labels(classes []string) (*column, []string) {
	labels := make([]int, len(l.images))
	for i, name := range l.images {
		class, _, _ := strings.Cut(name, string(filepath.Separator))
		var known bool
		if labels[i], known = slices.BinarySearch(classes, class); !known {
			classes = append(classes, class)
		}
	}
	return intColumn(labels), classes
}

// A folder decodes images. It keeps those that it reads first, up to cacheBytes: an epoch reads each
// once, so replacing them would gain nothing.
type folder struct {
	root   string
	images []string
	files  [][]byte // the images themselves, if they came in a table and not from a folder

	damage damageLog    `save:"-"`
	cache  sync.Map     `save:"-"`
	cached atomic.Int64 `save:"-"`
}

func (f *folder) read(row, size int, dst []byte) error {
	if kept, ok := f.cache.Load(row); ok {
		copy(dst, kept.([]byte))
		return nil
	}
	pixels, err := f.decode(row, size)
	for i, value := range pixels.Values {
		putFloat(dst[4*i:], value)
	}
	if err == nil && f.cached.Add(int64(len(dst))) <= cacheBytes {
		f.cache.Store(row, slices.Clone(dst))
	}
	return err
}

func (f *folder) decode(row, size int) (imagefile.Pixels, error) {
	if f.files != nil {
		return imagefile.Decode(f.images[row], f.files[row], size)
	}
	return imagefile.Read(filepath.Join(f.root, f.images[row]), size)
}
