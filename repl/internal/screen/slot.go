package screen

import (
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"kiln/repl/internal/render"
	"kiln/repl/internal/route"
	"kiln/repl/internal/views"
	"kiln/repl/wire"
)

// After a drawing, a slot is not drawn again for the longest of these three times. Even with a few
// slots live, drawing then takes under 3% of the time, and a remote browser keeps up.
const (
	minRest        = 100 * time.Millisecond
	restPerDrawing = 120     // times as long as the drawing took
	bytesPerSecond = 500_000 // the time to send it at this rate

	maxRest = 10 * time.Second
)

// A Slot is a display that is redrawn in place. Updates that come too fast are held back, and the
// newest is drawn when the slot has rested or at the next [Flush]. It is safe for concurrent use.
type Slot struct {
	id     string
	route  route.Route
	listed bool // among the unsettled slots, whose lock guards this

	mu       sync.Mutex
	updates  int         // how many values it has been given
	held     any         // the newest value, while drawn < updates
	drawn    int         // the number of the update on the screen; 0 for none
	draft    render.Form // what is on the screen, if it was drawn as a draft
	restedAt time.Time
	timer    *time.Timer
	queued   bool // a goroutine waits for the turn, to draw it
}

// NewSlot returns a slot, which appears under the caller's cell at its first update.
func NewSlot() *Slot { return &Slot{id: rand.Text(), route: route.Current()} }

// Update replaces the slot's value.
func (s *Slot) Update(value any) {
	value = render.Resolve(value)
	if render.Plain(value) {
		value = views.FormOf(value)
	}
	s.mu.Lock()
	s.updates++
	s.held = value
	rest := time.Until(s.restedAt)
	if rest > 0 && s.timer == nil {
		s.timer = time.AfterFunc(rest, s.drawLate)
	}
	s.mu.Unlock()

	markUnsettled(s)
	if rest <= 0 {
		s.drawHeld(true)
	}
}

// Rested reports whether an update would be drawn at once. If not, the caller can skip making a costly value.
func (s *Slot) Rested() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !time.Now().Before(s.restedAt)
}

// drawLate runs on the timer, and draws the update that was held back. A value that is not yet a form needs the turn.
func (s *Slot) drawLate() {
	defer func() { // on the timer's goroutine a panic would end the session
		if failure := recover(); failure != nil {
			s.route.Send(current().send, wire.Stream{Stderr: true, Text: fmt.Sprintln("a display could not be updated:", failure)})
		}
	}()
	s.mu.Lock()
	s.timer = nil
	_, captured := s.held.(render.Form)
	queue := s.drawn < s.updates && !captured && !s.queued
	s.queued = s.queued || queue
	s.mu.Unlock()
	if captured {
		s.drawIf(true, func(held any) bool { _, ok := held.(render.Form); return ok })
	} else if queue {
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.queued = false
		}()
		current().call(func() { s.drawHeld(true) })
	}
}

func (s *Slot) drawHeld(draft bool) { s.drawIf(draft, func(any) bool { return true }) }

// drawIf draws the held value, if there is one and suits accepts it. It holds no lock while users' code runs.
func (s *Slot) drawIf(draft bool, suits func(held any) bool) {
	s.mu.Lock()
	value, update := s.held, s.updates
	if s.drawn == update || !suits(value) {
		s.mu.Unlock()
		return
	}
	s.restedAt = time.Now().Add(minRest)
	s.mu.Unlock()

	start := time.Now()
	s.send(views.FormOf(value), update, draft, start)
}

func (s *Slot) send(form render.Form, update int, draft bool, start time.Time) {
	c := current()
	draft = draft && c.medium == wire.Jupyter
	out := form.Draw(render.Target{Medium: c.medium, Draft: draft})
	sending := time.Duration(out.Size()) * time.Second / bytesPerSecond
	rest := min(max(minRest, restPerDrawing*time.Since(start), sending), maxRest)

	s.mu.Lock()
	defer s.mu.Unlock()
	if update < s.drawn {
		return
	}
	s.route.Send(c.send, wire.Display{Data: out.Data, Metadata: out.Metadata, ID: s.id, Update: s.drawn > 0})
	s.drawn, s.draft, s.restedAt = update, nil, time.Now().Add(rest)
	if out.Draft {
		s.draft = form
	}
	if update == s.updates {
		s.held = nil
	}
}

// Settle draws the newest value now, in full.
func (s *Slot) Settle() {
	s.drawHeld(false)
	s.mu.Lock()
	form, update := s.draft, s.drawn
	s.mu.Unlock()
	if form != nil {
		s.send(form, update, false, time.Now())
	}
	s.mu.Lock()
	s.restedAt = time.Now()
	s.mu.Unlock()
}

func (s *Slot) drop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held, s.draft, s.drawn = nil, nil, s.updates
}

// unsettled lists the slots that were updated since the last Flush.
var unsettled struct {
	sync.Mutex
	slots []*Slot
}

func markUnsettled(s *Slot) {
	unsettled.Lock()
	defer unsettled.Unlock()
	if !s.listed {
		unsettled.slots, s.listed = append(unsettled.slots, s), true
	}
}

func takeUnsettled() []*Slot {
	unsettled.Lock()
	defer unsettled.Unlock()
	slots := unsettled.slots
	unsettled.slots = nil
	for _, s := range slots {
		s.listed = false
	}
	return slots
}

// Flush brings every slot up to date. A session calls it when a cell ends, however it ends.
func Flush() {
	for _, slot := range takeUnsettled() {
		slot.Settle()
	}
}
