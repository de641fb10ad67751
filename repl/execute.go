package repl

import (
	"cmp"
	"context"
	"fmt"
	"go/ast"
	"go/parser"
	"go/types"
	"maps"
	"regexp"
	"slices"

	"kiln/internal/turn"
	"kiln/ops/dist"
	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/render"
	"kiln/repl/internal/route"
	"kiln/repl/internal/screen"
	"kiln/repl/wire"
)

const (
	maxCell    = 8 << 20 // bytes, also of a file that is loaded
	maxNesting = 32      // of magics that run magics
)

// A run is the execution of one cell, or of a file that it loads.
type run struct {
	*Session
	ctx       context.Context
	name      string   // as errors call the cell
	path      string   // as the debugger calls it
	within    []string // the cell and the files that are under way, outermost first
	outcome   *wire.Outcome
	ranksLine bool         // the cell is only a %ranks line: see wire.Cell
	body      *engine.Body // the function that this part shares with later ones; nil if it is the last
}

// stopsTraining matches a cell that may be meant to stop a background run, and so must not wait for a step that never ends.
var stopsTraining = regexp.MustCompile(`\.Stop(All|Because)?\(|(?m:^\s*%reset\b)`)

// Execute runs a cell, and sends all its output before it returns.
func (s *Session) Execute(ctx context.Context, c wire.Cell) (outcome wire.Outcome) {
	end, err := s.console.Begin(ctx, c.Origin, c.Stdin)
	if err != nil {
		return wire.Outcome{Error: report(err)}
	}
	defer end()
	defer route.Route{Origin: c.Origin}.Enter()()
	defer turn.TakeForCell(ctx, stopsTraining.MatchString(c.Code))()
	if startedByRanksMagic() {
		if err := s.call(context.Background(), dist.Init); err != nil {
			return wire.Outcome{Error: report(err), Fatal: "its ranks could not join each other"}
		}
	}
	defer endOnAllRanks(&outcome)
	defer s.debugger.BeginCell()()
	screen.CloseWidgets(append(c.Deleted, c.Origin))
	r := run{Session: s, ctx: ctx, name: "cell", path: s.debugger.Remember(cmp.Or(c.Whole, c.Code)), outcome: &outcome, ranksLine: c.RanksLine}
	if c.Count > 0 {
		r.name = fmt.Sprintf("In[%d]", c.Count)
	}
	values, err := r.request(c)
	if err == nil {
		err = s.call(ctx, func() {
			s.settle()
			if !c.Silent {
				screen.Result(values...)
			}
		})
	}
	s.aside(context.Background(), screen.Flush)
	if err != nil {
		outcome.Error = report(err)
		r.diagnose(err)
	} else {
		outcome.Expressions = r.expressions(c.Expressions)
	}
	return outcome
}

// cell runs text as a function of its own.
func (r run) cell(text string) ([]any, error) {
	body := new(engine.Body)
	values, err := r.parts(text, body, false)
	return values, r.finish(body, err)
}

// parts runs the parts of a cell until one fails or returns, and returns the values of the last.
// The parts are statements of one function, body. If continued is set, so are those of the next cell.
func (r run) parts(text string, body *engine.Body, continued bool) (values []any, err error) {
	if len(text) > maxCell {
		return nil, usageErrorf("%s holds %s, and the limit is %s: read data from a file instead",
			r.name, render.Bytes(int64(len(text))), render.Bytes(maxCell))
	}
	if r.within = append(r.within, r.name); len(r.within) > maxNesting {
		return nil, usageErrorf("%%load and %%time are nested more than %d deep", maxNesting)
	}
	parts := cell.Split(cell.Clean(text))
	for _, part := range parts {
		if part.Kind == cell.Magic && findMagic(part.Name) == nil {
			return nil, r.at(part, unknownMagic(part.Name))
		}
	}
	for i, part := range parts {
		if body.Returned() {
			break
		}
		if r.body = body; i == len(parts)-1 && !continued {
			r.body = nil
		}
		if values, err = r.part(part); err == nil {
			err = r.ctx.Err()
		}
		if err != nil {
			return nil, r.at(part, err)
		}
	}
	return values, nil
}

func (r run) part(part cell.Part) ([]any, error) {
	switch part.Kind {
	case cell.Magic:
		return findMagic(part.Name).run(r, part)
	case cell.Help:
		return nil, r.explain(part.Text())
	case cell.Shell:
		if !r.isNegation(part.Text()) {
			return nil, r.shell(part.Text())
		}
		part.Body = part.Start
	}
	return r.piece(part.Source())
}

// isNegation reports whether what follows a ! is meant as Go: a boolean, or an
// expression with a call in it, which would be a syntax error in a shell.
func (s *Session) isNegation(operand string) bool {
	e, err := parser.ParseExpr("!" + operand)
	if err != nil {
		return false
	}
	for node := range ast.Preorder(e) {
		if _, ok := node.(*ast.CallExpr); ok {
			return true
		}
	}
	t := s.assistant().TypeOf("!" + operand)
	return t != nil && types.Identical(types.Default(t).Underlying(), types.Typ[types.Bool])
}

// code runs Go that is not a literal part of the cell, such as the loop that %timeit builds.
func (r run) code(source string) ([]any, error) {
	r.path = r.debugger.Remember(source)
	return r.piece(source)
}

// piece runs Go from the cell, on the lines that it has there.
func (r run) piece(source string) (values []any, err error) {
	r.declaring(cell.Declares(source), func() []string {
		e := r.engine.Load()
		values, err = e.RunPiece(r.ctx, engine.Piece{Cell: r.name, Path: r.path, Source: source, Body: r.body})
		return e.Declared()
	})
	return values, err
}

// expressions evaluates what a client asks for along with a cell.
func (r run) expressions(sources map[string]string) map[string]wire.Evaluation {
	results := map[string]wire.Evaluation{}
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		var result wire.Evaluation
		r.name = name
		values, err := r.expression(sources[name])
		if err == nil {
			err = r.call(r.ctx, func() { result.Data = screen.Render(single(values)) })
		}
		if err != nil {
			result.Error = report(err)
		}
		results[name] = result
	}
	return results
}

func (r run) expression(source string) ([]any, error) {
	if _, err := parser.ParseExpr(source); err != nil {
		return nil, usageErrorf("not an expression: %v", err)
	}
	return r.code(source)
}

func single(values []any) any {
	switch len(values) {
	case 0:
		return nil
	case 1:
		return values[0]
	}
	return values
}
