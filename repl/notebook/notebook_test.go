package notebook

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"kiln/repl/wire"
)

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func describe(cells []*Cell) string {
	var parts []string
	for _, cell := range cells {
		parts = append(parts, fmt.Sprintf("%s@%d:%s", cell.Kind, cell.Line, cell.Source))
	}
	return strings.Join(parts, "|")
}

func TestSplit(t *testing.T) {
	for script, want := range map[string]string{
		"":                                 "",
		"a\n\nb":                           "code@1:a\n\nb",
		"a\n// %% title\n\nb\n\n//%%\nc\n": "code@1:a|code@4:b|code@7:c",
		"// %%\n// %%\n%%cuda\nk":          "code@3:%%cuda\nk",
		"// %% [markdown]\n// # It`s\n//\n// b\n// %%\nc": "markdown@2:# It`s\n\nb|code@6:c",
		"s := `\n// %%\n`\n// %%\nb":                      "code@1:s := `\n// %%\n`|code@5:b",
		"/*\n// %%\n*/ a\n// %%\nb":                       "code@1:/*\n// %%\n*/ a|code@5:b",
		"f(\"`\\\"\", '`') // `\n// %%\nb":                "code@1:f(\"`\\\"\", '`') // `|code@3:b",
		"!ls /*\n// %%\nb":                                "code@1:!ls /*|code@3:b",
		"// %%d is a verb\n\t// %% indented":              "code@1:// %%d is a verb\n\t// %% indented",
	} {
		if got := describe(Split(script)); got != want {
			t.Errorf("%q:\ngot  %q\nwant %q", script, got, want)
		}
	}
}

const sample = `{
 "cells": [
  {"cell_type": "markdown", "id": "same", "metadata": {}, "source": "# Title", "attachments": {"a.png": {"image/png": "AAAA"}}},
  {"cell_type": "code", "id": "same", "metadata": {"tags": ["keep"]}, "source": ["a\r\n", "b"], "execution_count": 7,
   "outputs": [{"output_type": "stream", "name": "stdout", "text": "stale"}]},
  {"cell_type": "code", "source": []}
 ],
 "metadata": {"authors": [{"name": "kept"}]}, "nbformat": 4, "nbformat_minor": 2
}
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, file := range map[string]struct{ content, want string }{
		"a.go":    {"// %%\né\nb\n// %%\nc\n", "code@2:é\nb|code@5:c"},
		"a.IPYNB": {sample, "markdown@0:# Title|code@0:a\nb|code@0:"},
		"a.txt":   {sample, "markdown@0:# Title|code@0:a\nb|code@0:"},
	} {
		crlf := strings.ReplaceAll(file.content, "\n", "\r\n")
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
		for _, content := range []string{file.content, crlf, "\ufeff" + crlf, utf16} {
			if nb, err := Read(write(t, name, content)); err != nil {
				t.Error(err)
			} else if got := describe(nb.Cells); got != file.want {
				t.Errorf("%s: got %q", name, got)
			}
		}
	}
}

func TestBadFilesAreNamedWithTheCause(t *testing.T) {
	for content, want := range map[string]string{
		"":           "empty",
		sample[:200]: "truncated",
		"version https://git-lfs.github.com/spec/v1\noid sha256:0\n": "Git LFS",
		"\x89PNG\r\n\x1a\n\x00":            "binary",
		"caf\xe9":                          "UTF-8",
		"<!DOCTYPE html>":                  "web page",
		"{\n<<<<<<< HEAD\n}":               "merge conflict",
		"x := 1":                           "line 1",
		`{"a": 1}`:                         "no nbformat",
		`{"nbformat": 3}`:                  "nbformat 3",
		`{"nbformat": 4, "cells": [{}]}`:   "cell 1",
		`{"nbformat": 4, "cells": "none"}`: "not a notebook",
		`{"nbformat": 4, "metadata": {"kernelspec": {"language": "python"}}}`: "python notebook",
	} {
		_, err := Read(write(t, "bad.ipynb", content))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "bad.ipynb") {
			t.Errorf("%.40q: got %v, want %q", content, err, want)
		}
	}
	huge := write(t, "huge.go", "")
	if err := os.Truncate(huge, maxFileBytes+1); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(huge); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("got %v", err)
	}
}

func TestSavedNotebookIsValid(t *testing.T) {
	path := write(t, "a.ipynb", sample)
	nb, err := Read(path)
	if err != nil {
		t.Fatal(err)
	}
	var recorder Recorder
	recorder.Begin(nb.Cells[1], 1)
	for _, output := range []wire.Output{
		wire.Stream{Text: "cleared"}, wire.Clear{Wait: true},
		wire.Stream{Text: "caf\xc3"}, wire.Stream{Text: "\xa9\n"}, wire.Stream{Stderr: true, Text: "warning"},
		wire.Display{ID: "live", Data: wire.Plain("old")},
		wire.Result{Data: wire.Bundle{wire.Text: nil, wire.PNG: {1, 2, 3}, "application/json": []byte("[1]")}},
		wire.Clear{Wait: true},
	} {
		recorder.Send(output)
	}
	recorder.Begin(nb.Cells[2], 2)
	recorder.Send(wire.Display{ID: "live", Data: wire.Plain("new"), Update: true})
	recorder.Send(wire.Stream{Text: "late", Origin: 2})
	recorder.Send(wire.Clear{Wait: true, Origin: 1})
	recorder.Fail(&wire.Error{Name: "Panic", Message: "oops"})
	if _, err := nb.Save(path); err != nil {
		t.Fatal(err)
	}
	const validate = "import json, nbformat, sys; nbformat.validate(json.load(open(sys.argv[1], encoding='utf-8')))"
	if report, err := exec.Command("python3", "-W", "error", "-c", validate, path).CombinedOutput(); err != nil {
		t.Errorf("nbformat (which `make test` installs): %v\n%s", err, report)
	}
	data, _ := os.ReadFile(path)
	var compact bytes.Buffer
	_ = json.Compact(&compact, data)
	for _, want := range []string{
		`"outputs":[{"name":"stdout","output_type":"stream","text":["café\n"]},{"name":"stderr","output_type":"stream","text":["warning"]},` +
			`{"data":{"text/plain":"new"},"metadata":{},"output_type":"display_data"},` +
			`{"data":{"application/json":[1],"image/png":"AQID","text/plain":""},"execution_count":1,`,
		`"text":["late"]},{"ename":"Panic"`, `"authors":[{"name":"kept"}]`, `"tags":["keep"]`, `"attachments":{"a.png"`,
	} {
		if !strings.Contains(compact.String(), want) {
			t.Errorf("no %s in\n%s", want, &compact)
		}
	}
}

// A limit on file size stands in for a full disk: the write stops part of the way.
func TestFailedSaveLeavesTheEarlierFile(t *testing.T) {
	path := write(t, "a.ipynb", sample)
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}
	signal.Ignore(syscall.SIGXFSZ)
	_ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: limit.Max})
	_, err := (&Notebook{Cells: Split(strings.Repeat("x", 2<<20))}).Save(path)
	_ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)

	data, _ := os.ReadFile(path)
	files, _ := os.ReadDir(filepath.Dir(path))
	if err == nil || string(data) != sample || len(files) != 1 {
		t.Errorf("error %v, %d bytes, files %v", err, len(data), files)
	}
}

func TestSetParameters(t *testing.T) {
	for _, test := range []struct{ source, setting, want string }{
		{"steps := 20 // few\nsteps := 30", "steps=500", "steps := 500 // few\nsteps := 30"},
		{"%time f()\n!ls (\na, n := 1, f(2,\n3)", "n=g(4)", "%time f()\n!ls (\na, n := 1, g(4)"},
		{"const (\n\ta = 1\n\tn int = 2\n)", "n=-3", "const (\n\ta = 1\n\tn int = -3\n)"},
		{"func f() { n := 1 }\nfor n := 0; ; {}\nif n := 1; n > 0 {}\nx := 0; var n = 2", "n=3", "func f() { n := 1 }\nfor n := 0; ; {}\nif n := 1; n > 0 {}\nx := 0; var n = 3"},
		{"if a &&\n\t!b {\n}\nn := 1", "n=2", "if a &&\n\t!b {\n}\nn := 2"},
		{"%timeit n := 0\n%time n := 1 // once", "n=2", "%timeit n := 0\n%time n := 2 // once"},
		{"%%time\n%cd data/\nn := 1", "n=2", "%%time\n%cd data/\nn := 2"},
		{"rate := 5e-4", "rate=1", "rate := 1.0"},
		{"rate := 5e-4", "rate=1.0/4", "rate := 1.0/4"},
		{"rate := 5e-4", "rate=0.1*(1/4)", "parameter rate: in Go, 0.1*(1/4) divides whole numbers and drops the remainder: write one of them with a point, as in 1.0/4"},
		{"var rate float32 = 0.1", "rate=1", "var rate float32 = 1.0"},
		{"const scale = 1.0 / 255", "scale=+2", "const scale = 2.0"},
		{`dir := "a"`, `dir="b" c`, `dir := "\"b\" c"`},
		{"steps := 10", "steps=1e4", "steps := 10000"},
		{`dir := "a"`, `dir=my "b"\c=d`, `dir := "my \"b\"\\c=d"`},
		{`dir := "a"`, `dir=2024`, `dir := "2024"`},
		{`dir := "a"`, `dir="b"`, `dir := "b"`},
		{"n := 1", "n=1; os.Exit(0)", "parameter n: \"1; os.Exit(0)\" is not a Go expression"},
		{"n := 1; m := 2", "n=3 // c", "parameter n: \"3 // c\" is not a Go expression"},
		{"n := 1", "m=2", "parameter m: no cell declares it with a value, as in `m := 100`"},
		{"n := 1", "n", `parameter "n": write it as name=value`},
	} {
		nb := &Notebook{Cells: Split(test.source)}
		err := nb.SetParameters([]string{test.setting})
		got := nb.Cells[0].Source
		if err != nil {
			got = err.Error()
		}
		if got != test.want {
			t.Errorf("%s:\ngot  %q\nwant %q", test.setting, got, test.want)
		}
	}
}

// executed is a notebook that papermill has run.
const executed = `{"nbformat": 4, "metadata": {}, "cells": [
	{"cell_type": "code", "source": "n := 1\r\nm := 1", "metadata": {"tags": ["parameters"]}},
	{"cell_type": "code", "source": "n := 2\nm = 2", "metadata": {"tags": ["injected-parameters"]}},
	{"cell_type": "code", "source": "slow()", "metadata": {"tags": ["skip-execution"]}, "execution_count": 7,
		"outputs": [{"output_type": "stream", "name": "stdout", "text": "of the skipped"}]},
	{"cell_type": "code", "source": "later()", "outputs": [{"output_type": "stream", "name": "stdout", "text": "of the later"}]}]}`

// runFirstCell reads executed, sets its parameters, and records that its first cell ran.
func runFirstCell(t *testing.T) (nb *Notebook, path string) {
	path = write(t, "a.ipynb", executed)
	nb, err := Read(path)
	if err == nil {
		err = nb.SetParameters([]string{"n=5", "m=6"})
	}
	if err != nil {
		t.Fatal(err)
	}
	new(Recorder).Begin(nb.Cells[0], 1)
	return nb, path
}

func TestParametersWinOverPapermills(t *testing.T) {
	nb, _ := runFirstCell(t)
	if got := nb.Cells[0].Source + ";" + nb.Cells[1].Source; got != "n := 5\nm := 6;n := 5\nm = 6" {
		t.Errorf("got %q", got)
	}
}

func TestSavingKeepsSourceAndEarlierOutputs(t *testing.T) {
	nb, path := runFirstCell(t)
	for _, c := range []struct {
		path       string
		has, lacks []string
	}{
		{path + ".new", []string{"n := 5", "of the skipped", `"execution_count": 7`}, []string{"n := 1", "of the later"}},
		{path, []string{`n := 1\r\n`, "m = 2", "kiln run -p: n = 5, m = 6", "of the skipped", "of the later"}, []string{"n := 5"}},
	} {
		if saved, err := nb.Save(c.path); err != nil || saved != c.path {
			t.Fatal(saved, err)
		}
		data, _ := os.ReadFile(c.path)
		for _, part := range slices.Concat(c.has, c.lacks) {
			if want := slices.Contains(c.has, part); strings.Contains(string(data), part) != want {
				t.Errorf("%s: holding %q should be %t:\n%s", c.path, part, want, data)
			}
		}
	}
}

func TestANotebookEditedDuringTheRunIsLeftAlone(t *testing.T) {
	nb, path := runFirstCell(t)
	if err := os.WriteFile(path, []byte("edited"), 0o600); err != nil {
		t.Fatal(err)
	}
	saved, err := nb.Save(path)
	if data, _ := os.ReadFile(path); err != nil || filepath.Base(saved) != "a-2.ipynb" || string(data) != "edited" {
		t.Errorf("saved as %s (%v), and the original holds %q", saved, err, data)
	}
}

// FuzzParse checks that whatever opens can take a parameter and be encoded again.
func FuzzParse(f *testing.F) {
	f.Add([]byte(sample), true)
	f.Add([]byte("n := `a\n// %% [md]\n` /* b\n*/\n// %% t\nvar (n = 1)"), false)
	f.Fuzz(func(t *testing.T, data []byte, ipynb bool) {
		nb, err := parse(data, ipynb)
		if err != nil {
			return
		}
		_ = nb.SetParameters([]string{"n=2"})
		for _, cell := range nb.Cells {
			if _, err := marshal(cell.object("id", true)); err != nil {
				t.Error(err)
			}
		}
	})
}
