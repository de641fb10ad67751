package debugger

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"kiln/internal/probe"
	"kiln/internal/scope"
	"kiln/ops"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/engine/vm"
	"kiln/repl/internal/route"
	"kiln/repl/internal/screen"
	"kiln/repl/wire"
)

// A view is the session, and the frames of a stop if there is one, while it is safe to look at them.
type view struct {
	ctx     context.Context
	engine  *engine.Engine
	stop    *vm.Stop // may be nil
	results []member // of evaluations, whose insides the client may ask for
}

// frame returns the frame that has an ID. They count from 1, innermost first, and 0 is the session alone.
func (v *view) frame(id int) (vm.StackFrame, error) {
	switch {
	case id == 0 || v.stop == nil: // JupyterLab goes on naming the frame of an earlier stop.
		return vm.StackFrame{}, nil
	case id < 0 || id > len(v.stop.Frames):
		return vm.StackFrame{}, fmt.Errorf("there is no frame %d", id)
	}
	return v.stop.Frames[id-1], nil
}

// isolated calls f so that it leaves the stopped program's results as they would have been. It has a copy
// of the modes and of the random stream, and nothing that records ops, layers or metrics sees it.
func isolated(kind probe.Kind, f func()) {
	output, call := route.Current(), f
	if _, err := ops.OpenDevice(); err == nil { // With no device there are no modes.
		modes := ops.CurrentModes()
		call = func() { ops.WithModes(modes, f) }
	}
	defer scope.Scope{}.Enter()()
	defer output.Enter()()
	defer probe.Enter(kind)()
	call()
}

// inspect calls f, which may use tensors and the methods of cells.
func (v *view) inspect(ctx context.Context, kind probe.Kind, f func()) (err error) {
	isolated(kind, func() { err = v.engine.Inspect(ctx, f) })
	return err
}

// methodTimeout bounds a String or Error method, which may wait for a lock that the stopped goroutine holds.
const methodTimeout = time.Second

var errTooSlow = errors.New("it took too long to describe itself")

// describe calls text and returns its result, or ends the call if it takes longer than timeout.
func (v *view) describe(timeout time.Duration, text func() string) (string, error) {
	ctx, cancel := context.WithTimeout(v.ctx, timeout)
	defer cancel()
	result := make(chan string, 1)
	err := v.inspect(ctx, probe.Display, func() { result <- text() })
	switch {
	case len(result) > 0:
		return <-result, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return "", errTooSlow
	}
	return "", err
}

func (v *view) panicMessage() string {
	message, err := v.describe(methodTimeout, func() string { return fmt.Sprint(v.stop.Panic) })
	if err != nil {
		return fmt.Sprintf("a %T", v.stop.Panic)
	}
	return message
}

// evaluate runs statements in a frame, and returns the values of the last.
func (v *view) evaluate(frameID int, source string) (values []any, err error) {
	frame, err := v.frame(frameID)
	if err != nil {
		return nil, err
	}
	evaluation, err := v.engine.Prepare(v.ctx, frame, source)
	if err == nil {
		isolated(probe.Evaluation, func() { values, err = evaluation.Run(v.ctx, frame) })
	}
	return values, err
}

// render draws values as a cell's results are drawn. Several are joined as text.
func (v *view) render(kind probe.Kind, values []any) (wire.Bundle, error) {
	bundles := make([]wire.Bundle, len(values))
	err := v.inspect(v.ctx, kind, func() {
		for i, value := range values {
			bundles[i] = screen.Render(value)
		}
	})
	if err != nil {
		return nil, err
	}
	if len(bundles) == 1 {
		return bundles[0], nil
	}
	texts := make([]string, len(bundles))
	for i, bundle := range bundles {
		texts[i] = string(bundle[wire.Text])
	}
	return wire.Plain(strings.Join(texts, " ")), nil
}

// explain words an error in one line, without its place in the expression.
func explain(err error) string {
	if e, ok := errors.AsType[*engine.Error](err); ok {
		unplaced := *e
		unplaced.Position = engine.Position{}
		return unplaced.Error()
	}
	return err.Error()
}
