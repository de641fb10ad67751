package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// kiln is the path of the program under test, which is registered with a Jupyter that sees nothing of the user's.
var kiln string

func TestMain(m *testing.M) {
	home, err := os.MkdirTemp("", "kiln-test")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(home)
	kiln = filepath.Join(home, "kiln")
	for _, name := range []string{"JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR", "XDG_STATE_HOME"} {
		os.Setenv(name, filepath.Join(home, name))
	}
	os.Setenv("KILN_DEVICE", "cpu")
	for _, cmd := range []*exec.Cmd{exec.Command("go", "build", "-o", kiln, "."), exec.Command(kiln, "install")} {
		if output, err := cmd.CombinedOutput(); err != nil {
			panic(fmt.Sprintf("%v: %v\n%s", cmd, err, output))
		}
	}
	m.Run()
}

// A result is how a program ended.
type result struct {
	t              *testing.T
	stdout, stderr string
	status         int
}

func command(t *testing.T, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

func finish(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatalf("%v (`make test` installs the tools that tests need)", err)
	}
	return result{t, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func invoke(t *testing.T, args ...string) result {
	t.Helper()
	return finish(t, command(t, kiln, args...))
}

func pipe(t *testing.T, input string) result {
	t.Helper()
	cmd := command(t, kiln)
	cmd.Stdin = strings.NewReader(input)
	return finish(t, cmd)
}

// expect checks the status, and that each of the texts is in the output.
func (r result) expect(status int, texts ...string) result {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("status %d, want %d\n%s%s", r.status, status, r.stdout, r.stderr)
	}
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.t.Errorf("no %q in\n%s%s", text, r.stdout, r.stderr)
		}
	}
	return r
}

func (r result) prints(want string) {
	r.t.Helper()
	if r.stdout != want {
		r.t.Errorf("printed %q, want %q\n%s", r.stdout, want, r.stderr)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func script(t *testing.T, cells ...string) string {
	return write(t, filepath.Join(t.TempDir(), "script.go"), "// %%\n"+strings.Join(cells, "\n// %%\n"))
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestRunSavesTheTour(t *testing.T) {
	out := filepath.Join(t.TempDir(), "new", "tour.ipynb")
	invoke(t, "run", "testdata/tour.go", "-o", out).expect(0, "[8 32 16 16] 4\n", "CPU", out)
	finish(t, command(t, "python3", "-c", "import nbformat, sys; nbformat.validate(nbformat.read(sys.argv[1], 4))", out)).expect(0)
	if pictures := strings.Count(read(t, out), `"image/png": "`); pictures < 3 {
		t.Errorf("%d pictures were saved", pictures)
	}
}

func TestRunStopsAtTheFirstFailure(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out.ipynb")
	path := script(t, `fmt.Println("first")`, "x := 1\nmissing(x)", `fmt.Println("third")`)
	invoke(t, "run", path, "-o", out).expect(1, "undefined: missing", "cell 2, which begins on line 4").prints("first\n")
	if saved := read(t, out); !strings.Contains(saved, `"output_type": "error"`) || !strings.Contains(saved, `"execution_count": null`) {
		t.Errorf("saved:\n%s", saved)
	}
}

func TestRunWithParameters(t *testing.T) {
	path := script(t, "steps, rate := 20, 5e-4\nconst name = \"a\"", `fmt.Printf("%v %T %v\n", steps, rate, name)`)
	invoke(t, "run", path, "-p", "steps=500", "-p", "rate=1", "-p", "name=b, c").expect(0).prints("500 float64 b, c\n")
	invoke(t, "run", path, "-p", "stepz=1").expect(1, "stepz: no cell declares it").prints("")
}

func TestRunHandsOnStandardInputUnchanged(t *testing.T) {
	const script = "io.CopyN(os.Stdout, os.Stdin, 3)\nfmt.Print()\n// %%\nio.Copy(os.Stdout, os.Stdin)\nfmt.Print()"
	input := "\xff\xfea\r\n" + strings.Repeat("\x00b\r\n", 100_000) + "no newline"
	cmd := command(t, kiln, "run", write(t, filepath.Join(t.TempDir(), "copy.go"), script))
	cmd.Stdin = strings.NewReader(input)
	if got := finish(t, cmd).expect(0).stdout; got != input {
		t.Errorf("got %d bytes, starting %.20q, want %d", len(got), got, len(input))
	}
}

func TestRunRefusesBeforeItStarts(t *testing.T) {
	path := script(t, `fmt.Println("ran")`)
	invoke(t, "run", path, "-o", filepath.Join(path, "out.ipynb")).expect(1, "cannot save").prints("")
	invoke(t, "run", path, "-o", path).expect(1, "name an .ipynb").prints("")
	invoke(t, "run", path, "-o", write(t, filepath.Join(t.TempDir(), "net.safetensors"), "weights")).expect(1, "name an .ipynb").prints("")
	log := filepath.Join(t.TempDir(), "log")
	finish(t, command(t, "sh", "-c", `"$0" run "$1" -o "$2" >"$2"`, kiln, path, log)).expect(1, "own output")
	invoke(t, "run", "absent.ipynb").expect(1, "absent.ipynb: no such file")
	t.Setenv("KILN_DEVICE", "cuda:99")
	earlier := write(t, filepath.Join(t.TempDir(), "out.ipynb"), "earlier")
	if invoke(t, "run", path, "-o", earlier).expect(1, "cuda").prints(""); read(t, earlier) != "earlier" {
		t.Error("the earlier notebook was replaced")
	}
}

func TestDoctorLooksOnJupyterPath(t *testing.T) {
	prefix := t.TempDir()
	invoke(t, "install", "--prefix", prefix).expect(0)
	t.Setenv("JUPYTER_PATH", t.TempDir()+":"+filepath.Join(prefix, "share", "jupyter"))
	invoke(t, "doctor").expect(0, "ok       Kernel      "+prefix)
}

func TestRunSavesWhenItIsStopped(t *testing.T) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // Under nohup, kiln would inherit its being ignored.
	defer signal.Reset(syscall.SIGHUP)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		out := filepath.Join(t.TempDir(), "out.ipynb")
		stop := fmt.Sprintf("parent, _ := os.FindProcess(os.Getppid())\nparent.Signal(syscall.Signal(%d))\nfor {}", signal)
		invoke(t, "run", script(t, "import \"syscall\"\n"+stop), "-o", out).expect(1, "interrupted")
		if !strings.Contains(read(t, out), `"ename": "Interrupted"`) {
			t.Errorf("%v: saved:\n%s", signal, read(t, out))
		}
	}
}

func TestRunIntoAPipe(t *testing.T) {
	live := script(t, "h := display.New(1)\nfmt.Println(0)\nh.Update(2)", "still := display.New(3)")
	invoke(t, "run", live).expect(0).prints("0\n2\n3\n")

	out, many := filepath.Join(t.TempDir(), "out.ipynb"), script(t, "for i := range 100_000 { fmt.Println(i) }")
	finish(t, command(t, "sh", "-c", `"$0" run "$1" -o "$2" | head -n 1`, kiln, many, out)).expect(0).prints("0\n")
	if !strings.Contains(read(t, out), "99999") {
		t.Error("the notebook ends where its reader left")
	}
	finish(t, command(t, "sh", "-c", `ulimit -f 1; "$0" run "$1" >"$2"`, kiln, many, out)).expect(1, "output was lost")
}

func TestScriptsAsPeopleSaveThem(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		text := "\ufeff#!/usr/bin/env -S kiln run\n// %%\nimport \"flag\"\ns := `a\nb`\n// %%\nflag.Parse()\nlen(s) + flag.NArg()\n"
		text = strings.ReplaceAll(text, "\n", end)
		invoke(t, "run", write(t, filepath.Join(t.TempDir(), "script.go"), text)).expect(0).prints("3\n")
		pipe(t, text).expect(0).prints("3\n")
	}
}

// Each command holds the pipe open, so cat ends only when they have.
func TestCommandsEndWithTheSession(t *testing.T) {
	for cell, status := range map[string]int{
		"!exec 3>pipe; sleep 600 &":              0,
		"!exec 3>pipe; kill -9 $PPID; sleep 600": 1,
	} {
		cmd := command(t, "sh", "-c", `mkfifo pipe; "$0" run "$1" & cat pipe; wait $!`, kiln, script(t, cell))
		cmd.Dir = t.TempDir()
		finish(t, cmd).expect(status)
	}
}

func TestPipedCode(t *testing.T) {
	pipe(t, "x := 20\nfunc f() int {\n\treturn g() + x\n}\nfunc g() int { return 22 }\nf()\nx\n").expect(0, "CPU").prints("42\n20\n")
	pipe(t, "package main\n\nimport \"fmt\"\n\nfunc main() { fmt.Println(n) }\n\nvar n = 7\n").expect(0).prints("7\n")
	pipe(t, "x := 1\npanic(\"oops\")\nx\n").expect(1, "oops").prints("1\n")
	pipe(t, "var name string\n_, _ = fmt.Scanln(&name)\nAda\nfmt.Println(\"hello\", name)\n").expect(0, "hello Ada")
}

func TestScriptsEndAsProgramsDo(t *testing.T) {
	t.Chdir(t.TempDir())
	const results = "import \"bufio\"\nf, _ := os.Create(`results`)\ndefer f.Close()\nw := bufio.NewWriter(f)\ndefer w.Flush()\nfmt.Fprint(w, 42)\n"
	for ending, want := range map[string]string{"": "42", "panic(1)\n": "42", "if true { return }\nfmt.Fprint(w, 0)\n": "42", "os.Exit(0)\n": ""} {
		if pipe(t, results+ending); read(t, "results") != want {
			t.Errorf("after %q the file holds %q", ending, read(t, "results"))
		}
	}
	for ending, status := range map[string]int{
		"return": 0, "os.Exit(0)": 0, "os.Exit(3)": 3, "import \"log\"\nlog.Fatal(`no`)": 1,
		"go func() { time.Sleep(50 * time.Millisecond); os.Exit(4) }()\ntime.Sleep(time.Minute)": 4,
	} {
		script := "fmt.Println(1)\n" + ending + "\n!echo 2\nfmt.Println(3)\n"
		pipe(t, script).expect(status).prints("1\n")
		if err := os.WriteFile("script.go", []byte(script), 0o600); err != nil {
			t.Fatal(err)
		}
		invoke(t, "run", "script.go").expect(status).prints("1\n")
	}
	pipe(t, "// %%\ndefer fmt.Println(3)\nfmt.Println(1)\n!echo 2\n// %%\nos.Exit(5)\n// %%\n4\n").expect(5).prints("1\n2\n3\n")
	const worker = "go panic(`lost`)\ntime.Sleep(200 * time.Millisecond)\n// %%\n2\n"
	pipe(t, worker).expect(1, "lost").prints("2\n")
	invoke(t, "run", write(t, "worker.go", worker)).expect(1, "lost", "stopped at cell 1").prints("")
	pipe(t, "defer fmt.Println(2)\ndefer panic(`late`)\nfunc() { defer fmt.Println(1); return }()\n").expect(1, "late").prints("1\n2\n")
}

func TestCrashIsExplainedAndSurvived(t *testing.T) {
	const race = "go func() { for { m[0]++ } }(); go func() { for { m[1]++ } }(); for { m[2]++ }"
	t.Setenv("GOMAXPROCS", "4")
	r := pipe(t, "m := map[int]int{}\n"+race+"\n6 * 7\n").expect(1, "concurrent map", "lost: m.")
	if r.prints("42\n"); strings.Contains(r.stderr, "yaegi") {
		t.Errorf("the interpreter's frames were shown:\n%s", r.stderr)
	}
}

func TestWorksWithNothingOnThePath(t *testing.T) {
	cmd := command(t, kiln)
	cmd.Dir, cmd.Env, cmd.Stdin = t.TempDir(), []string{"KILN_DEVICE=cpu"}, strings.NewReader("ops.Ones(2, 3).Sum().Item()")
	finish(t, cmd).expect(0).prints("6\n")
}

func TestInstall(t *testing.T) {
	prefix := t.TempDir()
	invoke(t, "install", "--prefix", prefix).expect(0, prefix)
	var spec struct {
		Argv []string
		Mode string `json:"interrupt_mode"`
	}
	err := json.Unmarshal([]byte(read(t, filepath.Join(prefix, "share/jupyter/kernels/kiln/kernel.json"))), &spec)
	if err != nil || spec.Mode != "message" || !filepath.IsAbs(spec.Argv[0]) {
		t.Errorf("%+v, %v", spec, err)
	}
	invoke(t, "install", "--user").expect(0)
	finish(t, command(t, "jupyter", "kernelspec", "list")).expect(0, "kernels/kiln")
}

func TestVersionAndMisuse(t *testing.T) {
	invoke(t, "version").expect(0, "kiln ", "go1.")
	invoke(t, "rnu").expect(1, "Did you mean", "run")
	invoke(t, "a.go").expect(1, "kiln run a.go")
	invoke(t, "worker").expect(1, "not by hand")
	invoke(t, "kernel", "-f", write(t, filepath.Join(t.TempDir(), "c.json"), `{"curve_secretkey": "k"}`)).expect(1, "CurveZMQ")
}

func TestLabKeepsEdits(t *testing.T) {
	dir, bin := t.TempDir(), t.TempDir()
	t.Setenv("PATH", bin)
	invoke(t, "lab", "--dir", dir).expect(1, "pip install jupyterlab")
	tour := filepath.Join(dir, "tour.ipynb")
	if !strings.Contains(read(t, tour), "A tour of kiln") {
		t.Error("the tour was not written")
	}
	write(t, tour, "edited")
	write(t, filepath.Join(bin, "jupyter-lab"), "#!/bin/sh\necho \"lab $*\"")
	if invoke(t, "lab", "--dir", dir, "--", "--port=1").expect(0, "tour.ipynb --port=1"); read(t, tour) != "edited" {
		t.Error("the edit was undone")
	}
}

func TestNotebooks(t *testing.T) { runNotebooks(t, false) }

// runNotebooks runs those that download a model, or all the others.
func runNotebooks(t *testing.T, downloading bool) {
	paths, err := filepath.Glob("../../notebooks/*.ipynb")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no notebooks: %v", err)
	}
	for _, path := range paths {
		if downloads(t, path) != downloading {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			if needsGPU(t, path) {
				t.Skip("it compiles CUDA, which needs a GPU")
			}
			absolute, _ := filepath.Abs(path)
			cmd := command(t, kiln, "run", absolute, "-o", "out.ipynb")
			cmd.Dir = t.TempDir()
			if finish(t, cmd).expect(0); !strings.Contains(read(t, filepath.Join(cmd.Dir, "out.ipynb")), `"output_type"`) {
				t.Error("it shows nothing")
			}
		})
	}
}

func downloads(t *testing.T, notebook string) bool {
	return strings.Contains(read(t, notebook), `\"hf://`)
}

func needsGPU(t *testing.T, notebook string) bool {
	return strings.Contains(read(t, notebook), `"%%cuda`)
}

func TestDoctor(t *testing.T) {
	invoke(t, "doctor").expect(0, "GPU", "ok       Kernel", "CPU")
	t.Setenv("PATH", t.TempDir())
	t.Setenv("JUPYTER_DATA_DIR", t.TempDir())
	t.Setenv("KILN_DEVICE", "cuda:99")
	invoke(t, "doctor").expect(1, "missing  GPU", "pip install jupyterlab")
}
