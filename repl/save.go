package repl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/snapshot"
)

const defaultSnapshot = "session.kiln"

// A transfer is one %save or %restore. Both rehearse in a scratch engine: a
// save to learn what will not come back, and a restore to leave the session
// alone if the file is bad.
type transfer struct {
	run
	path string
	lost []string // each a name and the reason
}

func (r run) transfer(part cell.Part) *transfer {
	return &transfer{run: r, path: cmp.Or(path(part.Text()), defaultSnapshot)}
}

func (r run) save(part cell.Part) ([]any, error) {
	t := r.transfer(part)
	if info, err := os.Stat(t.path); err == nil && info.Size() > 0 && !snapshot.Is(t.path) {
		return nil, fmt.Errorf("%s exists and is not a saved session: choose another name", t.path)
	}
	declarations, err := t.program()
	if err == nil {
		declarations, err = t.declare(r.newEngine(), declarations)
	}
	if err != nil {
		return nil, err
	}
	variables := variablesOf(r.engine.Load(), declarations)
	err = r.try(func() error {
		t.noteHistories(variables)
		return writeSnapshot(t.path, declarations, variables)
	})
	if err != nil {
		return nil, err
	}
	t.summarise("Saved %s and %s to %s\n", declarations, variables)
	return nil, nil
}

func (t *transfer) noteHistories(variables []snapshot.Variable) {
	var names []string
	for _, v := range variables {
		if snapshot.HasHistory(v) {
			names = append(names, v.Name)
		}
	}
	if len(names) > 0 {
		t.lost = append(t.lost, "the history that Backward needs, though the values are kept, of "+strings.Join(names, ", "))
	}
}

func writeSnapshot(path string, declarations []snapshot.Declaration, variables []snapshot.Variable) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithExistingPermissions())
	if err == nil {
		defer file.Cleanup() //nolint:errcheck // nothing more can be done about it
		err = snapshot.Write(file, declarations, variables)
	}
	if err == nil {
		err = file.CloseAtomicallyReplace()
	}
	if err != nil {
		return fmt.Errorf("%s was not written: %w", path, err)
	}
	return nil
}

func (r run) restore(part cell.Part) ([]any, error) {
	t := r.transfer(part)
	var saved *snapshot.Snapshot
	if err := r.try(func() (err error) { saved, err = snapshot.Read(t.path); return err }); err != nil {
		return nil, err
	}
	declarations, _, err := t.fill(r.newEngine(), saved, saved.Declarations())
	if err != nil {
		return nil, err
	}
	t.ctx = context.WithoutCancel(r.ctx) // from here an interrupt would leave variables half set
	declarations, variables, err := t.fill(r.engine.Load(), saved, declarations)
	if err != nil {
		return nil, err
	}
	if err := r.call(t.ctx, saved.SetModes); err != nil {
		return nil, err
	}
	for _, d := range declarations {
		r.outcome.Declared = append(r.outcome.Declared, d.Names...)
	}
	t.summarise("Restored %s and %s from %s\n", declarations, variables)
	return nil, nil
}

// fill declares in e what was saved, and sets the variables.
func (t *transfer) fill(e *engine.Engine, saved *snapshot.Snapshot, declarations []snapshot.Declaration) (
	[]snapshot.Declaration, []snapshot.Variable, error,
) {
	declarations, err := t.declare(e, declarations)
	if err != nil {
		return nil, nil, err
	}
	known, err := t.typesOf(e)
	if err != nil {
		return nil, nil, err
	}
	variables := variablesOf(e, declarations)
	err = t.try(func() error {
		if err := saved.Fill(variables, known); err != nil {
			return fmt.Errorf("%s cannot be restored: %w", t.path, err)
		}
		return nil
	})
	return declarations, variables, err
}

// try is call, for a function that may fail.
func (r run) try(f func() error) (err error) {
	if stopped := r.call(r.ctx, func() { err = f() }); stopped != nil {
		return stopped
	}
	return err
}

func (t *transfer) summarise(format string, declarations []snapshot.Declaration, variables []snapshot.Variable) {
	definitions := 0
	for _, d := range declarations {
		if !strings.HasPrefix(d.Source, "import") {
			definitions += len(d.Names)
		}
	}
	t.printf(format, counted(definitions-len(variables), "definition"), counted(len(variables), "variable"), t.path)
	if len(t.lost) > 0 {
		fmt.Fprintf(t.console.Stderr(), "Not kept:\n  %s\n", strings.Join(t.lost, "\n  "))
	}
}

// program returns the session's declarations, with one for each variable whose value can be saved.
func (t *transfer) program() (declarations []snapshot.Declaration, _ error) {
	scope := t.engine.Load().Scope()
	for _, d := range scope.Declarations() {
		if !slices.Contains(d.Names, "main") && !slices.Contains(d.Names, "init") { // declaring them would run them
			declarations = append(declarations, snapshot.Declaration(d))
		}
	}
	known, err := t.typesOf(t.engine.Load())
	if err != nil {
		return nil, err
	}
	names := packageNames{library: t.library, objects: scope.Objects(), imports: map[string]string{}}
	err = t.call(t.ctx, func() {
		for _, v := range scope.Variables() {
			if err := known.Check(snapshot.Variable{Name: v.Name, Value: v.Value}); err != nil {
				t.lost = append(t.lost, v.Name+": "+err.Error())
				continue
			}
			source := "var " + v.Name + " " + types.TypeString(v.Type, names.qualify)
			declarations = append(declarations, snapshot.Declaration{Names: []string{v.Name}, Source: source})
		}
	})
	return append(names.declarations(), declarations...), err
}

// declare runs declarations in e, and returns them less those that do not
// compile, such as a function that uses a variable which was not kept.
func (t *transfer) declare(e *engine.Engine, declarations []snapshot.Declaration) ([]snapshot.Declaration, error) {
	declarations = slices.Clone(declarations)
	for {
		var source strings.Builder
		var owners []int // of each line
		for i, d := range declarations {
			source.WriteString(d.Source + "\n")
			owners = append(owners, slices.Repeat([]int{i}, 1+strings.Count(d.Source, "\n"))...)
		}
		_, err := e.Run(t.ctx, t.path, source.String())
		failure, ok := errors.AsType[*engine.Error](err)
		if !ok || failure.Kind != engine.Compile && failure.Kind != engine.Unsupported || failure.Line < 1 || failure.Line > len(owners) {
			return declarations, err
		}
		i := owners[failure.Line-1]
		t.lost = append(t.lost, strings.Join(declarations[i].Names, ", ")+": "+failure.Message)
		declarations = slices.Delete(declarations, i, i+1)
	}
}

// variablesOf returns the variables of e that are among the declarations.
func variablesOf(e *engine.Engine, declarations []snapshot.Declaration) (variables []snapshot.Variable) {
	declared := map[string]bool{}
	for _, d := range declarations {
		for _, name := range d.Names {
			declared[name] = true
		}
	}
	for _, v := range e.Scope().Variables() {
		if declared[v.Name] {
			variables = append(variables, snapshot.Variable{Name: v.Name, Value: v.Value})
		}
	}
	return variables
}

// typesOf returns the types that values in e can have.
func (t *transfer) typesOf(e *engine.Engine) (*snapshot.Types, error) {
	var pointers strings.Builder
	for _, o := range e.Scope().Objects() {
		if named, ok := o.Type().(*types.Named); ok && named.Obj() == o && named.TypeParams() == nil && !types.IsInterface(named) {
			fmt.Fprintf(&pointers, "(*%s)(nil), ", o.Name())
		}
	}
	values, err := e.Run(t.ctx, t.path, "[]interface{}{"+pointers.String()+"}")
	if err != nil {
		return nil, err
	}
	var declared []reflect.Type
	for _, pointer := range values[0].([]any) {
		declared = append(declared, reflect.TypeOf(pointer))
	}
	return snapshot.NewTypes(declared, t.library.Symbols), nil
}

// packageNames finds names for the packages in the types of variables. A cell
// may never have imported one, or may have a variable with its name.
type packageNames struct {
	library library
	objects []types.Object
	imports map[string]string // name to path, of those still to be imported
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
