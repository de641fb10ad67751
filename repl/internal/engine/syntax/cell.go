// Package syntax parses cells, which mix imports, declarations and statements.
//
// Go's parser takes declarations or statements but not both, so a cell is parsed
// twice, each time with the other kind blanked out. Positions stay as they were.
package syntax

import (
	"cmp"
	"errors"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"slices"
	"strings"

	"kiln/repl/internal/engine/fault"
)

// A cell's text is parsed between these: the first pair for statements and the second for
// declarations. The pairs have the same lengths, so that both parses give the same positions.
const (
	opening = "package p;func _(){\n"
	closing = "\n}"

	declarationsOpening = "package p;         \n"
	declarationsClosing = "\n "
)

// A Cell is a parsed cell.
type Cell struct {
	Imports []*ast.ImportSpec
	Decls   []ast.Decl // constants, types, variables, functions and methods
	Stmts   []ast.Stmt
	// List says that the cell ends in "a, b", which is parsed as "[]any{a, b}".
	List bool

	text string
	file *token.File
}

// Pos returns the position of a byte offset in the cell.
func (c *Cell) Pos(offset int) token.Pos { return c.file.Pos(len(opening) + offset) }

// Text returns the source between two positions.
func (c *Cell) Text(from, to token.Pos) string { return c.text[from-c.Pos(0) : to-c.Pos(0)] }

// File returns a file that spans the cell and holds decls.
func (c *Cell) File(decls ...ast.Decl) *ast.File {
	start := c.file.Pos(0)
	return &ast.File{
		Package: start, Name: &ast.Ident{NamePos: start, Name: "main"}, Decls: decls,
		FileStart: start, FileEnd: c.file.Pos(c.file.Size()),
	}
}

// Whole returns a file with all of the cell. The statements are the body of its last function.
func (c *Cell) Whole() *ast.File {
	file := c.File(append(slices.Clone(c.Decls), c.Func(c.Stmts))...)
	file.Imports = c.Imports
	return file
}

// Func returns a blank function that spans the cell and holds stmts.
func (c *Cell) Func(stmts []ast.Stmt) *ast.FuncDecl {
	start := c.file.Pos(0)
	return &ast.FuncDecl{
		Name: &ast.Ident{NamePos: start, Name: "_"},
		Type: &ast.FuncType{Func: start, Params: &ast.FieldList{}},
		Body: &ast.BlockStmt{Lbrace: start, List: stmts, Rbrace: c.file.Pos(c.file.Size() - 1)},
	}
}

// ParseCell parses a cell. On an error it also returns what could be made of it.
func (f *Files) ParseCell(name, text string) (*Cell, *fault.Error) {
	if rest, ok := strings.CutPrefix(text, "\uFEFF"); ok {
		text = "   " + rest
	}
	c := &Cell{text: text, file: f.addCell(name, text)}
	parts := split(text)
	var errs scanner.ErrorList
	if parts.stray >= 0 {
		errs.Add(token.Position{Offset: len(opening) + parts.stray}, "unexpected "+text[parts.stray:parts.stray+1])
	}
	parse := func(wrapped string) []ast.Decl {
		file, err := parser.ParseFile(rebased(c.file.Base()), name, wrapped, parser.ParseComments|parser.SkipObjectResolution)
		if list, ok := errors.AsType[scanner.ErrorList](err); ok {
			errs = append(errs, list[0]) // the rest mostly follow from it
		}
		return file.Decls
	}
	for _, text := range parts.only(imports, declarations) {
		for _, decl := range parse(declarationsOpening + text + declarationsClosing) {
			c.add(decl)
		}
	}
	for _, text := range parts.only(statements) {
		if decls := parse(opening + text + closing); len(decls) > 0 {
			c.Stmts = slices.DeleteFunc(decls[0].(*ast.FuncDecl).Body.List, isEmpty)
		}
	}
	if len(parts.commas) > 0 && len(errs) == 0 {
		if c.List = c.joinList(parts.commas); !c.List {
			errs.Add(token.Position{Offset: len(opening) + parts.commas[0]}, "unexpected comma")
		}
	}
	if len(errs) == 0 {
		return c, nil
	}
	first := slices.MinFunc(errs, func(a, b *scanner.Error) int { return cmp.Compare(a.Pos.Offset, b.Pos.Offset) })
	message := first.Msg
	if first.Pos.Offset >= len(opening)+len(text) {
		message = strings.NewReplacer("found '}'", "found the end of the cell", "found 'EOF'", "found the end of the cell").Replace(message)
	}
	return c, f.Error(fault.Compile, c.file.Pos(first.Pos.Offset), "syntax error: "+message)
}

// joinList joins the last statements, which those commas separate, into one "[]any{...}".
// It reports false unless they are all expressions.
func (c *Cell) joinList(commas []int) bool {
	first := len(c.Stmts) - len(commas) - 1
	if first < 0 {
		return false
	}
	start := c.Stmts[first].Pos()
	element := &ast.InterfaceType{Interface: start, Methods: &ast.FieldList{Opening: start, Closing: start}}
	list := &ast.CompositeLit{Type: &ast.ArrayType{Lbrack: start, Elt: element}, Lbrace: start}
	for i, stmt := range c.Stmts[first:] {
		e, ok := stmt.(*ast.ExprStmt)
		if !ok || i > 0 && e.Pos() < c.Pos(commas[i-1]) {
			return false
		}
		list.Elts, list.Rbrace = append(list.Elts, e.X), e.End()
	}
	c.Stmts = append(c.Stmts[:first], &ast.ExprStmt{X: list})
	return true
}

// rebased returns a set whose next file will start at base.
func rebased(base int) *token.FileSet {
	set := token.NewFileSet()
	if base > set.Base() {
		set.AddFile("", base-1, 0)
	}
	return set
}

func (c *Cell) add(decl ast.Decl) {
	switch decl := decl.(type) {
	case *ast.FuncDecl:
		c.Decls = append(c.Decls, decl)
	case *ast.GenDecl:
		if decl.Tok != token.IMPORT {
			c.Decls = append(c.Decls, decl)
			return
		}
		for _, spec := range decl.Specs {
			c.Imports = append(c.Imports, spec.(*ast.ImportSpec))
		}
	}
}

func isEmpty(s ast.Stmt) bool {
	_, ok := s.(*ast.EmptyStmt)
	return ok
}
