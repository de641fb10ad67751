package terminal

import (
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"github.com/reeflective/readline"
	"github.com/reeflective/readline/inputrc"

	"kiln/repl/wire"
)

// wakeKey is fed to the editor when there is background output to show. It is Ctrl-\, which readline leaves unbound.
const wakeKey = '\x1c'

// spareRows scrolls, if need be, to leave two rows under the cursor. Without its probe of the cursor's position,
// readline erases a line that is on the last row.
const spareRows = "\x1bD\x1bD\x1b[2A"

// An editor reads cells from the keyboard. Its hooks all run on the goroutine that calls read.
type editor struct {
	*readline.Shell
	console   *console
	builtins  map[string]func()
	offer     string // the text that the next cell starts with
	continued bool   // the last Enter began a new line
}

func newEditor(c *console) *editor {
	e := &editor{Shell: readline.NewShell(inputrc.WithApp("kiln")), console: c}
	for option, value := range map[string]bool{
		"enable-bracketed-paste":       true,
		"completion-ignore-case":       true,
		"menu-complete-display-prefix": true, // Tab lists the matches before it picks one.
		"usage-hint-always":            true,
		"output-meta":                  true, // with the next, lets any character be typed
		"convert-meta":                 false,
		"cursor-position-probe":        false, // The probe drops keys that come with its answer, and hangs where none comes.
	} {
		_ = e.Config.Set(option, value) // Set cannot fail.
	}
	e.builtins = e.Keymap.Commands()
	e.bind(map[string]func(){
		"\r": e.enter, "\n": e.enter, "\x1b\r": e.newline, "\t": e.tab, "}": e.closeBrace, "\x1b[Z": e.help,
		"\x1b[A": e.builtins["up-line-or-history"], "\x1b[B": e.builtins["down-line-or-history"],
		"\x1bOA": e.builtins["up-line-or-history"], "\x1bOB": e.builtins["down-line-or-history"],
		"\x03": e.abandon, string(wakeKey): e.showBackground,
	})
	e.Prompt.Primary(e.prompt)
	e.SyntaxHighlighter = e.onRefresh
	e.Completer = e.complete
	e.AcceptMultiline = e.finished
	if history, err := openHistory(); err != nil {
		fmt.Fprintln(os.Stderr, "History will not be saved:", err)
	} else {
		e.History.Add("history", history)
	}
	return e
}

func (e *editor) bind(keys map[string]func()) {
	for sequence, command := range keys {
		name := fmt.Sprintf("kiln-%q", sequence)
		e.Keymap.Register(map[string]func(){name: command})
		for _, keymap := range []string{"emacs", "vi-insert"} {
			for bound := range e.Config.Binds[keymap] { // Readline also knows ESC x as Meta-x.
				if escaped(bound) == sequence {
					delete(e.Config.Binds[keymap], bound)
				}
			}
			_ = e.Config.Bind(keymap, sequence, name, false) // Bind cannot fail.
		}
	}
}

func escaped(sequence string) string {
	if first, size := utf8.DecodeRuneInString(sequence); inputrc.IsMeta(first) {
		return "\x1b" + string(inputrc.Demeta(first)) + sequence[size:]
	}
	return sequence
}

func (e *editor) read() (string, error) {
	e.console.screen.holdUntil(e.Keys.RequestRefresh)
	defer e.console.screen.holdUntil(nil)
	return e.Readline()
}

func (e *editor) prompt() string {
	text := fmt.Sprintf("In [%d]: ", e.console.count+1)
	if colourful(os.Stdout) {
		return ansi.Style{}.ForegroundColor(ansi.Green).Styled(text)
	}
	return text
}

// onRefresh colours the text. It is also the one hook that runs when another goroutine wakes the editor.
func (e *editor) onRefresh(line []rune) string {
	inserting := e.Keymap.Local() == "" && (e.Keymap.Main() == "emacs" || e.Keymap.Main() == "vi-insert")
	if inserting && e.Keys.Empty() && (e.offer != "" || e.console.screen.heldLines(false) != "") {
		e.Keys.Feed(false, wakeKey)
	}
	if colourful(os.Stdout) {
		return highlight(string(line)) + spareRows
	}
	return string(line) + spareRows
}

func (e *editor) showBackground() {
	e.History.SkipSave()
	e.insert(e.offer)
	e.offer = ""
	if lines := e.console.screen.heldLines(true); lines != "" {
		e.printAbove(lines)
	}
}

func (e *editor) printAbove(text string) {
	_, _ = e.PrintTransientf("%s", strings.TrimSuffix(text, "\n")) // A terminal that is gone ends Readline.
}

// around returns the text before the cursor and after it.
func (e *editor) around() (before, after string) {
	line, cursor := *e.Line(), e.Cursor().Pos()
	return string(line[:cursor]), string(line[cursor:])
}

func (e *editor) insert(text string) { e.Cursor().InsertAt([]rune(text)...) }

// pasting reports whether more keys are already waiting, as when a terminal pastes without brackets.
func (e *editor) pasting() bool { return !e.Keys.Empty() || keyWithin(0) }

// abandon drops the cell that is being typed. Readline's own command fails to when more keys are waiting.
func (e *editor) abandon() {
	if e.Keymap.Local() != "" {
		e.builtins["abort"]()
		return
	}
	e.Display.AcceptLine()
	e.History.Accept(false, false, readline.ErrInterrupt)
}

func (e *editor) enter() {
	e.continued = false
	if e.builtins["accept-line"](); e.continued {
		e.indent()
	}
}

// finished says whether Enter runs the cell: it must be complete, with the cursor on its last line.
func (e *editor) finished(line []rune) bool {
	_, after := e.around()
	e.continued = strings.Contains(strings.TrimRight(after, " \t\n"), "\n") ||
		e.console.session.IsComplete(string(line)).Status == wire.Incomplete
	return !e.continued
}

func (e *editor) newline() {
	e.insert("\n")
	e.indent()
}

func (e *editor) indent() {
	before, _ := e.around()
	if inRawString := strings.Count(before, "`")%2 == 1; !e.pasting() && !inRawString {
		e.insert(e.console.session.IsComplete(strings.TrimSuffix(before, "\n")).Indent)
	}
}

// indentation returns the start of the cursor's line, and whether that is all blanks.
func (e *editor) indentation() (string, bool) {
	before, _ := e.around()
	start := before[strings.LastIndexByte(before, '\n')+1:]
	return start, strings.TrimSpace(start) == ""
}

func (e *editor) tab() {
	before, _ := e.around()
	if _, blank := e.indentation(); blank || strings.HasSuffix(before, " ") || strings.HasSuffix(before, "\t") {
		e.insert("\t")
	} else {
		e.builtins["complete"]()
	}
}

func (e *editor) closeBrace() {
	if indent, blank := e.indentation(); blank && indent != "" && !e.pasting() {
		e.builtins["backward-delete-char"]()
	}
	e.builtins["self-insert"]()
}

func (e *editor) help() {
	before, after := e.around()
	if text := e.console.session.Inspect(before+after, len(before))[wire.Text]; len(text) > 0 {
		e.printAbove(string(text))
	}
}

func (e *editor) complete(line []rune, cursor int) readline.Completions {
	before := string(line[:cursor])
	found := e.console.session.Complete(string(line), len(before))
	// Readline takes an empty prefix for the whole word before the cursor, so the prefix takes in one more character.
	start := min(found.Start, len(before))
	_, extra := utf8.DecodeLastRuneInString(before[:start])
	matches, described := fitMenu(found.Matches, measure())
	var values []readline.Completion
	for _, match := range matches {
		value := readline.Completion{Value: before[start-extra:start] + match.Text, Display: match.Text}
		if described {
			value.Description = match.Signature
		}
		values = append(values, value)
	}
	completions := readline.CompleteRaw(values)
	if more := len(found.Matches) - len(matches); more > 0 {
		completions = completions.Usage("%d more: type on to narrow the list", more)
	}
	completions.PREFIX = before[start-extra:]
	return completions
}

// fitMenu returns as many matches as leave the prompt in view, and whether each has a row for its signature.
func fitMenu(matches []wire.Match, window size) (shown []wire.Match, described bool) {
	rows, widest := max(2, window.rows-6), 0
	for _, match := range matches {
		widest = max(widest, len(match.Text))
	}
	return matches[:min(len(matches), rows*max(1, window.columns/(widest+3)))], len(matches) <= rows
}
