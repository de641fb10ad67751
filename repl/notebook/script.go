package notebook

import (
	"encoding/json"
	"regexp"
	"strings"

	"kiln/repl/internal/cell"
)

var (
	marker   = regexp.MustCompile(`^// ?%%(?:\s+(.*))?$`)
	kindTag  = regexp.MustCompile(`\[(markdown|md|raw)\]`)
	goQuotes = regexp.MustCompile("//.*|\"(?:[^\"\\\\]|\\\\.)*\"|'(?:[^'\\\\]|\\\\.)*'|`|/\\*")
)

// Split cuts a script into cells at its "// %%" lines. The rest of such a line is the cell's title,
// and "// %% [markdown]" begins a cell of Markdown written as comments.
func Split(script string) (cells []*Cell) {
	var splitter Splitter
	for line := range strings.Lines(cell.Clean(script)) {
		if cell := splitter.Add(line); cell != nil {
			cells = append(cells, cell)
		}
	}
	if cell := splitter.Take(); cell != nil {
		cells = append(cells, cell)
	}
	return cells
}

// A Splitter is [Split] for a script that arrives a line at a time.
type Splitter struct {
	Marked bool // there has been a "// %%" line

	lines  int
	first  int // the line where text begins
	title  string
	text   strings.Builder
	closer string // what would end the raw string or comment that the last line ended in
}

// Add takes the next line. If that begins a cell, it returns the one before, unless it was empty.
func (s *Splitter) Add(line string) *Cell {
	s.lines++
	line = strings.TrimRight(line, "\r\n")
	if match := marker.FindStringSubmatch(line); match != nil && s.closer == "" {
		cell := s.Take()
		s.Marked, s.title = true, strings.TrimSpace(match[1])
		return cell
	}
	if s.text.Len() == 0 {
		if strings.TrimSpace(line) == "" || s.lines == 1 && strings.HasPrefix(line, "#!") {
			return nil
		}
		s.first = s.lines
	}
	s.text.WriteString(line + "\n")
	s.followQuotes(line)
	return nil
}

// followQuotes tracks raw strings and block comments, inside which a marker is only text.
func (s *Splitter) followQuotes(line string) {
	if start := strings.TrimSpace(line) + " "; s.closer == "" && (start[0] == '!' || start[0] == '%' || kindTag.MatchString(s.title)) {
		return // not Go
	}
	for {
		var closed bool
		if _, line, closed = strings.Cut(line, s.closer); !closed {
			return
		}
		s.closer = ""
		at := goQuotes.FindStringIndex(line)
		if at == nil {
			return
		}
		s.closer, line = map[string]string{"`": "`", "/*": "*/"}[line[at[0]:at[1]]], line[at[1]:]
	}
}

// Pending returns the text of the cell under way.
func (s *Splitter) Pending() string { return strings.TrimSuffix(s.text.String(), "\n") }

// Take ends the cell under way and returns it, or nil if it is empty.
func (s *Splitter) Take() *Cell {
	cell := &Cell{Kind: Code, Source: strings.TrimRight(s.text.String(), " \t\n"), Line: s.first}
	if tag := kindTag.FindStringSubmatch(s.title); tag != nil {
		cell.Kind, cell.Source = strings.Replace(tag[1], "md", "markdown", 1), uncomment(cell.Source)
	}
	if title := strings.TrimSpace(kindTag.ReplaceAllString(s.title, "")); title != "" {
		quoted, _ := json.Marshal(title) // A string always encodes.
		cell.metadata = map[string]json.RawMessage{"title": quoted}
	}
	s.text.Reset()
	s.title, s.closer = "", ""
	if cell.Source == "" {
		return nil
	}
	return cell
}

var commentPrefix = regexp.MustCompile(`(?m)^// ?`)

func uncomment(text string) string { return commentPrefix.ReplaceAllString(text, "") }
