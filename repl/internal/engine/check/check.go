// Package check type-checks a cell against what earlier cells declared.
//
// All cells are one package, so that they share unexported names. Its scope is
// refilled for each check with just the names that the cell mentions, which is
// why checking does not slow down as a session grows.
//
// A cell's functions may use the variables of its statements, and its statements
// may call its functions. So it is checked in three passes: declarations without
// their bodies, then statements, then the bodies.
package check

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/types/typeutil"

	"kiln/repl/internal/engine/fault"
	"kiln/repl/internal/engine/syntax"
)

// An Env is what a cell is checked against. One check at a time may use its Package.
type Env struct {
	Files   *syntax.Files
	Package *types.Package
	Context *types.Context
	// Lookup returns what earlier cells made of a name, or nil.
	Lookup func(name string) *Declaration
	// Implicit returns the package that a name stands for with no import, or nil.
	Implicit func(name string) *types.Package
	Import   func(path string) (*types.Package, error)
	// MayOverlook returns the path of an encoder that has met t and would never call a new method of that name, or "".
	MayOverlook func(t *types.TypeName, method string) string
	// Partial goes on after a failed import.
	Partial bool
}

// A Cell is a checked cell.
type Cell struct {
	*syntax.Cell
	Info *types.Info

	Imported     []*types.Package
	Declarations []*Declaration // all but the variables, in order
	Variables    []*Declaration
	// Order has the variables that are not declared by statements, in the order
	// in which they get their values. Rhs is nil for a zero value.
	Order []*types.Initializer
	// Script has the statements, and Shown is the last if it has values. Both may be nil.
	Script *ast.FuncDecl
	Shown  *ast.ExprStmt

	visible map[string]types.Object // the names in the package's scope
	undo    []func()
}

// NewInfo returns an Info that records all that lowering needs.
func NewInfo() *types.Info {
	return &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Instances: map[*ast.Ident]types.Instance{},
		Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{}, Implicits: map[ast.Node]types.Object{},
		Selections: map[*ast.SelectorExpr]*types.Selection{}, Scopes: map[ast.Node]*types.Scope{}, FileVersions: map[*ast.File]string{},
	}
}

type checker struct {
	Env
	*Cell
	errs   []types.Error
	hidden map[string]*types.PkgName // the packages that the cell's variables hide
}

func (env Env) newChecker(cell *syntax.Cell) *checker {
	return &checker{Env: env, Cell: &Cell{Cell: cell, Info: NewInfo(), visible: map[string]types.Object{}}}
}

// Check checks a cell. It gives earlier types the cell's methods, so unless the
// cell is to be run, call [Cell.Undo]. On an error the cell has what could be made of it.
func (env Env) Check(cell *syntax.Cell) (*Cell, *fault.Error) {
	c := env.newChecker(cell)
	c.guard(c.check)
	return c.Cell, c.failure()
}

// Undo takes the cell's methods away from earlier types.
func (c *Cell) Undo() {
	for _, undo := range slices.Backward(c.undo) {
		undo()
	}
	c.undo = nil
}

// ShowsError reports whether the type of the cell's last expression is error.
func (c *Cell) ShowsError() bool {
	return c.Shown != nil && types.Identical(c.Info.TypeOf(c.Shown.X), types.Universe.Lookup("error").Type())
}

// Visible returns what the names that the cell declares or mentions mean at pos.
func (c *Cell) Visible(pos token.Pos) map[string]types.Object {
	visible := maps.Clone(c.visible)
	var around []*types.Scope
	for _, scope := range c.Info.Scopes {
		if scope.Contains(pos) {
			around = append(around, scope)
		}
	}
	slices.SortFunc(around, func(a, b *types.Scope) int { return int(a.Pos() - b.Pos()) })
	for _, scope := range around {
		for _, name := range scope.Names() {
			if found, obj := scope.LookupParent(name, pos); found == scope {
				visible[name] = obj
			}
		}
	}
	return visible
}

// guard reports a panic of go/types, which broken cells can cause, as an error.
func (c *checker) guard(check func()) {
	defer func() {
		if r := recover(); r != nil {
			c.errorf(c.Pos(0), "the type checker failed on this cell: %v", r)
		}
	}()
	check()
}

func (c *checker) check() {
	c.resolve(c.Whole())
	for _, spec := range c.Imports {
		c.importSpec(spec)
	}
	if len(c.errs) > 0 && !c.Partial {
		return
	}
	c.uncoverPackages()
	p := c.sort()

	headers := slices.Clone(p.constant)
	stubs := make([]*ast.FuncDecl, len(p.funcs))
	for i, fn := range p.funcs {
		stubs[i] = stub(fn, extendsEarlierType(fn, p.constant))
		headers = append(headers, stubs[i])
	}
	shieldEarlierTypes(p.constant)
	c.pass(headers...)
	objects := make([]*types.Func, len(p.funcs))
	for i, fn := range p.funcs {
		objects[i] = c.attach(fn, stubs[i])
	}

	c.pass(p.variables...)
	c.statements(p.stmts)

	bodies := make([]ast.Decl, len(p.funcs))
	for i, fn := range p.funcs {
		bodies[i] = blank(fn)
	}
	c.pass(bodies...)

	if len(c.errs) == 0 {
		c.record(p.constant, p.variables)
		for i, fn := range p.funcs {
			c.Declarations = append(c.Declarations, c.function(objects[i], fn, bodies[i].(*ast.FuncDecl)))
		}
		c.order(slices.Concat(p.constant, p.variables))
	}
}

// resolve makes visible what earlier cells and implicit imports mean by the names under node.
func (c *checker) resolve(node ast.Node) {
	ast.Inspect(node, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.Ident:
			if d := c.Lookup(n.Name); d != nil {
				c.visible[n.Name] = d.Object
			}
		case *ast.SelectorExpr:
			if name, ok := n.X.(*ast.Ident); ok && c.visible[name.Name] == nil && c.Lookup(name.Name) == nil {
				if pkg := c.Implicit(name.Name); pkg != nil {
					c.visible[name.Name] = types.NewPkgName(token.NoPos, c.Package, name.Name, pkg)
				}
			}
		}
		return true
	})
}

func (c *checker) importSpec(spec *ast.ImportSpec) {
	path, _ := strconv.Unquote(spec.Path.Value)
	pkg, err := c.Import(path)
	if err != nil {
		c.errorf(spec.Path.Pos(), "cannot import %s: %v", path, err)
		return
	}
	c.Imported = append(c.Imported, pkg)
	objects := []types.Object{types.NewPkgName(spec.Pos(), c.Package, pkg.Name(), pkg)}
	if spec.Name != nil {
		objects[0] = types.NewPkgName(spec.Pos(), c.Package, spec.Name.Name, pkg)
	}
	switch objects[0].Name() {
	case "_":
		return
	case ".":
		objects = nil
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				objects = append(objects, pkg.Scope().Lookup(name))
			}
		}
	}
	for _, obj := range objects {
		c.visible[obj.Name()] = obj
		c.Declarations = append(c.Declarations, &Declaration{Object: obj, Node: spec, cell: c.Cell.Cell})
	}
}

// pass checks declarations, which take the place of any visible ones of the same names.
func (c *checker) pass(decls ...ast.Decl) {
	if len(decls) == 0 {
		return
	}
	for _, name := range declaredNames(decls) {
		delete(c.visible, name.Name)
	}
	scope := c.Package.Scope()
	defer func() { *scope = *types.NewScope(types.Universe, token.NoPos, token.NoPos, "package main") }()
	for obj := range maps.Values(c.visible) {
		scope.Insert(obj)
	}
	config := types.Config{Context: c.Context, Error: c.report, GoVersion: "go1.26"} // even if a later Go built kiln
	_ = types.NewChecker(&config, c.Files.Set, c.Package, c.Info).Files([]*ast.File{c.File(decls...)})
	for _, name := range scope.Names() {
		c.visible[name] = scope.Lookup(name)
	}
}

// statements checks the cell's statements and makes their variables visible.
func (c *checker) statements(stmts []ast.Stmt) {
	if len(stmts) == 0 {
		return
	}
	c.Script = c.Func(stmts)
	c.Shown, _ = stmts[len(stmts)-1].(*ast.ExprStmt)
	c.pass(c.Script)
	if c.Shown != nil && !c.worthShowing(c.Shown.X) {
		c.Shown = nil
	}
	scope := c.Info.Scopes[c.Script.Type]
	for _, name := range scope.Names() {
		v := scope.Lookup(name)
		if other := c.visible[name]; other != nil && other.Pos() >= c.Pos(0) && other.Pos() < c.Script.End() && !isImport(other) {
			c.errorf(max(v.Pos(), other.Pos()), "%s redeclared in this cell", name)
		}
		c.visible[name] = v
		c.Variables = append(c.Variables, &Declaration{Object: v, Node: c.Script, cell: c.Cell.Cell, hides: c.hidden[name]})
	}
}

func isImport(obj types.Object) bool {
	_, ok := obj.(*types.PkgName)
	return ok
}

// worthShowing reports whether e has values, other than the count of bytes that fmt printed.
func (c *checker) worthShowing(e ast.Expr) bool {
	if call, ok := e.(*ast.CallExpr); ok {
		if fn := typeutil.StaticCallee(c.Info, call); fn != nil {
			if name := fn.FullName(); strings.HasPrefix(name, "fmt.Print") || strings.HasPrefix(name, "fmt.Fprint") {
				return false
			}
		}
	}
	tv := c.Info.Types[e]
	if tv.Value != nil && !representable(tv) {
		c.errorf(e.Pos(), "the constant %s overflows %s", tv.Value, types.Default(tv.Type))
	}
	return tv.IsValue()
}

// representable reports whether a constant fits its default type.
func representable(tv types.TypeAndValue) bool {
	switch tv.Type {
	case types.Typ[types.UntypedInt]:
		_, exact := constant.Int64Val(tv.Value)
		return exact
	case types.Typ[types.UntypedRune]:
		r, exact := constant.Int64Val(tv.Value)
		return exact && r == int64(rune(r))
	case types.Typ[types.UntypedFloat], types.Typ[types.UntypedComplex]:
		re, _ := constant.Float64Val(constant.Real(tv.Value))
		im, _ := constant.Float64Val(constant.Imag(tv.Value))
		return !math.IsInf(re, 0) && !math.IsInf(im, 0)
	}
	return true
}

// shieldEarlierTypes puts the B of "type A B" in parentheses unless decls declare
// it. Looking for cycles, go/types would otherwise expect to have B's declaration.
func shieldEarlierTypes(decls []ast.Decl) {
	for _, decl := range decls {
		for _, spec := range decl.(*ast.GenDecl).Specs {
			spec, ok := spec.(*ast.TypeSpec)
			if !ok {
				continue
			}
			name, ok := spec.Type.(*ast.Ident)
			if ok && !slices.ContainsFunc(declaredNames(decls), func(own *ast.Ident) bool { return own.Name == name.Name }) {
				spec.Type = &ast.ParenExpr{Lparen: name.Pos(), X: name, Rparen: name.End() - 1}
			}
		}
	}
}

// blank returns a copy of fn that declares nothing.
func blank(fn *ast.FuncDecl) *ast.FuncDecl {
	copied := *fn
	copied.Name = &ast.Ident{NamePos: fn.Name.Pos(), Name: "_"}
	return &copied
}

// stub returns a copy of fn that declares only its signature. Its body is an endless loop, which needs no return.
func stub(fn *ast.FuncDecl, unnamed bool) *ast.FuncDecl {
	copied := blank(fn)
	if !unnamed {
		copied.Name = fn.Name
	}
	end := fn.End() - 1
	forever := &ast.ForStmt{For: end, Body: &ast.BlockStmt{Lbrace: end, Rbrace: end}}
	copied.Body = &ast.BlockStmt{Lbrace: end, List: []ast.Stmt{forever}, Rbrace: end}
	return copied
}

func (c *checker) errorf(pos token.Pos, format string, args ...any) {
	c.errs = append(c.errs, types.Error{Pos: pos, Msg: fmt.Sprintf(format, args...)})
}
