// Package atomicfile is how kiln writes its users' files: whole, or not at all.
package atomicfile

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"kiln/internal/homepath"

	"github.com/google/renameio/v2"
)

// Save writes a file beside path and renames it into place, so that after any failure the earlier
// file is whole. It keeps that file's permissions, and writes through a symbolic link, even one whose target does not exist yet.
// It refuses a folder, a device or a pipe, which the rename would destroy.
func Save(path string, write func(w io.Writer) error) error {
	err := save(homepath.Expand(path), write)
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
	path, err := followLinks(path)
	if err != nil {
		return err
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

// followLinks returns the path that is no symbolic link, and that opening path would create or replace.
func followLinks(path string) (string, error) {
	const mostLinks = 40 // as in Linux
	for range mostLinks {
		// The folder is resolved first, since ".." after a link to a folder leads out of that link's target.
		folder, name := filepath.Split(path)
		folder, err := filepath.EvalSymlinks(cmp.Or(folder, "."))
		if err != nil {
			return "", err
		}
		path = filepath.Join(folder, name)
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil //nolint:nilerr // it is no link
		}
		if path = target; !filepath.IsAbs(target) {
			path = folder + string(filepath.Separator) + target
		}
	}
	return "", syscall.ELOOP
}
