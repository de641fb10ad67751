package engine_test

import (
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"
)

type block = [64]int

// withBlocks gives a session alloc, which makes a block, and alive, which counts those that can still be reached.
func (s *session) withBlocks() {
	var made []weak.Pointer[block]
	s.eval("var alloc func() *[64]int; var alive func() int")
	s.variable("alloc").Set(reflect.ValueOf(func() *block {
		p := new(block)
		made = append(made, weak.Make(p))
		return p
	}))
	s.variable("alive").Set(reflect.ValueOf(func() int {
		runtime.GC()
		made = slices.DeleteFunc(made, func(p weak.Pointer[block]) bool { return p.Value() == nil })
		return len(made)
	}))
}

func TestTemporariesDieAtTheirLastUse(t *testing.T) {
	everyWay(t, func(t *testing.T) {
		s := newSession(t)
		s.withBlocks()
		s.eval(`
type T struct{ p *[64]int }
func (t T) Next() T { return T{alloc()} }
func (t T) Alive() int { return alive() }
func fresh() T { return T{alloc()} }
func two() (T, *[64]int) { return fresh(), alloc() }
func count(...T) int { return 0 }
func local() { a, b := fresh(), []T{fresh()}; _, _ = a, b }
func deferring() { a := fresh(); defer func() { _ = a }(); defer count(fresh()) }
func failing() { a := fresh(); _ = a; panic(1) }
func tolerant() { defer func() { recover() }(); failing() }
type Broken struct{}
func (Broken) String() string { failing(); return "" }`)
		for _, statement := range []string{
			"_, _ = two()", "count(fresh(), fresh())", "fmt.Sprint(fresh())", "_ = []T{fresh(), fresh()}[1].p[0]",
			"_ = map[int]T{1: fresh()}[1]", "_ = any(fresh()).(T)", "_ = (&T{alloc()}).p", "_ = append([]T(nil), fresh())",
			"local()", "deferring()", "tolerant()", "_ = fmt.Sprint(Broken{})", "{ a := fresh(); _ = a }",
			"for { a := fresh(); _ = a; break }", "for range []T{fresh()} {}", "if fresh().p == nil || fresh().p != nil {}",
			"{ c := make(chan T, 1); c <- fresh(); <-c }", "switch fresh() { case fresh(): }",
		} {
			s.expect(statement+"; alive()", "0")
		}
		s.expect("fresh().Next().Next().Alive()", "1")
		s.expect("func() int { kept := fresh(); _ = kept; return alive() }()", "1")
	})
}

// Each signature is called in both directions, while the collector runs and stacks move.
func TestCallsToAndFromCompiledCode(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(5))
	for _, source := range []string{
		"func(a bool, b int8, c uint32) (bool, int8, uint32)",
		"func(a string, b []int, c *int) (string, []int, *int)",
		"func(a float32, b complex64, c any) (float32, complex64, any)",
		"func(a mixed, b [1]string, c struct{}) (mixed, [1]string, struct{})",
		"func(a [3]int8, b *int, c complex128) ([3]int8, *int, complex128)",
		"func(a, b, c []int) ([]int, []int, []int)",
		"func(a []int, b []int, c [2][]int) ([]int, []int, [2][]int)",
		"func(a map[int]int, b uint16, c float64) (map[int]int, uint16, float64)",
	} {
		everyWay(t, func(t *testing.T) {
			s := newSession(t)
			s.eval("type mixed = struct{ A int8; B float32; C uint16; D *int; E float64 }" +
				"\nrelay := func(echo " + source + ") " + source + " { return " + source + " { return echo(a, b, c) } }")
			echo := reflect.MakeFunc(s.variable("relay").Type().In(0), func(args []reflect.Value) []reflect.Value { return args })
			relay := s.variable("relay").Call([]reflect.Value{echo})[0]
			for seed := range 200 {
				done := make(chan bool)
				go func() { // on a small stack
					defer close(done)
					var args []reflect.Value
					for in := range relay.Type().Ins() {
						args = append(args, filled(in, seed))
					}
					for i, got := range relay.Call(args) {
						if want := filled(got.Type(), seed); !reflect.DeepEqual(got.Interface(), want.Interface()) {
							t.Errorf("%s: result %d is %v, want %v", source, i, got, want)
						}
					}
				}()
				<-done
			}
		})
	}
}

// filled returns a value with no zero in it.
func filled(t reflect.Type, seed int) reflect.Value {
	v := reflect.New(t).Elem()
	switch n := seed%100 + 1; {
	case v.CanInt():
		v.SetInt(int64(-n))
	case v.CanUint():
		v.SetUint(uint64(n))
	case v.CanFloat():
		v.SetFloat(float64(n) / 3)
	case v.CanComplex():
		v.SetComplex(complex(float64(n), -0.5))
	case t.Kind() == reflect.Bool:
		v.SetBool(true)
	case t.Kind() == reflect.String, t.Kind() == reflect.Interface:
		v.Set(reflect.ValueOf(fmt.Sprint("text ", n)))
	case t.Kind() == reflect.Pointer:
		v.Set(filled(t.Elem(), n).Addr())
	case t.Kind() == reflect.Slice:
		v.Set(reflect.Append(v, filled(t.Elem(), n)))
	case t.Kind() == reflect.Map:
		v.Set(reflect.ValueOf(map[int]int{n: n}))
	case t.Kind() == reflect.Array:
		for i := range v.Len() {
			v.Index(i).Set(filled(t.Elem(), n+i))
		}
	default:
		for i := range v.NumField() {
			v.Field(i).Set(filled(t.Field(i).Type, n+i))
		}
	}
	return v
}

func TestPromotedCodeDoesNotAllocate(t *testing.T) {
	s := newSession(t)
	s.eval(`
type point struct{ x, y float64 }
func (p point) Sum() float64 { return p.x + p.y }
func add(a, b int) int { return a + b }
m, xs, p := map[point]int{}, []int{3, 1, 2}, point{1, 2}
var summer interface{ Sum() float64 } = p
less := func(i int) bool { return xs[i] > 1 }`)
	for _, statement := range []string{
		"xs[0] = add(i, 1)", "p.x = p.Sum() - summer.Sum()", "m[point{1, 2}]++", "_, _ = m[p]", "less(1)",
		"p.y = math.Sqrt(2)", `strings.Cut("a=b", "=")`, "sort.Search(3, less)", "xs = append(xs[:2], i)",
	} {
		var before, after runtime.MemStats
		s.eval("loop := func(n int) { for i := range n { " + statement + " } }; loop(100)")
		runtime.ReadMemStats(&before)
		s.eval("loop(100_000)")
		if runtime.ReadMemStats(&after); after.Mallocs-before.Mallocs > 20_000 {
			t.Errorf("%s: 100,000 turns made %d allocations", statement, after.Mallocs-before.Mallocs)
		}
	}
}

func TestAPromotedFunctionIsReplacedAndTraced(t *testing.T) {
	s := newSession(t)
	s.eval("func f(n int) int { return n }\nfunc sum() (all int) {\n\tfor i := range 100 { all += f(i) }\n\treturn\n}")
	s.expect("sum()", "4950")
	s.eval("func f(n int) int {\n\treturn 1 / (50 - n)\n}")
	_, err := s.run("sum()")
	if err == nil || fmt.Sprint(len(err.Trace), err.Trace[0].Position, err.Trace[1].Position) != "3 cell3:2:11 cell1:3:30" {
		t.Errorf("got %s", err.Report())
	}
}

func TestAClosureMayCaptureManyVariables(t *testing.T) {
	var names []string
	for i := range 150 {
		names = append(names, fmt.Sprint("v", i))
	}
	newSession(t).expect("func() int { var "+strings.Join(names, ", ")+" int; v149++; return func() int { return "+strings.Join(names, "+")+" }() }()", "1")
}

func TestAPanicOnAGoroutineOfTheStandardLibraryIsSurvived(t *testing.T) {
	s := newSession(t)
	s.eval(`import "os/exec"
type Sink struct{}
func (Sink) Write([]byte) (int, error) { panic("full") }
cmd := exec.Command("echo")
cmd.Stdout = Sink{}`)
	s.expect("cmd.Run()", "short write")
	for start := time.Now(); s.stderr.String() == "" && time.Since(start) < 20*time.Second; {
		time.Sleep(time.Millisecond)
	}
	if got := s.stderr.String(); !strings.Contains(got, "cell1:3:42: panic: full") {
		t.Errorf("stderr has %q", got)
	}
}
