package repl

import (
	"strings"

	"kiln/repl/internal/assist"
	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/wire"
)

func (s *Session) assistant() assist.Assistant {
	return assist.Assistant{Scope: s.engine.Load().Scope(), Library: s.library.Library}
}

// Complete lists what could be typed at the cursor.
func (s *Session) Complete(code string, cursor int) wire.Completion {
	cursor = min(max(cursor, 0), len(code))
	if len(code) > maxCell {
		return wire.Completion{Start: cursor, End: cursor}
	}
	part, goCode := cell.At(code, cursor)
	switch typed := code[part.Start:cursor]; {
	case part.Kind == cell.Magic && cursor <= part.Body:
		return assist.Offer(magicMatches(), typed, cursor)
	case part.Kind == cell.Magic && !part.HoldsCode():
		if m := findMagic(part.Name); m != nil && m.complete != nil {
			return m.complete(strings.TrimLeft(code[part.Body:cursor], ` "`), cursor)
		}
		return wire.Completion{Start: cursor, End: cursor}
	case part.Kind == cell.Shell && strings.Contains(typed, " "):
		return assist.CompletePath(typed[strings.LastIndexByte(typed, ' ')+1:], cursor, false)
	}
	return s.assistant().Complete(goCode, cursor)
}

// Inspect gives help for the name at the cursor, or nil if there is none.
func (s *Session) Inspect(code string, cursor int) wire.Bundle {
	cursor = min(max(cursor, 0), len(code))
	if len(code) > maxCell {
		return nil
	}
	part, goCode := cell.At(code, cursor)
	if m := findMagic(part.Name); m != nil && (cursor <= part.Body || !part.HoldsCode()) {
		return assist.Page{Decl: m.usage(), Text: m.help}.Bundle()
	}
	if page, ok := s.assistant().Help(goCode, cursor); ok {
		return page.Bundle()
	}
	return nil
}

// explain shows the help for a name, as name? asks.
func (r run) explain(name string) error {
	if name == "" {
		return r.showMagics()
	}
	help := r.Inspect(name, len(name))
	if help == nil {
		return usageErrorf("no help for %s: nothing has that name", name)
	}
	r.console.Send(wire.Display{Data: help})
	return nil
}

// IsComplete says whether code can run as it stands, or needs more lines.
func (s *Session) IsComplete(code string) wire.Completeness {
	if len(code) > maxCell {
		return wire.Completeness{Status: wire.Invalid}
	}
	code = cell.Clean(code)
	parts := cell.Split(code)
	last := cell.Part{}
	if len(parts) > 0 {
		last = parts[len(parts)-1]
	}
	source := code[last.Body:]
	unclosed := cell.Unclosed(source)
	incomplete := wire.Completeness{Status: wire.Incomplete, Indent: strings.Repeat("\t", len(unclosed))}
	switch {
	case last.Kind == cell.Shell && strings.HasSuffix(code, `\`):
		return wire.Completeness{Status: wire.Incomplete}
	case strings.HasPrefix(last.Name, "%%") && (incomplete.Indent != "" || !endsInBlankLine(code)):
		return incomplete
	case !last.HoldsCode():
	case !engine.IsComplete(source) && (strings.Contains(unclosed, "}") || !cell.Malformed(source)):
		// An open block is incomplete even if it has a syntax error, or the rest of its body would run as cells of their own.
		return incomplete
	case cell.Malformed(source), last.Kind == cell.Go && !engine.Parses(source):
		return wire.Completeness{Status: wire.Invalid}
	}
	return wire.Completeness{Status: wire.Complete}
}

func endsInBlankLine(code string) bool {
	return strings.HasSuffix(strings.TrimRight(code, " \t"), "\n")
}
