package check

import (
	"cmp"
	"fmt"
	"go/types"
	"regexp"
	"slices"
	"strings"

	"kiln/repl/internal/engine/fault"
)

// report receives the errors of go/types, and drops those that cells are allowed.
func (c *checker) report(err error) {
	e := err.(types.Error) //nolint:errorlint // as documented for Config.Error
	if name, ok := strings.CutPrefix(e.Msg, "undefined: "); ok && c.Shown != nil && types.ExprString(c.Shown.X) == name && c.Implicit(name) != nil {
		e.Msg = "use of package " + name + " not in selector" // as if it had been imported
	}
	switch last := len(c.errs) - 1; {
	case e.Soft && strings.Contains(e.Msg, "declared and not used") && !strings.HasPrefix(e.Msg, "label "):
	case strings.HasSuffix(e.Msg, " is not used") && c.Shown != nil && e.Pos >= c.Shown.Pos() && c.isShown(e):
	case strings.HasPrefix(e.Msg, "\t") && last >= 0: // goes on from the one before
		c.errs[last].Msg += "\n\t" + c.Files.Locate(e.Pos).String() + ": " + e.Msg[1:]
	case !slices.ContainsFunc(c.errs, func(seen types.Error) bool { return seen.Pos == e.Pos && seen.Msg == e.Msg }):
		c.errs = append(c.errs, e)
	}
}

// isShown reports whether an error is about the last expression as a whole.
func (c *checker) isShown(e types.Error) bool {
	return strings.HasPrefix(e.Msg, types.ExprString(c.Shown.X)+" ")
}

var (
	mismatch  = regexp.MustCompile(`type ([^ ()]+)\) as ([^ ]+) value|mismatched types ([^ ]+) and ([^ ]+)\)`)
	noMember  = regexp.MustCompile(`^(.+)\.(\w+) undefined \(type \*?(.+) has no field or method`)
	notAFunc  = regexp.MustCompile(`cannot call (\w+) \(`)
	aPackage  = regexp.MustCompile(`^use of package (\w+) `)
	operators = regexp.MustCompile(`(operator . not defined|mismatched types|cannot index|cannot slice) .*\*ops\.Tensor\b`)
)

const redefined = " was redefined: run again the cells that use its earlier definition"

// hint explains an error that comes of the notebook's rules or of habits from Python, or returns "".
func (c *checker) hint(message string) string {
	if m := mismatch.FindStringSubmatch(message); m != nil && m[1]+m[3] == m[2]+m[4] {
		return strings.TrimLeft(m[1]+m[3], "*[]") + redefined
	}
	if m := noMember.FindStringSubmatch(message); m != nil {
		operand, member, typeName := m[1], m[2], m[3]
		if pkg := c.Implicit(operand); pkg != nil && pkg.Scope().Lookup(member) != nil {
			return fmt.Sprintf("%s hides the package of that name: import %q to have it back", operand, pkg.Path())
		}
		if newest := c.Lookup(typeName); newest != nil && c.has(newest.Object.Type(), member) {
			return typeName + redefined
		}
	}
	if m := notAFunc.FindStringSubmatch(message); m != nil && types.Universe.Lookup(m[1]) != nil && c.Lookup(m[1]) != nil {
		return fmt.Sprintf("an earlier cell declared %s, which hides Go's own: rename it there, and run %%reset", m[1])
	}
	if m := aPackage.FindStringSubmatch(message); m != nil {
		return "to list its members, run " + m[1] + "?"
	}
	if operators.MatchString(message) {
		return "Go has no operators for tensors: use methods such as Add, Scale, Select and Slice"
	}
	return c.suggest(message)
}

// failure returns the first errors, in the order of the source, or nil.
func (c *checker) failure() *fault.Error {
	const most = 10
	if len(c.errs) == 0 {
		return nil
	}
	slices.SortStableFunc(c.errs, func(a, b types.Error) int { return cmp.Compare(a.Pos, b.Pos) })
	var errs []*fault.Error
	for _, e := range c.errs[:min(len(c.errs), most)] {
		if hint := c.hint(e.Msg); hint != "" {
			e.Msg += "\n\t" + hint
		}
		errs = append(errs, c.Files.Error(fault.Compile, e.Pos, e.Msg))
	}
	errs[0].More = errs[1:]
	return errs[0]
}
