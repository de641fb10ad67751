package engine

import (
	"context"
	"go/token"
	"go/types"
	"maps"
	"slices"

	"kiln/repl/internal/engine/check"
	"kiln/repl/internal/engine/lower"
	"kiln/repl/internal/engine/vm"
)

// Attach gives the engine a debugger, or none for nil.
func (e *Engine) Attach(d *vm.Debugger) { e.machine.Attach(d) }

// Inspect is [Engine.Call] for code that looks at values: it never stops in the debugger, and its panic is not the last panic.
func (e *Engine) Inspect(ctx context.Context, f func()) error {
	if err := e.machine.Inspect(ctx, f); err != nil {
		return err
	}
	return nil
}

// LastPanic describes the latest panic that nothing recovered. It returns nil once a
// later cell has run Go, so that the frames do not keep their tensors alive.
func (e *Engine) LastPanic() *vm.Stop { return e.machine.LastPanic() }

// Locals returns the variables of a frame, earliest first.
func (e *Engine) Locals(frame vm.StackFrame) (variables []Variable) {
	e.program.Lock()
	defer e.program.Unlock()
	for _, local := range frame.Locals {
		if value, err := e.program.ValueAt(local.Type, local.Address); err == nil {
			variables = append(variables, Variable{local.Name, local.Type, value})
		}
	}
	return variables
}

// An Evaluation is statements that can use the variables of a frame. What they
// declare with := becomes a variable of the session, as in a cell.
type Evaluation struct {
	engine *Engine
	cell   *check.Cell
	steps  []func()
	locals map[string]*vm.Variable
	shown  chan []any
}

// Prepare checks source against the names that are in scope in a frame. The zero frame has the session's alone.
func (e *Engine) Prepare(ctx context.Context, frame vm.StackFrame, source string) (*Evaluation, error) {
	v := &Evaluation{engine: e, locals: map[string]*vm.Variable{}, shown: make(chan []any, 1)}
	script := lower.Script{Show: func(values []any) { v.shown <- values }, Outer: map[*types.Var]*vm.Variable{}}
	for _, local := range frame.Locals {
		v.locals[local.Name] = new(vm.Variable)
		script.Outer[types.NewVar(token.NoPos, e.pkg, local.Name, local.Type)] = v.locals[local.Name]
	}
	var err *Error
	if v.cell, v.steps, err = e.compile(ctx, Piece{Cell: "expression", Source: source}, script); err != nil {
		return nil, err
	}
	return v, nil
}

// Run runs the statements, as [Engine.Inspect] does, in a frame that has the Site of the one that
// they were prepared for. It returns the values of the last expression. Calls must not overlap.
func (v *Evaluation) Run(ctx context.Context, frame vm.StackFrame) ([]any, error) {
	for _, local := range frame.Locals {
		v.locals[local.Name].Storage = local.Address
	}
	return v.engine.runSteps(ctx, v.engine.Inspect, v.cell, v.steps, v.shown)
}

// seeOuter makes a frame's variables hide the session's names.
func seeOuter(env *check.Env, outer map[*types.Var]*vm.Variable) {
	variables, session := slices.Collect(maps.Keys(outer)), env.Lookup
	env.Lookup = func(name string) *check.Declaration {
		if i := slices.IndexFunc(variables, func(v *types.Var) bool { return v.Name() == name }); i >= 0 {
			return &check.Declaration{Object: variables[i]}
		}
		return session(name)
	}
}
