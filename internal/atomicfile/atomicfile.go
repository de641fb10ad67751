// Package atomicfile is how kiln writes its users' files: whole, or not at all.
package atomicfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Save writes a file beside path and renames it into place, so that after any failure the earlier
// file is whole. It keeps that file's permissions, and writes through a symbolic link.
// It refuses a folder, a device or a pipe, which the rename would destroy.
func Save(path string, write func(w io.Writer) error) error {
	err := save(path, write)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // its path is the temporary file's
	}
	if err != nil {
		return fmt.Errorf("saving %s: %w", path, err)
	}
	return nil
}

// SaveBytes is [Save] for data that is at hand.
func SaveBytes(path string, data []byte) error {
	return Save(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func save(path string, write func(w io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it exists and is not a regular file")
	}
	file, err := renameio.NewPendingFile(path,
		renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o666), renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // after a failure, the first error says more
	buffered := bufio.NewWriter(file)
	if err := write(buffered); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
