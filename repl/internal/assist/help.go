package assist

import (
	"cmp"
	"go/ast"
	"go/doc/comment"
	"go/types"
	"strings"

	"kiln/repl/wire"
)

// A Page is the help for one thing.
type Page struct {
	Decl    string   // its declaration
	Text    string   // its doc comment
	Members []string // a type's methods, or a package's contents
}

// Bundle returns the page as text and as Markdown.
func (p Page) Bundle() wire.Bundle {
	parser := comment.Parser{LookupSym: func(_, _ string) bool { return true }}
	printer := comment.Printer{
		HeadingID:  func(*comment.Heading) string { return "" },
		DocLinkURL: func(*comment.DocLink) string { return "" },
	}
	doc, members := parser.Parse(p.Text), strings.Join(p.Members, "\n")
	return wire.Bundle{
		wire.Text:       paragraphs(p.Decl, string(printer.Text(doc)), members),
		"text/markdown": paragraphs(fence(p.Decl), string(printer.Markdown(doc)), fence(members)),
	}
}

func paragraphs(texts ...string) []byte {
	var kept []string
	for _, text := range texts {
		if text = strings.TrimRight(text, "\n"); text != "" {
			kept = append(kept, text)
		}
	}
	return []byte(strings.Join(kept, "\n\n"))
}

// fence makes a Markdown code block that nothing in code can close.
func fence(code string) string {
	if code == "" {
		return ""
	}
	mark := "```"
	for strings.Contains(code, mark) {
		mark += "`"
	}
	return mark + "go\n" + code + "\n" + mark
}

// Help explains the name at the cursor in Go code, or else the function whose arguments the cursor is in.
func (a Assistant) Help(code string, cursor int) (Page, bool) {
	start, end := wordStart(code, cursor), wordEnd(code, cursor)
	s := a.analyze(code, start, end)
	for i, node := range s.path {
		var o types.Object
		if id, ok := node.(*ast.Ident); ok && i == 0 {
			o = cmp.Or(s.Info.ObjectOf(id), a.selected(s))
		} else if call, ok := node.(*ast.CallExpr); ok && s.pos > call.Lparen {
			o = s.Info.ObjectOf(calledName(call.Fun))
		} else if literal, ok := node.(*ast.CompositeLit); ok && s.pos > literal.Lbrace {
			o = s.Info.ObjectOf(calledName(literal.Type))
		}
		if o != nil {
			return a.page(o, s.Package), true
		}
	}
	return a.packageHelp(code[start:end], s)
}

// selected finds a member that Go would not select, such as the Add of ops.Tensor.Add, which is how go doc names it.
func (a Assistant) selected(s site) types.Object {
	if selector, ok := around[*ast.SelectorExpr](s, 1); ok && selector.Sel == s.path[0] {
		for _, o := range a.selectable(s, selector.X) {
			if o.Name() == selector.Sel.Name {
				return o
			}
		}
	}
	return nil
}

// packageHelp explains a package that needs no import, where it stands alone and so is an error.
func (a Assistant) packageHelp(name string, s site) (Page, bool) {
	path, ok := a.Library.Implicit(name)
	if _, selected := around[*ast.SelectorExpr](s, 1); !ok || selected {
		return Page{}, false
	}
	p, err := a.Library.Import(path)
	if err != nil {
		return Page{}, false
	}
	return a.page(types.NewPkgName(0, nil, name, p), s.Package), true
}

func calledName(e ast.Expr) *ast.Ident {
	switch e := e.(type) {
	case *ast.Ident:
		return e
	case *ast.SelectorExpr:
		return e.Sel
	case *ast.IndexExpr:
		return calledName(e.X)
	case *ast.IndexListExpr:
		return calledName(e.X)
	}
	return nil
}

func (a Assistant) page(o types.Object, from *types.Package) Page {
	if name, ok := o.(*types.PkgName); ok {
		p := name.Imported()
		page := Page{Decl: "package " + p.Name() + ` // import "` + p.Path() + `"`, Text: a.Library.Docs(p.Path())[""].Text}
		for _, member := range a.exported(p) {
			page.Members = append(page.Members, summary(member))
		}
		return page
	}
	path := "builtin"
	if o.Pkg() != nil {
		path = o.Pkg().Path()
	}
	doc := a.Library.Docs(path)[docKey(o)]
	page := Page{Decl: cmp.Or(doc.Decl, types.ObjectString(o, Qualify)), Text: cmp.Or(doc.Text, a.Scope.Doc(o))}
	switch o.(type) {
	case *types.TypeName, *types.Var:
		for _, member := range members(o.Type(), from) {
			if _, isMethod := member.(*types.Func); isMethod {
				page.Members = append(page.Members, summary(member))
			}
		}
	}
	return page
}

// summary is one line of a list of members.
func summary(o types.Object) string {
	switch o.(type) {
	case *types.Func:
		return "func " + o.Name() + strings.TrimPrefix(types.TypeString(o.Type(), Qualify), "func")
	case *types.TypeName:
		return "type " + o.Name()
	case *types.Const:
		return "const " + o.Name()
	}
	return "var " + o.Name() + " " + types.TypeString(o.Type(), Qualify)
}

// docKey returns the key of o in its package's docs.
func docKey(o types.Object) string {
	if o.Parent() != nil || o.Pkg() == nil {
		return o.Name()
	}
	if f, ok := o.(*types.Func); ok && f.Signature().Recv() != nil {
		if named, ok := dereference(f.Signature().Recv().Type()).(*types.Named); ok && named.Obj().Exported() {
			return named.Obj().Name() + "." + o.Name()
		}
	}
	// A field does not know its struct, and an unexported type's method is listed where it is promoted.
	scope := o.Pkg().Scope()
	for _, name := range scope.Names() {
		if t, ok := scope.Lookup(name).(*types.TypeName); ok && t.Exported() {
			member, index, _ := types.LookupFieldOrMethod(t.Type(), true, o.Pkg(), o.Name())
			if _, isField := o.(*types.Var); member == o && (!isField || len(index) == 1) {
				return name + "." + o.Name()
			}
		}
	}
	return o.Name()
}
