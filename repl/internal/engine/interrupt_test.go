package engine_test

import (
	"context"
	"errors"
	"io"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"kiln/internal/interrupt"
	"kiln/internal/turn"
	"kiln/repl/internal/engine"
)

// interrupt runs a cell and interrupts it once it has called ready(). It returns the line that was running.
func (s *session) interrupt(source string) (line int) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	s.eval("var ready func()")
	s.variable("ready").Set(reflect.ValueOf(func() { time.AfterFunc(5*time.Millisecond, cancel) }))
	_, err := s.runContext(ctx, source)
	if err == nil || err.Kind != engine.Interrupt {
		s.t.Fatalf("got %v, want an interrupt", err)
	}
	return err.Line
}

func (s *session) variable(name string) reflect.Value {
	for _, v := range s.Scope().Variables() {
		if v.Name == name {
			return v.Value
		}
	}
	s.t.Fatalf("no variable %s", name)
	return reflect.Value{}
}

// eventually waits until a cell's value is want.
func (s *session) eventually(source, want string) {
	s.t.Helper()
	for start := time.Now(); s.eval(source) != want && time.Since(start) < 20*time.Second; {
		time.Sleep(time.Millisecond)
	}
	s.expect(source, want)
}

func TestInterruptRunsDefersAndKeepsState(t *testing.T) {
	everyWay(t, testInterruptRunsDefersAndKeepsState)
}

func testInterruptRunsDefersAndKeepsState(t *testing.T) {
	for name, wait := range map[string]string{
		"loop":      "for {}",
		"goto":      "again: goto again",
		"recursion": "var f func(int) int; f = func(n int) int { if n == 0 { return 1 }; return f(n-1) + f(n-1) }; f(99)",
		"recover":   "for { func() { defer func() { recover() }(); for {} }() }",
		"callback":  "sort.Slice([]int{1, 2}, func(i, j int) bool { for {} })",
		"iterator":  "for range func(yield func() bool) { for yield() {} } {}",
		"sleep":     "time.Sleep(time.Hour)",
		"receive":   "<-make(chan int)",
		"send":      "make(chan int) <- 1",
		"range":     "for range make(chan int) {}",
		"select":    "select {}",
		"waitgroup": "var wg sync.WaitGroup; wg.Add(1); wg.Wait()",
		"mutex":     "var mu sync.Mutex; mu.Lock(); mu.Lock()",
		"locker":    "var l sync.Locker = new(sync.RWMutex); l.Lock(); l.Lock()",
		"reader":    "var mu sync.RWMutex; mu.Lock(); mu.RLocker().Lock()",
		"cond":      "c := sync.NewCond(new(sync.Mutex)); c.L.Lock(); defer c.L.Unlock(); c.Wait()",
		"built-in":  "train()",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t)
			s.eval("n := 40; next := func() int { n++; return n }; var train func()")
			s.variable("train").Set(reflect.ValueOf(func() {
				for {
					interrupt.Poll()
				}
			}))
			line := s.interrupt("func() {\ndefer func() { time.Sleep(time.Millisecond); for range 1 { next() } }(); ready()\n" + wait + "\n}()")
			if line != 3 {
				t.Errorf("interrupted at line %d, want 3", line)
			}
			s.expect("next()", "42")
		})
	}
}

func TestInterruptStopsOnlyTheCellsGoroutines(t *testing.T) {
	s := newSession(t)
	s.eval("asks := make(chan int); var ended atomic.Int32\ngo func() { for n := range asks { asks <- 2 * n } }()\nimport \"sync/atomic\"")
	s.interrupt(`
var wg, begun sync.WaitGroup
begun.Add(2)
wg.Go(func() { defer ended.Add(1); begun.Done(); for {} })
go func() { go func() { defer ended.Add(1); begun.Done(); select {} }() }()
begun.Wait()
ready()
wg.Wait()`)
	s.eventually("ended.Load()", "2")
	s.expect("asks <- 21; <-asks", "42")
	s.eval("close(asks)")
	if s.stderr.String() != "" {
		t.Errorf("stderr has %s", s.stderr.String())
	}
}

func TestInterruptEndsAnEndlessDeferredCall(t *testing.T) {
	s := newSession(t)
	s.interrupt("var mu sync.Mutex; mu.Lock(); defer mu.Unlock(); defer func() { select {} }(); ready(); for {}")
	s.expect("mu.TryLock()", "true")
}

func TestInterruptLeavesACallThatCannotBeCutShort(t *testing.T) {
	everyWay(t, testInterruptLeavesACallThatCannotBeCutShort)
}

func testInterruptLeavesACallThatCannotBeCutShort(t *testing.T) {
	s := newSession(t)
	s.eval("import (\"io\"; \"sync/atomic\")\nr, w := io.Pipe(); var resumed, deferred atomic.Bool")
	s.interrupt("defer deferred.Store(true); ready(); io.ReadAll(r); resumed.Store(true)")
	s.eval("w.Close()")
	s.eventually("deferred.Load()", "true")
	s.expect("resumed.Load()", "false")
}

func TestCallInterruptsACellsFunc(t *testing.T) {
	s := newSession(t)
	s.eval("spin := func(stop func()) {\n\tstop(); for {}\n}")
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	err := s.Call(ctx, func() { s.variable("spin").Interface().(func(func()))(cancel) })
	if err == nil || err.Error() != "cell1:2:10: interrupted" {
		t.Errorf("got %v", err)
	}
}

func TestExitInAGoroutineEndsTheCell(t *testing.T) {
	s := newSession(t)
	_, err := s.run("go func() { defer println(`deferred`); os.Exit(3) }()\nselect {}")
	if err == nil || err.Kind != engine.Exit || err.Value != 3 || err.Line != 1 || s.stderr.String() != "" {
		t.Errorf("got %+v and %q", err, s.stderr.String())
	}
}

func TestGoroutinePanicsAreReported(t *testing.T) { everyWay(t, testGoroutinePanicsAreReported) }

func testGoroutinePanicsAreReported(t *testing.T) {
	for _, start := range []string{
		"go fail()", "new(sync.WaitGroup).Go(fail)", "time.AfterFunc(0, fail)",
		"import \"testing\"\ntesting.Benchmark(func(*testing.B) { fail() })",
	} {
		s := newSession(t)
		s.eval("func fail() {\n\tpanic(`loader`)\n}\n" + start)
		for begun := time.Now(); s.stderr.String() == "" && time.Since(begun) < 20*time.Second; {
			time.Sleep(time.Millisecond)
		}
		if got := s.stderr.String(); !strings.Contains(got, "a goroutine failed: cell1:2:2: panic: loader") {
			t.Errorf("%s: stderr has %q", start, got)
		}
	}
}

func TestInterruptStopsAtAReadThatItCutShort(t *testing.T) {
	everyWay(t, testInterruptStopsAtAReadThatItCutShort)
}

func testInterruptStopsAtAReadThatItCutShort(t *testing.T) {
	s := newSession(t)
	s.eval("import \"io\"\nr, w := io.Pipe(); line, saved := `kept`, false; var ready func()")
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	s.variable("ready").Set(reflect.ValueOf(func() {
		cancel()
		_ = s.variable("w").Interface().(io.Closer).Close()
	}))
	if _, err := s.runContext(ctx, "ready(); text, _ := io.ReadAll(r); line, saved = string(text), true"); err == nil {
		t.Error("the cell was not interrupted")
	}
	s.expect("fmt.Sprint(line, saved)", "keptfalse")
}

func TestWaitingCellYieldsItsTurn(t *testing.T) {
	s := newSession(t)
	s.eval("import \"sync/atomic\"\nvar stepped atomic.Bool; done := make(chan bool, 1)")
	defer turn.Take()()
	background := func(step func()) {
		defer turn.Take()()
		step()
	}
	go background(func() { s.variable("stepped").Addr().Interface().(*atomic.Bool).Store(true) })
	s.eval("for !stepped.Load() { time.Sleep(time.Millisecond) }")
	go background(func() { s.variable("done").Send(reflect.ValueOf(true)) })
	s.expect("<-done", "true")
}

func TestPulledIteratorAfterAnInterrupt(t *testing.T) {
	s := newSession(t)
	s.eval(`gate := make(chan int, 9)
numbers := func(yield func(int) bool) { for n := range gate { if !yield(n) { return } } }
next, stop := iter.Pull(numbers)
gate <- 1
next()`)
	s.interrupt("ready(); next()")
	s.expect("gate <- 2; next()", "2 true")
	s.expect("gate <- 3; next()", "3 true")
	s.expect("stop(); next()", "0 false")

	s.interrupt("next, stop := iter.Pull(numbers); gate <- 4; next(); ready(); select {}")
	s.check("next()", map[string]string{"error": "the iterator was stopped"})
}

var endlessWaits = []string{"for {}", "time.Sleep(time.Hour)", "<-make(chan int)", "var mu sync.Mutex; mu.Lock(); mu.Lock()"}

func TestCompiledCodeStopsAFunctionOnItsOwnGoroutine(t *testing.T) {
	for _, wait := range append(endlessWaits, "r, _ := io.Pipe(); io.ReadAll(r)") {
		s := newSession(t)
		s.eval("import \"io\"\nvar start func(step func(ready func()))")
		ctx, cancel := context.WithCancel(context.Background())
		begin, ended := make(chan bool), make(chan error)
		s.variable("start").Set(reflect.ValueOf(func(step func(func())) {
			go func() {
				<-begin
				ended <- interrupt.Run(ctx, func() { step(func() { time.AfterFunc(5*time.Millisecond, cancel) }) })
			}()
		}))
		s.interrupt("start(func(ready func()) { ready(); " + wait + " }); ready(); for {}") // which is not what stops it
		close(begin)
		if err := <-ended; !errors.Is(err, context.Canceled) || ctx.Err() == nil {
			t.Errorf("%s: got %v", wait, err)
		}
	}
}

func TestInterruptStopsAStuckCallbackButNotLaterOnes(t *testing.T) {
	for _, wait := range endlessWaits {
		s := newSession(t)
		s.eval("import \"sync/atomic\"\nvar spawn func(func()); var ended atomic.Int32")
		later := make(chan bool)
		s.variable("spawn").Set(reflect.ValueOf(func(f func()) { go f() }))
		s.eval("var postpone func(func())")
		s.variable("postpone").Set(reflect.ValueOf(func(f func()) {
			go func() {
				<-later
				f()
			}()
		}))
		s.interrupt(`postpone(func() { time.Sleep(time.Millisecond); ended.Add(10) })
spawn(func() { defer ended.Add(1); ready(); ` + wait + ` })
select {}`)
		s.eventually("ended.Load()", "1")
		close(later)
		s.eventually("ended.Load()", "11")
	}
}

func TestCloseStopsTheGoroutinesOfEveryCell(t *testing.T) {
	s := newSession(t)
	s.eval("import \"sync/atomic\"\nvar begun sync.WaitGroup; var ended atomic.Int32")
	for _, wait := range endlessWaits {
		s.eval("begun.Add(1); go func() { defer ended.Add(1); begun.Done(); " + wait + " }(); begun.Wait()")
	}
	ctx, fire := context.WithCancel(context.Background())
	s.eval("import \"context\"\nvar ctx context.Context")
	s.variable("ctx").Set(reflect.ValueOf(ctx))
	s.eval("context.AfterFunc(ctx, func() { ended.Add(100) })")
	ended := s.variable("ended").Addr().Interface().(*atomic.Int32)
	s.Close()
	fire()
	for start := time.Now(); int(ended.Load()) < len(endlessWaits) && time.Since(start) < 20*time.Second; {
		time.Sleep(time.Millisecond)
	}
	if time.Sleep(20 * time.Millisecond); int(ended.Load()) != len(endlessWaits) {
		t.Errorf("ended is %d, want %d", ended.Load(), len(endlessWaits))
	}
}
