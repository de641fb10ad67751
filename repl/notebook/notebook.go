// Package notebook reads and writes files of cells: Jupyter's .ipynb, and Go scripts whose cells begin at "// %%" lines.
//
// [Read] opens either kind, [Notebook.SetParameters] changes its settings, a [Recorder] fills in outputs as cells run,
// and [Notebook.Save] writes an .ipynb.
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
	"unicode/utf8"

	"kiln/repl/internal/cell"
)

// maxFileBytes is the size of the largest file that Read takes.
const maxFileBytes = 1 << 30

// A Notebook is a list of cells.
type Notebook struct {
	Cells    []*Cell
	metadata map[string]json.RawMessage
	path     string      // that it was read from
	file     os.FileInfo // as it was then
}

// A Cell is code, Markdown or raw text.
type Cell struct {
	Kind   string // Code, "markdown" or "raw"
	Source string
	Line   int // where it begins in a script; 0 in an .ipynb

	id          string
	metadata    map[string]json.RawMessage
	attachments json.RawMessage
	saved       savedCell
	settings    []string // the parameters that have changed Source

	count    *int // nil unless it has run
	outputs  []*output
	clearing bool // before the next output
}

// A savedCell is the parts of a cell that a run replaces, as the file has them.
type savedCell struct {
	Source  multiline
	Count   *int `json:"execution_count"`
	Outputs []json.RawMessage
}

// Code is the Kind of a cell that runs.
const Code = "code"

// Read opens an .ipynb or a script.
func Read(path string) (*Notebook, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s has %d MiB, and the limit is %d MiB", path, info.Size()>>20, maxFileBytes>>20)
	}
	data, err := io.ReadAll(cell.Decode(io.LimitReader(file, maxFileBytes)))
	if err != nil {
		return nil, err
	}
	nb, err := parse(data, strings.EqualFold(filepath.Ext(path), ".ipynb"))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	nb.path, nb.file = path, info
	return nb, nil
}

var (
	jsonObject    = regexp.MustCompile(`^\s*\{\s*"\w+"\s*:`)
	mergeConflict = regexp.MustCompile(`(?m)^<<<<<<< `)
)

func parse(data []byte, ipynb bool) (*Notebook, error) {
	switch {
	case bytes.HasPrefix(data, []byte("version https://git-lfs.")):
		return nil, errors.New("this is a Git LFS pointer, not the file itself: run `git lfs pull`")
	case bytes.IndexByte(data, 0) >= 0:
		return nil, errors.New("this is a binary file, not a notebook or a Go script")
	case !utf8.Valid(data):
		return nil, errors.New("the text is not UTF-8, or is cut off inside a character")
	case ipynb || jsonObject.Match(data):
		return parseJSON(data)
	}
	return &Notebook{Cells: Split(string(data))}, nil
}

// multiline is text that nbformat holds as a string or as a list of lines.
type multiline string

func (m *multiline) UnmarshalJSON(data []byte) error {
	var lines []string
	if err := json.Unmarshal(data, &lines); err != nil {
		return json.Unmarshal(data, (*string)(m))
	}
	*m = multiline(strings.Join(lines, ""))
	return nil
}

func (m multiline) MarshalJSON() ([]byte, error) {
	return marshal(slices.AppendSeq([]string{}, strings.Lines(string(m))))
}

func parseJSON(data []byte) (*Notebook, error) {
	var file struct {
		Format   int `json:"nbformat"`
		Metadata map[string]json.RawMessage
		Cells    []struct {
			Kind string `json:"cell_type"`
			ID   string
			savedCell
			Metadata    map[string]json.RawMessage
			Attachments json.RawMessage
		}
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, explainJSON(data, err)
	}
	if file.Format == 0 {
		return nil, errors.New("this JSON is not a notebook: it has no nbformat")
	} else if file.Format != 4 {
		return nil, fmt.Errorf("this is nbformat %d, and kiln reads 4: convert it with `jupyter nbconvert --to notebook`", file.Format)
	}
	var spec struct{ Language string }
	if json.Unmarshal(file.Metadata["kernelspec"], &spec) == nil && spec.Language != "" && !strings.EqualFold(spec.Language, "go") {
		return nil, fmt.Errorf("this is a %s notebook, and kiln runs Go", spec.Language)
	}
	nb := &Notebook{metadata: file.Metadata}
	for i, saved := range file.Cells {
		if !slices.Contains([]string{Code, "markdown", "raw"}, saved.Kind) {
			return nil, fmt.Errorf("cell %d has the unknown cell_type %q", i+1, saved.Kind)
		}
		nb.Cells = append(nb.Cells, &Cell{
			Kind: saved.Kind, Source: cell.Clean(string(saved.Source)), id: saved.ID, metadata: saved.Metadata, attachments: saved.Attachments,
			saved: saved.savedCell,
		})
	}
	return nb, nil
}

func explainJSON(data []byte, err error) error {
	syntax, isSyntax := errors.AsType[*json.SyntaxError](err)
	switch text := bytes.TrimSpace(data); {
	case len(text) == 0:
		return errors.New("the file is empty")
	case text[0] == '<':
		return errors.New("this is a web page, not a notebook: download the raw file")
	case mergeConflict.Match(data):
		return errors.New("the notebook has an unresolved merge conflict")
	case isSyntax && syntax.Offset >= int64(len(data)) && text[0] == '{':
		return fmt.Errorf("the notebook is truncated: it ends after %d bytes", len(data))
	case isSyntax:
		return fmt.Errorf("this is not a notebook: line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	return fmt.Errorf("this is not a notebook: %w", err)
}

// Tagged reports whether the cell has a tag, such as nbclient's "raises-exception".
func (c *Cell) Tagged(tag string) bool {
	var tags []string
	return json.Unmarshal(c.metadata["tags"], &tags) == nil && slices.Contains(tags, tag)
}

// Runs reports whether the cell holds code, and is not tagged "skip-execution".
func (c *Cell) Runs() bool {
	return c.Kind == Code && strings.TrimSpace(c.Source) != "" && !c.Tagged("skip-execution")
}
