package terminal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/reeflective/readline"

	"kiln/repl/notebook"
)

const greeting = "Go, with tensors. %help lists the commands, name? explains a name, and Ctrl-D leaves."

// Interact runs the prompt, on a worker that command starts, until the user leaves.
func Interact(command []string) (err error) {
	c, err := openConsole(command, nil, os.Interrupt)
	if err != nil {
		return err
	}
	defer c.close(&err)
	fmt.Fprintln(os.Stderr, greeting)
	editor := newEditor(c)
	c.input.typedAhead = editor.Keys.Pop
	for {
		text, err := editor.read()
		switch {
		case errors.Is(err, readline.ErrInterrupt):
		case errors.Is(err, io.EOF), isFarewell(text):
			return nil
		case err != nil:
			return err
		default:
			editor.offer = c.runTyped(text)
		}
	}
}

func isFarewell(text string) bool {
	word := strings.TrimSuffix(strings.TrimSpace(text), "()")
	return word == "exit" || word == "quit"
}

// runTyped runs what the user entered, which is several cells if they pasted a script, up to the first failure.
// It returns the code that a cell offered as the next input.
func (c *console) runTyped(text string) (offer string) {
	for _, cell := range notebook.Split(text) {
		if cell.Kind != notebook.Code || allComments(cell.Source) {
			continue
		}
		outcome := c.execute(cell)
		if offer = outcome.NextInput; outcome.Error != nil {
			break
		}
	}
	return offer
}

func allComments(code string) bool {
	for line := range strings.SplitSeq(code, "\n") {
		if !onlyComment.MatchString(line) {
			return false
		}
	}
	return true
}
