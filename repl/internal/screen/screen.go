// Package screen joins displays to the front of a session: values shown once, [Slot]s that are
// redrawn in place, [Area]s that a function fills anew, and the [Model]s behind widgets.
//
// Cells reach it through packages display, plot and widget, whose functions take no session, so a
// process has one screen. Until [Install] is called it prints text to standard output.
//
// [Show], [Result], [Render] and [Flush] may run users' methods and tensor ops: call them with the turn (see package turn).
package screen

import (
	"fmt"
	"strings"
	"sync/atomic"

	"kiln/repl/internal/render"
	"kiln/repl/internal/route"
	"kiln/repl/internal/views"
	"kiln/repl/wire"
)

type connection struct {
	medium wire.Medium
	send   func(wire.Output)
	call   func(func())
}

var installed atomic.Pointer[connection]

// Install sends displays to front from now on. The screen's own goroutines use call to look at a
// value: it takes the turn, runs its argument, and reports a panic.
func Install(front wire.Front, call func(func())) {
	installed.Store(&connection{front.Medium(), front.Send, call})
}

func current() *connection {
	if c := installed.Load(); c != nil {
		return c
	}
	return &connection{wire.PlainText, printText, func(func()) {}}
}

func printText(output wire.Output) {
	if d, ok := output.(wire.Display); ok {
		fmt.Printf("%s\n", d.Data[wire.Text])
	}
}

// Medium says what the front can show.
func Medium() wire.Medium { return current().medium }

func draw(value any) render.Output {
	return views.FormOf(value).Draw(render.Target{Medium: Medium()})
}

// Render draws a value without showing it.
func Render(value any) wire.Bundle { return draw(value).Data }

// Show displays a value, where the calling goroutine's output belongs.
func Show(value any) {
	r := route.Current()
	if area, ok := r.Sink.(*Area); ok {
		area.show(views.FormOf(value))
		return
	}
	out := draw(value)
	r.Send(current().send, wire.Display{Data: out.Data, Metadata: out.Metadata})
}

// Clear removes what the calling goroutine's cell has shown, once it shows something else.
func Clear() { route.Current().Send(current().send, wire.Clear{Wait: true}) }

// Shown is the Display of a value that is already on the screen, such as a handle.
// As the result of a cell it shows nothing.
type Shown struct{}

func (Shown) String() string { return "(shown above)" }

// IsShown reports whether a value, its Display methods having been followed, is [Shown].
func IsShown(value any) bool {
	_, shown := value.(Shown)
	return shown
}

// Result shows the values of a cell's last expression. A nil after other values is taken for
// the absence of an error, and left out.
func Result(values ...any) {
	if n := len(values); n > 1 && values[n-1] == nil {
		values = values[:n-1]
	}
	var forms []render.Form
	var texts []string
	for _, value := range values {
		if value = render.Resolve(value); IsShown(value) {
			continue
		}
		form := views.FormOf(value)
		forms = append(forms, form)
		if text, ok := form.(render.Text); ok {
			texts = append(texts, string(text))
		}
	}
	if len(forms) == 0 {
		return
	}
	if len(texts) == len(forms) {
		forms = []render.Form{render.Text(strings.Join(texts, " "))}
	}
	for _, form := range forms[:len(forms)-1] {
		Show(form)
	}
	out := draw(forms[len(forms)-1])
	current().send(wire.Result{Data: out.Data, Metadata: out.Metadata})
}

// Reset forgets held-back updates and closes every widget, so that they keep no values alive.
func Reset() {
	for _, slot := range takeUnsettled() {
		slot.drop()
	}
	closeModels(func(*Model) bool { return true })
}
