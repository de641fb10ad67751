package engine

import (
	"fmt"
	"go/ast"
	"go/types"

	"kiln/repl/internal/engine/check"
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

// commit makes the declarations of a cell that has been checked. A variable takes its name only once
// it has its value, so a cell that fails leaves the earlier one in place.
func (e *Engine) commit(cell *check.Cell) {
	var added []*function
	var extended []*types.TypeName
	for _, d := range cell.Declarations {
		if d.Object.Name() == "_" || d.Name() == "init" {
			continue
		}
		if d.Body.Syntax != nil {
			added = append(added, &function{Declaration: d})
		}
		e.bind(d)
		if d.Owner() != nil {
			extended = append(extended, d.Owner())
			e.warnIfOverlooked(d)
		}
	}
	// The functions are added last, since the declarations of their own cell must not mark them as outdated.
	for _, f := range added {
		e.addFunction(f)
	}
	e.program.UpdateMethods(extended)
	for _, d := range cell.Variables {
		e.program.Allocate(d.Object.(*types.Var))
	}
}

func (e *Engine) warnIfOverlooked(method *check.Declaration) {
	if path := e.program.MayOverlook(method.Owner(), method.Object.Name()); path != "" {
		fmt.Fprintf(e.program.Stderr, "warning: %s will not call %s if it has already met the type: declare the method in the type's own cell\n", path, method.Name())
	}
}

func (f *function) key() functionKey { return functionKey{f.Owner(), f.Object.Name()} }

func (e *Engine) addFunction(f *function) {
	key := f.key()
	if old, ok := e.functions[key]; ok {
		e.dropUses(old)
	} else if key.owner != nil {
		e.methods[key.owner] = append(e.methods[key.owner], key)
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
		e.users[name][f.key()] = true
	}
}

func (e *Engine) dropUses(f *function) {
	for name := range f.Uses() {
		delete(e.users[name], f.key())
	}
}

// outdate has f checked again when it is next called. Until then it is
// left out of e.users, so that functions which are never called again do not slow down later cells.
func (e *Engine) outdate(f *function) {
	f.outdated = true
	e.dropUses(f)
	e.define(f)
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
			e.outdate(f)
		}
	}
}

// outdateUnreached follows a cell's run. If the cell ended before it gave some variable its value, the
// functions that use that variable are checked again, against what its name still means.
func (e *Engine) outdateUnreached(cell *check.Cell) {
	e.program.Lock()
	defer e.program.Unlock()
	for _, d := range cell.Variables {
		if check.Equivalent(d.Object, objectOf(e.names[d.Name()])) {
			continue
		}
		for key := range e.users[d.Name()] {
			e.outdate(e.functions[key])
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
	e.program.Declare(f.Object.(*types.Func), func() (check.Body, *Error) {
		env := e.env(e.names)
		if f.outdated = f.outdated || env.Premature(f.Declaration); f.outdated {
			err := env.Recheck(f.Declaration)
			if e.functions[f.key()] == f {
				e.noteUses(f)
			}
			if err != nil {
				return check.Body{}, err
			}
			f.outdated = false
		}
		return f.Body, nil
	})
}
