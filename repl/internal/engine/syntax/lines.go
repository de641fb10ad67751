package syntax

import (
	"go/ast"
	"go/token"
)

// StatementLine returns the line of source on which a breakpoint for the given one takes effect: the
// first line of the statement that it is part of, or else of the next. It returns 0 if there is none.
func StatementLine(source string, line int) int {
	files := NewFiles()
	cell, _ := files.ParseCell("", source)
	lineOf := func(pos token.Pos) int { return files.Set.Position(pos).Line }
	around, next := token.NoPos, 0
	for node := range ast.Preorder(cell.Whole()) {
		first, last := lineOf(node.Pos()), lineOf(node.End())
		switch node := node.(type) {
		case *ast.BlockStmt:
			if first < line && line < last && node.Pos() > around {
				around = token.NoPos
			}
			continue
		case *ast.LabeledStmt, *ast.EmptyStmt, *ast.CaseClause, *ast.CommClause:
			continue
		case *ast.GenDecl:
			if node.Tok != token.VAR {
				continue
			}
		case ast.Stmt:
		default:
			continue
		}
		if first < line && line <= last {
			around = node.Pos()
		} else if first >= line && (next == 0 || first < next) {
			next = first
		}
	}
	if around == token.NoPos || next == line {
		return next
	}
	return lineOf(around)
}
