package repl

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-dap"

	"kiln/repl/wire"
)

type arguments = map[string]any

// A debugClient speaks to a session's debugger as JupyterLab does.
type debugClient struct {
	*client
	outcome   chan wire.Outcome // of the cell that launch started
	interrupt context.CancelFunc
}

func startDebugging(t *testing.T) *debugClient {
	d := &debugClient{client: start(t)}
	d.ask("initialize", nil, nil)
	d.ask("attach", nil, nil)
	t.Cleanup(func() { d.ask("disconnect", nil, nil) })
	return d
}

// try sends a request, decodes the response's body, and returns why it failed or "".
func (d *debugClient) try(command string, args arguments, body any) (failure string) {
	d.t.Helper()
	request, _ := json.Marshal(arguments{"type": "request", "seq": 7, "command": command, "arguments": args})
	reply, err := d.Debug(context.Background(), wire.DebugRequest{Message: request})
	response := struct {
		dap.Response
		Body any
	}{Body: body}
	if err != nil || json.Unmarshal(reply.Message, &response) != nil || response.RequestSeq != 7 || response.Success != (response.Message == "") {
		d.t.Fatalf("%s: got %s, %v", command, reply.Message, err)
	}
	return response.Message
}

func (d *debugClient) ask(command string, args arguments, body any) {
	d.t.Helper()
	if failure := d.try(command, args, body); failure != "" {
		d.t.Fatalf("%s %v: %s", command, args, failure)
	}
}

// mark sets a breakpoint on each line of code that ends in "// break" or "// break if CONDITION", and returns the code.
func (d *debugClient) mark(code string) string {
	var breakpoints []dap.SourceBreakpoint
	for i, line := range strings.Split(code, "\n") {
		if _, rest, ok := strings.Cut(line, "// break"); ok {
			breakpoints = append(breakpoints, dap.SourceBreakpoint{Line: i + 1, Condition: strings.TrimPrefix(rest, " if ")})
		}
	}
	d.setBreakpoints(code, breakpoints...)
	return code
}

func (d *debugClient) setBreakpoints(code string, breakpoints ...dap.SourceBreakpoint) []dap.Breakpoint {
	var dumped struct{ SourcePath string }
	var set dap.SetBreakpointsResponseBody
	d.ask("dumpCell", arguments{"code": code}, &dumped)
	d.ask("setBreakpoints", arguments{"source": dap.Source{Path: dumped.SourcePath}, "breakpoints": breakpoints}, &set)
	return set.Breakpoints
}

// launch starts a cell, with the breakpoints that it marks.
func (d *debugClient) launch(code string) {
	ctx, cancel := context.WithCancel(d.t.Context())
	outcome := make(chan wire.Outcome, 1)
	d.outcome, d.interrupt = outcome, cancel
	d.mark(code)
	go func() { outcome <- d.execute(ctx, code) }()
}

// nextStop returns the earliest stop that has not been returned, if there is one.
func (d *debugClient) nextStop() (stop dap.StoppedEvent, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.events) > 0 && !ok {
		_ = json.Unmarshal(d.events[0].Message, &stop)
		d.events, ok = d.events[1:], stop.Event.Event == "stopped"
	}
	return stop, ok
}

// stops waits for a stop, which must have a reason and a stack such as "step: f:3 In[2]:1", and returns its description.
func (d *debugClient) stops(want string) string {
	d.t.Helper()
	stop, ok := d.nextStop()
	for deadline := time.Now().Add(time.Minute); !ok; stop, ok = d.nextStop() {
		if time.Sleep(time.Millisecond); time.Now().After(deadline) {
			d.t.Fatalf("there was no stop, want %s\n%s", want, d.take())
		}
	}
	if got := stop.Body.Reason + ": " + d.stack(); got != want {
		d.t.Fatalf("stopped at %s, want %s", got, want)
	}
	return stop.Body.Description
}

func (d *debugClient) stack() string {
	var trace dap.StackTraceResponseBody
	d.ask("stackTrace", arguments{"threadId": 1}, &trace)
	var places []string
	for _, frame := range trace.StackFrames {
		places = append(places, fmt.Sprint(frame.Name, ":", frame.Line))
	}
	return strings.Join(places, " ")
}

// move sends continue or a step, and waits for the next stop.
func (d *debugClient) move(command, want string) {
	d.t.Helper()
	d.ask(command, arguments{"threadId": 1}, nil)
	d.stops(want)
}

// finish sends continue or a step, after which the cell must end with no further stop, and returns what it showed or its error.
func (d *debugClient) finish(command string) string {
	d.t.Helper()
	d.ask(command, arguments{"threadId": 1}, nil)
	return d.ends()
}

func (d *debugClient) ends() string {
	d.t.Helper()
	for ; len(d.outcome) == 0; time.Sleep(time.Millisecond) {
		if _, ok := d.nextStop(); ok {
			d.t.Fatalf("stopped again at %s", d.stack())
		}
	}
	if e := (<-d.outcome).Error; e != nil {
		return d.take() + e.Error()
	}
	return d.take()
}

// A listing is what the variables panel shows at one level.
type listing []dap.Variable

func (l listing) String() string {
	var rows []string
	for _, v := range l {
		rows = append(rows, v.Name+"="+v.Value)
	}
	return strings.Join(rows, "; ")
}

func (d *debugClient) list(reference int) listing {
	d.t.Helper()
	var body dap.VariablesResponseBody
	d.ask("variables", arguments{"variablesReference": reference}, &body)
	return body.Variables
}

// open returns what is reached from a listing by opening the rows with those names in turn.
func (d *debugClient) open(l listing, names ...string) listing {
	d.t.Helper()
	for _, v := range l {
		if len(names) > 0 && v.Name == names[0] {
			return d.open(d.list(v.VariablesReference), names[1:]...)
		}
	}
	if len(names) > 0 {
		d.t.Fatalf("no %s in %v", names[0], l)
	}
	return l
}

func (d *debugClient) scope(frame, index int) listing {
	d.t.Helper()
	var body dap.ScopesResponseBody
	d.ask("scopes", arguments{"frameId": frame}, &body)
	return d.list(body.Scopes[index].VariablesReference)
}

func (d *debugClient) locals(frame int) listing { return d.scope(frame, 0) }

func (d *debugClient) panel() listing {
	var body dap.VariablesResponseBody
	d.ask("inspectVariables", nil, &body)
	return body.Variables
}

// evaluate returns an expression's result, or why it has none.
func (d *debugClient) evaluate(frame int, expression string) string {
	var body dap.EvaluateResponseBody
	return d.try("evaluate", arguments{"frameId": frame, "expression": expression}, &body) + body.Result
}

func (d *debugClient) same(got any, want string) {
	d.t.Helper()
	if fmt.Sprint(got) != want {
		d.t.Errorf("got  %v\nwant %s", got, want)
	}
}
