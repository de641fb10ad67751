package notebook

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"

	"kiln/repl/internal/cell"
)

// SetParameters applies settings of the form "steps=500". Each replaces the value in the first top-level declaration
// of that name. Cells tagged "parameters" are searched first. It also replaces the value in any cell that papermill
// has added, which would otherwise override it.
//
// A value is a Go expression, except that one which replaces a string needs no quotes.
func (nb *Notebook) SetParameters(settings []string) error {
	for _, setting := range settings {
		name, value, ok := strings.Cut(setting, "=")
		if !ok || !token.IsIdentifier(name) {
			return fmt.Errorf("parameter %q: write it as name=value", setting)
		}
		if err := nb.set(name, value); err != nil {
			return fmt.Errorf("parameter %s: %w", name, err)
		}
	}
	return nil
}

const injectedTag = "injected-parameters"

func (nb *Notebook) set(name, value string) error {
	tagged := slices.DeleteFunc(slices.Clone(nb.Cells), func(c *Cell) bool { return !c.Tagged("parameters") })
	done := map[*Cell]bool{}
	for _, c := range slices.Concat(tagged, nb.Cells) {
		injected := c.Tagged(injectedTag)
		if !c.Runs() || done[c] || len(done) > 0 && !injected {
			continue
		}
		start, end, found := findValue(c.Source, name, injected)
		if !found {
			continue
		}
		literal, err := like(c.Source[start:end], value)
		if err != nil {
			return err
		}
		c.Source = c.Source[:start] + literal + c.Source[end:]
		c.settings, done[c] = append(c.settings, name+" = "+literal), true
	}
	if len(done) == 0 {
		return fmt.Errorf("no cell declares it with a value, as in `%s := 100`", name)
	}
	return nil
}

// like returns the Go source for value, of the same kind as the constant that it replaces.
func like(old, value string) (string, error) {
	oldKind, _ := evaluate(old)
	kind, number := evaluate(value)
	if oldKind == types.UntypedString && !isQuoted(value) {
		return strconv.Quote(value), nil
	}
	expression, err := parser.ParseExpr("(" + value + ")") // The brackets keep out a comment.
	if err != nil {
		return "", fmt.Errorf("%q is not a Go expression", value)
	}
	if oldKind == types.UntypedFloat && dropsRemainder(expression) {
		return "", fmt.Errorf("in Go, %s divides whole numbers and drops the remainder: write one of them with a point, as in 1.0/4", value)
	}
	switch {
	case oldKind == types.UntypedFloat && kind == types.UntypedInt:
		return number.ExactString() + ".0", nil
	case oldKind == types.UntypedInt && kind == types.UntypedFloat && constant.ToInt(number).Kind() == constant.Int:
		return constant.ToInt(number).ExactString(), nil
	}
	return value, nil
}

// dropsRemainder reports whether an expression has a division of integer constants that is not exact.
func dropsRemainder(expression ast.Expr) bool {
	for node := range ast.Preorder(expression) {
		if division, ok := node.(*ast.BinaryExpr); ok && division.Op == token.QUO {
			kind, remainder := evaluate(types.ExprString(&ast.BinaryExpr{X: division.X, Op: token.REM, Y: division.Y}))
			if kind == types.UntypedInt && constant.Sign(remainder) != 0 {
				return true
			}
		}
	}
	return false
}

func isQuoted(value string) bool {
	_, err := strconv.Unquote(value)
	return err == nil && value[0] != '\''
}

// evaluate returns the kind and value of a constant expression, or else types.Invalid.
func evaluate(source string) (types.BasicKind, constant.Value) {
	result, err := types.Eval(token.NewFileSet(), nil, token.NoPos, source)
	if basic, ok := result.Type.(*types.Basic); ok && err == nil && result.Value != nil {
		return basic.Kind(), result.Value
	}
	return types.Invalid, nil
}

// findValue finds the expression that a top-level :=, var or const gives to name, or with assignments set, also an =.
func findValue(source, name string, assignments bool) (start, end int, found bool) {
	const prefix = "package p; func _() {"
	for from, to := range cell.Statements(source) {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "", prefix+source[from:to]+"\n}", parser.SkipObjectResolution)
		if err != nil {
			continue // a function, say
		}
		for _, statement := range file.Decls[0].(*ast.FuncDecl).Body.List {
			if value := valueOf(statement, name, assignments); value != nil {
				shift := from - len(prefix)
				return shift + files.Position(value.Pos()).Offset, shift + files.Position(value.End()).Offset, true
			}
		}
	}
	return 0, 0, false
}

func valueOf(statement ast.Stmt, name string, assignments bool) ast.Expr {
	switch statement := statement.(type) {
	case *ast.AssignStmt:
		if statement.Tok == token.DEFINE || assignments && statement.Tok == token.ASSIGN {
			return paired(statement.Lhs, statement.Rhs, name)
		}
	case *ast.DeclStmt:
		for _, spec := range statement.Decl.(*ast.GenDecl).Specs {
			if spec, ok := spec.(*ast.ValueSpec); ok {
				if value := paired(spec.Names, spec.Values, name); value != nil {
					return value
				}
			}
		}
	}
	return nil
}

func paired[Name ast.Expr](names []Name, values []ast.Expr, name string) ast.Expr {
	for i, candidate := range names {
		if ident, ok := ast.Expr(candidate).(*ast.Ident); ok && ident.Name == name && len(names) == len(values) {
			return values[i]
		}
	}
	return nil
}
