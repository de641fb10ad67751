// Package atomicfile is how kiln writes its users' files: whole, or not at all.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Save writes a file beside path and renames it into place, so that after any failure the earlier
// file is whole. It keeps that file's permissions, and writes through a symbolic link.
// It refuses a folder, a device or a pipe, which the rename would destroy.
//
// Where the system allows, the new file has no name until it is whole, so a kill leaves nothing behind.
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
	mode := fs.FileMode(0o666)
	earlier, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !earlier.Mode().IsRegular():
		return errors.New("it exists and is not a regular file")
	default:
		mode = earlier.Mode().Perm()
	}
	temporary := filepath.Join(filepath.Dir(path), ".kiln-partial-"+rand.Text())
	file, err := createUnnamed(filepath.Dir(path), mode)
	unnamed := err == nil
	if !unnamed {
		if file, err = os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode); err != nil {
			return err
		}
	}
	defer os.Remove(temporary)
	defer file.Close()
	if earlier != nil {
		_ = file.Chmod(mode) // This undoes the umask. Some file systems have no modes.
	}
	if err := fill(file, write); err != nil {
		return err
	}
	if unnamed {
		if err := link(file, temporary); err != nil { // A link cannot replace a file.
			return err
		}
	}
	if err := file.Close(); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

func fill(file *os.File, write func(w io.Writer) error) error {
	buffered := bufio.NewWriter(file)
	if err := write(buffered); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return file.Sync()
}
