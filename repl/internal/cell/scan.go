package cell

import (
	"go/scanner"
	"go/token"
	"iter"
	"slices"
	"strings"
	"unsafe"
)

// Malformed reports whether code holds what no further line could mend: a
// character or literal that Go does not have, or a bracket that closes nothing.
func Malformed(code string) bool {
	var s scanner.Scanner
	faulty := false
	s.Init(token.NewFileSet().AddFile("", 1, len(code)), []byte(code), func(_ token.Position, message string) {
		faulty = faulty || message != "raw string literal not terminated" && message != "comment not terminated"
	}, 0)
	for open := []byte{0}; ; {
		switch _, kind, _ := s.Scan(); kind {
		case token.EOF:
			return faulty
		case token.LPAREN, token.LBRACK, token.LBRACE:
			open = append(open, closers[kind])
		case token.RPAREN, token.RBRACK, token.RBRACE:
			if open[len(open)-1] != kind.String()[0] {
				return true
			}
			open = open[:len(open)-1]
		}
	}
}

// Unclosed returns the brackets that would close those left open in code, innermost first.
func Unclosed(code string) string {
	var open []byte
	for t := range tokens(code, 0) {
		if len(open) > t.depth {
			open = open[:t.depth]
		} else if len(open) < t.depth {
			open = append(open, closers[t.kind])
		}
	}
	slices.Reverse(open)
	return string(open)
}

var closers = map[token.Token]byte{token.LPAREN: ')', token.LBRACK: ']', token.LBRACE: '}'}

// Literal returns where the comment, string or rune that is open at the end of code begins.
func Literal(code string) (start int, ok bool) {
	// Whatever is appended becomes part of an open literal.
	const probe = " _"
	var s scanner.Scanner
	file := token.NewFileSet().AddFile("", 1, len(code)+len(probe))
	s.Init(file, []byte(code+probe), nil, scanner.ScanComments)
	for {
		pos, kind, _ := s.Scan()
		switch offset := file.Offset(pos); {
		case kind == token.SEMICOLON:
		case kind == token.EOF:
			return start, true
		case offset >= len(code):
			return 0, false
		default:
			start = offset
		}
	}
}

// Identifiers yields the names in code, other than those after a dot.
func Identifiers(code string) iter.Seq[string] {
	return func(yield func(string) bool) {
		var previous token.Token
		for t := range tokens(code, 0) {
			if t.kind == token.IDENT && previous != token.PERIOD && !yield(t.text) {
				return
			}
			previous = t.kind
		}
	}
}

// Declares yields the variables and types that code declares at its top level. It does not parse, and so may yield other names too.
func Declares(code string) iter.Seq[string] {
	return func(yield func(string) bool) {
		var names []string // since the statement began
		keyword := false   // it began with var or type
		for t := range tokens(code, 0) {
			switch {
			case t.endsStatement():
				names, keyword = nil, false
			case t.depth == 0 && (t.kind == token.VAR || t.kind == token.TYPE):
				keyword = true
			case t.kind == token.IDENT && (t.depth == 0 || keyword && t.depth == 1):
				names = append(names, t.text)
			}
			if keyword || t.kind == token.DEFINE && t.depth == 0 {
				for _, name := range names {
					if !yield(name) {
						return
					}
				}
				names = nil
			}
		}
	}
}

type lexeme struct {
	kind   token.Token
	text   string
	offset int
	depth  int  // of brackets, after this token
	first  bool // on its line
}

func (t lexeme) endsStatement() bool { return t.kind == token.SEMICOLON && t.depth == 0 }

// tokens scans text from start, however broken it is.
func tokens(text string, start int) iter.Seq[lexeme] {
	return func(yield func(lexeme) bool) {
		var s scanner.Scanner
		file := token.NewFileSet().AddFile("", 1, len(text)-start)
		s.Init(file, unsafe.Slice(unsafe.StringData(text[start:]), len(text)-start), nil, 0) // a copy for each magic would be quadratic
		for depth := 0; ; {
			pos, kind, literal := s.Scan()
			switch kind {
			case token.EOF:
				return
			case token.LPAREN, token.LBRACK, token.LBRACE:
				depth++
			case token.RPAREN, token.RBRACK, token.RBRACE:
				depth = max(depth-1, 0)
			}
			offset := start + file.Offset(pos)
			before := strings.TrimRight(text[:offset], " \t")
			first := kind != token.SEMICOLON && (before == "" || before[len(before)-1] == '\n')
			if !yield(lexeme{kind, literal, offset, depth, first}) {
				return
			}
		}
	}
}
