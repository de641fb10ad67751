package debugger

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"kiln/internal/probe"
	"kiln/internal/ranks"
	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/engine/vm"
	"kiln/repl/internal/screen"
)

// OpenLastPanic lets the user look at the frames of the latest panic that nothing recovered: in
// the client's debugger if one is attached, and otherwise at a prompt. The caller has the turn.
func (a *Adapter) OpenLastPanic(ctx context.Context) error {
	e, d := a.current()
	at := e.LastPanic()
	switch {
	case ranks.Rank() != 0: // Only rank 0 has a prompt or a client.
		return nil
	case at == nil && ranks.Size() > 1:
		return errors.New("there is no panic to look at on rank 0, and the frames of other ranks cannot be opened")
	case at == nil:
		return errors.New("there is no panic to look at: its frames are kept only until another cell runs Go")
	case d != nil:
		return e.Call(ctx, vm.StopAtLastPanic)
	}
	p := prompt{view: &view{ctx: ctx, engine: e, stop: at}, out: a.console.Stdout(), sources: &a.sources, frameID: 1}
	fmt.Fprintf(p.out, "panic: %s\n", p.panicMessage())
	p.showPlace()
	p.showLocals()
	fmt.Fprintln(p.out, promptHelp)
	for !p.done && ctx.Err() == nil {
		fmt.Fprint(p.out, "debug> ")
		line, err := a.console.ReadLine()
		if errors.Is(err, io.EOF) {
			fmt.Fprintln(p.out)
			return nil
		} else if err != nil {
			return err
		}
		if err := p.obey(strings.TrimSpace(line)); err != nil && ctx.Err() == nil {
			fmt.Fprintln(a.console.Stderr(), explain(err))
		}
	}
	return nil
}

const promptHelp = "Type Go to run it in this frame, or one of: where, up, down, locals, list, quit."

// A prompt is the command line of %debug.
type prompt struct {
	*view
	out     io.Writer
	sources *sources
	frameID int
	done    bool
}

// abbreviations are those of pdb and Delve. A variable with the same name comes first.
var abbreviations = map[string]string{
	"w": "where", "bt": "where", "stack": "where", "u": "up", "d": "down", "l": "list",
	"q": "quit", "c": "quit", "continue": "quit", "exit": "quit", "h": "help", "?": "help",
}

func (p *prompt) obey(line string) error {
	command := line
	if long, ok := abbreviations[line]; ok && !slices.ContainsFunc(p.place().Locals, func(v vm.Local) bool { return v.Name == line }) {
		command = long
	}
	switch command {
	case "":
	case "help":
		fmt.Fprintln(p.out, promptHelp)
	case "quit":
		p.done = true
	case "where":
		p.showStack()
	case "locals":
		p.showLocals()
	case "list":
		return p.showSource()
	case "up":
		return p.move(1, "this is the outermost frame")
	case "down":
		return p.move(-1, "this is the innermost frame")
	default:
		return p.run(line)
	}
	return nil
}

func (p *prompt) place() vm.StackFrame { return p.stop.Frames[p.frameID-1] }

func (p *prompt) move(by int, refusal string) error {
	if to := p.frameID + by; to < 1 || to > len(p.stop.Frames) {
		return errors.New(refusal)
	}
	p.frameID += by
	p.showPlace()
	p.showLocals()
	return nil
}

func (p *prompt) run(source string) error {
	if rest, ok := strings.CutPrefix(source, "p "); ok && !engine.Parses(source) { // "p x" prints x, as in pdb and Delve
		source = rest
	}
	values, err := p.evaluate(p.frameID, source)
	if err != nil {
		return err
	}
	return p.inspect(p.ctx, probe.Evaluation, func() {
		for _, value := range values {
			screen.Show(value)
		}
		screen.Flush()
	})
}

func (p *prompt) showFrame(marker string, frame vm.StackFrame) {
	where := fmt.Sprintf("%s:%d", frame.Cell, frame.Line)
	if frame.Function != "" {
		where += " in " + frame.Function
	}
	fmt.Fprintf(p.out, "%s %s\n      %s\n", marker, where, strings.TrimSpace(frame.Text))
}

func (p *prompt) showPlace() { p.showFrame(">", p.place()) }

func (p *prompt) showStack() {
	for i, frame := range p.stop.Frames {
		p.showFrame(markerIf(i+1 == p.frameID), frame)
	}
}

func markerIf(here bool) string {
	if here {
		return ">"
	}
	return " "
}

func (p *prompt) showLocals() {
	table := tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	for _, m := range membersOf(p.engine.Locals(p.place())) {
		text, err := p.summarize(m, methodTimeout)
		if err != nil {
			text = "<" + explain(err) + ">"
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\n", m.name, m.typ, text)
	}
}

func (p *prompt) showSource() error {
	const around = 5 // lines on each side
	frame := p.place()
	text, err := p.sources.text(frame.Path)
	if err != nil {
		return err
	}
	lines := strings.Split(strings.TrimRight(cell.Clean(text), "\n"), "\n")
	for n := max(frame.Line-around, 1); n <= min(frame.Line+around, len(lines)); n++ {
		fmt.Fprintf(p.out, "%s %3d  %s\n", markerIf(n == frame.Line), n, lines[n-1])
	}
	return nil
}
