package debugger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/google/go-dap"

	"kiln/internal/probe"
	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/syntax"
	"kiln/repl/internal/engine/vm"
)

// settings is all that a client has asked for and that outlasts a stop.
type settings struct {
	Attached    bool
	Breakpoints map[string][]dap.SourceBreakpoint // by path
	Panics      vm.PanicFilter
}

// apply makes the engine's debugger follow s.
func (a *Adapter) apply(s settings) {
	earlier := a.settings
	a.settings = s
	if !s.Attached {
		a.use(nil)
		a.resume(vm.Continue)
		return
	}
	_, d := a.current()
	if d == nil {
		d = vm.NewDebugger(a.onStop)
	}
	for path := range earlier.Breakpoints {
		if s.Breakpoints[path] == nil {
			d.SetBreakpoints(path, nil)
		}
	}
	for path, list := range s.Breakpoints {
		byLine := map[int]vm.Breakpoint{}
		for _, b := range list {
			byLine[b.Line] = a.breakpoint(strings.TrimSpace(b.Condition))
		}
		d.SetBreakpoints(path, byLine)
	}
	d.StopAtPanics(s.Panics)
	a.use(d)
}

// breakpoint returns one that stops if its condition is empty, true or faulty.
func (a *Adapter) breakpoint(condition string) vm.Breakpoint {
	if condition == "" {
		return func(context.Context, vm.StackFrame) bool { return true }
	}
	var site *ir.Site // that the condition was last prepared for
	var prepared *engine.Evaluation
	holds := func(ctx context.Context, frame vm.StackFrame) (_ bool, err error) {
		if frame.Site != site {
			e, _ := a.current()
			if prepared, err = e.Prepare(ctx, frame, condition); err != nil {
				site = nil
				return false, err
			}
			site = frame.Site
		}
		var values []any
		if isolated(probe.Evaluation, func() { values, err = prepared.Run(ctx, frame) }); err != nil {
			return false, err
		}
		if len(values) != 1 || reflect.ValueOf(values[0]).Kind() != reflect.Bool {
			return false, errors.New("it is not a boolean")
		}
		return reflect.ValueOf(values[0]).Bool(), nil
	}
	return func(ctx context.Context, frame vm.StackFrame) bool {
		stop, err := holds(ctx, frame)
		if err == nil || ctx.Err() != nil {
			return stop
		}
		fmt.Fprintf(a.console.Stderr(), "%s: the breakpoint's condition %s failed: %s\n", frame.Position, condition, explain(err))
		return true
	}
}

func (a *Adapter) setBreakpoints(_ context.Context, args dap.SetBreakpointsArguments) (any, error) {
	path := args.Source.Path
	text, unknown := a.sources.text(path) // A client that reconnects names cells that it has not sent.
	_, code := cell.At(cell.Clean(text), -1)
	var kept []dap.SourceBreakpoint
	answers := make([]dap.Breakpoint, len(args.Breakpoints))
	for i, b := range args.Breakpoints {
		answers[i] = dap.Breakpoint{Source: &dap.Source{Path: path}, Line: b.Line, Message: "there is no statement on this line or after it"}
		if unknown == nil {
			b.Line = syntax.StatementLine(code, b.Line)
		}
		if b.Line > 0 {
			answers[i].Verified, answers[i].Line, answers[i].Message = true, b.Line, ""
			kept = append(kept, b)
		}
	}
	s := a.settings
	s.Breakpoints = map[string][]dap.SourceBreakpoint{}
	maps.Copy(s.Breakpoints, a.settings.Breakpoints)
	if delete(s.Breakpoints, path); kept != nil {
		s.Breakpoints[path] = kept
	}
	a.apply(s)
	return dap.SetBreakpointsResponseBody{Breakpoints: answers}, nil
}

// panicFilters have the names that Python's debugger gives them, from the narrower to the wider.
var panicFilters = []dap.ExceptionBreakpointsFilter{
	{Filter: "uncaught", Label: "Unrecovered panics", Description: "Stop at a panic that nothing recovers"},
	{Filter: "raised", Label: "All panics", Description: "Stop at every panic, before deferred calls run"},
}

func (a *Adapter) setExceptionBreakpoints(_ context.Context, args dap.SetExceptionBreakpointsArguments) (any, error) {
	s := a.settings
	s.Panics = vm.NoPanics
	for _, name := range args.Filters {
		i := slices.IndexFunc(panicFilters, func(f dap.ExceptionBreakpointsFilter) bool { return f.Filter == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no filter %q: use uncaught or raised", name)
		}
		s.Panics = max(s.Panics, vm.UnrecoveredPanics+vm.PanicFilter(i))
	}
	a.apply(s)
	return nil, nil
}
