package repl

import (
	"context"
	"fmt"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/dist"
	"kiln/ops/optim"
	"kiln/ops/train"
	"kiln/repl/internal/assist"
	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/snapshot"
)

func (r run) save(part cell.Part) ([]any, error) {
	if err := r.call(r.ctx, optim.GatherAll); err != nil || dist.Rank() != 0 {
		return nil, err
	}
	t := r.transfer(part)
	if info, err := os.Stat(t.path); err == nil && info.Size() > 0 && !snapshot.Is(t.path) {
		return nil, fmt.Errorf("%s exists and is not a saved session: choose another name", t.path)
	}
	e := r.engine.Load()
	known, err := t.namesOf(e)
	if err != nil {
		return nil, err
	}
	if err := r.call(r.ctx, func() { t.choose(e.Scope(), known) }); err != nil {
		return nil, err
	}
	rehearsal := r.newEngine()
	if err := t.declare(rehearsal); err != nil {
		return nil, err
	}
	t.noteChanges(e.Scope(), rehearsal.Scope())
	variables := t.variables(e)
	err = r.try(func() error {
		t.noteParts(variables, known)
		parameters := parametersOf(variables, known)
		err := t.write(parameters, func(w io.Writer) error { return snapshot.Write(w, t.Program, variables, known) })
		if err == nil {
			t.remember(parameters)
		}
		return err
	})
	if err == nil {
		t.summarise("Saved %s and %s to %s\n", variables)
	}
	return nil, err
}

// choose lists the session's declarations, and one for each variable whose
// value can be saved. Another variable is declared, empty, only if code uses it.
func (t *transfer) choose(scope *engine.Scope, known *snapshot.Names) {
	used := map[string]bool{}
	for _, d := range scope.Declarations() {
		t.Declarations = append(t.Declarations, snapshot.Declaration(d))
		for name := range cell.Identifiers(d.Source) {
			used[name] = true
		}
	}
	packages := t.packageNames(scope)
	for _, v := range scope.Variables() {
		err := known.Check(snapshot.Variable{Name: v.Name, Value: v.Value})
		switch {
		case err != nil && !used[v.Name]:
			t.lose(v.Name, err.Error())
			continue
		case err != nil:
			t.lose(v.Name, err.Error()+"; functions use it, so it comes back empty: set it again")
			t.Empty = append(t.Empty, v.Name)
		}
		source := "var " + v.Name + " " + types.TypeString(v.Type, packages.qualify)
		t.Declarations = append(t.Declarations, snapshot.Declaration{Names: []string{v.Name}, Source: source})
	}
	t.Declarations = append(packages.declarations(), t.Declarations...)
}

// noteChanges names the constants and types whose text has come to mean something else, as
// `const steps = 6400 / batch` does once batch is declared again.
func (t *transfer) noteChanges(now, restored *engine.Scope) {
	meanings := map[string]string{}
	for _, o := range now.Objects() {
		meanings[o.Name()] = meaning(o)
	}
	for _, o := range restored.Objects() {
		if was, will := meanings[o.Name()], meaning(o); was != will {
			t.lose(o.Name(), fmt.Sprintf("it was %s and comes back as %s, since a name in its definition was declared again", was, will))
		}
	}
}

// meaning returns a constant's value or a type's structure, and "" for anything else.
func meaning(o types.Object) string {
	switch o := o.(type) {
	case *types.Const:
		return o.Val().ExactString()
	case *types.TypeName:
		return types.TypeString(o.Type().Underlying(), assist.Qualify)
	}
	return ""
}

// noteParts names what is lost of variables that are kept.
func (t *transfer) noteParts(variables []snapshot.Variable, known *snapshot.Names) {
	var computed, hooked []string
	seen := map[*ops.Tensor]bool{}
	for _, v := range variables {
		for _, advice := range known.Advice(v) {
			t.lose(v.Name, advice)
		}
		tensors := known.Tensors(v)
		if slices.ContainsFunc(tensors, func(x *ops.Tensor) bool { return x.RequiresGrad() && !x.IsParameter() }) {
			computed = append(computed, v.Name)
		}
		if slices.ContainsFunc(tensors, func(x *ops.Tensor) bool { return x.HasOnGrad() && !seen[x] }) {
			hooked = append(hooked, v.Name)
		}
		// Each tensor is reported once, so that a model is named and not its optimizer too.
		for _, x := range tensors {
			seen[x] = true
		}
	}
	if len(computed) > 0 {
		t.lose(strings.Join(computed, ", "), "the history that Backward needs; the values are kept")
	}
	if len(hooked) > 0 {
		t.lose(strings.Join(hooked, ", "), "only the hooks on gradients: call OnGrad again")
	}
}

func parametersOf(variables []snapshot.Variable, known *snapshot.Names) (parameters []*ops.Tensor) {
	for _, v := range variables {
		parameters = append(parameters, slices.DeleteFunc(known.Tensors(v), func(x *ops.Tensor) bool { return !x.IsParameter() })...)
	}
	return parameters
}

func (r run) restore(part cell.Part) ([]any, error) {
	t := r.transfer(part)
	var saved *snapshot.Snapshot
	if err := r.try(func() (err error) { saved, err = snapshot.Read(t.path); return err }); err != nil {
		return nil, err
	}
	t.Program = saved.Program()
	if err := t.rehearse(saved); err != nil {
		return nil, err
	}
	t.ctx = context.WithoutCancel(r.ctx) // from here an interrupt would leave variables half set
	train.StopAll()
	var names []string
	for _, d := range t.Declarations {
		names = append(names, d.Names...)
	}
	var err error
	r.declaring(slices.Values(names), func() (declared []string) {
		declared, err = t.fill(saved)
		return declared
	})
	return nil, err
}

// fill declares what the file does in the session, and gives the variables their values.
func (t *transfer) fill(saved *snapshot.Snapshot) (declared []string, err error) {
	e := t.engine.Load()
	if err := t.declare(e); err != nil {
		return nil, err
	}
	declared = e.Declared()
	known, err := t.namesOf(e)
	if err != nil {
		return declared, err
	}
	variables := t.variables(e)
	err = t.try(func() error {
		saved.SetModes()
		if err := saved.Fill(variables, known); err != nil {
			return err
		}
		t.remember(parametersOf(variables, known))
		return nil
	})
	if err == nil {
		t.summarise("Restored %s and %s from %s\n", variables)
	}
	return declared, err
}

// rehearse restores into scratch engines, and drops what fails, until all that is left comes back.
func (t *transfer) rehearse(saved *snapshot.Snapshot) error {
	e := t.newEngine()
	if err := t.declare(e); err != nil {
		return err
	}
	known, err := t.namesOf(e)
	if err != nil {
		return err
	}
	variables, before := t.variables(e), len(t.Declarations)
	var failure error
	err = t.call(t.ctx, func() {
		if failure = saved.Fill(variables, known); failure == nil {
			return
		}
		for _, v := range variables {
			if err := saved.Fill([]snapshot.Variable{v}, known); err != nil {
				t.drop(slices.IndexFunc(t.Declarations, declares(v.Name)), err.Error())
			}
		}
	})
	switch {
	case err != nil || failure == nil:
		return err
	case len(t.Declarations) == before:
		return fmt.Errorf("%s cannot be restored: %w", t.path, failure)
	}
	return t.rehearse(saved)
}

func declares(name string) func(snapshot.Declaration) bool {
	return func(d snapshot.Declaration) bool { return slices.Contains(d.Names, name) }
}
