package atomicfile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// UnusedName returns a name beside path that nothing has yet: for "a.txt", the first of "a-2.txt", "a-3.txt" and so on.
func UnusedName(path string) string {
	extension := filepath.Ext(path)
	for n := 2; ; n++ {
		name := fmt.Sprintf("%s-%d%s", strings.TrimSuffix(path, extension), n, extension)
		if _, err := os.Lstat(name); err != nil {
			return name
		}
	}
}

// KeepCopy gives the file at path an unused name as well, and returns that. A later [Save] to path leaves the copy as it is.
func KeepCopy(path string) (name string, err error) {
	name = UnusedName(path)
	if target, err := filepath.EvalSymlinks(path); err == nil && os.Link(target, name) == nil {
		return name, nil
	}
	file, err := os.Open(path) // The file system has no hard links.
	if err != nil {
		return "", err
	}
	defer file.Close()
	return name, Save(name, func(w io.Writer) error {
		_, err := io.Copy(w, file)
		return err
	})
}
