package notebook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/atomicfile"
)

// PrepareSave makes the folder of path and checks that Save could write there, so that a long run is not wasted.
func PrepareSave(path string) error {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || isOpenAs(info, os.Stdout) || isOpenAs(info, os.Stderr)) {
		return fmt.Errorf("cannot save a notebook as %s: it is a folder, a device or kiln's own output", path)
	}
	if filepath.Ext(path) == ".go" || filepath.Ext(path) != ".ipynb" && holdsNoNotebook(path) {
		return fmt.Errorf("cannot save a notebook as %s: name an .ipynb", path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return fmt.Errorf("cannot save %s: %w", path, err)
	}
	trial, err := os.CreateTemp(filepath.Dir(path), ".kiln-trial-")
	if err != nil {
		return fmt.Errorf("cannot save %s: %w", path, err)
	}
	return errors.Join(trial.Close(), os.Remove(trial.Name()))
}

// holdsNoNotebook reports whether the file exists, and has contents that are not a notebook's.
func holdsNoNotebook(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var fields struct{ NBFormat int }
	return !errors.Is(json.NewDecoder(file).Decode(&fields), io.EOF) && fields.NBFormat == 0
}

func isOpenAs(info os.FileInfo, file *os.File) bool {
	open, err := file.Stat()
	return err == nil && os.SameFile(info, open)
}

func isFile(info os.FileInfo, path string) bool {
	other, err := os.Stat(path)
	return err == nil && os.SameFile(info, other)
}

// Ran reports whether a [Recorder] has begun any cell.
func (nb *Notebook) Ran() bool {
	return slices.ContainsFunc(nb.Cells, func(cell *Cell) bool { return cell.count != nil })
}

// Save writes the notebook as nbformat 4.5, and returns the name of the file. If it fails, or is killed,
// an earlier file of that name is left whole.
//
// Saved over the file that it was read from, a notebook keeps its source, whatever its parameters were, and the
// earlier outputs of cells that did not run. If that file has been edited since, it is saved beside it instead.
func (nb *Notebook) Save(path string) (string, error) {
	now, err := os.Stat(path)
	inPlace := err == nil && nb.path != "" && isFile(now, nb.path)
	if inPlace && (!now.ModTime().Equal(nb.file.ModTime()) || now.Size() != nb.file.Size()) {
		path = atomicfile.UnusedName(path)
	}
	metadata := objectOf(nb.metadata)
	if !slices.ContainsFunc(nb.Cells, func(c *Cell) bool { return c.keepsOutputs(inPlace) }) {
		delete(metadata, "widgets") // the state of outputs that are gone
	}
	metadata["kernelspec"] = object{"name": "kiln", "display_name": "Go (kiln)", "language": "go"}
	metadata["language_info"] = object{"name": "go", "mimetype": "text/x-go", "file_extension": ".go"}
	cells, taken := []object{}, map[string]bool{}
	for i, cell := range nb.Cells {
		id := cell.id
		for n := i + 1; !validID.MatchString(id) || len(id) > 64 || taken[id]; n++ {
			id = fmt.Sprint("cell-", n)
		}
		taken[id] = true
		cells = append(cells, cell.object(id, inPlace))
	}
	data, err := marshal(object{"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5})
	if err != nil {
		return "", err
	}
	return path, atomicfile.SaveBytes(path, data)
}

var validID = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

type object = map[string]any

func objectOf(fields map[string]json.RawMessage) object {
	o := object{}
	for name, value := range fields {
		o[name] = value
	}
	return o
}

// keepsOutputs reports whether the cell is saved with the outputs of an earlier run. In a new file, those of
// cells that a failure kept from running would pass for this run's.
func (c *Cell) keepsOutputs(inPlace bool) bool {
	return c.count == nil && len(c.saved.Outputs) > 0 && (inPlace || !c.Runs())
}

func (c *Cell) object(id string, inPlace bool) object {
	cell := object{"cell_type": c.Kind, "id": id, "metadata": objectOf(c.metadata), "source": multiline(c.Source)}
	outputs := []object{}
	if inPlace {
		if cell["source"] = c.saved.Source; c.count != nil && len(c.settings) > 0 {
			note := output{kind: "stream", stream: "stdout", text: []byte("kiln run -p: " + strings.Join(c.settings, ", ") + "\n")}
			outputs = append(outputs, note.object())
		}
	}
	for _, output := range c.outputs {
		outputs = append(outputs, output.object())
	}
	switch {
	case c.Kind != Code && bytes.HasPrefix(c.attachments, []byte("{")):
		cell["attachments"] = c.attachments
	case c.Kind != Code:
	case c.keepsOutputs(inPlace):
		cell["execution_count"], cell["outputs"] = c.saved.Count, c.saved.Outputs
	default:
		cell["execution_count"], cell["outputs"] = c.count, outputs
	}
	return cell
}

// marshal lays JSON out as Jupyter does, so that a file saved by both has small diffs.
func marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", " ")
	err := encoder.Encode(value)
	return text.Bytes(), err
}
