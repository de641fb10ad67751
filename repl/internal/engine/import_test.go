package engine_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"kiln/repl/internal/engine"
)

func writeModule(t *testing.T) (dir string) {
	archive, err := txtar.ParseFile("testdata/module.txt")
	if err != nil {
		t.Fatal(err)
	}
	files, _ := txtar.FS(archive)
	dir = t.TempDir()
	if err := os.CopyFS(dir, files); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestImportFromTheWorkingDirectory(t *testing.T) {
	dir := writeModule(t)
	t.Chdir(dir)
	s := newSession(t)
	s.expect("import \"example.com/lab/stats\"\nstats.Order", "[unit table init]")
	s.expect("type score float64\nstats.Mean([]score{1, 2})", "mean 1.5")
	s.expect("import \"example.com/lab/stats\"\nstats.Order", "[unit table init]")
	if _, err := s.run("stats.Mean([]int{})"); err == nil || err.Cell != "cell4" || !strings.Contains(err.Report(), "mean.go:") {
		t.Errorf("got %v", err)
	}

	edited := "package unit\nvar Log = []string{`edited`}\n"
	if err := os.WriteFile(filepath.Join(dir, "internal/unit/unit.go"), []byte(edited), 0o600); err != nil {
		t.Fatal(err)
	}
	s.expect("import \"example.com/lab/stats\"\nstats.Order", "[edited table init]")

	for path, want := range map[string]string{
		"example.com/lab/asm":    "Dot is written in assembly",
		"example.com/lab/cgo":    "it uses cgo",
		"example.com/lab/broken": "undefined: missing",
		"example.com/lab/user":   "imports example.com/lab/asm",
		"example.com/lab/cycle":  "cycle",
		"example.com/other":      "%get",
		"./stats":                "module's path",
	} {
		if _, err := s.run(`import "` + path + `"`); err == nil || !strings.Contains(err.Message, want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestAnOldModuleKeepsItsLoopVariables(t *testing.T) {
	everyWay(t, testAnOldModuleKeepsItsLoopVariables)
}

func testAnOldModuleKeepsItsLoopVariables(t *testing.T) {
	t.Chdir(writeModule(t))
	newSession(t).expect(`import "example.com/old"
var seen []int
for _, p := range append(old.Addresses([]int{7, 8}), old.Newer([]int{7, 8})...) { seen = append(seen, *p) }
seen`, "[1 8 1 8 1 7 8]")
}

func TestImportFromTheSessionsModule(t *testing.T) {
	dir := writeModule(t)
	t.Chdir(t.TempDir())
	s := newSession(t)
	s.Engine = engine.New(engine.Config{Library: library, ModuleDir: func() string { return dir }})
	s.expect("import \"example.com/lab/stats\"\nstats.Mean([]int{4})", "mean 4")
	t.Setenv("PATH", "")
	s.expect("import \"maps\"\nlen(maps.Clone(map[int]int{1: 1}))", "1")
	if _, err := s.run(`import "example.com/lab/asm"`); err == nil || !strings.Contains(err.Message, "needs Go") {
		t.Errorf("got %v", err)
	}
}

// A large package that was not written for these tests.
func TestImportADependency(t *testing.T) { everyWay(t, testImportADependency) }

func testImportADependency(t *testing.T) {
	s := newSession(t)
	s.eval(`import "github.com/spf13/pflag"
flags := pflag.NewFlagSet("train", pflag.ContinueOnError)
widths := flags.IntSliceP("widths", "w", nil, "of the layers")
limit := flags.Duration("limit", time.Minute, "on the time")`)
	s.expect(`fmt.Sprint(flags.Parse([]string{"-w", "8,16", "--limit=2h", "data"}), *widths, *limit, flags.Args())`, "<nil> [8 16] 2h0m0s [data]")
	s.expect(`strings.Contains(flags.FlagUsages(), "on the time (default 1m0s)")`, "true")
}
