// Package notebooks holds the example notebooks, which kiln lab writes out and the tests run.
package notebooks

import (
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"kiln/internal/atomicfile"
)

// First is the notebook that a new user should open.
const First = "tour.ipynb"

//go:embed *.ipynb
var files embed.FS

// WriteMissing writes into dir each notebook that is not there yet, and so never undoes a user's edits.
func WriteMissing(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, _ error) error {
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		data, err := files.ReadFile(name)
		if err != nil {
			return err
		}
		return atomicfile.SaveBytes(path, data)
	})
}
