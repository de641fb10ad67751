package terminal

import (
	"cmp"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/sys/unix"
)

// A size is the extent of the terminal.
type size struct {
	columns, rows         int
	cellWidth, cellHeight int // in pixels
}

func measure() size {
	window, err := unix.IoctlGetWinsize(unix.Stdout, unix.TIOCGWINSZ)
	if err != nil {
		window = &unix.Winsize{}
	}
	columns, rows := cmp.Or(int(window.Col), 80), cmp.Or(int(window.Row), 24)
	return size{columns, rows, cmp.Or(int(window.Xpixel)/columns, 8), cmp.Or(int(window.Ypixel)/rows, 16)}
}

// rowsOf counts the rows that text takes once its lines wrap.
func (s size) rowsOf(text string) (rows int) {
	for line := range strings.Lines(text) {
		width := 0
		for i, part := range strings.Split(line, "\t") {
			if i > 0 {
				width += 8 - width%8
			}
			width += ansi.StringWidth(part)
		}
		rows += max(1, (width+s.columns-1)/s.columns)
	}
	return rows
}
