// Package cell divides the text of a cell into Go code, magics, shell commands
// and requests for help.
package cell

import (
	"io"
	"iter"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A Kind says what a Part is.
type Kind int

// The kinds of Part.
const (
	Go    Kind = iota
	Magic      // %name arguments, or %%name arguments and the rest of the cell
	Shell      // !command, which may yet turn out to be a negation
	Help       // name? or ?name
)

// A Part is a run of a cell's lines.
type Part struct {
	Kind       Kind
	Name       string // of a Magic, with its % or %%
	Start, End int    // all of the part, in bytes
	Body       int    // where the code, the arguments or the command begin
	cell       string
}

// Text returns the code, the arguments, the command or the name asked about.
func (p Part) Text() string {
	text := strings.TrimSpace(p.cell[p.Body:p.End])
	if p.Kind == Help {
		return strings.Trim(text, "? \t")
	}
	return text
}

// Line returns the number of the part's first line.
func (p Part) Line() int { return 1 + strings.Count(p.cell[:p.Start], "\n") }

// Heading returns the part's first line.
func (p Part) Heading() string { return p.cell[p.Start:lineEnd(p.cell, p.Start)] }

// Source returns the part's body, moved to the line and column that it has in the cell.
func (p Part) Source() string {
	before := p.cell[:p.Body]
	column := len(before) - strings.LastIndexByte(before, '\n') - 1
	return strings.Repeat("\n", strings.Count(before, "\n")) + strings.Repeat(" ", column) + p.cell[p.Body:p.End]
}

// Options yields the letter and the digits of each option between a magic's name and its body.
func (p Part) Options() iter.Seq2[string, string] {
	return func(yield func(letter, digits string) bool) {
		for _, match := range timeitOption.FindAllStringSubmatch(p.cell[p.Start:p.Body], -1) {
			if !yield(match[1], match[2]) {
				return
			}
		}
	}
}

// HoldsCode reports whether the part's body is Go.
func (p Part) HoldsCode() bool {
	name := strings.TrimLeft(p.Name, "%")
	return p.Kind == Go || name == "time" || name == "timeit"
}

// Decode reads text as UTF-8, or as its byte-order mark says, and drops the mark.
func Decode(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

// Clean removes what editors add to text: a byte-order mark and carriage returns.
func Clean(text string) string {
	return lineEnds.Replace(strings.TrimPrefix(text, "\uFEFF"))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

var (
	magicName    = regexp.MustCompile(`^%%?\w*`)
	timeitOption = regexp.MustCompile(`[ \t]+-([nr])[ \t]*(\d+)\b`)
	timeitHead   = regexp.MustCompile(`^%%?timeit(` + timeitOption.String() + `)+`)
	helpLine     = regexp.MustCompile(`^(\?+\s*[^\s?]*|[^\s?!/]+\s*\?+)\s*$`)
)

// Split returns the parts of a cell, in order. A line is special only where a
// top-level statement could begin, so never inside a string, a comment or a block.
// Go that is only comments is left out.
func Split(text string) []Part {
	var parts []Part
	for start := 0; start < len(text); {
		special, code := findSpecial(text, start)
		if code {
			parts = append(parts, Part{Kind: Go, Start: start, Body: start, End: special, cell: text})
		}
		if special == len(text) {
			break
		}
		part := specialPart(text, special)
		parts, start = append(parts, part), part.End
	}
	return parts
}

// At returns the part that the cursor is in, and the cell with spaces in place of
// all that is not Go. A command at the cursor is kept, since it may be a negation.
func At(text string, cursor int) (at Part, code string) {
	at = Part{Kind: Go, cell: text}
	blanked := []byte(text)
	for _, p := range Split(text) {
		here := p.Start <= cursor && cursor <= p.End
		if here {
			at = p
		}
		end := p.End
		if p.HoldsCode() || here && p.Kind != Magic {
			end = p.Body
		}
		for i := p.Start; i < end; i++ {
			if blanked[i] != '\n' {
				blanked[i] = ' '
			}
		}
	}
	return at, string(blanked)
}

// Statements yields where each top-level statement or declaration of a cell's Go begins and ends, in bytes. Statements
// that share a line come as one, since the header of a for has semicolons too. A %timeit line is left out, since what it declares is local to it.
func Statements(text string) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for _, p := range Split(text) {
			switch {
			case p.Kind == Go:
				start := p.Body
				for t := range tokens(text[:p.End], p.Body) {
					if t.endsStatement() && t.text == "\n" {
						if !yield(start, t.offset) {
							return
						}
						start = t.offset
					}
				}
			case p.HoldsCode() && p.Name != "%timeit": // Its body may have magics of its own.
				for start, end := range Statements(text[p.Body:p.End]) {
					if !yield(p.Body+start, p.Body+end) {
						return
					}
				}
			}
		}
	}
}

// findSpecial returns where the next special line begins, and whether code comes before it.
func findSpecial(text string, start int) (offset int, code bool) {
	boundary := true
	for t := range tokens(text, start) {
		if boundary && t.first {
			if line := text[t.offset:lineEnd(text, t.offset)]; line[0] == '%' || line[0] == '!' || isHelp(line) {
				return t.offset, code
			}
		}
		code, boundary = true, t.endsStatement()
	}
	return len(text), code
}

func isHelp(line string) bool { return strings.Contains(line, "?") && helpLine.MatchString(line) }

func specialPart(text string, start int) Part {
	p := Part{Start: start, Body: start, End: lineEnd(text, start), cell: text}
	switch line := text[start:p.End]; {
	case isHelp(line):
		p.Kind = Help
	case line[0] == '!':
		p.Kind, p.Body = Shell, start+1
		for strings.HasSuffix(text[:p.End], `\`) && p.End < len(text) {
			p.End = lineEnd(text, p.End+1)
		}
	default:
		p.Kind, p.Name = Magic, magicName.FindString(line)
		p.Body += max(len(p.Name), len(timeitHead.FindString(line)))
		if strings.HasPrefix(p.Name, "%%") || p.HoldsCode() && p.Text() == "" {
			p.End = len(text)
		} else if p.HoldsCode() {
			p.End = statementsEnd(text, p.Body)
		}
	}
	return p
}

// statementsEnd returns the end of the first line on which a statement ends.
func statementsEnd(text string, start int) int {
	ended := -1
	for t := range tokens(text, start) {
		if ended >= 0 && t.first {
			break
		}
		if ended = -1; t.endsStatement() {
			ended = t.offset
		}
	}
	if ended < 0 {
		return len(text)
	}
	return lineEnd(text, ended)
}

func lineEnd(text string, offset int) int {
	if i := strings.IndexByte(text[offset:], '\n'); i >= 0 {
		return offset + i
	}
	return len(text)
}
