package screen

import (
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"kiln/repl/internal/render"
	"kiln/repl/internal/route"
	"kiln/repl/wire"
)

// Of the text printed into an area, only so many of the last bytes are kept.
const maxAreaText = 100_000

// areaDelay is how long an area waits before it shows a part of a slow function's output, and
// before it draws its drafts in full.
const areaDelay = 300 * time.Millisecond

// An Area is a series of displays under a cell, which a function fills again and again with all that it
// prints and shows. They are ordinary displays, so a saved notebook has them as they were last seen.
type Area struct {
	home    route.Route
	onShown func([]wire.Display)

	mu       sync.Mutex
	entries  []*entry // what the area should show
	shown    []*entry // what each of its displays does show; nil if it is blank
	ids      []string // of its displays
	filling  bool     // Fill is under way
	clearing bool     // before the next output
	timer    *time.Timer
}

// An entry is one output in an area. It never changes.
type entry struct {
	wire.Display             // its ID is the one by which its sender updates it
	draft        render.Form // what it was drawn from, if as a draft
	printed      bool
}

// NewArea returns an area under the caller's cell. After each change, onShown is given the content of all its displays.
func NewArea(onShown func([]wire.Display)) *Area {
	return &Area{home: route.Current(), onShown: onShown}
}

// Fill replaces the area's content with a heading, and the output of f and of the goroutines that it starts.
// Widgets that the last call opened are closed.
func (a *Area) Fill(heading render.Form, f func()) {
	closeModels(func(m *Model) bool { return m.route.Sink == a })
	a.mu.Lock()
	a.entries, a.filling, a.clearing = []*entry{drawEntry(heading, false)}, true, false
	a.mu.Unlock()
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.filling = false
		a.update()
		a.updateSoon()
		a.timer.Reset(areaDelay)
	}()
	defer route.Route{Origin: a.home.Origin, Sink: a}.Enter()()
	f()
}

// show adds a form. All but the first content is drawn as a draft, which is quicker, for a slider that is being dragged.
func (a *Area) show(form render.Form) {
	a.mu.Lock()
	draft := len(a.ids) > 0
	a.mu.Unlock()
	e := drawEntry(form, draft)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.clearIfDue()
	a.entries = append(a.entries, e)
	a.updateSoon()
}

func drawEntry(form render.Form, draft bool) *entry {
	out := form.Draw(render.Target{Medium: Medium(), Draft: draft})
	e := &entry{Display: wire.Display{Data: out.Data, Metadata: out.Metadata}}
	if out.Draft {
		e.draft = form
	}
	return e
}

// Capture implements [route.Sink].
func (a *Area) Capture(output wire.Output) {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer a.updateSoon()
	switch o := output.(type) {
	case wire.Clear:
		a.clearing = true
	case wire.Stream:
		a.print(o.Text)
	case wire.Display:
		if !o.Update {
			a.clearIfDue()
			a.entries = append(a.entries, &entry{Display: o})
		} else if i := slices.IndexFunc(a.entries, func(e *entry) bool { return e.ID == o.ID }); i >= 0 {
			a.entries[i] = &entry{Display: o}
		}
	}
}

// clearIfDue carries out a pending Clear, which removes all but the heading.
func (a *Area) clearIfDue() {
	if a.clearing {
		a.entries, a.clearing = a.entries[:1], false
	}
}

func (a *Area) print(text string) {
	a.clearIfDue()
	var earlier []byte
	if last := len(a.entries) - 1; a.entries[last].printed {
		earlier, a.entries = a.entries[last].Data[wire.Text], a.entries[:last]
	}
	// Appending in place is safe, since the earlier entry's slice keeps its own length.
	all := append(earlier, text...)
	if len(all) > 2*maxAreaText {
		all = []byte("…" + strings.ToValidUTF8(string(all[len(all)-maxAreaText:]), ""))
	}
	a.entries = append(a.entries, &entry{Display: wire.Display{Data: wire.Bundle{wire.Text: all}}, printed: true})
}

func (a *Area) updateSoon() {
	if a.timer == nil {
		a.timer = time.AfterFunc(areaDelay, a.settle)
	}
}

// settle brings the displays up to date, with no drafts among them.
func (a *Area) settle() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.timer = nil
	for i, e := range a.entries {
		if e.draft != nil {
			a.entries[i] = drawEntry(e.draft, false)
		}
	}
	a.update()
}

// update sends the displays that have changed. Those left over from earlier content are blanked only
// once the new content is complete, to avoid flicker.
func (a *Area) update() {
	wanted := slices.Concat(a.entries, make([]*entry, max(len(a.shown)-len(a.entries), 0)))
	if a.filling {
		copy(wanted[len(a.entries):], a.shown[min(len(a.entries), len(a.shown)):])
	}
	if slices.Equal(wanted, a.shown) {
		return
	}
	displays := make([]wire.Display, len(wanted))
	for i, e := range wanted {
		if i == len(a.ids) {
			a.ids = append(a.ids, rand.Text())
		}
		d := wire.Display{Data: wire.Plain("")}
		if e != nil {
			d = e.Display
		}
		d.ID, d.Update = a.ids[i], i < len(a.shown)
		if displays[i] = d; !d.Update || e != a.shown[i] {
			a.home.Send(current().send, d)
		}
	}
	a.shown = wanted
	a.onShown(displays)
}
