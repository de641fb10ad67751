package repl

import (
	"slices"
	"strings"
	"testing"

	"kiln/repl/wire"
)

const declarations = `
import str "strings"

// A Point is a place.
type Point struct {
	X, y int
	*bytes.Buffer
}

// Norm is the distance from home.
func (p *Point) Norm() int { return p.X }

points := map[string][]Point{}
größe := 1
`

func atCursor(marked string) (code string, cursor int) {
	return strings.Replace(marked, "‸", "", 1), strings.Index(marked, "‸")
}

func TestCompletion(t *testing.T) {
	c := start(t)
	t.Setenv("PATH", "")
	c.must(declarations)
	write(t, "notes.txt", "")
	defer c.background(`fmt.Print("started"); for {}`)()
	// The words after the code are offered, and those with a minus are not.
	for marked, words := range map[string]string{
		"poi‸":                                 "points",
		"grö‸":                                 "größe",
		"str.ToU‸":                             "ToUpper -ToLower",
		"strconv.‸":                            "Atoi ErrRange NumError -digits",
		"strconv.atoi‸":                        "Atoi",
		"strc‸":                                "strconv",
		"for‸":                                 "for",
		"x := le‸":                             "len",
		`points["a"][0].‸`:                     "X y Norm Buffer WriteString -buf",
		"time.Now().Add(1).Un‸":                "Unix",
		"fmt.Println(1, time.Se‸":              "Second",
		"fmt.Println(time.‸, 2)":               "Second",
		"b := &strings.Builder{}\nb.‸\nx := 1": "Len -addr",
		"for _, p := range points[\"\"] {\np.N‸": "Norm Next",
		"func f(width int) {\n\tif wi‸":          "width",
		"func f(width int) {}\nwi‸":              "-width",
		"func (p Point) g() { p.‸ }":             "X Norm",
		"go func() { time.Sl‸":                   "Sleep",
		"defer os.Stdin.Cl‸":                     "Close",
		"var r io.Rea‸":                          "Reader",
		"image.Point{‸":                          "X Y",
		"image.Point{X: 1, ‸}":                   "Y -X -points",
		"image.Point{X: grö‸}":                   "größe",
		"%cd .\n%timeit math.Sq‸":                "Sqrt",
		"%timeit -n 3 -r 2 math.Sq‸":             "Sqrt",
		"%ti‸":                                   "%time %timeit",
		"%load no‸":                              "notes.txt",
		"%cd no‸":                                "-notes.txt",
		"!cat no‸":                               "notes.txt",
		`os.Open("no‸`:                           "notes.txt",
		`import "encoding/j‸`:                    "encoding/json",
		"// poi‸":                                "-points",
		"1.‸":                                    "-points",
		"missing.‸":                              "-points",
	} {
		var offered []string
		for _, m := range c.Complete(atCursor(marked)).Matches {
			offered = append(offered, m.Text)
		}
		for word := range strings.FieldsSeq(words) {
			if name, absent := strings.CutPrefix(word, "-"); slices.Contains(offered, name) == absent {
				t.Errorf("%q offers %q, want %s", marked, offered, word)
			}
		}
	}
	got := c.Complete("größe + strconv.Ito", len("größe + strconv.Ito"))
	if want := (wire.Match{Text: "Itoa", Kind: "function", Signature: "func(i int) string"}); got.End-got.Start != 3 || !slices.Equal(got.Matches, []wire.Match{want}) {
		t.Errorf("got %+v", got)
	}
}

func TestHelp(t *testing.T) {
	c := start(t)
	t.Setenv("PATH", "")
	c.must(declarations)
	for marked, phrases := range map[string][]string{
		"str.Rep‸eat":                     {"func Repeat(s string, count int) string", "Repeat returns"},
		"strings.Repeat(\"a\", ‸":         {"Repeat returns"},
		"strings.Repeat(fmt.Sprint(1), ‸": {"Repeat returns"},
		"slices.Sort(‸)":                  {"Sort sorts"},
		"Point{}.Len‸()":                  {"func (b *Buffer) Len() int", "unread portion"},
		"http.Client{Time‸out: 1}":        {"Timeout time.Duration", "time limit"},
		"io.Reader‸":                      {"Reader is the interface", "func Read("},
		"Point‸":                          {"A Point is a place.", "func Norm() int"},
		"new(Point).Norm‸":                {"distance from home"},
		"Point.Norm‸":                     {"distance from home"},
		"http.Client.Timeout‸":            {"time limit"},
		"points‸":                         {"var points map[string][]Point"},
		"math.Pi‸":                        {"3.14159"},
		"app‸end":                         {"appends elements"},
		"sort‸":                           {"Package sort", "func Ints(x []int)"},
		"%time‸it":                        {"many times"},
	} {
		mentions(t, marked+": "+string(c.Inspect(atCursor(marked))[wire.Text]), phrases...)
	}
	if got := c.Inspect(atCursor("missing‸")); got != nil {
		t.Errorf("got %s", got[wire.Text])
	}
	mentions(t, c.must("strings.Fields?"), "Fields splits")
	mentions(t, c.must("?Point"), "a place")
	mentions(t, c.must("%help cd"), "working folder")
	mentions(t, c.must("%help"), "%timeit", "!COMMAND")
	c.fails("missing?", "no help for missing")
}

// An editor may ask at any byte of any text.
func TestAssistanceSurvivesEveryPrefix(t *testing.T) {
	c := start(t)
	code := declarations + "%time for i := range points { _ = Point{X: len(i)}.y } // é\n!ls `x`\nswitch v := any(1).(type) { case int: v++ }"
	for cursor := range len(code) + 1 {
		for _, text := range []string{code, code[:cursor]} {
			if got := c.Complete(text, cursor); got.Start < 0 || got.Start > got.End || got.End != cursor {
				t.Fatalf("at %d of %q: %+v", cursor, text, got)
			}
			c.Inspect(text, cursor)
			c.IsComplete(text)
		}
	}
}

func TestCompletionStopsAtAbsurdNesting(t *testing.T) {
	c := start(t)
	for depth, offered := range map[int]bool{100: true, 50_000: false} {
		code := strings.Repeat("(", depth) + "strings.ToUp"
		if got := c.Complete(code, len(code)).Matches; len(got) > 0 != offered {
			t.Errorf("%d deep: %v", depth, got)
		}
	}
}

func TestIsComplete(t *testing.T) {
	c := start(t)
	for status, codes := range map[wire.Status][]string{
		wire.Complete:   {"", "x := 1", "// c", "!echo (", "%cd it's", "x?", "%time f()", "%%time\nf()\n", "if a {\n}"},
		wire.Incomplete: {"func f() {", "x := 1 +", "s := `a", "/* c", "f(1,", "f(`a", "for {\nf(\"a)", "!echo \\", "%time for {", "%%time", "%%time\nf()", "%%time\nfor {\n"},
		wire.Invalid:    {"x := := 1", "if x { a b }", "f(]", "}", "x := 7q#", `s := "a`, `f("a)`, "f('a"},
	} {
		for _, code := range codes {
			if got := c.IsComplete(code).Status; got != status {
				t.Errorf("%q is %s, want %s", code, got, status)
			}
		}
	}
	if got := c.IsComplete("for {\n\tif x {").Indent; got != "\t\t" {
		t.Errorf("indent %q", got)
	}
}
