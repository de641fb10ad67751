package nn

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"kiln/ops"
	"kiln/ops/internal/fields"
)

// An address is a name taken apart, such as "blocks.3#2:heads".
type address struct {
	layer  string
	number int    // of the call, or 0 if none is given
	part   string // or empty if none is given
}

var addressSyntax = regexp.MustCompile(`(?s)^(.*?)(?:#([1-9]\d{0,8}))?(?::([^:.]+))?$`)

func parseAddress(name string) address {
	pieces := addressSyntax.FindStringSubmatch(name)
	number, _ := strconv.Atoi(pieces[2]) // 0 if absent
	return address{pieces[1], number, pieces[3]}
}

// String leaves out what goes without saying: the first call, and the output.
func (a address) String() string {
	name := a.layer
	if a.number > 1 {
		name += "#" + strconv.Itoa(a.number)
	}
	if a.part != "" && a.part != "output" {
		name += ":" + a.part
	}
	return name
}

// exact returns a name that matches only this address.
func (a address) exact() string {
	if a.number == 0 {
		return a.layer + ":" + a.part
	}
	return a.layer + "#" + strconv.Itoa(a.number) + ":" + a.part
}

var wildcards = regexp.MustCompile(`\\\*\\\*(\\\.)?|\\\*|\\\{[^{}]*\\\}`)

// compilePattern understands * for any text without a dot, ** for any text, and {a,b} for either.
func compilePattern(pattern string) *regexp.Regexp {
	expression := wildcards.ReplaceAllStringFunc(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "?")), func(wildcard string) string {
		switch wildcard {
		case `\*`:
			return `[^.]*`
		case `\*\*`:
			return `.*`
		case `\*\*\.`:
			return `(?:.*\.)?`
		}
		choices := strings.Split(wildcard[2:len(wildcard)-2], ",")
		for i, choice := range choices {
			choices[i] = strings.ReplaceAll(strings.TrimSpace(choice), `\*`, `[^.]*`)
		}
		return "(?:" + strings.Join(choices, "|") + ")"
	})
	return regexp.MustCompile("^" + expression + "$")
}

var alternatives = regexp.MustCompile(`\{[^{}]*\}`)

// unmatched returns the pattern if it matches none of names, or else the pattern narrowed to a
// choice in braces that matches none. It returns false if there is no such choice.
func unmatched(pattern string, names []string) (string, bool) {
	variants := []string{pattern}
	for _, span := range alternatives.FindAllStringIndex(pattern, -1) {
		for choice := range strings.SplitSeq(pattern[span[0]+1:span[1]-1], ",") {
			variants = append(variants, pattern[:span[0]]+strings.TrimSpace(choice)+pattern[span[1]:])
		}
	}
	for _, variant := range variants {
		if !slices.ContainsFunc(names, compilePattern(variant).MatchString) {
			return variant, true
		}
	}
	return "", false
}

// matchNodes returns the nodes, of those that keep accepts, whose path a pattern matches. It panics
// if there are none, or none for a choice in braces, calling them what. The model itself is "", "**"
// or the name of its type.
func matchNodes(op, what string, root *fields.Node, pattern string, keep func(*fields.Node) bool) (found []*fields.Node) {
	expression := compilePattern(pattern)
	var matched, others []string
	literal := false
	root.Each(func(n *fields.Node) {
		switch {
		case n == root && (pattern == "" || pattern == "**" || pattern == fields.TypeName(n.Value)):
			found, literal = append(found, n), true
		case n == root || !keep(n):
		case n.Path == pattern || expression.MatchString(n.Path):
			found, matched = append(found, cmp.Or(n.First, n)), append(matched, n.Path)
			literal = literal || n.Path == pattern
		default:
			others = append(others, n.Path)
		}
	})
	if missing, ok := unmatched(pattern, matched); ok && !literal {
		panic(unknownName(op, "has no "+what, missing, append(others, matched...)))
	}
	return found
}

var listIndex = regexp.MustCompile(`\b\d+\b`)

// unknownName is the error for a name that is not among those known.
func unknownName(op, verdict, name string, known []string) *ops.Error {
	const shown, longest = 6, 200
	if len(known) == 0 {
		return ops.Errorf(op, "%s %q, nor any other", verdict, name)
	}
	wanted, distances := strings.ToLower(name[:min(len(name), longest)]), map[string]int{}
	var near []string
	add := func(other string, distance int) {
		if _, seen := distances[other]; !seen {
			near, distances[other] = append(near, other), distance
		}
	}
	for _, other := range known {
		if strings.Contains(name, ".*") {
			other = listIndex.ReplaceAllString(other, "*")
		}
		if ending := "." + strings.TrimPrefix(wanted, "*."); strings.HasSuffix(other, ending) { // the start of the path was left out
			add(other, 0)
			add("**"+ending, 0)
		}
		add(other, levenshtein.ComputeDistance(wanted, other))
	}
	slices.SortStableFunc(near, func(a, b string) int { return cmp.Compare(distances[a], distances[b]) })
	return ops.Errorf(op, "%s %q; the nearest names are %q", verdict, name, near[:min(len(near), shown)])
}

// A selector tells which sites a name or a pattern stands for.
type selector struct {
	layer  func(path string) bool
	number int            // 0 means every call
	part   *regexp.Regexp // nil if none is given, which means the output
}

// A reach says whether a name without a part also stands for the layers inside those that it matches.
type reach bool

const (
	layersOnly reach = false
	withInner  reach = true
)

// newSelector checks the name against the model, unless root is nil.
func newSelector(op string, root *fields.Node, name string, inner reach) *selector {
	a := parseAddress(name)
	s := &selector{layer: compilePattern(a.layer).MatchString, number: a.number}
	if a.part != "" {
		s.part, inner = compilePart(op, a.part), layersOnly
	}
	if root != nil {
		paths := map[string]bool{}
		for _, n := range matchNodes(op, "layer", root, a.layer, func(n *fields.Node) bool { return n.IsLayer() || bool(inner) && n.Tensor == nil }) {
			paths[n.Path] = true
			if inner {
				n.Each(func(below *fields.Node) { paths[cmp.Or(below.First, below).Path] = true })
			}
		}
		s.layer = func(path string) bool { return paths[path] }
	}
	if inner {
		s.layer = orAnyParent(s.layer)
	}
	return s
}

// orAnyParent extends a test of paths to those below the ones that pass it.
func orAnyParent(matches func(path string) bool) func(path string) bool {
	return func(path string) bool {
		for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '.') {
			if matches(path[:end]) {
				return true
			}
		}
		return path == "" && matches("")
	}
}

var digits = regexp.MustCompile(`\d+`)

func compilePart(op, pattern string) *regexp.Regexp {
	parts := append([]string{"input", "output"}, attentionParts...)
	if missing, ok := unmatched(digits.ReplaceAllString(pattern, ""), parts); ok {
		panic(ops.Errorf(op, "a layer has no part %q; the parts are %q", missing, parts))
	}
	return compilePattern(pattern)
}

func (s *selector) matchesCall(c *call) bool {
	return (s.number == 0 || s.number == c.number) && s.layer(c.node.Path)
}

func (s *selector) matchesPart(part string) bool {
	if part = cmp.Or(part, "output"); s.part == nil {
		return part == "output"
	}
	return s.part.MatchString(part)
}

func (s *selector) matches(at site) bool { return s.matchesPart(at.part) && s.matchesCall(at.call) }
