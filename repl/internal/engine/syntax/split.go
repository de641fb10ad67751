package syntax

import (
	"go/scanner"
	"go/token"
	"slices"
	"strings"
)

type partKind int

const (
	statements partKind = iota
	declarations
	imports
	packageClause
)

// A part runs from the end of the one before it, so it has its doc comment.
type part struct {
	kind partKind
	end  int
}

type parts struct {
	text       string
	list       []part
	commas     []int // the offsets of those in the last part, if that may be a list of expressions
	stray      int   // the offset of a bracket that closes nothing, or -1
	unfinished bool  // inside brackets, a raw string, a comment or an expression
}

// split cuts a cell at the semicolons that are outside all brackets.
func split(text string) parts {
	p := parts{text: text, stray: -1}
	var s scanner.Scanner
	file := token.NewFileSet().AddFile("", -1, len(text))
	s.Init(file, []byte(text), func(_ token.Position, message string) {
		p.unfinished = p.unfinished || message == "raw string literal not terminated" || message == "comment not terminated"
	}, scanner.ScanComments)
	var outer []token.Token // the current part's tokens that are outside brackets
	var commas []int
	finish := func(end int) {
		kind := classify(outer)
		if p.commas = nil; kind == statements && mayBeList(outer) {
			p.commas = commas
		}
		p.list, outer, commas = append(p.list, part{kind, end}), outer[:0], nil
	}
	for depth, commentEnd := 0, 0; ; {
		pos, tok, literal := s.Scan()
		offset := file.Offset(pos)
		switch {
		case tok == token.EOF:
			p.unfinished = p.unfinished || len(outer) > 0
			if len(outer) > 0 {
				finish(len(text))
			}
			return p
		case tok == token.COMMENT:
			if strings.HasPrefix(literal, "/*") {
				commentEnd = offset + strings.Index(text[offset:], "*/") + len("*/")
			}
		case tok == token.SEMICOLON && depth == 0: // perhaps implied by a line break in a comment
			finish(min(max(offset+1, commentEnd), len(text)))
		case depth == 0:
			if outer = append(outer, tok); tok == token.COMMA {
				commas = append(commas, offset)
			}
		}
		switch tok {
		case token.LPAREN, token.LBRACK, token.LBRACE:
			depth++
		case token.RPAREN, token.RBRACK, token.RBRACE:
			if depth == 0 && p.stray < 0 {
				p.stray = offset
			}
			depth = max(depth-1, 0)
		}
	}
}

func classify(outer []token.Token) partKind {
	is := func(i int, tok token.Token) bool { return i < len(outer) && outer[i] == tok }
	switch {
	case is(0, token.PACKAGE) && is(1, token.IDENT) && len(outer) == 2:
		return packageClause
	case is(0, token.IMPORT):
		return imports
	case is(0, token.CONST), is(0, token.TYPE), is(0, token.VAR),
		is(0, token.FUNC) && is(1, token.IDENT),
		is(0, token.FUNC) && is(1, token.LPAREN) && is(2, token.IDENT) && (is(3, token.LPAREN) || is(3, token.LBRACK) && is(4, token.LPAREN)):
		return declarations
	}
	return statements
}

func mayBeList(outer []token.Token) bool {
	return !slices.ContainsFunc(outer, func(tok token.Token) bool {
		return tok == token.ASSIGN || tok == token.DEFINE || tok == token.RETURN
	})
}

// only returns, for each of the kinds that the cell has, its text with the other parts
// blanked. The expressions of a last list become statements.
func (p parts) only(kinds ...partKind) (texts []string) {
	for _, kind := range kinds {
		text, start, found := []byte(p.text), 0, false
		for _, comma := range p.commas {
			text[comma] = ';'
		}
		for _, part := range p.list {
			found = found || part.kind == kind
			for i := start; i < part.end && part.kind != kind; i++ {
				if text[i] != '\n' {
					text[i] = ' '
				}
			}
			start = part.end
		}
		if found {
			texts = append(texts, string(text))
		}
	}
	return texts
}

// IsComplete reports whether text needs no further line to be a cell. A cell
// that no further line could mend is complete.
func IsComplete(text string) bool {
	p := split(text)
	return p.stray >= 0 || !p.unfinished
}
