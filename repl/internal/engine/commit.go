package engine

import (
	"fmt"
	"go/ast"
	"go/types"

	"kiln/repl/internal/engine/check"
	"kiln/repl/internal/engine/lower"
)

// A function is the newest function or method of its name.
type function struct {
	*check.Declaration
	outdated bool // something that it uses was declared differently since it was checked
}

type functionKey struct {
	owner *types.TypeName // nil unless it is a method
	name  string
}

// commit declares what a sound cell does. A variable takes its name only once
// it has its value, so a cell that fails leaves the earlier one in place.
func (e *Engine) commit(cell *check.Cell) {
	var added []*function
	methods := false
	for _, d := range cell.Declarations {
		if d.Object.Name() == "_" || d.Name() == "init" {
			continue
		}
		if d.Body.Syntax != nil {
			added = append(added, &function{Declaration: d})
		}
		e.bind(d)
		if d.Owner() != nil {
			methods = true
			e.warnIfOverlooked(d)
		}
	}
	for _, f := range added { // only now, since nothing in their own cell outdates them
		e.addFunction(f)
	}
	if methods {
		e.program.UpdateMethods()
	}
	for _, d := range cell.Variables {
		e.program.Allocate(d.Object.(*types.Var))
	}
}

func (e *Engine) warnIfOverlooked(method *check.Declaration) {
	if path := e.program.MayOverlook(method.Owner(), method.Object.Name()); path != "" {
		fmt.Fprintf(e.program.Stderr, "warning: %s will not call %s if it has already met the type: declare the method in the type's own cell\n", path, method.Name())
	}
}

func (e *Engine) addFunction(f *function) {
	key := functionKey{f.Owner(), f.Object.Name()}
	if old, ok := e.functions[key]; ok {
		for name := range old.Uses() {
			delete(e.users[name], key)
		}
	}
	e.functions[key] = f
	e.noteUses(f)
	e.define(f)
}

func (e *Engine) noteUses(f *function) {
	for name := range f.Uses() {
		if e.users[name] == nil {
			e.users[name] = map[functionKey]bool{}
		}
		e.users[name][functionKey{f.Owner(), f.Object.Name()}] = true
	}
}

// binder returns the function that a running cell tells when some of its variables have their values.
func (e *Engine) binder(variables []*check.Declaration) func([]*types.Var) {
	byObject := map[types.Object]*check.Declaration{}
	for _, d := range variables {
		byObject[d.Object] = d
	}
	return func(assigned []*types.Var) {
		e.program.Lock()
		defer e.program.Unlock()
		for _, v := range assigned {
			if d, ok := byObject[v]; ok {
				e.bind(d)
			}
		}
	}
}

// bind makes d the meaning of its name, for earlier functions too.
func (e *Engine) bind(d *check.Declaration) {
	e.snapshot = nil
	if d.Owner() == nil {
		old := e.names[d.Name()]
		e.names[d.Name()] = d
		if _, imported := d.Node.(*ast.ImportSpec); !imported {
			e.declared = append(e.declared, d.Name())
		}
		if old != nil && check.Equivalent(old.Object, d.Object) {
			return
		}
		if v, ok := objectOf(old).(*types.Var); ok {
			e.program.Forget(v)
		}
	}
	for key := range e.users[check.Key(d.Object)] {
		if f := e.functions[key]; f.outdated || f.OutdatedBy(d.Object) {
			f.outdated = true
			e.define(f)
		}
	}
}

// abandon has the functions that use a variable which the cell never reached checked again without it.
func (e *Engine) abandon(cell *check.Cell) {
	e.program.Lock()
	defer e.program.Unlock()
	for _, d := range cell.Variables {
		if check.Equivalent(d.Object, objectOf(e.names[d.Name()])) {
			continue
		}
		for key := range e.users[d.Name()] {
			e.functions[key].outdated = true
			e.define(e.functions[key])
		}
	}
}

func objectOf(d *check.Declaration) types.Object {
	if d == nil {
		return nil
	}
	return d.Object
}

// define has f lowered anew when it is next called.
func (e *Engine) define(f *function) {
	e.program.Declare(f.Object.(*types.Func), func() (lower.Body, *Error) {
		env := e.env(e.names)
		if f.outdated = f.outdated || env.Premature(f.Declaration); f.outdated {
			if err := env.Recheck(f.Declaration); err != nil {
				return lower.Body{}, err
			}
			f.outdated = false
			e.noteUses(f)
		}
		return f.Body, nil
	})
}
