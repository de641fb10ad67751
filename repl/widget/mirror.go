package widget

import (
	"fmt"
	"strings"
	"sync"

	"kiln/repl/internal/screen"
	"kiln/repl/wire"
)

// A view's output is made of ordinary displays under its controls, since a notebook saves those and
// does not save what a widget holds. But a page that has been reloaded takes no updates of earlier
// displays. From then on a mirror repeats them in an Output widget, and hides the originals.
type mirror struct {
	class         string        // the CSS class of the view's box
	output, style *screen.Model // an Output widget, and an HTML widget that holds only a style sheet

	mu       sync.Mutex
	displays []wire.Display // the heading, and then the function's output
	active   bool
	hidden   int // how many displays the style sheet hides
}

func newMirror() *mirror {
	m := &mirror{
		output: openModel("output", "Output", screen.State{"layout": layout(screen.State{})}, nil),
		style:  openModel("controls", "HTML", screen.State{"layout": layout(screen.State{"display": "none"})}, nil),
	}
	m.class = "kiln-" + m.output.ID
	m.output.OnNewClient(m.activate)
	return m
}

func (m *mirror) activate() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.active = true
	m.update()
}

func (m *mirror) follow(displays []wire.Display) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.displays = displays
	m.update()
}

func (m *mirror) update() {
	hidden := 1 // The heading gives the controls' values, which is of use only where the controls are missing.
	if m.active && len(m.displays) > 0 {
		outputs := []screen.State{}
		for _, d := range m.displays[1:] {
			if len(d.Data) > 1 || len(d.Data[wire.Text]) > 0 {
				outputs = append(outputs, screen.State{"output_type": "display_data", "data": d.Data, "metadata": wire.Object(d.Metadata)})
			}
		}
		m.output.Set(screen.State{"outputs": outputs})
		hidden = max(m.hidden, len(m.displays))
	}
	if hidden != m.hidden {
		m.hidden = hidden
		m.style.Set(screen.State{"value": hideFollowing(m.class, hidden)})
	}
}

// hideFollowing returns a style sheet that hides the n outputs of a cell after the one that holds an element of a class.
func hideFollowing(class string, n int) string {
	selectors := make([]string, n)
	for i := range selectors {
		selectors[i] = fmt.Sprintf(".jp-OutputArea-child:has(.%s)%s", class, strings.Repeat(" + *", i+1))
	}
	return "<style>" + strings.Join(selectors, ", ") + " { display: none }</style>"
}
