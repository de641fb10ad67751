package engine_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/tools/txtar"

	"kiln/internal/layerhook"
	"kiln/repl/bind"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/engine/vm"
)

var library = bind.New()

// A session is an engine whose cells' output is kept. Only one is in use at a time.
type session struct {
	*engine.Engine
	t      testing.TB
	stderr lockedBuffer
	cells  int
}

type lockedBuffer struct {
	sync.Mutex
	text []byte
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	b.text = append(b.text, p...)
	return len(p), nil
}

func (b *lockedBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return string(b.text)
}

// promotion is that of new sessions.
var promotion vm.Promotion

// onNewCell, if not nil, is called before each cell runs.
var onNewCell func(*session)

var promotions = map[string]vm.Promotion{"default": vm.PromoteHot, "yaegi": vm.PromoteNone, "closures": vm.PromoteAll}

// everyWay runs a test as users' cells run, with yaegi alone, and with closures alone.
func everyWay(t *testing.T, test func(t *testing.T)) {
	defer func() { promotion = vm.PromoteHot }()
	for _, name := range slices.Sorted(maps.Keys(promotions)) {
		if promotion = promotions[name]; promotion == vm.PromoteHot || !testing.Short() { // The default uses both yaegi and closures.
			t.Run(name, test)
		}
	}
}

func newSession(t testing.TB) *session {
	s := &session{t: t}
	observer := &engine.Observer{Method: "Forward", Active: layerhook.Active, Enter: layerhook.Enter}
	s.Engine = engine.New(engine.Config{Library: library, Stderr: &s.stderr, Observer: observer, Promotion: promotion})
	return s
}

func (s *session) runContext(ctx context.Context, source string) ([]any, *engine.Error) {
	if s.cells++; onNewCell != nil {
		onNewCell(s)
	}
	values, err := s.Run(ctx, fmt.Sprint("cell", s.cells), source)
	failure, _ := errors.AsType[*engine.Error](err)
	return values, failure
}

// run returns what a cell printed.
func (s *session) run(source string) (string, *engine.Error) {
	file, err := os.CreateTemp("", "stdout")
	if err != nil {
		s.t.Fatal(err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	stdout := os.Stdout
	os.Stdout = file
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	_, failure := s.runContext(ctx, source)
	os.Stdout = stdout
	printed, _ := os.ReadFile(file.Name())
	return string(printed), failure
}

// eval returns a cell's values, as Sprintln spaces them.
func (s *session) eval(source string) string {
	s.t.Helper()
	values, err := s.runContext(context.Background(), source)
	if err != nil {
		s.t.Fatal(err.Report())
	}
	return strings.TrimSuffix(fmt.Sprintln(values...), "\n")
}

func (s *session) expect(source, want string) {
	s.t.Helper()
	if got := s.eval(source); got != want {
		s.t.Errorf("%s\ngot  %s\nwant %s", source, got, want)
	}
}

// TestCells runs the files of testdata/cells. Each "cell" is followed by its
// exact "stdout", by a part of its "error", by both, or by nothing.
func TestCells(t *testing.T) { everyWay(t, testCells) }

func testCells(t *testing.T) {
	paths, _ := filepath.Glob("testdata/cells/*.txt")
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			if err != nil {
				t.Fatal(err)
			}
			s := newSession(t)
			for files := archive.Files; len(files) > 0; {
				source, want := string(files[0].Data), map[string]string{}
				for files = files[1:]; len(files) > 0 && files[0].Name != "cell"; files = files[1:] {
					want[files[0].Name] = string(files[0].Data)
				}
				s.check(source, want)
			}
		})
	}
}

func (s *session) check(source string, want map[string]string) {
	printed, err := s.run(source)
	switch part, fails := want["error"]; {
	case err == nil && fails:
		s.t.Errorf("cell %d succeeded, want an error with %q", s.cells, part)
	case err != nil && (!fails || !strings.Contains(err.Report(), strings.TrimSpace(part))):
		s.t.Errorf("cell %d: %s\nwant: %s", s.cells, err.Report(), part)
	case printed != want["stdout"]:
		s.t.Errorf("cell %d: %s", s.cells, firstDifference(printed, want["stdout"]))
	}
}

func firstDifference(got, want string) string {
	gotLines, wantLines := strings.Split(got+"<end>", "\n"), strings.Split(want+"<end>", "\n")
	n := 0
	for gotLines[n] == wantLines[n] {
		n++
	}
	return fmt.Sprintf("line %d of the output is\n%s\nwant\n%s", n+1, gotLines[n], wantLines[n])
}
