package engine_test

import (
	"errors"
	"fmt"
	"go/types"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"kiln/internal/layerhook"
	"kiln/ops"
	"kiln/repl/internal/engine"
)

func TestLastExpression(t *testing.T) { everyWay(t, testLastExpression) }

func testLastExpression(t *testing.T) {
	s := newSession(t)
	for _, c := range [][2]string{
		{"1 << 3", "8"}, {"'a'", "97"}, {"(2.5)", "2.5"}, {"nil", "<nil>"}, {"1 < len(`ab`) // yes", "true"},
		{`strconv.Atoi("7")`, "7 <nil>"}, {"x := []int{1}; x", "[1]"}, {"len(x)", "1"}, {"append(x, 2);", "[1 2]"}, {"x[0] == 1", "true"},
		{"x; ", "[1]"}, {"clear(x)", ""}, {"fmt.Print()", ""}, {"x := 3", ""}, {"", ""}, {"\uFEFFx\r\n", "3"},
		{"any(x).(int)", "3"}, {"map[int]int{}[1]", "0"}, {"func() int { return x }()", "3"}, {"time.Second", "1s"},
		{"double(x)\nfunc double(n int) int { return 2 * n }", "6"}, {"int8(x) << x", "24"}, {"1 << x", "8"},
	} {
		s.expect(c[0], c[1])
	}
	for _, source := range []string{"int", "1 << 70", "len", "fmt", "slices.Max"} {
		if _, err := s.run(source); err == nil || err.Kind != engine.Compile {
			t.Errorf("%s: got %v, want a compile error", source, err)
		}
	}
}

func TestReports(t *testing.T) { everyWay(t, testReports) }

func testReports(t *testing.T) {
	s := newSession(t)
	s.eval("type Net struct{ w []int }\nfunc (n *Net) At(i int) int {\n\treturn n.w[i]\n}\nfunc down(n int) int {\n\tif n == 0 { return new(Net).At(1) }\n\treturn down(n - 1)\n}")
	for _, c := range [][2]string{
		{"é := 1\n\té = é + `a`\nnope()", `cell2:2:7: invalid operation: é + ` + "`a`" + ` (mismatched types int and untyped string)
    é = é + ` + "`a`" + `
        ^
cell2:3:1: undefined: nope
    nope()
    ^`},
		{"slices.SortFunc([]int{1, 2}, func(a, b int) int { return down(5) })", `cell1:3:12: panic: runtime error: index out of range [1] with length 0
    return n.w[i]
              ^
calls, innermost first:
  cell1:3:12 in Net.At
      return n.w[i]
  cell1:6:30 in down
      if n == 0 { return new(Net).At(1) }
  cell1:7:9 in down
      return down(n - 1)
  ... 4 more calls
  cell3:1:58 in a func literal
      slices.SortFunc([]int{1, 2}, func(a, b int) int { return down(5) })
  cell3:1:8
      slices.SortFunc([]int{1, 2}, func(a, b int) int { return down(5) })`},
	} {
		if _, err := s.run(c[0]); err == nil || err.Report() != c[1] {
			t.Errorf("got\n%s\nwant\n%s", err.Report(), c[1])
		}
	}
}

func TestShapeMistakeIsAtItsLine(t *testing.T) {
	s := newSession(t)
	_, err := s.run("a := ops.Ones(2, 3)\nb := ops.SiLU(a).\n\tAdd(ops.Ones(4))")
	if _, ok := errors.AsType[*ops.Error](err); !ok || err.Line != 3 || err.Column != 2 {
		t.Fatalf("got %v", err)
	}
	s.expect("a.Shape()", "[2 3]")
}

func TestModulesDeclaredInCells(t *testing.T) { everyWay(t, testModulesDeclaredInCells) }

func testModulesDeclaredInCells(t *testing.T) {
	s := newSession(t)
	s.eval(`
type layer interface{ Forward(*ops.Tensor) *ops.Tensor }
type Scale struct{ gain *ops.Tensor }
func (s Scale) Forward(x *ops.Tensor) *ops.Tensor { return x.Mul(s.gain) }
type Net struct { steps []layer; heads map[string]*Scale }
func (n *Net) Forward(x *ops.Tensor) (y *ops.Tensor) { defer func() {}(); return n.steps[0].Forward(x) }
gain := func() *ops.Tensor { return ops.Ones(1).RequireGrad() }
net := &Net{[]layer{Scale{gain()}}, map[string]*Scale{"a": {gain()}}}`)
	s.expect("len(nn.Params(net))", "2")
	var log []string
	defer layerhook.Install(func(layer any, inputs []any) func([]any) {
		log = append(log, fmt.Sprintf("%T", layer))
		inputs[0] = inputs[0].(*ops.Tensor).AddScalar(1)
		return func(outputs []any) {
			log = append(log, fmt.Sprint(outputs[0].(*ops.Tensor).Shape()))
			outputs[0] = outputs[0].(*ops.Tensor).Scale(10)
		}
	})()
	s.expect("net.Forward(ops.Ones(3)).Floats()", "[300 300 300]")
	if got, want := strings.Join(log, ", "), "*main.Net, main.Scale, [3], [3]"; got != want {
		t.Errorf("the hook saw %s, want %s", got, want)
	}
}

func TestDeadValuesAreNotKept(t *testing.T) { everyWay(t, testDeadValuesAreNotKept) }

func testDeadValuesAreNotKept(t *testing.T) {
	s := newSession(t)
	s.withBlocks()
	s.eval("func same(p *[64]int) *[64]int { return p }")
	s.expect("for range 200 { p := same(alloc()); _ = fmt.Sprint(p == same(alloc())) }; alive()", "0")
	s.expect("x := alloc(); x = nil; alive()", "0")
	s.eval("func counter() func() int { big, n := alloc(), 0; n = len(big); return func() int { return n } }; f := counter()")
	s.expect("alive()", "0")
	for range 20 {
		s.eval("x := alloc(); g := func() int { return f() }; same(alloc())")
	}
	s.expect("alive()", "1")
	s.eval("func first() int { return x[0] }; first()")
	s.eval("x := 0")
	s.expect("alive()", "0")
	s.eval("func() { defer func() { recover() }(); p := alloc(); panic(p) }()")
	s.expect("alive()", "0")
}

func TestLargeArraysAreNotCopiedToBeIndexed(t *testing.T) {
	everyWay(t, testLargeArraysAreNotCopiedToBeIndexed)
}

func testLargeArraysAreNotCopiedToBeIndexed(t *testing.T) {
	s := newSession(t)
	s.eval(`type Board struct{ cells [500][500]int }
var board Board
func (b *Board) Mark(i int) { b.cells[i][i]++; board.cells[0][i]++; (&board.cells[1])[i]++ }
board.Mark(0)`)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	s.expect("for i := range 500 { board.Mark(i) }; board.cells[0][0] + board.cells[499][499]", "5")
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 2e6 {
		t.Errorf("500 calls allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func TestPosition(t *testing.T) { everyWay(t, testPosition) }

func testPosition(t *testing.T) {
	s := newSession(t)
	s.eval("var where func() string")
	s.variable("where").Set(reflect.ValueOf(func() string {
		position, _ := s.Position()
		return position.String()
	}))
	s.expect("_ = 1\n  where()", "cell2:2:3")
	if _, ok := s.Position(); ok {
		t.Error("there is a position outside cells")
	}
}

func TestIsComplete(t *testing.T) {
	for source, want := range map[string]bool{
		"": true, "x := 1": true, "f(1) // (": true, "x }": true, `"open`: true, "x++": true,
		"for {": false, "f(1,": false, "x := 1 +": false, "x.": false, "`raw": false, "/* comment": false, "if x {\n} else": false,
	} {
		if got := engine.IsComplete(source); got != want {
			t.Errorf("%q: got %v", source, got)
		}
	}
}

func TestDeclarationsMakeTheSessionAgain(t *testing.T) {
	s := newSession(t)
	s.eval("import r \"math/rand/v2\"\nconst (a = iota; b; c)\ntype (\nold int\n// T is kept.\nT struct{ n int // counts\n}\n)\nfunc (old) M() {}\nv := T{}")
	s.eval("const b = 7\ntype old string\n// Get gets.\nfunc (t T) Get() int { return a + b + c + r.IntN(1) }")
	var names, sources []string
	for _, d := range s.Scope().Declarations() {
		names, sources = append(names, d.Names...), append(sources, d.Source)
	}
	if got := strings.Join(names, " "); got != "r a c T b old T.Get" {
		t.Errorf("declarations are %s", got)
	}
	again := newSession(t)
	again.eval(strings.Join(sources, "\n"))
	again.expect("T{}.Get()", "9")
	scope := again.Scope()
	named := scope.Objects()[0].Type().(*types.Named)
	docs := scope.Doc(named.Obj()) + scope.Doc(named.Method(0)) + scope.Doc(named.Underlying().(*types.Struct).Field(0))
	if docs != "T is kept.\nGet gets.\ncounts\n" {
		t.Errorf("docs are %q", docs)
	}
}

func TestAnalyzeDeclaresNothing(t *testing.T) {
	s := newSession(t)
	s.eval("type T struct{}; earlier := 1")
	const source = "top := 1\nfunc (t T) M(param int) {\n\tlocal := t.\n\tHERE\n\tlater := 2\n}\nfor other := range 3 {"
	a := s.Scope().Analyze(source)
	var visible []string
	for _, obj := range a.Visible(a.Pos(strings.Index(source, "later"))) {
		if obj.Pkg() != nil {
			visible = append(visible, obj.Name())
		}
	}
	if got := strings.Join(visible, " "); got != "T earlier local param t top" {
		t.Errorf("visible: %s", got)
	}
	if _, err := s.run("T{}.M(1)"); err == nil {
		t.Error("the method was declared")
	}
}

// FuzzCheck cuts and splices cells, as completion does while they are typed.
func FuzzCheck(f *testing.F) {
	const cell = "import (m \"math\")\ntype T[E any] struct{ x E }\nfunc (t *T[E]) M(a, b int) {}\nconst n = len(v)\nvar v [2]int\nfor i := range n { m.Abs(`a`) } /* c */\nfunc (o Old) N() {}\nx.y"
	for i := range len(cell) {
		f.Add(cell[:i])
		f.Add(cell[:i] + cell[min(i+3, len(cell)):])
	}
	s := newSession(f)
	s.eval("type Old int")
	f.Fuzz(func(t *testing.T, source string) {
		a := s.Scope().Analyze(source)
		if len(a.Visible(a.Pos(len(source)))) == 0 {
			t.Error("nothing is visible")
		}
	})
}

func TestTrainingInACellHoldsMemoryFlat(t *testing.T) {
	everyWay(t, testTrainingInACellHoldsMemoryFlat)
}

func testTrainingInACellHoldsMemoryFlat(t *testing.T) {
	s := newSession(t)
	const train = `
layer := nn.NewLinear(8, 8)
opt := optim.NewAdamW(nn.Params(layer), 1e-3)
lossOf := func(x *ops.Tensor) *ops.Tensor { return ops.MSE(layer.Forward(x), x) }
for range %d {
	loss := lossOf(ops.Randn(4, 8))
	opt.ZeroGrad()
	loss.Backward()
	opt.Step()
}
ops.MemoryInUse()`
	want := s.eval(fmt.Sprintf(train, 2))
	s.expect(fmt.Sprintf(train, 1000), want)
	for range 100 {
		s.expect(fmt.Sprintf(train, 2), want)
	}
}

func TestACellMayEndInAListOfExpressions(t *testing.T) {
	s := newSession(t)
	s.expect("x := 2\nx, fmt.Sprint(x, x),\n\tnil, []int{1, 2} // four", "2 2 2 <nil> [1 2]")
	s.expect("y := 0; x, y = y, x; x, y;", "0 2")
	s.expect("for i, j := 0, 1; i < j; i, j = j, i {}", "")
	for _, broken := range []string{"x, y++", "x, y += 1", "x; x, y,", "x,, y", "x, y\nx", ","} {
		s.check(broken, map[string]string{"error": "syntax error"})
	}
	s.expect("x, y", "0 2")
}

func TestAnEncodingMethodThatComesLateIsWarnedOf(t *testing.T) {
	s := newSession(t)
	s.eval("type A int; type B int; json.Marshal(A(0))")
	s.eval("func (A) MarshalText() ([]byte, error) { return nil, nil }; func (B) MarshalText() ([]byte, error) { return nil, nil }")
	if got := s.stderr.String(); !strings.Contains(got, "encoding/json will not call A.MarshalText") || strings.Contains(got, "B.") {
		t.Errorf("stderr has %q", got)
	}
}
