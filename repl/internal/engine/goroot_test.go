package engine_test

import (
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/repl/internal/engine/vm"
)

// lighter cuts down the programs that would take yaegi alone many minutes.
var lighter = map[string][]string{"divmod.go": {"gen2(2, 64, 1, 64, checkdiv1)", "gen2(1, 9, 1, 4, checkdiv1)"}}

// TestGoDistribution runs the self-checking programs of Go's own test directory
// that need only a few standard packages. Each must succeed and print nothing.
func TestGoDistribution(t *testing.T) { everyWay(t, testGoDistribution) }

// testDirectory returns that of the first Go on the PATH that has one. A toolchain that GOTOOLCHAIN fetched has none.
func testDirectory(t *testing.T) string {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		ask := exec.Command(filepath.Join(dir, "go"), "env", "GOROOT")
		ask.Env = append(os.Environ(), "GOTOOLCHAIN=local", "GOROOT=")
		out, _ := ask.Output()
		root := filepath.Join(strings.TrimSpace(string(out)), "test")
		if _, err := os.Stat(filepath.Join(root, "ken")); err == nil {
			return root
		}
	}
	t.Fatal("no Go on the PATH has its test directory: install one from go.dev/dl")
	return ""
}

func testGoDistribution(t *testing.T) {
	root, count := testDirectory(t), 0
	for _, dir := range []string{".", "ken", "interface", "typeparam"} {
		paths, _ := filepath.Glob(filepath.Join(root, dir, "*.go"))
		for _, path := range paths {
			source, ok := selfChecking(path)
			if !ok {
				continue
			}
			count++
			t.Run(filepath.Join(dir, filepath.Base(path)), func(t *testing.T) {
				s := newSession(t)
				if promotion == vm.PromoteNone {
					source = strings.NewReplacer(lighter[filepath.Base(path)]...).Replace(source)
				}
				printed, err := s.run(source)
				if err != nil && !strings.Contains(err.Report(), "requires go1.27") { // cells are Go 1.26
					t.Error(err.Report())
				}
				if printed += s.stderr.String(); printed != "" {
					t.Errorf("printed %.500s", printed)
				}
			})
		}
	}
	if count < 200 {
		t.Errorf("found %d programs in %s, want about 204", count, root)
	}
}

func selfChecking(path string) (source string, ok bool) {
	text, _ := os.ReadFile(path)
	source = string(text)
	if _, err := os.Stat(strings.TrimSuffix(path, ".go") + ".out"); err == nil {
		return "", false
	}
	if !strings.HasPrefix(source, "// run\n") || len(source) > 40_000 || strings.Contains(source, "//go:build") {
		return "", false
	}
	file, err := parser.ParseFile(token.NewFileSet(), path, text, parser.ImportsOnly)
	if err != nil {
		return "", false
	}
	for _, spec := range file.Imports {
		if !slices.Contains([]string{"fmt", "math", "strings", "strconv", "errors", "sort", "bytes"}, strings.Trim(spec.Path.Value, `"`)) {
			return "", false
		}
	}
	return source, true
}
