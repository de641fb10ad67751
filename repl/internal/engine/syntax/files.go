package syntax

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
	"sync"

	"kiln/repl/internal/engine/fault"
)

// Origin says where source came from, which decides whether traces show it.
type Origin int

// The origins of source.
const (
	Standard Origin = iota // generic code of the standard library
	Imported
	FromCell
)

// Files holds all the source that a session has parsed. It is safe for concurrent use.
type Files struct {
	Set *token.FileSet

	mu      sync.Mutex
	sources map[*token.File]source
}

type source struct {
	text   string
	start  token.Pos // of text[0]
	origin Origin
	path   string // what a debugger calls the cell or file
}

// NewFiles returns an empty Files.
func NewFiles() *Files {
	return &Files{Set: token.NewFileSet(), sources: map[*token.File]source{}}
}

// ParseFile parses a file of a package.
func (f *Files) ParseFile(name, text string, origin Origin) (*ast.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	file, err := parser.ParseFile(f.Set, name, text, parser.SkipObjectResolution)
	if err == nil {
		f.sources[f.Set.File(file.FileStart)] = source{text, file.FileStart, origin, name}
	}
	return file, err
}

// addCell makes room for a cell's text between an opening and a closing.
func (f *Files) addCell(name, text string) *token.File {
	f.mu.Lock()
	defer f.mu.Unlock()
	file := f.Set.AddFile(name, -1, len(opening)+len(text)+len(closing))
	file.SetLinesForContent([]byte(opening + text + closing))
	file.AddLineColumnInfo(len(opening), name, 1, 1)
	f.sources[file] = source{text: text, start: file.Pos(len(opening)), origin: FromCell}
	return file
}

// Remove forgets a cell that nothing refers to any more.
func (f *Files) Remove(cell *Cell) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.sources, cell.file)
	f.Set.RemoveFile(cell.file)
}

// SetPath says what a debugger calls a cell.
func (f *Files) SetPath(cell *Cell, path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	src := f.sources[cell.file]
	src.path = path
	f.sources[cell.file] = src
}

func (f *Files) sourceAt(pos token.Pos) source {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sources[f.Set.File(pos)]
}

// Path returns what a debugger calls the cell or file that pos is in, or "".
func (f *Files) Path(pos token.Pos) string { return f.sourceAt(pos).path }

// Origin returns where the source at pos came from.
func (f *Files) Origin(pos token.Pos) Origin { return f.sourceAt(pos).origin }

// Locate returns the line that pos is in. A position past the text is at its end.
func (f *Files) Locate(pos token.Pos) fault.Position {
	f.mu.Lock()
	defer f.mu.Unlock()
	file := f.Set.File(pos)
	src, ok := f.sources[file]
	if !ok {
		return fault.Position{}
	}
	offset := min(max(int(pos-src.start), 0), len(strings.TrimRight(src.text, " \t\r\n")))
	start := strings.LastIndexByte(src.text[:offset], '\n') + 1
	line, _, _ := strings.Cut(src.text[start:], "\n")
	return fault.Position{
		Cell: file.Name(), Line: strings.Count(src.text[:start], "\n") + 1, Column: offset - start + 1,
		Text: strings.TrimRight(line, "\r"),
	}
}

// Error returns an error at pos.
func (f *Files) Error(kind fault.Kind, pos token.Pos, message string) *fault.Error {
	return &fault.Error{Kind: kind, Message: message, Position: f.Locate(pos)}
}
