// Package stale finds the variables that still hold a model, an optimizer, a data set or a type after its
// name has been declared again. Such a variable goes on working, but not on what its name now means.
package stale

import (
	"fmt"
	"go/types"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unsafe"
	"weak"

	"kiln/ops/train"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/prose"
)

// A Tracker remembers the earlier meanings of names, for as long as variables hold them. It keeps no value alive.
type Tracker struct{ earlier []*meaning }

// A meaning is what a name stood for before it was declared again.
type meaning struct {
	name  string
	parts []weak.Pointer[byte] // of a variable: the value itself and its parameters
	types []reflect.Type       // of a type: itself, or its instances if it is generic
}

func (m *meaning) String() string {
	if m.types != nil {
		return "type " + m.name
	}
	return m.name
}

// A Change is the running of code that may declare names again.
type Change struct {
	tracker  *Tracker
	meanings []*meaning
	types    map[string]types.Type
	runs     map[*train.Trainer]string // those in the background, and the variable that leads to each
}

// Begin notes what the names mean in scope, before code that may declare them runs. Like all of this
// package, it reads variables, so the caller has the turn.
func (t *Tracker) Begin(scope *engine.Scope, names map[string]bool) *Change {
	c := &Change{tracker: t, types: map[string]types.Type{}, runs: map[*train.Trainer]string{}}
	variables := scope.Variables()
	for i, v := range variables {
		if !names[v.Name] {
			continue
		}
		if m := t.meaningOf(v, variables[:i]); len(m.parts) > 0 {
			c.meanings = append(c.meanings, m)
		}
		for _, trainer := range trainersIn(v.Value) {
			if trainer.Running() {
				c.runs[trainer] = v.Name
			}
		}
	}
	for _, o := range scope.Objects() {
		if name, ok := o.(*types.TypeName); ok && names[o.Name()] && !name.IsAlias() {
			c.types[o.Name()] = o.Type()
		}
	}
	for name, found := range typesInUse(variables, c.types) {
		c.meanings = append(c.meanings, &meaning{name: name, types: found})
	}
	slices.SortStableFunc(c.meanings, func(a, b *meaning) int { return len(a.types) - len(b.types) })
	return c
}

// meaningOf returns the value and the parameters that belong to v. It leaves out those that an older variable
// holds, as parameters belong to a model and not to its optimizer, and those that are already stale.
func (t *Tracker) meaningOf(v engine.Variable, older []engine.Variable) *meaning {
	parts := partsOf(v.Value)
	for _, m := range t.earlier {
		for _, part := range m.parts {
			delete(parts, unsafe.Pointer(part.Value()))
		}
	}
	for i := 0; i < len(older) && len(parts) > 0; i++ {
		removeOwned(parts, older[i].Value)
	}
	m := &meaning{name: v.Name}
	for part := range parts {
		m.parts = append(m.parts, weak.Make((*byte)(part)))
	}
	return m
}

// End looks at scope after the code has declared names. It stops each run in the background that no
// variable leads to any more, and has trainers that hold something stale say so when they train.
// It returns sentences that tell the user of both.
func (c *Change) End(scope *engine.Scope, declared []string) (notes []string) {
	for _, o := range scope.Objects() {
		if c.types[o.Name()] == o.Type() { // An unchanged declaration keeps its type.
			delete(c.types, o.Name())
		}
	}
	added := slices.DeleteFunc(c.meanings, func(m *meaning) bool {
		return !slices.Contains(declared, m.name) || m.types != nil && c.types[m.name] == nil
	})
	if len(added)+len(c.runs) == 0 {
		return nil
	}
	variables := scope.Variables()
	c.tracker.earlier = append(c.tracker.earlier, added...)
	held := c.tracker.survey(variables)
	for _, m := range added {
		var holders []string
		for _, v := range slices.Backward(variables) {
			if slices.Contains(held[v.Name], m) && !slices.Contains(declared, v.Name) {
				holders = append(holders, v.Name)
			}
		}
		if len(holders) == 1 {
			notes = append(notes, fmt.Sprintf("%s still holds the earlier %v: declare it again to use the new one.", holders[0], m))
		} else if len(holders) > 1 {
			notes = append(notes, fmt.Sprintf("%s still hold the earlier %v: declare them again to use the new one.", list(holders), m))
		}
	}
	for _, v := range variables {
		for _, trainer := range trainersIn(v.Value) {
			delete(c.runs, trainer)
			trainer.Outdate(warningFor(trainer, v.Name, held[v.Name], variables))
		}
	}
	for _, trainer := range slices.SortedFunc(maps.Keys(c.runs), func(a, b *train.Trainer) int { return strings.Compare(c.runs[a], c.runs[b]) }) {
		if name := c.runs[trainer]; trainer.Running() {
			trainer.StopBecause(name + " was declared again")
			notes = append(notes, fmt.Sprintf("The earlier %s was training in the background. No variable holds it now, so it was stopped after step %d.", name, trainer.Steps()))
		}
	}
	return notes
}

// warningFor returns what a trainer says when it trains, or "". Its variable, called name, holds the given meanings.
func warningFor(trainer *train.Trainer, name string, held []*meaning, variables []engine.Variable) string {
	model := reflect.ValueOf(new(trainer.Model())).Elem()
	named := slices.ContainsFunc(variables, func(v engine.Variable) bool { return address(model) != nil && address(v.Value) == address(model) })
	var stale []string
	for _, m := range newSearch(held).in(reflect.ValueOf(&trainer).Elem()) {
		// A model that was given another name is trained on purpose.
		if !named || m.types != nil || len(newSearch([]*meaning{m}).in(model)) == 0 {
			stale = append(stale, m.String())
		}
	}
	if len(stale) == 0 {
		return ""
	}
	return fmt.Sprintf("%s still trains with the earlier %s, not the one declared since: make the trainer again to use that.", name, list(stale))
}

// Marks returns, by name, what is stale about each variable that holds something stale.
func (t *Tracker) Marks(variables []engine.Variable) map[string]string {
	marks := map[string]string{}
	for name, held := range t.survey(variables) {
		names := make([]string, len(held))
		for i, m := range held {
			names[i] = m.String()
		}
		marks[name] = "holds the earlier " + list(names)
	}
	return marks
}

// survey returns the earlier meanings that each variable holds, and forgets those that none does.
func (t *Tracker) survey(variables []engine.Variable) map[string][]*meaning {
	for _, m := range t.earlier { // The new value may be built from parts of the old.
		if i := slices.IndexFunc(variables, func(v engine.Variable) bool { return v.Name == m.name }); i >= 0 {
			kept := partsOf(variables[i].Value)
			m.parts = slices.DeleteFunc(m.parts, func(part weak.Pointer[byte]) bool { return kept[unsafe.Pointer(part.Value())] })
		}
	}
	held, wanted := map[string][]*meaning{}, map[*meaning]bool{}
	s := newSearch(t.earlier)
	for _, v := range variables {
		for _, m := range s.in(v.Value) {
			held[v.Name], wanted[m] = append(held[v.Name], m), true
		}
	}
	t.earlier = slices.DeleteFunc(t.earlier, func(m *meaning) bool { return !wanted[m] })
	return held
}

// list joins distinct names as a sentence does.
func list(names []string) string {
	const most = 8
	seen := map[string]bool{}
	names = slices.DeleteFunc(names, func(name string) (again bool) {
		again, seen[name] = seen[name], true
		return again
	})
	return prose.List(names, most)
}
