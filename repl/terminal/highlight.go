package terminal

import (
	"go/scanner"
	"go/token"
	"go/types"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// highlight colours Go code, finished or not, in the terminal's own palette, so it suits a light theme or a dark one.
func highlight(code string) string {
	file := token.NewFileSet().AddFile("", -1, len(code))
	var lexer scanner.Scanner
	lexer.Init(file, []byte(code), nil, scanner.ScanComments)
	var coloured strings.Builder
	for done := 0; ; {
		position, kind, text := lexer.Scan()
		if kind == token.EOF {
			return coloured.String() + code[done:]
		}
		start := file.Offset(position)
		colour, ok := colourOf(kind, text)
		if !ok || start < done || !strings.HasPrefix(code[start:], text) {
			continue
		}
		coloured.WriteString(code[done:start])
		for i, line := range strings.Split(text, "\n") { // The editor draws each line by itself.
			if i > 0 {
				coloured.WriteByte('\n')
			}
			coloured.WriteString(ansi.Style{}.ForegroundColor(colour).String() + line + "\x1b[39m")
		}
		done = start + len(text)
	}
}

func colourOf(kind token.Token, text string) (ansi.BasicColor, bool) {
	switch {
	case kind.IsKeyword():
		return ansi.Magenta, true
	case kind == token.COMMENT:
		return ansi.BrightBlack, true
	case kind == token.IDENT:
		return ansi.Cyan, types.Universe.Lookup(text) != nil
	}
	return ansi.Green, kind.IsLiteral()
}
