package debugger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/google/go-dap"

	"kiln/internal/probe"
	"kiln/repl/internal/engine/vm"
)

// references numbers the lists of variables that a client can ask for. It holds a function that
// finds each list, and not the values, so a number keeps no tensor alive and stays good as training goes on.
type references struct {
	numbers map[address]int
	lists   []func(*view) []member
}

// An address is a member of a list that has a number, or with no parent, one of the outermost lists.
type address struct {
	parent int
	name   string
}

func (r *references) number(at address, list func(*view) []member) int {
	if r.numbers == nil {
		r.numbers = map[address]int{}
	}
	if r.numbers[at] == 0 {
		r.lists = append(r.lists, list)
		r.numbers[at] = len(r.lists)
	}
	return r.numbers[at]
}

func (r *references) ofGlobals() int {
	return r.number(address{name: "globals"}, func(v *view) []member { return membersOf(v.engine.Scope().Variables()) })
}

// panicName is that of the entry among the innermost frame's variables that says why it panicked.
const panicName = "(panic)"

func (r *references) ofLocals(frameID int) int {
	return r.number(address{name: "frame " + strconv.Itoa(frameID)}, func(v *view) []member {
		frame, _ := v.frame(frameID)
		locals := membersOf(v.engine.Locals(frame))
		if frame.Function == "" { // A cell's own statements declare the session's variables.
			for _, global := range membersOf(v.engine.Scope().Variables()) {
				if !slices.ContainsFunc(frame.Locals, func(local vm.Local) bool { return local.Name == global.name }) {
					locals = append(locals, global)
				}
			}
		}
		if frameID == 1 && v.stop != nil && v.stop.Reason == vm.AtPanic {
			locals = append(locals, memberFor(panicName, v.stop.Panic))
		}
		return locals
	})
}

// ofResult returns the number of the list of members of an evaluation's value, or 0 if it has none. The list lasts as long as the view.
func (r *references) ofResult(v *view, value any) int {
	m := memberFor(strconv.Itoa(len(v.results)), value)
	v.results = append(v.results, m)
	return r.inside(r.number(address{name: "results"}, func(v *view) []member { return v.results }), m)
}

// inside returns the number of the list inside a member of the list parent, or 0 if it has none.
func (r *references) inside(parent int, m member) int {
	if m.inside == nil {
		return 0
	}
	name, siblings := m.name, r.lists[parent-1]
	return r.number(address{parent, name}, func(v *view) []member {
		for _, m := range siblings(v) {
			if m.name == name && m.inside != nil {
				return m.inside()
			}
		}
		return nil
	})
}

// list describes the members of a list.
func (r *references) list(v *view, number int) ([]dap.Variable, error) {
	if number < 1 || number > len(r.lists) {
		return nil, fmt.Errorf("there is no list of variables %d", number)
	}
	var members []member
	if err := v.inspect(v.ctx, probe.Display, func() { members = r.lists[number-1](v) }); err != nil {
		return nil, err
	}
	variables, timeout := make([]dap.Variable, len(members)), methodTimeout
	for i, m := range members {
		text, err := v.summarize(m, timeout)
		if err != nil {
			text = "<" + explain(err) + ">"
		}
		if errors.Is(err, errTooSlow) { // Its neighbours probably wait for the same lock.
			timeout = methodTimeout / 20
		}
		variables[i] = dap.Variable{Name: m.name, Value: text, Type: typeLabel(m, text), VariablesReference: r.inside(number, m)}
	}
	return variables, nil
}

// typeLabel returns what to give as a member's type. JupyterLab's tree of variables shows that
// in place of the value unless it is one of Python's own, so short values are made part of it.
func typeLabel(m member, value string) string {
	switch {
	case m.tensor() != nil:
		return "Tensor " + value
	case m.typ == "int" || m.typ == "bool" || m.typ == "" || m.inside != nil:
		return m.typ
	}
	return m.typ + " = " + value
}

func (a *Adapter) scopes(ctx context.Context, args dap.ScopesArguments) (any, error) {
	scopes := []dap.Scope{
		{Name: "Locals", PresentationHint: "locals", VariablesReference: a.references.ofLocals(args.FrameId)},
		{Name: "Globals", VariablesReference: a.references.ofGlobals()},
	}
	return dap.ScopesResponseBody{Scopes: scopes}, a.lookAtStop(ctx, func(v *view) error {
		_, err := v.frame(args.FrameId)
		return err
	})
}

func (a *Adapter) variables(ctx context.Context, args dap.VariablesArguments) (any, error) {
	var variables []dap.Variable
	err := a.look(ctx, func(v *view) (err error) {
		variables, err = a.references.list(v, args.VariablesReference)
		return err
	})
	return dap.VariablesResponseBody{Variables: page(variables, args.Start, args.Count)}, err
}

// A panel is the latest answer to inspectVariables. JupyterLab asks after every message
// that a cell or a trainer sends, so the answer is used again for a while.
type panel struct {
	variables  []dap.Variable
	cellEvents int64
	expires    time.Time
}

func (p *panel) expire() { p.expires = time.Time{} }

func (a *Adapter) inspectVariables(ctx context.Context, _ none) (any, error) {
	const leastLife, lifePerCost = time.Second, 20
	p, cellEvents := &a.panel, a.cellEvents.Load()
	if cellEvents != p.cellEvents || time.Now().After(p.expires) || a.stopped.Load() != nil {
		var cost time.Duration
		err := a.look(ctx, func(v *view) error {
			start := time.Now()
			variables, err := a.references.list(v, a.references.ofGlobals())
			if cost = time.Since(start); err == nil {
				p.variables = variables
			}
			return err
		})
		if err != nil {
			p.variables = a.namesWith(p.variables)
		}
		p.cellEvents, p.expires = cellEvents, time.Now().Add(max(leastLife, lifePerCost*cost))
	}
	return dap.VariablesResponseBody{Variables: p.variables}, nil
}

// namesWith lists the session's variables while their values cannot be read, each as it was last seen.
func (a *Adapter) namesWith(seen []dap.Variable) []dap.Variable {
	byName := map[string]dap.Variable{}
	for _, v := range seen {
		byName[v.Name] = v
	}
	e, _ := a.current()
	variables := []dap.Variable{}
	for _, v := range e.Scope().Variables() {
		known, ok := byName[v.Name]
		if !ok {
			known = dap.Variable{Name: v.Name, Value: "…", Type: typeName(v.Type) + " = …"}
		}
		variables = append(variables, known)
	}
	return variables
}
