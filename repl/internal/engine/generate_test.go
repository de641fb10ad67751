package engine_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestGeneratedPrograms")
	programs  = flag.Uint64("programs", 24, "how many programs TestGeneratedPrograms tries")
)

// TestGeneratedPrograms compares the output of random programs with that of go run.
func TestGeneratedPrograms(t *testing.T) {
	prelude, err := os.ReadFile("testdata/prelude.go")
	if err != nil {
		t.Fatal(err)
	}
	bodies, file, calls := map[uint64]string{}, string(prelude), ""
	for seed := *firstSeed; seed < *firstSeed+*programs; seed++ {
		bodies[seed] = generate(seed)
		file += fmt.Sprintf("func program%d() {\n%s}\n", seed, bodies[seed])
		calls += fmt.Sprintf("program%d(); fmt.Println(\"=====\")\n", seed)
	}
	path := filepath.Join(t.TempDir(), "main.go")
	if err := os.WriteFile(path, []byte(file+"func main() {\n"+calls+"}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command("go", "run", "-gcflags=-N -l", path).CombinedOutput()
	if err != nil {
		t.Fatalf("go run: %v\n%.2000s", err, out)
	}
	everyWay(t, func(t *testing.T) { runGenerated(t, string(prelude), bodies, string(out)) })
}

func runGenerated(t *testing.T, prelude string, bodies map[uint64]string, out string) {
	s := newSession(t)
	s.eval(prelude)
	for i, want := range strings.Split(out, "=====\n")[:*programs] {
		seed := *firstSeed + uint64(i)
		cell := bodies[seed] // whose variables are the session's
		if seed%2 == 0 {
			cell = "func main() {\n" + cell + "}"
		}
		got, err := s.run(cell)
		if err != nil {
			t.Fatalf("seed %d: %s", seed, err.Report())
		}
		if got != want {
			t.Fatalf("seed %d: %s\n%s", seed, firstDifference(got, want), cell)
		}
	}
}

// A generator writes statements over the declarations of testdata/prelude.go.
// Calls in expressions only log, so that no result rests on an order that Go leaves open.
type generator struct {
	*rand.Rand
	variables map[string][]string // by type
	labels    []string            // of the loops around
	names     int
}

var (
	integers = []string{"int", "int8", "uint8", "int32", "uint32", "int64", "uint64", "Level"}
	floats   = []string{"float32", "float64"}
	allTypes = slices.Concat(integers, floats, []string{
		"bool", "string", "[]int", "[3]int", "map[string]int", "map[Pair]string", "Pair", "*Pair", "Box", "Shape", "any", "func(int) int", "Tree", "Wide",
	})
)

// forms are the expressions of each type. <T> is an expression of type T, and <=T> a place that holds one.
var forms = map[string][]string{
	"int": {
		"len(<string>)", "len(<[]int>)", "<[]int>[<uint8>%2]", "<[3]int>[<uint8>%3]", "<map[string]int>[<string>]", "<Pair>.A", "<*Pair>.A",
		"<Box>.A", "<Box>.grid[<uint8>%3]", "<Shape>.Area()", "<Box>.Area()", "<func(int) int>(<int>)", "sum(<[]int>...)", "sum()", "sum(<int>, <int>)",
		"fold(<[]int>, <int>, func(a, b int) int { return a*3 + b })", "first(divide(<int>, <int>))", "Pair.Area(<Pair>)", "<Tree>.Size()", "guarded(<[]int>, <int>%5)",
		"<Wide>.rows[<uint8>%2][<uint8>%12].A", "<Wide>.Corner().A",
	},
	"bool": {
		"!<bool>", "(<bool> && <bool>)", "(<bool> || <bool>)", "(<int> < <int>)", "(<uint8> >= <uint8>)", "(<float64> <= <float64>)", "(<string> > <string>)",
		"(<Pair> == <Pair>)", "(<[3]int> != <[3]int>)", "(<any> == <any>)", "(<Shape> == <Pair>)", "(<any> != nil)", "is[Shape](<any>)", "is[Level](<any>)",
	},
	"string": {
		"cut(<string> + <string>)", "fmt.Sprint(<Level>)", "string(rune(<uint8>))", "kind(<any>)", "<Pair>.b", "<map[Pair]string>[<Pair>]",
		"cut(fmt.Sprintf(\"%v\", <Box>))", "max(<string>, <string>)", "string([]byte(<string>))",
	},
	"[]int":           {"[]int{<int>, <int>}", "[]int{2: <int>, 0: <int>}", "append(<[]int>[:2:2], <int>)", "<[]int>[:2]", "mapped(<[]int>, <func(int) int>)"},
	"[3]int":          {"[3]int{<int>, <int>}", "[...]int{2: <int>}", "<Box>.grid"},
	"map[string]int":  {"map[string]int{<string>: <int>}"},
	"map[Pair]string": {"map[Pair]string{{<int>, \"k\"}: <string>}"},
	"Pair":            {"(Pair{<int>, <string>})", "(Pair{b: <string>})", "(*<*Pair>)", "<Box>.Pair", "<Pair>.Swapped()"},
	"*Pair":           {"(&Pair{<int>, <string>})", "new(<Pair>)"},
	"Box":             {"(Box{<Pair>, <[3]int>, <Level>})", "(Box{Pair: <Pair>})"},
	"Shape":           {"Shape(<Pair>)", "Shape(<Box>)", "Shape(<Level>)"},
	"any":             {"any(<int>)", "any(<string>)", "any(<Pair>)", "any(<Shape>)", "any(<float32>)", "any(<[3]int>)", "any(nil)"},
	"func(int) int":   {"func(n int) int { return n + <int> }", "<Pair>.Plus", "adder(<int>)"},
	"Wide":            {"(Wide{})", "(Wide{rows: [2][12]Pair{1: {3: <Pair>}}})", "[]Wide{<Wide>, {}}[<uint8>%2]", "map[int]Wide{1: <Wide>}[1]"},
	"Tree":            {"(Tree{<int>, nil})", "(Tree{<int>, []Tree{<Tree>.Pruned(), {}}})"},
}

var statements = []string{
	"<=T> = <T>", "<=T> = <T>", "<=T> = <T>", "<=T>, <=U> = <T>, <U>", "<=int>, <=int> = divide(<int>, <int>)",
	"<=I> += <I>", "<=I> ^= <I>", "<=I>++", "<=I> <<= <uint8> % 9", "<=F> *= <F>", "<=Pair>.Grow(<int>)", "swap(&<=T>, &<=T>)",
	"<=map[string]int>[<string>] += <int>", "<=map[Pair]string>[<Pair>] = <string>", "delete(<map[string]int>, <string>)",
	"<=int>, <=bool> = <map[string]int>[<string>]", "<=Pair>, <=bool> = <any>.(Pair)", "copy(<[]int>, <[]int>)", "<=*Pair> = &<=Pair>",
	"fmt.Println(<P>, <P>)", "fmt.Printf(\"%T %+[1]v\\n\", <P>)", "<=T> = <-send(<T>)",
	"if <bool> {<block>}", "if <new T> := <T>; <bool> {<block>} else if <bool> {<block>} else {<block>}",
	"switch <int> % 3 { case 0, small(<int>): <block>; fallthrough; default: <block>; case 1: <block>}",
	"switch { case <bool>, <bool>: <block>; case <bool>: if <bool> { break }; <block>}",
	"switch v := <any>.(type) { case int: <=int> = v; case Shape: <=int> = v.Area(); case nil, string: <=any> = v; default: <block>}",
	"select { case <=T> = <-send(<T>): <block>; case <-(chan int)(nil): }",
	"<label> for i := 0; i < 3; i++ { keep(func() int { return i }); <loop>}",
	"<label> for <new int>, <new int> := range <[3]int> {<loop>}", "<label> for _, <new int> := range <[]int> {<loop>}",
	"<label> for <new uint8> := range <uint8> % 3 {<loop>}", "<label> for <new int>, <new int32> := range <string> {<loop>}",
	"<label> for <new int>, <new string> := range count(<int>) {<loop>}",
	"func() { defer report(); defer fmt.Println(<P>); <func>; if <bool> { panic(<any>) }; defer func() {<func>}() }()",
	"<=T> = func() (r <type T>) { r = <T>; defer func() { fmt.Println(<P>) }(); for range count(1) { if <bool> { return <T> } }; return }()",
	"func() { defer report(); i := small(<int>); _ = <[]int>[i]; _ = 1 / i; _ = <any>.(Shape) }()",
}

func generate(seed uint64) string {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), variables: map[string][]string{}}
	var b strings.Builder
	var all []string
	for _, t := range allTypes {
		for range 2 {
			value := g.expr(t, 0)
			name := g.declare(t)
			fmt.Fprintf(&b, "var %s %s = %s; _ = %[1]s\n", name, t, value)
			if t != "func(int) int" {
				all = append(all, name)
			}
		}
	}
	for range 25 {
		b.WriteString(g.statement(2) + "\n")
	}
	return b.String() + "fmt.Println(" + strings.Join(all, ", ") + ", kept())\n"
}

func (g *generator) pick(options ...string) string { return options[g.IntN(len(options))] }

func (g *generator) declare(t string) string {
	g.names++
	g.variables[t] = append(g.variables[t], fmt.Sprint("v", g.names))
	return fmt.Sprint("v", g.names)
}

// fill replaces each <hole> of a form, from left to right.
func fill(form string, hole func(string) string) string {
	return holes.ReplaceAllStringFunc(form, func(match string) string { return hole(match[1 : len(match)-1]) })
}

var holes = regexp.MustCompile(`<=?[\w*\[][^<>]*>`)

func (g *generator) expr(t string, depth int) string {
	switch known := g.variables[t]; {
	case len(known) > 0 && (depth <= 0 || g.IntN(4) == 0):
		return g.pick(known...)
	case depth <= 0 && t == "Tree":
		return "(Tree{})"
	case depth <= 0 && t == "bool":
		return g.pick("true", "false")
	case depth <= 0 && t == "string":
		return g.pick(`"añb"`, `"k"`, `""`)
	case depth <= 0 && slices.Contains(integers, t):
		return fmt.Sprintf("%s(%d)", t, g.IntN(128))
	case depth <= 0 && slices.Contains(floats, t):
		return fmt.Sprintf("%s(%g)", t, g.NormFloat64())
	}
	options := forms[t]
	if depth <= 0 {
		options = options[:1]
	} else if t != "func(int) int" && t != "*Pair" {
		options = append(slices.Clone(options), "logged(<T>)")
	}
	if slices.Contains(integers, t) {
		options = append(options, "(<T> + <T>)", "(<T> - 7)", "(<T> * <T>)", "(<T> / (<T> | 1))", "(<T> % 5)", "(<T> &^ <T>)", "(^<T>)", "(-<T>)",
			"(<T> >> (<uint8> % 70))", "(<T> << 3)", "min(<T>, <T>, 100)", t+"(<"+g.pick(integers...)+">)")
	}
	if slices.Contains(floats, t) { // conversions keep a processor from fusing operations
		options = append(options, "(<T> + <T>)", t+"(<T> * 0.1)", t+"(<T> / <T>)", "(-<T>)", "max(<T>, <T>)", t+"(<"+g.pick(slices.Concat(integers, floats)...)+">)")
	}
	return fill(g.pick(options...), func(hole string) string {
		if hole == "T" {
			hole = t
		}
		return g.expr(hole, depth-1)
	})
}

func (g *generator) place(t string) string {
	parts := map[string][]string{
		"int":    {"<[]int>[<uint8>%2]", "<[3]int>[<uint8>%3]", "<Pair>.A", "<*Pair>.A", "<Box>.A", "<Box>.grid[1]", "<Wide>.rows[1][<uint8>%12].A"},
		"Pair":   {"<Wide>.rows[<uint8>%2][0]", "(*<*Pair>)", "<Box>.Pair"},
		"string": {"<Pair>.b"}, "[3]int": {"<Box>.grid"}, "Level": {"<Box>.level"},
	}
	return fill(g.pick(append(parts[t], "<"+t+">")...), func(hole string) string { return g.expr(hole, 0) })
}

func (g *generator) statement(depth int) string {
	form := g.pick(statements...)
	for depth == 0 && (strings.Contains(form, "<block>") || strings.Contains(form, "<loop>") || strings.Contains(form, "<func>")) {
		form = g.pick(statements...)
	}
	if len(g.labels) > 0 && g.IntN(5) == 0 {
		form = "if <bool> { " + g.pick("break ", "continue ") + g.pick(g.labels...) + " }"
	}
	outer, labels := maps.Clone(g.variables), g.labels
	defer func() { g.variables, g.labels = outer, labels }()
	chosen := map[string]string{"T": g.pick(allTypes...), "U": g.pick(allTypes...), "I": g.pick(integers...), "F": g.pick(floats...)}
	typeOf := func(hole string) string { return cmp.Or(chosen[hole], hole) }
	var declared [][2]string // type and name, in scope from the next block
	return fill(form, func(hole string) string {
		switch word, rest, _ := strings.Cut(hole, " "); word {
		case "new":
			g.names++
			declared = append(declared, [2]string{typeOf(rest), fmt.Sprint("v", g.names)})
			return fmt.Sprint("v", g.names)
		case "type":
			return typeOf(rest)
		case "label":
			g.names++
			g.labels = append(slices.Clone(g.labels), fmt.Sprint("L", g.names))
			return fmt.Sprint("L", g.names, ":")
		case "block", "loop", "func":
			return g.block(word, declared, depth-1)
		case "P":
			return g.expr(g.pick(slices.DeleteFunc(slices.Clone(allTypes), func(t string) bool { return t == "func(int) int" })...), 2)
		}
		if t, ok := strings.CutPrefix(hole, "="); ok {
			return g.place(typeOf(t))
		}
		return g.expr(typeOf(hole), 3)
	})
}

func (g *generator) block(kind string, declared [][2]string, depth int) string {
	lines := []string{""}
	for _, v := range declared {
		g.variables[v[0]] = append(slices.Clone(g.variables[v[0]]), v[1])
		lines = append(lines, "_ = "+v[1])
	}
	switch kind {
	case "func":
		g.labels = nil
	case "loop":
		lines = append(lines, fill("if <bool> { continue "+g.labels[len(g.labels)-1]+" }", func(t string) string { return g.expr(t, 1) }))
	}
	for range 1 + g.IntN(3) {
		lines = append(lines, g.statement(depth))
	}
	return strings.Join(lines, "\n")
}
