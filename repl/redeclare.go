package repl

import (
	"context"
	"fmt"
	"iter"

	"kiln/repl/internal/stale"
)

// declaredNames is what a session remembers of the names that its cells have declared. %reset clears it.
type declaredNames struct {
	names   map[string]bool
	earlier stale.Tracker
}

// declaring runs code that may declare the given names, and then says which variables are left holding
// what those names meant before.
func (r run) declaring(names iter.Seq[string], code func() (declared []string)) {
	e, again := r.engine.Load(), map[string]bool{}
	for name := range names {
		if r.declared.names[name] {
			again[name] = true
		}
	}
	var change *stale.Change
	if len(again) > 0 {
		r.aside(context.Background(), func() { change = r.declared.earlier.Begin(e.Scope(), again) })
	}
	declared := code()
	r.outcome.Declared = append(r.outcome.Declared, declared...)
	if r.declared.names == nil {
		r.declared.names = map[string]bool{}
	}
	for _, name := range declared {
		r.declared.names[name] = true
	}
	if change != nil {
		r.aside(context.Background(), func() {
			for _, note := range change.End(e.Scope(), declared) {
				fmt.Fprintln(r.console.Stderr(), note)
			}
		})
	}
}
