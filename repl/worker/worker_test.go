package worker_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"kiln/repl/wire"
	"kiln/repl/worker"
	"kiln/repl/worker/workertest"
)

func TestMain(m *testing.M) {
	workertest.ServeIfWorker()
	os.Exit(m.Run())
}

// A transcript is a front that writes down what it is sent.
type transcript struct {
	mu    sync.Mutex
	text  strings.Builder
	lines chan string
}

func (*transcript) Medium() wire.Medium { return wire.Jupyter }

func (f *transcript) Send(output wire.Output) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch output := output.(type) {
	case wire.Stream:
		f.text.WriteString(output.Text)
	case wire.Display:
		fmt.Fprintf(&f.text, "<%s>", output.Data[wire.Text])
	case wire.Comm:
		fmt.Fprintf(&f.text, "<%s %s>", output.Kind, output.ID)
	}
}

func (f *transcript) Input(ctx context.Context) (string, error) {
	select {
	case line, ok := <-f.lines:
		if !ok {
			return "", io.EOF
		}
		return line, nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (f *transcript) String() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.text.String()
}

func (f *transcript) await(t *testing.T, want string) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !strings.Contains(f.String(), want); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("no %q in %q", want, f)
		}
	}
}

func start(t *testing.T) (*worker.Supervisor, *transcript) {
	t.Helper()
	front := &transcript{lines: make(chan string, 1)}
	session, err := worker.Start(workertest.Command(), front)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(session.Close)
	return session, front
}

func run(session *worker.Supervisor, code string) wire.Outcome {
	return session.Execute(context.Background(), wire.Cell{Code: code})
}

func pid(t *testing.T, session *worker.Supervisor, front *transcript) int {
	t.Helper()
	before := len(front.String())
	run(session, "pid")
	id, err := strconv.Atoi(strings.TrimSpace(front.String()[before:]))
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func TestOutputArrivesInOrderBeforeTheOutcome(t *testing.T) {
	session, front := start(t)
	run(session, "count 50000\ndisplay id a\nwarn b\nprint c")
	var want strings.Builder
	for i := range 50000 {
		fmt.Fprintln(&want, i)
	}
	if got := front.String(); got != want.String()+"<a>b\nc\n" {
		t.Errorf("got %d bytes, ending %q", len(got), got[max(0, len(got)-40):])
	}
	run(session, "later idle")
	front.await(t, "idle\n")
}

func TestInput(t *testing.T) {
	session, front := start(t)
	front.lines <- "hello"
	close(front.lines)
	run(session, "ask\nask")
	if want := "got 5 bytes, end false\ngot 0 bytes, end true\n"; front.String() != want {
		t.Errorf("got %q, want %q", front, want)
	}
}

func TestInterruptKeepsTheProcess(t *testing.T) {
	session, front := start(t)
	before := pid(t, session, front)
	for _, code := range []string{"wait", "ask", "flood"} {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Millisecond)
		context.AfterFunc(ctx, session.EndStuckCell)
		if err := session.Execute(ctx, wire.Cell{Code: code}).Error; err == nil || err.Name != wire.Interrupted {
			t.Errorf("%s: got %v", code, err)
		}
		cancel()
	}
	if pid(t, session, front) != before {
		t.Error("the worker was replaced")
	}
}

func TestCrashSaysWhatHappenedAndWhatWasLost(t *testing.T) {
	for code, want := range map[string]string{
		"crash":                   "unlock of unlocked mutex",
		"exit":                    "exit status 3",
		"fatal lost CUDA context": "lost CUDA context",
	} {
		session, front := start(t)
		run(session, "declare x net\nopen slider jupyter.widget")
		err := run(session, "print before\n"+code).Error
		if err == nil || err.Name != worker.Crashed || !strings.Contains(err.Message, want) {
			t.Fatalf("%s: got %v, want %q", code, err, want)
		}
		if report := strings.Join(err.Report(), "\n"); !strings.Contains(report, "lost: net and x.") {
			t.Errorf("%s: the report does not name what was lost:\n%s", code, report)
		}
		run(session, "print after")
		if want := "<comm_open slider>before\n<comm_close slider>after\n"; front.String() != want {
			t.Errorf("%s: got %q, want %q", code, front, want)
		}
	}
}

func TestOutputLeftInThePipesSurvivesACrash(t *testing.T) {
	session, front := start(t)
	run(session, "crash unread")
	if front.String() != "unread" {
		t.Errorf("got %q", front)
	}
}

func TestDeathWhileIdleIsReported(t *testing.T) {
	session, front := start(t)
	run(session, "declare x")
	if err := syscall.Kill(pid(t, session, front), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	front.await(t, "memory runs out")
	front.await(t, "lost: x.")
	if err := run(session, "print again").Error; err != nil {
		t.Error(err)
	}
}

func TestRepeatedInterruptEndsAStuckCell(t *testing.T) {
	session, front := start(t)
	ctx, cancel := context.WithCancel(context.Background())
	failure := make(chan *wire.Error)
	go func() { failure <- session.Execute(ctx, wire.Cell{Code: "print started\nstick"}).Error }()
	front.await(t, "started")
	cancel()
	session.EndStuckCell() // too soon to count
	front.await(t, "interrupt again")
	if got := session.Complete("pr", 2); len(got.Matches) != 1 {
		t.Errorf("completion while stuck: %v", got)
	}
	session.EndStuckCell()
	if err := <-failure; err == nil || !strings.Contains(err.Message, "repeated interrupt") {
		t.Errorf("got %v", err)
	}
	if err := run(session, "print again").Error; err != nil {
		t.Error(err)
	}
}

func TestFaultsOfTheSessionKeepTheProcess(t *testing.T) {
	session, front := start(t)
	before := pid(t, session, front)
	if help := session.Inspect("panic", 5); help != nil {
		t.Errorf("help: %v", help)
	}
	if err := run(session, "panic oops").Error; err == nil || err.Message != "oops" {
		t.Errorf("got %v", err)
	}
	run(session, "huge 65")
	front.await(t, "the limit is 64 MiB")
	if pid(t, session, front) != before {
		t.Error("the worker was replaced")
	}
}

func TestSessionThatCannotOpenSaysWhy(t *testing.T) {
	t.Setenv("FAKE_SESSION_FAILS", "no such device")
	session, _ := start(t)
	if _, err := session.Banner(); err == nil || !strings.Contains(err.Error(), "no such device") {
		t.Errorf("got %v", err)
	}
}

func TestCloseEndsABusyWorker(t *testing.T) {
	session, front := start(t)
	id := pid(t, session, front)
	go run(session, "print started\nstick")
	front.await(t, "started")
	session.Close()
	if err := syscall.Kill(id, 0); err == nil {
		t.Error("the worker is still there")
	}
}
