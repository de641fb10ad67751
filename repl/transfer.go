package repl

import (
	"cmp"
	"errors"
	"fmt"
	"go/types"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/snapshot"
)

const defaultSnapshot = "session.kiln"

// A transfer is one %save or %restore. Both first try the declarations in a scratch engine.
// A save does so to warn of what would not come back. A restore does so to drop what fails before
// it has replaced any of the session's variables.
type transfer struct {
	run
	snapshot.Program
	path string
}

func (r run) transfer(part cell.Part) *transfer {
	return &transfer{run: r, path: cmp.Or(path(part.Text()), defaultSnapshot)}
}

// try is call, for a function that may fail.
func (r run) try(f func() error) (err error) {
	if stopped := r.call(r.ctx, func() { err = f() }); stopped != nil {
		return stopped
	}
	return err
}

func (t *transfer) lose(name, reason string) { t.Lost = append(t.Lost, name+": "+reason) }

func (t *transfer) drop(declaration int, reason string) {
	t.lose(strings.Join(t.Declarations[declaration].Names, ", "), reason)
	t.Declarations = slices.Delete(t.Declarations, declaration, declaration+1)
}

func (t *transfer) summarise(format string, variables []snapshot.Variable) {
	definitions := 0
	for _, d := range t.Declarations {
		if !d.IsImport() && !d.IsVariable() {
			definitions += len(d.Names)
		}
	}
	t.printf(format, counted(definitions, "definition"), counted(len(variables), "variable"), t.path)
	if len(t.Lost) > 0 {
		fmt.Fprintf(t.console.Stderr(), "Not kept:\n  %s\n", strings.Join(t.Lost, "\n  "))
	}
}

var mainFunction = regexp.MustCompile(`\bfunc\s+main\s*\(`)

// declare runs the declarations in e. It drops those that do not compile, such
// as a function written for an earlier version of a type.
func (t *transfer) declare(e *engine.Engine) error {
	for {
		var source strings.Builder
		var owners []int // the index of the declaration that each line belongs to
		for i, d := range t.Declarations {
			source.WriteString(d.Source + "\n")
			owners = append(owners, slices.Repeat([]int{i}, 1+strings.Count(d.Source, "\n"))...)
		}
		if slices.ContainsFunc(t.Declarations, func(d snapshot.Declaration) bool { return declares("main")(d) && mainFunction.MatchString(d.Source) }) {
			source.WriteString("_ = main\n") // A cell that mentions main does not run it.
		}
		_, err := e.Run(t.ctx, t.path, source.String())
		failure, ok := errors.AsType[*engine.Error](err)
		if !ok || failure.Kind != engine.Compile && failure.Kind != engine.Unsupported || failure.Line < 1 || failure.Line > len(owners) {
			return err
		}
		t.drop(owners[failure.Line-1], failure.Message)
	}
}

// variables returns those of e whose values are transferred.
func (t *transfer) variables(e *engine.Engine) (variables []snapshot.Variable) {
	declared := map[string]bool{}
	for _, d := range t.Declarations {
		for _, name := range d.Names {
			declared[name] = !slices.Contains(t.Empty, name)
		}
	}
	for _, v := range e.Scope().Variables() {
		if declared[v.Name] {
			variables = append(variables, snapshot.Variable{Name: v.Name, Value: v.Value})
		}
	}
	return variables
}

// namesOf returns the types and functions that values in e can refer to.
func (t *transfer) namesOf(e *engine.Engine) (*snapshot.Names, error) {
	var members strings.Builder
	for _, o := range e.Scope().Objects() {
		if named, ok := o.Type().(*types.Named); ok && named.Obj() == o && named.TypeParams() == nil && !types.IsInterface(named) {
			fmt.Fprintf(&members, "%q: (*%[1]s)(nil), ", o.Name())
		} else if f, ok := o.(*types.Func); ok && f.Signature().TypeParams() == nil {
			fmt.Fprintf(&members, "%q: %[1]s, ", o.Name())
		}
	}
	values, err := e.Run(t.ctx, t.path, "map[interface{}]interface{}{"+members.String()+"}")
	if err != nil {
		return nil, err
	}
	declared := map[string]reflect.Value{}
	for name, member := range values[0].(map[any]any) {
		declared[name.(string)] = reflect.ValueOf(member)
	}
	return snapshot.NewNames(declared, t.library.Symbols), nil
}

// packageNames finds names for the packages in the types of variables. A cell
// may never have imported one, or may have a variable with its name.
type packageNames struct {
	library library
	objects []types.Object
	imports map[string]string // name to path, of those still to be imported
}

func (s *Session) packageNames(scope *engine.Scope) packageNames {
	return packageNames{s.library, scope.Objects(), map[string]string{}}
}

var notInName = regexp.MustCompile(`\W`)

func (n packageNames) qualify(p *types.Package) string {
	if p.Name() == "main" {
		return ""
	}
	path, _ := n.library.Implicit(p.Name())
	for _, o := range n.objects {
		if name, ok := o.(*types.PkgName); ok && name.Imported().Path() == p.Path() {
			return name.Name()
		} else if o.Name() == p.Name() {
			path = ""
		}
	}
	if path == p.Path() {
		return p.Name()
	}
	alias := "_" + notInName.ReplaceAllString(p.Path(), "_")
	n.imports[alias] = p.Path()
	return alias
}

func (n packageNames) declarations() (imports []snapshot.Declaration) {
	for _, alias := range slices.Sorted(maps.Keys(n.imports)) {
		imports = append(imports, snapshot.Declaration{Names: []string{alias}, Source: fmt.Sprintf("import %s %q", alias, n.imports[alias])})
	}
	return imports
}
