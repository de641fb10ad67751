package main

import (
	"os/exec"
	"strings"
	"testing"

	"kiln/internal/ptytest"
)

func TestTourPastedIntoTheTerminal(t *testing.T) {
	term := ptytest.Start(t, exec.Command(kiln))
	term.Await("In [1]:")
	term.Paste(read(t, "testdata/tour.go"))
	term.Type("\r")
	term.Await("[8 32 16 16] 4")
	term.Await("In [10]:") // A failure would have stopped it sooner.
	if !strings.Contains(term.Text(), "▀▀▀▀") {
		t.Errorf("no picture:\n%s", term.Text())
	}
	term.Type("fmt.Println(len(loss\t\t\t), \"losses\")\r")
	term.Await("20 losses\nIn [11]:")
	term.Type("\x04")
	if status := term.Wait(); status != 0 {
		t.Errorf("status %d", status)
	}
}

func TestTerminalInterruptKeepsVariables(t *testing.T) {
	term := ptytest.Start(t, exec.Command(kiln))
	term.Await("In [1]:")
	term.Type("n := 41\rfor i := 0; ; i++ {\rif i == 9 { fmt.Println(strings.ToUp\t(\"looping\")) }\r}\r")
	term.Await("LOOPING")
	term.Type("\x03")
	term.Await("In [3]:")
	term.Type("n + 1\r")
	term.Await("\n42\n")
	term.Type("strings.Repeat?\r")
	term.Await("count int) string")
}

func TestJupyterConsole(t *testing.T) {
	const patient = "--ZMQTerminalInteractiveShell.kernel_is_complete_timeout=60" // A busy machine can miss its 1 s.
	term := ptytest.Start(t, exec.Command("jupyter-console", "--kernel", "kiln", patient))
	term.Await("In [1]:")
	term.Type("func double(n int) int {\r")
	term.Await("...:")
	term.Type("return 2 * n }\r")
	term.Await("In [2]:")
	term.Type("double(21)\r")
	term.Await("Out[2]: 42")
}
