package check

import (
	"cmp"
	"go/types"
	"regexp"
	"slices"
	"strings"

	"kiln/repl/internal/engine/fault"
)

// report receives the errors of go/types, and drops those that cells are allowed.
func (c *checker) report(err error) {
	e := err.(types.Error) //nolint:errorlint // as documented for Config.Error
	switch last := len(c.errs) - 1; {
	case e.Soft && strings.Contains(e.Msg, "declared and not used") && !strings.HasPrefix(e.Msg, "label "):
	case strings.HasSuffix(e.Msg, " is not used") && c.Shown != nil && e.Pos >= c.Shown.Pos() && c.isShown(e):
	case strings.HasPrefix(e.Msg, "\t") && last >= 0: // goes on from the one before
		position, _ := c.Files.Locate(e.Pos)
		c.errs[last].Msg += "\n\t" + position.String() + ": " + e.Msg[1:]
	case !slices.ContainsFunc(c.errs, func(seen types.Error) bool { return seen.Pos == e.Pos && seen.Msg == e.Msg }):
		c.errs = append(c.errs, e)
	}
}

// isShown reports whether an error is about the last expression as a whole.
func (c *checker) isShown(e types.Error) bool {
	return strings.HasPrefix(e.Msg, types.ExprString(c.Shown.X)+" ")
}

var mismatch = regexp.MustCompile(`type ([^ ()]+)\) as ([^ ]+) value`)

// failure returns the first errors, in the order of the source, or nil.
func (c *checker) failure() *fault.Error {
	const most = 10
	if len(c.errs) == 0 {
		return nil
	}
	slices.SortStableFunc(c.errs, func(a, b types.Error) int { return cmp.Compare(a.Pos, b.Pos) })
	var errs []*fault.Error
	for _, e := range c.errs[:min(len(c.errs), most)] {
		if names := mismatch.FindStringSubmatch(e.Msg); names != nil && names[1] == names[2] {
			e.Msg += "\n\t" + strings.TrimLeft(names[1], "*[]") + " was redefined: run again the cells that use its earlier definition"
		}
		errs = append(errs, c.Files.Error(fault.Compile, e.Pos, e.Msg))
	}
	errs[0].More = errs[1:]
	return errs[0]
}
