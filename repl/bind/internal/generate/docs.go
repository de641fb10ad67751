package main

import (
	"cmp"
	"go/ast"
	"go/doc"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/txtar"
)

// An entry is what package bind calls a Doc.
type entry struct{ Decl, Text string }

type manual struct {
	pkg     *types.Package
	fset    *token.FileSet
	entries map[string]entry
}

func docs(p *types.Package, fset *token.FileSet, files []*ast.File) ([]byte, error) {
	d, err := doc.NewFromFiles(fset, files, p.Path(), doc.AllMethods)
	if err != nil {
		return nil, err
	}
	m := manual{p, fset, map[string]entry{"": {"package " + p.Name(), d.Doc}}}
	m.addValues(d.Consts, d.Vars)
	m.addFuncs("", d.Funcs)
	for _, t := range d.Types {
		if offered(p.Scope().Lookup(t.Name)) {
			m.entries[t.Name] = entry{m.print(t.Decl), t.Doc}
			m.addFields(t.Decl.Specs[0].(*ast.TypeSpec))
			m.addFuncs(t.Name+".", t.Methods)
		}
		m.addValues(t.Consts, t.Vars)
		m.addFuncs("", t.Funcs)
	}
	return m.encode(), nil
}

// encode writes the entries as package bind's decodeDocs reads them.
func (m manual) encode() []byte {
	var archive txtar.Archive
	for _, key := range slices.Sorted(maps.Keys(m.entries)) {
		var b strings.Builder
		for line := range strings.Lines(m.entries[key].Text) {
			b.WriteString(strings.TrimSpace("// "+line) + "\n")
		}
		b.WriteString(m.entries[key].Decl + "\n")
		if key == "" {
			archive.Comment = []byte(b.String())
		} else {
			archive.Files = append(archive.Files, txtar.File{Name: key, Data: []byte(b.String())})
		}
	}
	return txtar.Format(&archive)
}

func (m manual) print(decl ast.Decl) string {
	var b strings.Builder
	if err := format.Node(&b, m.fset, decl); err != nil {
		panic(err) // the declaration was parsed a moment ago
	}
	return b.String()
}

func (m manual) addFuncs(prefix string, funcs []*doc.Func) {
	for _, f := range funcs {
		if prefix != "" || offered(m.pkg.Scope().Lookup(f.Name)) {
			m.entries[prefix+f.Name] = entry{m.print(f.Decl), f.Doc}
		}
	}
}

func (m manual) addValues(consts, vars []*doc.Value) {
	for _, group := range append(consts, vars...) {
		for _, spec := range group.Decl.Specs {
			spec := spec.(*ast.ValueSpec)
			for _, name := range spec.Names {
				o := m.pkg.Scope().Lookup(name.Name)
				if o == nil || !offered(o) {
					continue
				}
				decl := types.ObjectString(o, m.qualify)
				if c, ok := o.(*types.Const); ok {
					decl += " = " + c.Val().String()
				}
				m.entries[name.Name] = entry{decl, cmp.Or(spec.Doc.Text(), spec.Comment.Text(), group.Doc)}
			}
		}
	}
}

func (m manual) qualify(p *types.Package) string {
	if p == m.pkg {
		return ""
	}
	return p.Name()
}

// addFields documents a struct's fields or an interface's methods.
func (m manual) addFields(spec *ast.TypeSpec) {
	var fields []*ast.Field
	switch t := spec.Type.(type) {
	case *ast.StructType:
		fields = t.Fields.List
	case *ast.InterfaceType:
		fields = t.Methods.List
	}
	for _, f := range fields {
		for _, name := range f.Names {
			if text := cmp.Or(f.Doc.Text(), f.Comment.Text()); text != "" {
				m.entries[spec.Name.Name+"."+name.Name] = entry{Text: text}
			}
		}
	}
}

// builtinDocs documents the predeclared names, which Go describes in a package that is never compiled.
func builtinDocs() ([]byte, error) {
	pkgs, err := packages.Load(&packages.Config{Mode: packages.NeedFiles}, "builtin")
	if err != nil {
		return nil, err
	}
	m := manual{fset: token.NewFileSet(), entries: map[string]entry{}}
	file, err := parser.ParseFile(m.fset, pkgs[0].GoFiles[0], nil, parser.ParseComments)
	if err != nil {
		return nil, err
	}
	for _, decl := range file.Decls {
		if f, ok := decl.(*ast.FuncDecl); ok {
			m.entries[f.Name.Name] = entry{m.print(&ast.FuncDecl{Name: f.Name, Type: f.Type}), f.Doc.Text()}
		} else if d := decl.(*ast.GenDecl); d.Tok == token.TYPE {
			name := d.Specs[0].(*ast.TypeSpec).Name.Name
			m.entries[name] = entry{"type " + name, d.Doc.Text()}
		}
	}
	return m.encode(), nil
}
