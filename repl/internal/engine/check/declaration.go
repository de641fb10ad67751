package check

import (
	"cmp"
	"go/ast"
	"go/constant"
	"go/scanner"
	"go/token"
	"go/types"
	"iter"
	"maps"
	"slices"
	"strings"

	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/syntax"
)

// A Declaration is one name, or one method, that a cell declared.
type Declaration struct {
	Object types.Object
	// Node is an ImportSpec, a GenDecl or a FuncDecl. For a variable that a statement declares, it is [Cell.Script].
	Node ast.Node
	// Body is set for a function or method. Its Syntax is a copy of Node with the name _, as the last pass checks it.
	Body Body

	cell  *syntax.Cell
	uses  map[string]types.Object // by Key
	hides *types.PkgName          // what a variable's name meant before, if that was a package
}

func (c *checker) record(lists ...[]ast.Decl) {
	for _, decl := range slices.Concat(lists...) {
		uses := c.usesOf(decl)
		for _, name := range declaredNames([]ast.Decl{decl}) {
			d := &Declaration{Object: c.Info.Defs[name], Node: decl, cell: c.Cell.Cell, uses: uses}
			if decl.(*ast.GenDecl).Tok == token.VAR {
				d.hides = c.hidden[name.Name]
				c.Variables = append(c.Variables, d)
			} else {
				c.Declarations = append(c.Declarations, d)
			}
		}
	}
}

func (c *checker) function(fn *types.Func, decl, blank *ast.FuncDecl) *Declaration {
	return &Declaration{Object: fn, Node: decl, Body: Body{Syntax: blank, Info: c.Info}, cell: c.Cell.Cell, uses: c.usesOf(blank)}
}

func (c *checker) usesOf(node ast.Node) map[string]types.Object {
	uses := map[string]types.Object{}
	ast.Inspect(node, func(n ast.Node) bool {
		if name, ok := n.(*ast.Ident); ok {
			obj := c.Info.Uses[name]
			if fn, ok := obj.(*types.Func); ok && fn.Signature().Recv() != nil && fn.Pkg() == c.Package {
				uses[Key(fn)] = nil // any method of that name may be the one meant
			} else if obj != nil && obj == c.visible[name.Name] {
				uses[name.Name] = obj
			}
		}
		return true
	})
	return uses
}

// Equivalent reports whether code that was checked against a means the same with b in its place.
func Equivalent(a, b types.Object) bool {
	switch a := a.(type) {
	case *types.Var:
		b, ok := b.(*types.Var)
		return ok && a.Pkg() == b.Pkg() && types.Identical(a.Type(), b.Type())
	case *types.Func:
		b, ok := b.(*types.Func)
		return ok && a.Pkg() == b.Pkg() && SameSignature(a, b)
	case *types.Const:
		b, ok := b.(*types.Const)
		return ok && types.Identical(a.Type(), b.Type()) && constant.Compare(a.Val(), token.EQL, b.Val())
	case *types.PkgName:
		b, ok := b.(*types.PkgName)
		return ok && a.Imported() == b.Imported()
	}
	return a == b
}

// Key returns what obj is known by among the things that functions use: its name, after a dot if it is a method.
func Key(obj types.Object) string {
	if fn, ok := obj.(*types.Func); ok && fn.Signature().Recv() != nil {
		return "." + fn.Name()
	}
	return obj.Name()
}

// Uses returns the keys of the session's names and methods that d uses.
func (d *Declaration) Uses() iter.Seq[string] { return maps.Keys(d.uses) }

// OutdatedBy reports whether obj may take the place of something that d uses, and differs from it.
func (d *Declaration) OutdatedBy(obj types.Object) bool {
	used, ok := d.uses[Key(obj)]
	return ok && !Equivalent(used, obj)
}

// Premature reports whether d uses a variable that its cell's statements declare but have not reached yet,
// so that the name means nothing in the session, or something of another type.
func (env Env) Premature(d *Declaration) bool {
	for name, obj := range d.uses {
		if v, ok := obj.(*types.Var); ok && v.Parent() != v.Pkg().Scope() {
			if now := env.Lookup(name); now == nil || !Equivalent(v, now.Object) {
				return true
			}
		}
	}
	return false
}

// Recheck checks an outdated function again, with the newest meaning of every name. If that fails it
// tries once more, keeping the earlier meanings that can outlast their names. So the methods of a
// type that was redefined still work on its existing values. The error is that of the second try.
func (env Env) Recheck(d *Declaration) (err *fault.Error) {
	for _, newest := range []bool{true, false} {
		c := env.newChecker(d.cell)
		for name, old := range d.uses {
			if now := env.Lookup(name); now != nil && (newest || !outlasts(old, now.Object)) {
				c.visible[name] = now.Object
			} else if _, unset := old.(*types.Var); !unset && !strings.HasPrefix(name, ".") {
				c.visible[name] = old
			}
		}
		body := blank(d.Node.(*ast.FuncDecl))
		c.guard(func() { c.pass(body) })
		if fn, ok := c.Info.Defs[body.Name].(*types.Func); ok && !SameSignature(d.Object.(*types.Func), fn) {
			c.errorf(body.Pos(), "its signature has an earlier definition of a type")
		}
		if err = c.failure(); err == nil {
			d.Body, d.uses = Body{Syntax: body, Info: c.Info}, c.usesOf(body)
			return nil
		}
	}
	cause := " uses something that has since been declared differently: "
	if strings.HasPrefix(err.Message, "undefined: ") {
		cause = " uses a variable that its cell has not given a value: "
	}
	err.Message, err.More = d.Name()+cause+err.Message, nil
	return err
}

// outlasts reports whether old is still usable once its name means now. A type, a constant and a package
// are. A variable is not, since it has been forgotten, and nor is a function that another has replaced.
func outlasts(old, now types.Object) bool {
	_, wasVar := old.(*types.Var)
	_, wasFunc := old.(*types.Func)
	_, isFunc := now.(*types.Func)
	return !wasVar && (!wasFunc || !isFunc)
}

// Name returns the declared name, which for a method is T.M.
func (d *Declaration) Name() string {
	if owner := d.Owner(); owner != nil {
		return owner.Name() + "." + d.Object.Name()
	}
	return d.Object.Name()
}

// Owner returns the type that d is a method of, or nil.
func (d *Declaration) Owner() *types.TypeName {
	if fn, ok := d.Object.(*types.Func); ok && fn.Signature().Recv() != nil {
		return Receiver(fn).Origin().Obj()
	}
	return nil
}

// Source returns the declaration's text, with its doc comment. Names of a group
// of constants that are not in live are blank.
func (d *Declaration) Source(live []string) string {
	node := d.Node
	switch node := node.(type) {
	case *ast.ImportSpec:
		return "import " + d.cell.Text(node.Pos(), node.End())
	case *ast.FuncDecl:
		return d.comment(node.Doc) + d.cell.Text(node.Pos(), node.End())
	}
	decl := node.(*ast.GenDecl)
	if decl.Tok == token.TYPE {
		return d.comment(decl.Doc) + "type " + d.cell.Text(decl.Specs[0].Pos(), decl.End())
	}
	text, from := d.comment(decl.Doc), decl.Pos()
	for _, name := range declaredNames([]ast.Decl{decl}) {
		if !slices.Contains(live, name.Name) {
			text, from = text+d.cell.Text(from, name.Pos())+"_", name.End()
		}
	}
	return text + d.cell.Text(from, decl.End())
}

func (d *Declaration) comment(doc *ast.CommentGroup) string {
	if doc == nil {
		return ""
	}
	return d.cell.Text(doc.Pos(), doc.End()) + "\n"
}

// Doc returns the comment on the name at pos, if that is within d.
func (d *Declaration) Doc(pos token.Pos) string {
	var doc *ast.CommentGroup
	ast.Inspect(d.Node, func(n ast.Node) bool {
		if n == nil || pos < n.Pos() || pos >= n.End() {
			return false
		}
		switch n := n.(type) {
		case *ast.FuncDecl:
			doc = n.Doc
		case *ast.GenDecl:
			doc = n.Doc
		case *ast.ValueSpec:
			doc = cmp.Or(n.Doc, n.Comment, doc)
		case *ast.TypeSpec:
			doc = cmp.Or(n.Doc, doc, n.Comment)
		case *ast.Field:
			doc = cmp.Or(n.Doc, n.Comment)
		case *ast.BlockStmt:
			doc = nil
		}
		return true
	})
	return doc.Text()
}

// specTokens returns the tokens of a declaration's specs, without comments and layout.
func specTokens(cell *syntax.Cell, decl *ast.GenDecl) (tokens []string) {
	for _, spec := range decl.Specs {
		text := []byte(cell.Text(spec.Pos(), spec.End()))
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile("", -1, len(text)), text, nil, 0)
		for _, tok, literal := s.Scan(); tok != token.EOF; _, tok, literal = s.Scan() {
			if n := len(tokens) - 1; tok == token.RBRACE && tokens[n] == ";" {
				tokens = tokens[:n]
			}
			if !tok.IsLiteral() {
				literal = tok.String()
			}
			tokens = append(tokens, literal)
		}
	}
	return tokens
}
