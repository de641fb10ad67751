// Package display shows values from anywhere in a cell, as its last expression is shown.
//
// [Show] adds a display, and [New] adds one that can be redrawn in place. Tensors, models, plots and
// Go images have rich displays, and [Markdown], [HTML] and [SVG] wrap text of those kinds.
//
// A type chooses its own display with a method that returns the value to show in its place:
//
//	func (r Report) Display() any { return display.Markdown("# " + r.Title) }
package display

import (
	"kiln/repl/internal/render"
	"kiln/repl/internal/screen"
)

// Show displays each value under the cell, at once.
func Show(values ...any) {
	for _, value := range values {
		screen.Show(value)
	}
}

// Clear removes what the cell has shown so far. It waits for the next output, which avoids flicker.
func Clear() { screen.Clear() }

// A Handle is a display that can be redrawn, from any cell or goroutine.
type Handle struct{ slot *screen.Slot }

// New shows a value and returns the handle that replaces it.
func New(value any) *Handle {
	h := &Handle{screen.NewSlot()}
	h.Update(value)
	return h
}

// Update replaces what the handle shows. Call it as often as you like: updates that come faster
// than they are worth drawing are skipped, and the last one is always shown.
func (h *Handle) Update(value any) { h.slot.Update(value) }

// Display keeps a handle that ends a cell from being shown twice.
func (h *Handle) Display() any { return screen.Shown{} }

// Markdown is text that a notebook formats, with LaTeX between dollar signs. A terminal shows its source.
type Markdown string

// Display returns what is shown for m.
func (m Markdown) Display() any {
	return render.Markup{Type: render.MarkdownType, Source: string(m), Text: string(m)}
}

// HTML is markup that a notebook shows as it stands. A terminal shows its source.
type HTML string

// Display returns what is shown for h.
func (h HTML) Display() any {
	return render.Markup{Type: render.HTMLType, Source: string(h), Text: string(h)}
}

// SVG is the source of a vector picture, which only a notebook shows.
type SVG string

// Display returns what is shown for s.
func (s SVG) Display() any {
	return render.Markup{Type: render.SVGType, Source: string(s), Text: "SVG picture, " + render.Bytes(int64(len(s)))}
}
