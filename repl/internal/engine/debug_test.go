package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"kiln/repl/internal/engine/vm"
)

// TestCellsUnderADebugger steps through every line of testdata/cells, and looks at each frame, which must change nothing.
func TestCellsUnderADebugger(t *testing.T) {
	const stopsPerCell = 300
	var stops, locals int
	onNewCell = func(s *session) {
		left := stopsPerCell
		d := vm.NewDebugger(func(_ context.Context, stop *vm.Stop) vm.Motion {
			stops, locals = stops+1, locals+len(s.Locals(stop.Frames[0]))
			if left--; left <= 0 {
				return vm.Continue
			}
			return vm.StepIn
		})
		d.StopAtPanics(vm.AllPanics)
		d.Pause()
		s.Attach(d)
	}
	defer func() { onNewCell = nil }()
	if testCells(t); stops < 1000 || locals < 1000 {
		t.Errorf("there were %d stops, with %d variables", stops, locals)
	}
}

func TestLastPanicHasItsVariables(t *testing.T) { everyWay(t, testLastPanicHasItsVariables) }

func testLastPanicHasItsVariables(t *testing.T) {
	s := newSession(t)
	s.eval(`type Pair struct{ a, b string }
func inner(p Pair, unused []int) (named int) {
	defer func() { named++ }()
	if ended := 1; ended > 1 { return }
	shared := 5
	func() {
		shared++
		fmt.Sprint()
		panic("here")
	}()
	later := 1
	return later
}`)
	s.check("for i, word := range []string{`x`} { inner(Pair{word, `y`}, []int{i}) }", map[string]string{"error": "here"})
	var got []string
	for _, frame := range s.LastPanic().Frames {
		got = append(got, fmt.Sprint("line ", frame.Line))
		for _, v := range s.Locals(frame) {
			got = append(got, fmt.Sprint(v.Name, "=", v.Value))
		}
	}
	if want := "line 9 shared=6 line 10 p={x y} unused=[0] named=1 shared=6 line 1 i=0 word=x"; strings.Join(got, " ") != want {
		t.Errorf("got  %s\nwant %s", strings.Join(got, " "), want)
	}
	if s.eval("1"); s.LastPanic() != nil {
		t.Error("the frames outlived the next cell")
	}
}
