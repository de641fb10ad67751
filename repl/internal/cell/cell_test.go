package cell

import (
	"fmt"
	"strings"
	"testing"
)

func describe(parts []Part) string {
	var all []string
	for _, p := range parts {
		all = append(all, fmt.Sprintf("%s%s(%s)", []string{"go", "", "sh", "help"}[p.Kind], p.Name, p.Text()))
	}
	return strings.Join(all, " ")
}

func TestSplit(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "",
		"// only a comment":                 "",
		"x := 1\n%cd a b\nx":                "go(x := 1) %cd(a b) go(x)",
		"// why\n  !echo it's `x\ny":        "sh(echo it's `x) go(y)",
		"!echo a \\\n b\nx":                 "sh(echo a \\\n b) go(x)",
		"s := `\n%cd\n!ls\nx?\n`":           "go(s := `\n%cd\n!ls\nx?\n`)",
		"/*\n%cd\n*/ x":                     "go(/*\n%cd\n*/ x)",
		"ok := a &&\n!b":                    "go(ok := a &&\n!b)",
		"f(\n!b,\n)\n!ls":                   "go(f(\n!b,\n)) sh(ls)",
		"x // really?":                      "go(x // really?)",
		"ops.Randn?\n?x\n%time?":            "help(ops.Randn) help(x) help(%time)",
		"!ls a?":                            "sh(ls a?)",
		"%time f(); g() // c\nh()":          "%time(f(); g() // c) go(h())",
		"%time for i := 0; ; {\n f()\n}\ng": "%time(for i := 0; ; {\n f()\n}) go(g)",
		"%time\nf()\ng()":                   "%time(f()\ng())",
		"%%timeit -n 3\nf()\n!ls":           "%%timeit(f()\n!ls)",
		"%timeit -n3 -r 2 -n":               "%timeit(-n)",
	} {
		if got := describe(Split(text)); got != want {
			t.Errorf("Split(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestSourceKeepsLinesAndColumns(t *testing.T) {
	if got := Split("a\n\n %time b")[1].Source(); got != "\n\n       b" {
		t.Errorf("got %q", got)
	}
}

func TestLiteral(t *testing.T) {
	for code, want := range map[string]int{`f("a`: 2, `f("a"`: -1, "x // a": 2, "x // a\n": -1, "`a\nb": 0, "x /* a */": -1, "": -1, `"a\"`: 0} {
		if start, ok := Literal(code); ok != (want >= 0) || ok && start != want {
			t.Errorf("Literal(%q) = %d, %t, want %d", code, start, ok, want)
		}
	}
}

func FuzzSplit(f *testing.F) {
	f.Add("x := `a`\n%time f(\n)\n!ls \\\n?\n%%x", 9)
	f.Fuzz(func(t *testing.T, text string, cursor int) {
		end := 0
		for _, p := range Split(text) {
			if p.Start < end || p.Body < p.Start || p.End < p.Body || p.End > len(text) {
				t.Fatalf("part %+v after %d", p, end)
			}
			end = p.End
		}
		if _, code := At(text, cursor); len(code) != len(text) {
			t.Fatalf("At moved the text to %q", code)
		}
		if closers := Unclosed(text); !Malformed(text+"\n"+closers) && Unclosed(text+"\n"+closers) != "" {
			t.Fatalf("%q does not close it", closers)
		}
	})
}
