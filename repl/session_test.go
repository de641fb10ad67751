package repl

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"go/version"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"kiln/repl/wire"
)

// The test log gets a descriptor of its own, since a session captures 1 and 2.
func TestMain(m *testing.M) {
	fd, err := syscall.Dup(1)
	if err != nil {
		panic(err)
	}
	syscall.CloseOnExec(fd)
	defer runtime.KeepAlive(os.Stdout) // or the collector would close descriptor 1
	os.Stdout = os.NewFile(uintptr(fd), "log")
	_ = debug.SetCrashOutput(os.Stdout, debug.CrashOptions{})
	os.Setenv("KILN_DEVICE", cmp.Or(os.Getenv("KILN_DEVICE"), "cpu"))
	m.Run()
}

// A client is a session and the front that records what it shows.
type client struct {
	*Session
	t      testing.TB
	medium wire.Medium
	count  int
	lines  chan string // standard input

	mu     sync.Mutex
	shown  strings.Builder // text, with standard error in «», results after "=> " and displays after "-> "
	stderr bool
	comms  []wire.Comm
	events []wire.DebugEvent
	under  map[wire.Origin]string // all that each cell has printed, displayed and cleared
	asked  int
}

// start opens a session in an empty folder.
func start(t testing.TB) *client { return startOn(t, wire.Jupyter) }

func startOn(t testing.TB, medium wire.Medium) *client {
	t.Chdir(t.TempDir())
	c := &client{t: t, medium: medium, lines: make(chan string, 10), under: map[wire.Origin]string{}}
	var err error
	if c.Session, err = New(c); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func (c *client) Medium() wire.Medium { return c.medium }

func (c *client) Send(output wire.Output) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch o := output.(type) {
	case wire.Stream:
		c.write(o.Stderr, o.Text)
		c.under[o.Origin] += o.Text
	case wire.Clear:
		c.under[o.Origin] += "(clear)"
	case wire.Result:
		c.write(false, "=> "+string(o.Data[wire.Text])+"\n")
	case wire.Display:
		c.write(false, "-> "+string(o.Data[wire.Text])+"\n")
		c.under[o.Origin] += string(o.Data[wire.Text])
	case wire.DebugEvent:
		c.events = append(c.events, o)
	case wire.Comm:
		c.comms = append(c.comms, o)
	}
}

func (c *client) write(stderr bool, text string) {
	if stderr != c.stderr {
		c.shown.WriteString(map[bool]string{true: "«", false: "»"}[stderr])
	}
	c.stderr = stderr
	c.shown.WriteString(text)
}

func (c *client) Input(ctx context.Context) (string, error) {
	c.mu.Lock()
	c.asked++
	c.mu.Unlock()
	select {
	case line, ok := <-c.lines:
		if !ok {
			return "", io.EOF
		}
		return line + "\n", nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// take returns what was shown since the last call.
func (c *client) take() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.shown.Reset()
	c.write(false, "")
	return c.shown.String()
}

func (c *client) execute(ctx context.Context, code string) wire.Outcome {
	c.count++
	return c.Execute(ctx, wire.Cell{Code: code, Count: c.count, Origin: wire.Origin(c.count), Stdin: true})
}

// must runs a cell that has to succeed, and returns what it showed.
func (c *client) must(code string) string {
	c.t.Helper()
	if e := c.execute(c.t.Context(), code).Error; e != nil {
		c.t.Fatalf("%s\nfailed:\n%s\n%s", code, strings.Join(e.Report(), "\n"), c.take())
	}
	return c.take()
}

func (c *client) expect(code, want string) {
	c.t.Helper()
	if got := c.must(code); got != want {
		c.t.Errorf("%s\nshowed %q\n  want %q", code, got, want)
	}
}

// fails runs a cell that has to fail, with each of the phrases in its report.
func (c *client) fails(code string, phrases ...string) {
	c.t.Helper()
	if e := c.execute(c.t.Context(), code).Error; e != nil {
		mentions(c.t, e.Name+"\n"+strings.Join(e.Report(), "\n"), phrases...)
	} else {
		c.t.Errorf("%s\nsucceeded: %s", code, c.take())
	}
	c.take()
}

func mentions(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("no %q in:\n%s", phrase, text)
		}
	}
}

// await returns once a condition on the client holds.
func (c *client) await(condition func() bool) {
	for ; ; time.Sleep(time.Millisecond) {
		c.mu.Lock()
		holds := condition()
		c.mu.Unlock()
		if holds {
			return
		}
	}
}

// background starts a cell, waits until it has printed "started", and returns the function that interrupts it.
func (c *client) background(code string) (interrupt func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	done := make(chan wire.Outcome, 1)
	go func() { done <- c.execute(ctx, code) }()
	c.await(func() bool { return strings.Contains(c.shown.String(), "started") || len(done) > 0 })
	return func() {
		c.t.Helper()
		cancel()
		if e := (<-done).Error; e == nil || e.Name != wire.Interrupted {
			c.t.Errorf("%s\nended with %v, not an interrupt", code, e)
		}
		c.take()
	}
}

func write(t testing.TB, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestLastExpressionIsShown(t *testing.T) {
	c := start(t)
	c.expect("x := 20", "")
	c.expect("x + 1\n// a remark", "=> 21\n")
	c.expect(`strconv.Atoi("7")`, "=> 7\n")
	c.expect(`nn.Save("net.safetensors", nn.NewLinear(1, 1))`, "")
	c.expect(`errors.New("mine")`, "=> mine\n")
	c.expect(`map[int]any{}[0]`, "=> <nil>\n")
	c.expect(`fmt.Println("once")`, "once\n")
	c.expect("\uFEFFs := `a\r\nb`\r\n%env KILN_TEST=1\r\nlen(s) + len(os.Getenv(\"KILN_TEST\"))\r\n", "=> 4\n")
	if out := c.Execute(t.Context(), wire.Cell{Code: "x", Silent: true}); out.Error != nil || c.take() != "" {
		t.Error("a silent cell showed its value")
	}
}

func TestBarePackageNamePointsToItsHelp(t *testing.T) {
	c := start(t)
	c.fails("fmt", "use of package fmt", "run fmt?")
	c.fails("import text \"strings\"\ntext", "use of package text", "run text?")
	c.fails("len(time)", "undefined: time") // more likely a variable that is missing
}

func TestErrorsKeepTheirPlace(t *testing.T) {
	c := start(t)
	c.fails("a := 1\n%cd .\nb := a + missing", "CompileError", "In[1]:3:10", "undefined: missing")
	c.fails("%time _ = []int{}[a]", "Panic", "In[2]:1:")
	c.fails("\n%timeit -n 1 a + missing", "In[3]:2:18")
	c.fails("a = 2\n%tmie a", "UsageError", "In[4]:2", "no magic %tmie")
	c.expect("a", "=> 1\n")
	c.fails("type T int\nfunc (T) Display() any { panic(\"no picture\") }\nT(1)", "no picture")
	c.fails("//"+strings.Repeat("x", maxCell), "the limit is 8.0 MiB")
	c.fails(strings.Repeat("%time ", 100)+"1", "nested")
}

func TestNewerGoIsRefusedClearly(t *testing.T) {
	c := start(t)
	if version.Compare(runtime.Version(), "go1.27") < 0 {
		c.fails("type T int\nfunc (T) M[X any]() {}", "CompileError", "type parameters")
		c.fails(`strings.CutLast("a", "b")`, "undefined: strings.CutLast")
		return
	}
	c.fails("type T int\nfunc (T) M[X any]() {}", "CompileError", "go1.27")
	c.fails("type A struct{ x int }; type B struct{ A }; B{x: 1}", "CompileError", "go1.27")
	c.fails(`strings.CutLast("a", "b")`, "strings.CutLast")
}

func TestUserExpressions(t *testing.T) {
	c := start(t)
	got := c.Execute(t.Context(), wire.Cell{
		Code: "x := 6", Expressions: map[string]string{"good": "x * 7", "bad": "y", "statement": "x = 1"},
	}).Expressions
	if string(got["good"].Data[wire.Text]) != "42" || got["bad"].Error == nil || got["statement"].Error == nil {
		t.Errorf("got %+v", got)
	}
}

func TestOutcomeNamesWhatWasDeclared(t *testing.T) {
	c := start(t)
	got := c.execute(t.Context(), "a := 1\n%cd .\nfunc f() {}").Declared
	if strings.Join(got, " ") != "a f" {
		t.Errorf("declared %q", got)
	}
	if out := c.execute(t.Context(), "b := 1\n%reset\nc := 1"); !out.Reset || strings.Join(out.Declared, " ") != "c" {
		t.Errorf("got %+v", out)
	}
	c.fails("a", "undefined: a")
}

func TestInterrupts(t *testing.T) {
	c := start(t)
	c.must("kept := 3")
	for _, code := range []string{
		`fmt.Println("started"); for {}`,
		`!echo started; sleep 600 | cat`,
		`%timeit -n 1000000000 fmt.Print("started"); time.Sleep(time.Hour)`,
		`var s string; fmt.Print("started"); fmt.Scan(&s)`,
		"type Slow int\nfunc (Slow) String() string { fmt.Print(\"started\"); for {} }\nSlow(1)",
	} {
		c.background(code)()
		c.expect("kept", "=> 3\n")
	}
}

func TestWidgetCallsBackBetweenCells(t *testing.T) {
	c := start(t)
	c.must(`var seen []int
		widget.Interact(func(n int) any {
			seen = append(seen, n)
			return 6 / n
		}, widget.Slider("n", 0, 4))`)
	slider := c.comms[slices.IndexFunc(c.comms, func(m wire.Comm) bool { return bytes.Contains(m.Data, []byte("IntSliderModel")) })]
	move := func(n int) {
		data := fmt.Appendf(nil, `{"method": "update", "state": {"value": %d}}`, n)
		c.Comm(t.Context(), wire.Comm{Kind: wire.CommMessage, ID: slider.ID, Data: data})
	}
	move(0)
	mentions(t, c.take(), "divide by zero")

	interrupt := c.background(`defer func() { seen = append(seen, -1) }(); fmt.Print("started"); for {}`)
	var moving sync.WaitGroup
	moving.Go(func() { move(3) })
	interrupt()
	moving.Wait()
	mentions(t, c.must("seen"), "=> [2 0 -1 3]")
}

func BenchmarkTrivialCell(b *testing.B) {
	c := start(b)
	for b.Loop() {
		c.must("1 + 1")
	}
}
