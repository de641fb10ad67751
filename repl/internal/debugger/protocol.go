package debugger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/token"
	"maps"
	"reflect"
	"slices"

	"github.com/google/go-dap"

	"kiln/internal/probe"
	"kiln/repl/internal/engine/vm"
	"kiln/repl/wire"
)

type (
	object = map[string]any
	none   struct{}

	request struct {
		dap.Request
		Arguments json.RawMessage `json:"arguments"`
	}
	// A handler answers one command with the body of its response, which may be nil.
	handler func(*Adapter, context.Context, json.RawMessage) (any, error)
)

// withArguments returns a handler that decodes its arguments for handle.
func withArguments[T any](handle func(*Adapter, context.Context, T) (any, error)) handler {
	return func(a *Adapter, ctx context.Context, raw json.RawMessage) (any, error) {
		var arguments T
		if err := json.Unmarshal(wire.Object(raw), &arguments); err != nil {
			return nil, err
		}
		return handle(a, ctx, arguments)
	}
}

func constant(body any) handler {
	return func(*Adapter, context.Context, json.RawMessage) (any, error) { return body, nil }
}

func resuming(motion vm.Motion) handler {
	return func(a *Adapter, _ context.Context, _ json.RawMessage) (any, error) {
		if !a.resume(motion) {
			a.sendContinued() // to a client that saw a stop in a worker which has since died
		}
		return dap.ContinueResponseBody{AllThreadsContinued: true}, nil
	}
}

// restoreCommand is kiln's own. It gives a new worker the settings of one that has died.
const restoreCommand = "restoreSettings"

var handlers = map[string]handler{
	"initialize": constant(dap.Capabilities{
		SupportsConfigurationDoneRequest: true, SupportsConditionalBreakpoints: true,
		SupportsExceptionInfoRequest: true, ExceptionBreakpointFilters: panicFilters,
	}),
	"attach":                  withArguments((*Adapter).attach),
	"configurationDone":       constant(nil),
	"disconnect":              withArguments(func(a *Adapter, ctx context.Context, _ none) (any, error) { return a.restore(ctx, settings{}) }),
	restoreCommand:            withArguments((*Adapter).restore),
	"setBreakpoints":          withArguments((*Adapter).setBreakpoints),
	"setExceptionBreakpoints": withArguments((*Adapter).setExceptionBreakpoints),

	"continue": resuming(vm.Continue),
	"next":     resuming(vm.StepOver),
	"stepIn":   resuming(vm.StepIn),
	"stepOut":  resuming(vm.StepOut),
	"pause":    withArguments((*Adapter).pause),

	"threads":       constant(dap.ThreadsResponseBody{Threads: []dap.Thread{{Id: threadID, Name: "kiln"}}}),
	"modules":       constant(dap.ModulesResponseBody{Modules: []dap.Module{}}),
	"source":        withArguments((*Adapter).source),
	"stackTrace":    withArguments((*Adapter).stackTrace),
	"exceptionInfo": withArguments((*Adapter).exceptionInfo),
	"scopes":        withArguments((*Adapter).scopes),
	"variables":     withArguments((*Adapter).variables),
	"evaluate":      withArguments((*Adapter).evaluate),

	// Jupyter's additions.
	"debugInfo":            withArguments((*Adapter).debugInfo),
	"dumpCell":             withArguments((*Adapter).dumpCell),
	"inspectVariables":     withArguments((*Adapter).inspectVariables),
	"richInspectVariables": withArguments((*Adapter).richInspectVariables),
	"copyToGlobals":        withArguments((*Adapter).copyToGlobals),
}

// Handle answers a request. Cancelling ctx interrupts an evaluation.
func (a *Adapter) Handle(ctx context.Context, message wire.DebugRequest) (reply wire.DebugReply) {
	var r request
	var body any
	earlier := a.settings
	err := json.Unmarshal(message.Message, &r)
	if handle := handlers[r.Command]; err == nil && handle == nil {
		err = fmt.Errorf("kiln's debugger does not know the command %q", r.Command)
	} else if err == nil {
		body, err = handle(a, ctx, r.Arguments)
	}
	response := dap.Response{ProtocolMessage: a.header("response"), RequestSeq: r.Seq, Command: r.Command, Success: err == nil}
	if err != nil {
		response.Message = explain(err)
	}
	if body == nil || err != nil {
		body = none{}
	}
	reply.Message = encode(struct {
		dap.Response
		Body any `json:"body"`
	}{response, body})
	if !reflect.DeepEqual(earlier, a.settings) {
		reply.Restore = encode(object{"command": restoreCommand, "arguments": a.settings})
	}
	return reply
}

func (a *Adapter) header(kind string) dap.ProtocolMessage {
	return dap.ProtocolMessage{Seq: int(a.sequence.Add(1)), Type: kind}
}

func (a *Adapter) sendEvent(name string, body any) {
	a.console.Send(wire.DebugEvent{Message: encode(struct {
		dap.Event
		Body any `json:"body"`
	}{dap.Event{ProtocolMessage: a.header("event"), Event: name}, body})})
}

func encode(message any) json.RawMessage {
	data, _ := json.Marshal(message) // Messages hold only strings, integers and booleans.
	return data
}

func (a *Adapter) attach(context.Context, none) (any, error) {
	s := a.settings
	s.Attached = true
	a.apply(s)
	a.sendEvent("initialized", none{})
	return nil, nil
}

func (a *Adapter) restore(_ context.Context, s settings) (any, error) {
	a.apply(s)
	return nil, nil
}

func (a *Adapter) pause(context.Context, none) (any, error) {
	_, d := a.current()
	if d == nil {
		return nil, errors.New("the debugger is off")
	}
	if a.stopped.Load() == nil {
		d.Pause()
	}
	return nil, nil
}

func (a *Adapter) debugInfo(context.Context, none) (any, error) {
	breakpoints, stopped := []object{}, []int{}
	for _, path := range slices.Sorted(maps.Keys(a.settings.Breakpoints)) {
		breakpoints = append(breakpoints, object{"source": path, "breakpoints": a.settings.Breakpoints[path]})
	}
	if a.stopped.Load() != nil {
		stopped = append(stopped, threadID)
	}
	return object{
		"isStarted": a.settings.Attached, "breakpoints": breakpoints, "stoppedThreads": stopped,
		"hashMethod": "Murmur2", "hashSeed": hashSeed, "tmpFilePrefix": pathPrefix, "tmpFileSuffix": pathSuffix,
		"richRendering": true, "copyToGlobals": true, "exceptionPaths": []string{"Panics"},
	}, nil
}

func (a *Adapter) dumpCell(_ context.Context, args struct{ Code string }) (any, error) {
	return object{"sourcePath": a.Remember(args.Code)}, nil
}

func (a *Adapter) source(_ context.Context, args struct{ Source dap.Source }) (any, error) {
	text, err := a.sources.text(args.Source.Path)
	return dap.SourceResponseBody{Content: text, MimeType: "text/x-go"}, err
}

func functionName(frame vm.StackFrame) string { return cmp.Or(frame.Function, frame.Cell) }

func (a *Adapter) stackTrace(ctx context.Context, args dap.StackTraceArguments) (any, error) {
	frames := []dap.StackFrame{}
	_ = a.lookAtStop(ctx, func(v *view) error { // A request may cross the end of a stop, and then there are no frames.
		for i, f := range v.stop.Frames {
			frames = append(frames, dap.StackFrame{
				Id: i + 1, Name: functionName(f), Source: &dap.Source{Name: f.Cell, Path: f.Path}, Line: f.Line, Column: 1,
			})
		}
		return nil
	})
	return dap.StackTraceResponseBody{StackFrames: page(frames, args.StartFrame, args.Levels), TotalFrames: len(frames)}, nil
}

// page returns count of the items from start on, or all of those for 0.
func page[T any](items []T, start, count int) []T {
	if items = items[min(max(start, 0), len(items)):]; count > 0 {
		return items[:min(count, len(items))]
	}
	return items
}

func (a *Adapter) exceptionInfo(ctx context.Context, _ none) (body any, err error) {
	err = a.lookAtStop(ctx, func(v *view) error {
		if v.stop.Reason != vm.AtPanic {
			return errors.New("it did not stop at a panic")
		}
		body = dap.ExceptionInfoResponseBody{ExceptionId: "panic", Description: v.panicMessage(), BreakMode: "always"}
		return nil
	})
	return body, err
}

func (a *Adapter) evaluate(ctx context.Context, args dap.EvaluateArguments) (any, error) {
	var body dap.EvaluateResponseBody
	err := a.look(ctx, func(v *view) error {
		values, err := v.evaluate(args.FrameId, args.Expression)
		if err != nil {
			if args.Context == "repl" && v.stop != nil { // JupyterLab's console says only that there was an error.
				fmt.Fprintf(a.console.Stderr(), "debugger: %s\n", explain(err))
			}
			return err
		}
		if len(values) == 1 && v.stop != nil {
			body.VariablesReference = a.references.ofResult(v, values[0])
		}
		bundle, err := v.render(probe.Evaluation, values)
		body.Result = string(bundle[wire.Text])
		return err
	})
	a.panel.expire()
	return body, err
}

func (a *Adapter) richInspectVariables(ctx context.Context, args struct {
	VariableName string
	FrameID      int
}) (any, error) {
	var bundle wire.Bundle
	err := a.look(ctx, func(v *view) error {
		if args.VariableName == panicName && v.stop != nil {
			bundle = wire.Plain(v.panicMessage())
			return nil
		}
		values, err := v.evaluate(args.FrameID, args.VariableName)
		if err == nil {
			bundle, err = v.render(probe.Display, values)
		}
		return err
	})
	return object{"data": bundle, "metadata": none{}}, err
}

func (a *Adapter) copyToGlobals(ctx context.Context, args struct {
	SrcVariableName, DstVariableName string
	SrcFrameID                       int
}) (any, error) {
	if !token.IsIdentifier(args.DstVariableName) {
		return nil, fmt.Errorf("%q cannot be the name of a variable", args.DstVariableName)
	}
	return nil, a.lookAtStop(ctx, func(v *view) error {
		_, err := v.evaluate(args.SrcFrameID, args.DstVariableName+" := "+args.SrcVariableName)
		return err
	})
}
