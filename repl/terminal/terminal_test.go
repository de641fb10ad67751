package terminal

import (
	"bytes"
	"fmt"
	"image"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"kiln/internal/ptytest"
	"kiln/repl/notebook"
	"kiln/repl/wire"
	"kiln/repl/worker/workertest"
)

// The test binary is also the front, and its worker.
func TestMain(m *testing.M) {
	workertest.ServeIfWorker()
	if len(os.Args) != 2 || os.Args[1] != "front" {
		os.Exit(m.Run())
	}
	front := RunPiped
	if IsInteractive() {
		front = Interact
	}
	if err := front(workertest.Command()); err != nil {
		os.Exit(1)
	}
}

func start(t *testing.T, env ...string) *ptytest.Terminal {
	cmd := exec.Command(os.Args[0], "front")
	cmd.Env = append([]string{"XDG_STATE_HOME=" + t.TempDir()}, env...)
	term := ptytest.Start(t, cmd)
	term.Await("In [1]:")
	return term
}

// enter types a cell, and waits until the screen shows want followed by the next prompt.
func enter(term *ptytest.Terminal, keys, want string) {
	term.Type(keys + "\r")
	term.Await(want + "\nIn [")
}

func paste(term *ptytest.Terminal, code, want string) {
	term.Paste(code)
	enter(term, "", want)
}

func TestCellsAndErrors(t *testing.T) {
	term := start(t)
	term.Await("fake device")
	enter(term, "result é世😀", "In [1]: result é世😀\né世😀")
	enter(term, "fail oops", "In [2]: fail oops\nPanic: oops")
	enter(term, "bytes open", "In [3]: bytes open\nopen")
	enter(term, "abandoned\x03print next", "abandoned\nIn [4]: print next\nnext")
	term.Type("\x04")
	if status := term.Wait(); status != 0 {
		t.Errorf("status %d", status)
	}
}

func TestMultiLineEditing(t *testing.T) {
	term := start(t)
	for i := range 9 { // The later ones are at the bottom of the screen.
		term.Type(fmt.Sprintf("for {\rprint %d\r}", i))
		term.Await(fmt.Sprintf("print %d\n", i))
		term.Type("\x1b[A\x05 edited\x1b[B")
		enter(term, "", fmt.Sprintf("}\n%d edited", i))
	}
	if text := term.Text(); strings.Count(text, "for {") != 9 || strings.Count(text, "edited") != 18 {
		t.Errorf("lines were lost or repeated:\n%s", text)
	}
	enter(term, "print a\x1b\rprint b", "\na\nb")
}

func TestCompletionAndHelp(t *testing.T) {
	term := start(t)
	enter(term, "resu\t done", "In [1]: result done\ndone")
	term.Type("x.\t")
	term.Await("picture")
	term.Await("func()")
	enter(term, "\t\t", "In [2]: x.print")
	enter(term, "p\tr\t {\r}", "In [3]: print {\n        }\n{")
	term.Type("name\x1b[Z")
	term.Await("help for name\nIn [4]: name")
}

func TestHistoryLastsAndCanBeSearched(t *testing.T) {
	state := "XDG_STATE_HOME=" + t.TempDir()
	term := start(t, state)
	paste(term, "print needle\nprint thread", "needle\nthread")
	enter(term, "print hay", "\nhay")
	term.Type("\x04")
	term.Wait()

	term = start(t, state)
	enter(term, "\x1b[A", "In [1]: print hay\nhay")
	term.Type("\x12need")
	term.Await("print needle")
	term.Type("\r") // takes the match, to be edited or run
	enter(term, "", "\nneedle\nthread")
}

func TestPastedScriptRunsByCellsUpToAFailure(t *testing.T) {
	term := start(t)
	long := strings.Repeat("\tignored\n", 40)
	paste(term, "// %% one\nresult a\n"+long+"// %% two\nresult b\n// %%\nfail oops\n// %%\nresult never\n", "\na\nb\nPanic: oops")
	term.Await("In [4]:")
}

func TestPasteWithoutBrackets(t *testing.T) {
	term := start(t)
	term.Type("// a comment\nfor {\n\tprint a\n}\n\nask\nanswer\nprint b\n")
	for _, want := range []string{"}\na\n", "got 6 bytes", "In [3]: print b\nb\nIn [4]:"} {
		term.Await(want)
	}
}

func TestCtrlCInterrupts(t *testing.T) {
	term := start(t)
	for i, verb := range []string{"wait", "ask"} {
		term.Paste(fmt.Sprintf("print %d\n%s", i, verb))
		term.Type("\r")
		term.Await(fmt.Sprintf("%s\n%d", verb, i))
		term.Type("\x03")
		term.Await(fmt.Sprintf("Interrupted: stopped\nIn [%d]:", i+2))
	}
	term.Type("print c\x1b\rstick\r")
	term.Await("stick\nc")
	term.Type("\x03")
	term.Await("interrupt again")
	term.Type("\x03")
	term.Await("repeated interrupt")
	term.Await("In [4]:")
	enter(term, "print alive", "\nalive")
}

func TestInput(t *testing.T) {
	term := start(t)
	term.Type("ask Name:\r")
	term.Await("\nName:")
	enter(term, "Ada", "\nName:Ada\ngot 3 bytes, end false")
}

func TestBackgroundOutputAppearsAboveThePrompt(t *testing.T) {
	term := start(t)
	term.Type("later news\rprint unfin")
	term.Await("In [1]: later news\nnews\nIn [2]: print unfin")
	enter(term, "ished", "\nunfinished")
}

func TestOfferedInput(t *testing.T) {
	term := start(t)
	term.Type("next print loaded\r")
	term.Await("In [2]: print loaded")
}

func TestDisplaysAreRedrawnInPlace(t *testing.T) {
	term := start(t)
	wrapped := strings.Repeat("w", ptytest.Columns)
	paste(term, "display a old\ndisplay b bar\nprint "+wrapped+"!\nbytes open\nupdate a new", "update a new\nnew\nbar\n"+wrapped+"\n!\nopen")
	paste(term, "print gone\nwarn too\nclear wait\nprint kept", "print kept\nkept")
	paste(term, "display a first\ncount 30\nupdate a last", "\n29\nlast")
}

func TestPictures(t *testing.T) {
	for env, want := range map[string]string{
		"COLORTERM=truecolor":    "\x1b[38;2;255;0;0;48;2;255;0;0m▀",
		"COLORTERM=":             "\x1b[38;5;196;48;5;196m▀\x1b[m\r\na red square",
		"TERM=xterm-kitty":       "\x1b_Gf=100,",
		"TERM_PROGRAM=iTerm.app": "\x1b]1337;File=",
		"KILN_PICTURES=sixel":    "\x1bP0;1q",
		"NO_COLOR=1":             "a red square",
	} {
		term := start(t, "TMUX=", env)
		enter(term, "picture", "")
		term.Await("In [2]:")
		if !strings.Contains(term.Raw(), want) {
			t.Errorf("%s: no %q in %q", env, want, term.Raw())
		}
	}
}

func TestPicturesFitTheWindow(t *testing.T) {
	window := size{columns: 81, rows: 23, cellWidth: 10, cellHeight: 20}
	for pixels, want := range map[image.Point]image.Point{
		{200, 100}: {20, 5}, {8000, 1000}: {80, 5}, {1000, 8000}: {5, 20}, {1, 1}: {1, 1}, {1 << 20, 1}: {80, 1},
	} {
		if columns, rows := fit(pixels, 0, window); image.Pt(columns, rows) != want {
			t.Errorf("%v takes %d by %d cells, want %v", pixels, columns, rows, want)
		}
	}
}

func TestMenuLeavesThePromptInView(t *testing.T) {
	matches := slices.Repeat([]wire.Match{{Text: "Attention"}}, 500)
	window := size{columns: 48, rows: 16}
	if shown, described := fitMenu(matches, window); len(shown) != 40 || described {
		t.Errorf("%d of 500 are shown, described: %t", len(shown), described)
	}
	if shown, described := fitMenu(matches[:10], window); len(shown) != 10 || !described {
		t.Errorf("%d of 10 are shown, described: %t", len(shown), described)
	}
}

func TestHighlight(t *testing.T) {
	if got, want := highlight(`for x := 1 // c`), "\x1b[35mfor\x1b[39m x := \x1b[32m1\x1b[39m \x1b[90m// c\x1b[39m"; got != want {
		t.Errorf("got %q", got)
	}
	for _, code := range []string{"s := `a\r\nb", `"open`, "%time f(0x, '", "/* a\n", "é\x00\xff 1e", "x\n\n"} {
		if got := strings.NewReplacer("\x1b[32m", "", "\x1b[90m", "", "\x1b[39m", "").Replace(highlight(code)); got != code {
			t.Errorf("%q became %q", code, got)
		}
	}
	term := start(t)
	term.Type("return")
	term.Await("return")
	if !strings.Contains(term.Raw(), ansi.Style{}.ForegroundColor(ansi.Magenta).String()+"return") {
		t.Errorf("no colour in %q", term.Raw())
	}
}

func TestPipedInput(t *testing.T) {
	cmd := exec.Command(os.Args[0], "front")
	cmd.Stdin = strings.NewReader("\ufeffresult a\rask\r\nanswer\r\nfail oops\n// %%\ndisplay d 0\nupdate d 1\nupdate d 2\npicture\nwarn w")
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	got := fmt.Sprintf("%s|%s|%d", &stdout, &stderr, cmd.ProcessState.ExitCode())
	if want := "a\ngot 6 bytes, end false\na red square\n2\n|fake device\nPanic: oops\nw\n|1"; got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestPipedCodeIsCutIntoCells(t *testing.T) {
	complete := func(code string) wire.Completeness {
		if strings.Count(code, "{") > strings.Count(code, "}") {
			return wire.Completeness{Status: wire.Incomplete}
		}
		return wire.Completeness{Status: wire.Complete}
	}
	for _, want := range []string{
		"a|b|for {\n\nc\n}|d",
		"// why\na|b",
		"x := 1|func a() {\nb()\n}\n\n// b follows.\nfunc (t T) b() {}\ntype T int|a()|func() {\n}()|c",
		"// Licence.\npackage main\nvar a = b\nvar b = 1\nfunc main() {}",
		"a|unfinished {",
	} {
		script := &pipedScript{complete: complete}
		var cells []*notebook.Cell
		for line := range strings.Lines(strings.ReplaceAll(want, "|", "\n")) {
			cells = append(cells, script.add(strings.TrimSuffix(line, "\n"))...)
		}
		var sources []string
		for _, cell := range append(cells, script.Take()) {
			if cell != nil {
				sources = append(sources, cell.Source)
			}
		}
		if got := strings.Join(sources, "|"); got != want {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	}
}
