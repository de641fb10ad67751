package terminal

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"kiln/repl/wire"
)

const (
	redrawDelay = 60 * time.Millisecond // that an update waits for a newer one
	repeatDelay = 5 * time.Second       // before a display that has scrolled away is drawn anew
	maxHeld     = 1 << 20               // bytes kept while the user edits
)

// A screen writes a session's output to standard output and standard error.
// On a terminal it remembers what the cell has drawn, so that it can redraw a display in place.
type screen struct {
	live       bool // standard output is a terminal that can move its cursor
	liveErrors bool // and so is standard error
	pictures   pictureKind

	mu       sync.Mutex
	origin   wire.Origin // of the latest cell
	blocks   []block     // the cell's output that is still in view
	openLine bool        // the cursor is not at the start of a line
	clearing bool        // before the next output
	updates  []wire.Display
	redraw   *time.Timer
	repeated time.Time
	failure  error // of the first write to standard output that failed

	wake func() // if set, the user is editing, and output is held until the editor takes it
	held strings.Builder
}

// A block is a line of text, or a display.
type block struct {
	id    string
	text  string
	rows  int
	erase string // removes a picture that erasing its cells would leave
}

func newScreen() *screen {
	return &screen{live: capable(os.Stdout), liveErrors: capable(os.Stderr), pictures: detectPictures(os.Getenv)}
}

func capable(file *os.File) bool {
	return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

func colourful(file *os.File) bool { return capable(file) && os.Getenv("NO_COLOR") == "" }

func (s *screen) show(output wire.Output) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wake != nil {
		s.hold(output)
		return
	}
	switch output := output.(type) {
	case wire.Stream:
		s.print(output)
	case wire.Result:
		s.draw(s.render(wire.Display{Data: output.Data, Metadata: output.Metadata}))
	case wire.Display:
		if output.Update || output.ID != "" && !s.live { // What cannot be redrawn is drawn once, at the cell's end.
			s.update(output)
		} else {
			s.draw(s.render(output))
		}
	case wire.Clear:
		if output.Origin != 0 && output.Origin != s.origin {
			return // What an earlier cell showed has scrolled beyond reach.
		}
		if s.clearing = true; !output.Wait {
			s.clearIfDue()
		}
	}
}

func (s *screen) write(text string) {
	if _, err := os.Stdout.WriteString(text); s.failure == nil {
		s.failure = err
	}
}

// lostOutput returns why some output could not be written, as on a full disk. A reader that has left is no loss.
func (s *screen) lostOutput() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil || errors.Is(s.failure, syscall.EPIPE) {
		return nil
	}
	return fmt.Errorf("some output was lost: %w", s.failure)
}

func (s *screen) print(stream wire.Stream) {
	if stream.Text == "" {
		return
	}
	s.clearIfDue()
	if !stream.Stderr {
		s.write(stream.Text)
	} else if os.Stderr.WriteString(stream.Text); !s.live || !s.liveErrors {
		return
	}
	if s.live {
		s.rememberText(stream.Text)
	}
	s.openLine = !strings.HasSuffix(stream.Text, "\n")
}

func (s *screen) rememberText(text string) {
	if last := len(s.blocks) - 1; s.openLine && last >= 0 {
		text, s.blocks = s.blocks[last].text+text, s.blocks[:last]
	}
	size := measure()
	for line := range strings.Lines(text) {
		line = line[strings.LastIndexByte(strings.TrimRight(line, "\r\n"), '\r')+1:] // The rest was overwritten.
		s.blocks = append(s.blocks, block{text: line, rows: size.rowsOf(line)})
	}
	s.forgetScrolled()
}

func (s *screen) forgetScrolled() {
	room := measure().rows - 1
	for i, b := range slices.Backward(s.blocks) {
		if room -= b.rows; room < 0 {
			s.blocks = slices.Delete(s.blocks, 0, i+1)
			return
		}
	}
}

func (s *screen) render(display wire.Display) block {
	text, window := string(display.Data[wire.Text]), measure()
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	words := block{id: display.ID, text: text, rows: window.rowsOf(text)}
	if !s.live {
		return words
	}
	if s.pictures.inline() {
		if picture, ok := s.pictures.render(display, window); ok {
			return picture
		}
		return words
	}
	// Labels cannot be read in blocks, so the text goes under them.
	window.rows -= min(words.rows, window.rows/3)
	picture, _ := s.pictures.render(display, window)
	words.text, words.rows = picture.text+words.text, picture.rows+words.rows
	return words
}

func (s *screen) draw(b block) {
	s.clearIfDue()
	s.endLine()
	s.write(b.text)
	if s.live {
		s.blocks = append(s.blocks, b)
		s.forgetScrolled()
	}
}

func (s *screen) endLine() {
	if s.openLine {
		s.print(wire.Stream{Text: "\n"})
	}
}

// rewind returns what erases the blocks from index first on, and leaves the cursor where they began.
func (s *screen) rewind(first int) string {
	codes, rows := "\r", 0
	for _, b := range s.blocks[first:] {
		codes, rows = codes+b.erase, rows+b.rows
	}
	if s.openLine {
		rows--
	}
	if rows > 0 {
		codes += ansi.CursorUp(rows)
	}
	return codes + ansi.EraseScreenBelow
}

func (s *screen) clearIfDue() {
	if s.clearing && s.live {
		s.write(s.rewind(0))
		s.blocks, s.updates, s.openLine = nil, nil, false
	}
	s.clearing = false
}

func (s *screen) update(display wire.Display) {
	if i := slices.IndexFunc(s.updates, func(d wire.Display) bool { return d.ID == display.ID }); i >= 0 {
		s.updates[i] = display
	} else {
		s.updates = append(s.updates, display)
	}
	if s.live && s.redraw == nil {
		s.redraw = time.AfterFunc(redrawDelay, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.redraw = nil
			s.applyUpdates(time.Since(s.repeated) > repeatDelay)
		})
	}
}

// applyUpdates redraws the displays that are in view. It draws the others at the bottom if told to, or else keeps them.
func (s *screen) applyUpdates(repeat bool) {
	updates := s.updates
	s.updates = nil
	for _, display := range updates {
		if i := slices.IndexFunc(s.blocks, func(b block) bool { return b.id == display.ID }); i >= 0 {
			s.replace(i, s.render(display))
		} else if repeat {
			s.draw(s.render(display))
			s.repeated = time.Now()
		} else {
			s.updates = append(s.updates, display)
		}
	}
}

func (s *screen) replace(i int, b block) {
	frame := s.rewind(i)
	s.blocks[i] = b
	for _, b := range s.blocks[i:] {
		frame += b.text
	}
	s.write(frame)
	s.forgetScrolled()
}

// begin starts a cell, which cannot redraw what earlier ones drew.
func (s *screen) begin(origin wire.Origin) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live {
		s.updates = nil
	}
	s.origin, s.blocks, s.clearing, s.repeated = origin, nil, false, time.Now()
}

// finish shows the last state of each display.
func (s *screen) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clearing = false
	s.applyUpdates(true)
	if s.live {
		s.endLine()
	}
}

// typed notes that the user's answer to a prompt has moved the cursor.
func (s *screen) typed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blocks, s.openLine = nil, false
}

func (s *screen) showError(failure *wire.Error) {
	lines := failure.Report()
	if colourful(os.Stderr) {
		lines = failure.ColouredReport()
		os.Stderr.WriteString("\r") // over the echo of Ctrl-C
	}
	fmt.Fprintln(os.Stderr, strings.Join(lines, "\n"))
}

// holdUntil keeps output from now on, and calls wake when there is a line to show. holdUntil(nil) shows it all.
func (s *screen) holdUntil(wake func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wake = wake; wake == nil {
		s.print(wire.Stream{Text: s.held.String()})
		s.held.Reset()
	} else {
		s.endLine()
	}
}

// hold keeps the text of background output. A display's updates would only push the prompt down the screen.
func (s *screen) hold(output wire.Output) {
	if s.held.Len() > maxHeld {
		return
	}
	switch output := output.(type) {
	case wire.Stream:
		s.held.WriteString(output.Text)
	case wire.Display:
		if !output.Update {
			s.held.WriteString(s.render(output).text)
		}
	}
	if s.held.Len() > maxHeld {
		s.held.WriteString("\n(some output was left out)\n")
	}
	s.wake()
}

// heldLines returns the whole lines that are held, and lets go of them if take is set.
func (s *screen) heldLines(take bool) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.held.String()
	end := strings.LastIndexByte(held, '\n') + 1
	if take {
		s.held.Reset()
		s.held.WriteString(held[end:])
	}
	return held[:end]
}
