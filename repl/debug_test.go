package repl

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-dap"

	"kiln/ops"
	"kiln/repl/wire"
)

func TestStepping(t *testing.T) {
	d := startDebugging(t)
	d.must(`func square(n int) int {
		product := n * n
		return product
	}
	func sum(n int) (total int) {
		for i := 1; i <= n; i++ {
			total += square(i) + square(0)
		}
		return total
	}`)
	d.launch("a := 2\nb := sum(a) // break\n%env KILN_TEST=1\nb + 1")
	d.stops("breakpoint: In[2]:2")
	d.same(d.scope(1, 1), "a=2")
	d.move("stepIn", "step: sum:6 In[2]:2")
	d.move("next", "step: sum:7 In[2]:2")
	d.move("next", "step: sum:6 In[2]:2")
	d.move("next", "step: sum:7 In[2]:2")
	d.move("stepIn", "step: square:2 sum:7 In[2]:2")
	d.move("next", "step: square:3 sum:7 In[2]:2")
	d.same(d.locals(1), "n=2; product=4")
	d.same(d.locals(2), "n=2; total=1; i=2")
	d.move("next", "step: sum:7 In[2]:2")
	d.move("stepIn", "step: square:2 sum:7 In[2]:2")
	d.move("stepOut", "step: sum:7 In[2]:2")
	d.move("stepOut", "step: In[2]:2")
	d.move("next", "step: In[2]:4")
	d.same(d.finish("next"), "=> 6\n")
	d.expect("sum(3)", "=> 14\n")
}

func TestSteppingThroughRecursionCallbacksAndIterators(t *testing.T) {
	d := startDebugging(t)
	d.launch(`func down(n int) int {
		if n == 0 { return 0 } // break if n == 2
		below := down(n - 1)
		return below + 1
	}
	down(3)
	for x := range slices.Values([]int{5, 6}) {
		_ = x
	}
	slices.IndexFunc([]int{1, 2, 3}, func(n int) bool {
		return n == 9
	})`)
	d.stops("breakpoint: down:2 down:3 In[1]:6")
	d.move("next", "step: down:3 down:3 In[1]:6")
	d.move("next", "step: down:4 down:3 In[1]:6")
	d.same(d.locals(1), "n=2; below=1")
	d.move("stepOut", "step: down:3 In[1]:6")
	d.move("stepOut", "step: In[1]:6")
	d.move("next", "step: In[1]:7")
	d.move("next", "step: In[1]:7 In[1]:7")
	d.move("next", "step: In[1]:8 In[1]:7")
	d.same(d.locals(1), "x=5")
	d.move("stepOut", "step: In[1]:7")
	d.move("next", "step: In[1]:10")
	d.move("stepIn", "step: a func literal:11 In[1]:10")
	d.move("next", "step: a func literal:11 In[1]:10")
	d.same(d.locals(1), "n=2")
	d.same(d.finish("continue"), "=> -1\n")
}

func TestBreakpointsMoveToStatements(t *testing.T) {
	d := startDebugging(t)
	const code = `%cd .
	func f(n int) int {

		g := func() {
			// a remark
			n++
		}
		return max(1,
			n)
	}
	var v = 1
	type T int`
	for line, want := range map[int]int{1: 4, 2: 4, 3: 4, 4: 4, 5: 6, 6: 6, 7: 4, 8: 8, 9: 8, 10: 11, 11: 11, 12: 0} {
		if got := d.setBreakpoints(code, dap.SourceBreakpoint{Line: line})[0]; got.Verified != (want > 0) || got.Verified && got.Line != want {
			t.Errorf("line %d: got %+v, want %d", line, got, want)
		}
	}
}

func TestConditions(t *testing.T) {
	d := startDebugging(t)
	d.launch(`limit := 999
	for i := range 1000 {
		_ = i // break if i == limit
	}
	for range 1 {
		_ = 1 // break if missing
		_ = 2 // break if limit
		_ = 3 // break if []bool{}[limit]
		runtime.Breakpoint()
	}`)
	d.stops("breakpoint: In[1]:3")
	d.same(d.locals(1), "i=999; limit=999")
	for line := 6; line <= 9; line++ {
		d.move("continue", fmt.Sprint("breakpoint: In[1]:", line))
	}
	mentions(t, d.finish("continue"), "In[1]:6:3: the breakpoint's condition missing failed: undefined: missing", "not a boolean", "index out of range")
	d.ask("disconnect", nil, nil)
	d.expect("runtime.Breakpoint(); 1", "=> 1\n")
}

func TestEvaluatingInAFrame(t *testing.T) {
	d := startDebugging(t)
	d.launch(`name := "global"
	func apply[T any](x T, f func(T) T) T {
		return f(x)
	}
	func outer() int {
		name, shared := "local", 10
		return apply(1, func(n int) int {
			if n := n + shared; n > 0 {
				return n // break
			}
			return 0
		}) + len(name)
	}
	outer()`)
	d.stops("breakpoint: a func literal in outer:9 apply:3 outer:7 In[1]:14")
	d.same(d.locals(1), "shared=10; n=11")
	for _, c := range []struct {
		frame            int
		expression, want string
	}{
		{1, "n * 2, shared", "22 10"}, {2, "f(x + 1)", "12"}, {3, "strings.ToUpper(name)", "LOCAL"}, {4, "name", "global"}, {0, "name", "global"},
		{1, "slices.IndexFunc([]int{3, 11}, func(v int) bool { return v == n })", "1"},
		{1, "x", "undefined: x"}, {1, "n / (shared - 10)", "panic: runtime error: integer divide by zero"}, {9, "1", "there is no frame 9"},
		{1, "n = 100", ""}, {3, "kept := name + `!`", ""},
	} {
		d.same(d.evaluate(c.frame, c.expression), c.want)
	}
	mentions(t, d.evaluate(1, "func g() int { return n }"), "only expressions and statements")
	d.ask("copyToGlobals", arguments{"srcFrameId": 1, "srcVariableName": "n", "dstVariableName": "n"}, nil)
	d.same(d.finish("continue"), "=> 105\n")
	d.expect("kept, n, name", "=> local! 100 global\n")
	d.same(d.evaluate(1, "n + 1"), "101")
}

func TestVariablesOpen(t *testing.T) {
	d := startDebugging(t)
	d.must(d.mark(`type Guarded struct{ mu sync.Mutex }
	func (g *Guarded) String() string {
		g.mu.Lock() // break
		defer g.mu.Unlock()
		return "free"
	}
	type Node struct { next *Node; tags map[string]any; weight *ops.Tensor }`))
	d.launch(`func look() {
		free, held := new(Guarded), new(Guarded)
		held.mu.Lock()
		node := &Node{tags: map[string]any{"b": nil, "a": []int{7}}, weight: ops.Arange(12).To(ops.Float32).Reshape(3, 4).RequireGrad()}
		node.next = node
		node.weight.Sum().Backward()
		long, gone, rate := make([]byte, 20_050), ops.Ones(20), 0.5
		ops.Discard(gone)
		_, _, _ = free, long, rate // break
	}
	look()`)
	d.stops("breakpoint: look:9 In[2]:11")
	locals := d.locals(1)
	mentions(t, locals.String(), "free=free; held=<it took too long to describe itself>;", "long=len 20,050, [0 0", "was discarded")
	d.same(locals[len(locals)-1].Type, "float64 = 0.5")
	d.same(d.open(locals, "node", "next", "next", "tags"), `["a"]=[7]; ["b"]=<nil>`)
	mentions(t, d.open(locals, "node").String(), "weight=[3 4] float32, min 0 max 11 mean 5.5 std 3.45")
	mentions(t, d.open(locals, "node", "weight").String(), "shape=[3 4]; dtype=float32; min=0; max=11;", "grad=[3 4] float32, min 1 max 1")
	d.same(d.open(locals, "long"), "[0:10000]=; [10000:20000]=; [20000:20050]=")
	d.same(d.open(locals, "long", "[10000:20000]", "[10100:10200]")[:1], "[10100]=0")
	var rich struct{ Data map[string]string }
	d.ask("richInspectVariables", arguments{"frameId": 1, "variableName": "node.weight"}, &rich)
	mentions(t, rich.Data["text/html"], "Tensor [3 4]", "<img")
	d.same(d.finish("continue"), "")
}

// memoryUnchanged returns a check that the device's memory in use has not grown by a megabyte. It may shrink, as earlier tests' sessions are collected.
func (c *client) memoryUnchanged() (check func()) {
	before := ops.MemoryInUse()
	return func() {
		c.t.Helper()
		if grown := ops.MemoryInUse() - before; grown > 1<<20 {
			c.t.Errorf("%d more bytes are in use", grown)
		}
	}
}

func TestThePanelWhileNothingIsStopped(t *testing.T) {
	d := startDebugging(t)
	d.must("n := 1\nx := ops.Ones(1 << 20)")
	d.same(d.panel(), "n=1; x=[1048576] float32, min 1 max 1 mean 1 std 0")
	d.same(d.open(d.panel(), "x")[:1], "shape=[1048576]")
	unchanged := d.memoryUnchanged()
	d.must("x := ops.Zeros(1 << 20)\nn++")
	d.same(d.panel(), "n=2; x=[1048576] float32, min 0 max 0 mean 0 std 0")
	unchanged()

	interrupt := d.background("late := 1\nfmt.Print(`started`)\nfor { n++ }")
	d.same(d.panel(), "n=2; x=[1048576] float32, min 0 max 0 mean 0 std 0; late=…")
	mentions(t, d.evaluate(0, "n"), "busy")
	interrupt()
	mentions(t, d.panel().String(), "late=1")
}

func TestPauseFindsCodeThatBeganBeforeTheDebugger(t *testing.T) {
	d := &debugClient{client: start(t)}
	d.launch("func spin() {\n\tfmt.Print(`started`)\n\tfor more := true; more; {\n\t}\n}\nspin()\n`done`")
	d.await(func() bool { return strings.Contains(d.shown.String(), "started") })
	d.ask("attach", nil, nil)
	d.ask("pause", arguments{"threadId": 1}, nil)
	d.stops("pause: spin:3 In[1]:6")
	d.same(d.evaluate(1, "more = false"), "")
	d.same(d.finish("disconnect"), "started=> done\n")
}

func TestAStopEndsWithAnInterruptAndBreakpointsOutliveReset(t *testing.T) {
	d := startDebugging(t)
	const code = "defer fmt.Print(`deferred `)\nfmt.Print(`unreached`) // break"
	d.launch(code)
	d.stops("breakpoint: In[1]:2")
	d.interrupt()
	d.same(d.ends(), "deferred Interrupted: interrupted")
	var info struct {
		IsStarted      bool
		StoppedThreads []int
		Breakpoints    []struct{ Breakpoints []struct{ Line int } }
	}
	d.ask("debugInfo", nil, &info)
	d.same(info, "{true [] [{[{2}]}]}")
	d.must("%reset")
	go func() { d.outcome <- d.execute(t.Context(), code) }()
	d.stops("breakpoint: In[3]:2")
	d.same(d.finish("continue"), "unreacheddeferred ")
}

func TestTheDebuggerKeepsToTheSessionAfterSaveAndRestore(t *testing.T) {
	d := startDebugging(t)
	file := filepath.Join(t.TempDir(), "session.kiln")
	d.must("n := 1")
	for i, magic := range []string{"%save ", "%restore "} {
		d.must(magic + file)
		d.launch("n++ // break")
		d.stops(fmt.Sprintf("breakpoint: In[%d]:1", 3+2*i))
		d.finish("continue")
		d.same(d.panel(), "n=2")
	}
}

func TestAnEvaluationDoesNotWaitForTheStoppedTrainer(t *testing.T) {
	d := startDebugging(t)
	d.must(debuggedModel)
	d.setBreakpoints(debuggedModel, dap.SourceBreakpoint{Line: 4})
	d.launch("trainer := newTrainer()\ntrainer.Run(1)\ntrainer.Steps()")
	d.stops("breakpoint: Net.Forward:4 a func literal in newTrainer:12 In[2]:2")
	mentions(t, d.evaluate(1, "trainer.Snapshot()"), "the debugger cannot run this now")
	d.same(d.finish("continue"), "=> 1\n")
}

// The CPU reports the index at once, and a GPU at the program's next read.
func TestThePanelLeavesABadIndexToTheProgram(t *testing.T) {
	d := startDebugging(t)
	d.launch("rows := ops.Embedding(ops.Ones(5, 3), ops.NewInts([]int{7}))\nrows.Sum().Item() // break")
	if ops.Device() != "cpu" {
		d.stops("breakpoint: In[1]:2")
		mentions(t, d.locals(1).String(), "rows=[1 3] float32")
		d.ask("richInspectVariables", arguments{"frameId": 1, "variableName": "rows"}, nil)
		d.ask("continue", arguments{"threadId": 1}, nil)
	}
	mentions(t, d.ends(), "Embedding: index 7 is out of range")
}

func TestGoroutinesStopOneAtATime(t *testing.T) {
	d := startDebugging(t)
	d.launch(`var group sync.WaitGroup
	var passed atomic.Int32
	for range 3 {
		group.Go(func() {
			passed.Add(1) // break
		})
	}
	group.Wait()
	passed.Load()`)
	d.stops("breakpoint: a func literal:5")
	d.same(d.evaluate(1, "time.Sleep(20 * time.Millisecond); passed.Load()"), "0")
	d.move("continue", "breakpoint: a func literal:5")
	d.move("continue", "breakpoint: a func literal:5")
	d.same(d.finish("continue"), "=> 3\n")
}

func TestStoppingAtPanics(t *testing.T) {
	d := startDebugging(t)
	d.must(`func at(xs []int, i int) int {
		return xs[i]
	}
	func try() (failure any) {
		defer func() { failure = recover() }()
		return at(nil, 1)
	}`)
	const code = "try()\nat([]int{4}, 2)"
	d.fails(code, "index out of range [2]")

	d.ask("setExceptionBreakpoints", arguments{"filters": []string{"uncaught"}}, nil)
	d.launch(code)
	mentions(t, d.stops("exception: at:2 In[3]:2"), "panic: runtime error: index out of range [2]")
	mentions(t, d.locals(1).String(), "xs=[4]; i=2; (panic)=runtime error")
	mentions(t, d.finish("continue"), "Panic: ")

	d.ask("setExceptionBreakpoints", arguments{"filters": []string{"raised", "uncaught"}}, nil)
	d.launch(code)
	d.stops("exception: at:2 try:6 In[4]:1")
	d.move("continue", "exception: at:2 In[4]:2")
	mentions(t, d.finish("continue"), "Panic: ")

	d.launch("%debug")
	d.stops("exception: at:2 In[4]:2")
	d.same(d.evaluate(1, "len(xs) + i"), "3")
	d.same(d.finish("next"), "")
}

const debuggedModel = `type Net struct{ In, Out *nn.Linear; Drop nn.Layer }
func (n *Net) Forward(x *ops.Tensor) *ops.Tensor {
	h := n.In.Forward(x).Tanh()
	h = n.Drop.Forward(h)
	return n.Out.Forward(h)
}
func newTrainer() *train.Trainer {
	ops.Seed(1)
	net := &Net{nn.NewLinear(4, 16), nn.NewLinear(16, 4), nn.NewDropout(0.5)}
	return train.New(train.Config{Model: net, Loss: func(_, _ *ops.Tensor) *ops.Tensor {
		x := ops.Randn(8, 4)
		return ops.MSE(net.Forward(x), x)
	}})
}`

func TestTrainingGoesOnToTheSameLosses(t *testing.T) {
	for name, c := range map[string]struct{ code, callers string }{
		"run":        {"trainer.Run(6)", " In[4]:2"},
		"captured":   {"step := ops.Capture(func() *ops.Tensor { trainer.Step(); return nil }); for range 6 { step.Run() }", " a func literal:2 In[4]:2"},
		"background": {"trainer.Start(6)", ""},
	} {
		t.Run(name, func(t *testing.T) {
			d := startDebugging(t)
			d.must(debuggedModel)
			const losses = "trainer.Wait()\nfmt.Print(trainer.Steps(), trainer.History().Current().Losses)"
			d.must("trainer := newTrainer()\n" + c.code)
			want := d.must(losses)

			d.setBreakpoints(debuggedModel, dap.SourceBreakpoint{Line: 4, Condition: "trainer.Steps() == 2"})
			d.launch("trainer := newTrainer()\n" + c.code)
			loss := "a func literal in newTrainer:"
			d.stops("breakpoint: Net.Forward:4 " + loss + "12" + c.callers)
			mentions(t, d.locals(1).String(), "x=[8 4] float32, min ", "h=[8 16] float32, min ")
			mentions(t, d.scope(1, 1).String(), "trainer=")
			mentions(t, d.evaluate(1, "n.Forward(x.Add(ops.Randn(8, 4)))"), "Tensor [8 4]")
			d.move("next", "step: Net.Forward:5 "+loss+"12"+c.callers)
			d.move("stepOut", "step: "+loss+"12"+c.callers)
			if name != "captured" {
				d.move("next", "step: "+loss+"11"+c.callers)
				d.same(d.evaluate(1, "trainer.Steps()"), "3")
			}
			d.finish("continue")
			d.expect(losses, want)
			mentions(t, want, "6 [")
		})
	}
}

func TestStoppingAtTheFirstNaN(t *testing.T) {
	d := startDebugging(t)
	d.ask("setExceptionBreakpoints", arguments{"filters": []string{"uncaught"}}, nil)
	d.launch(`type Root struct{}
	func (Root) Forward(x *ops.Tensor) *ops.Tensor {
		shifted := x.AddScalar(-2)
		root := shifted.Sqrt()
		return root.Scale(2)
	}
	nn.DetectNaN(func() { Root{}.Forward(ops.Ones(10)) })`)
	mentions(t, d.stops("exception: Root.Forward:4 a func literal:7 In[1]:7"), "Sqrt: in Root, gave NaN in 10 of 10")
	mentions(t, d.locals(1).String(), "shifted=[10] float32, min -1 max -1")
	mentions(t, d.evaluate(1, "shifted.Sqrt()"), "10 NaN")
	mentions(t, d.finish("continue"), "gave NaN")
}

func TestDebugMagicAtAPrompt(t *testing.T) {
	c := startOn(t, wire.PlainText)
	c.fails("%debug", "there is no panic")
	c.must("func project(x, w *ops.Tensor) *ops.Tensor {\n\treturn ops.MatMul(x, w)\n}\nfunc run(n int) { project(ops.Ones(n, 3), ops.Ones(4, 4)) }")
	unchanged := c.memoryUnchanged()
	c.fails("run(1e6)", "MatMul")
	c.fails("typo", "undefined")
	for _, line := range []string{"w.Shape()", "p x.Dim(0)", "nope", "down", "l", "up", "w", "kept := n * 2", "quit"} {
		c.lines <- line
	}
	mentions(t, c.must("%debug"),
		"panic: MatMul: ", "> In[2]:2 in project\n      return ops.MatMul(x, w)\n  x  *ops.Tensor  [1000000 3] float32, min 1",
		"debug> -> [4 4]\ndebug> -> 1000000\n", "undefined: nope", "this is the innermost frame", ">   2  \treturn ops.MatMul(x, w)\n    3  }",
		"  n  int  1000000\n", "  In[2]:2 in project\n      return ops.MatMul(x, w)\n> In[2]:4 in run")
	c.expect("kept", "=> 2000000\n")
	unchanged()
	c.fails("%debug", "there is no panic")
}

func TestBadDebugRequests(t *testing.T) {
	d := startDebugging(t)
	for _, c := range []struct {
		command string
		args    arguments
		want    string
	}{
		{"restartFrame", nil, "does not know the command"},
		{"scopes", arguments{"frameId": 1}, "nothing is stopped"},
		{"variables", arguments{"variablesReference": -5}, "no list of variables -5"},
		{"variables", arguments{"variablesReference": "all"}, "cannot unmarshal string"},
		{"source", arguments{"source": dap.Source{Path: "/kiln-cells/1.go"}}, "no such file"},
		{"setExceptionBreakpoints", arguments{"filters": []string{"some"}}, `no filter "some"`},
		{"copyToGlobals", arguments{"dstVariableName": "a b"}, "cannot be the name"},
	} {
		mentions(t, d.try(c.command, c.args, nil), c.want)
	}
	d.same(d.stack(), "")
}
