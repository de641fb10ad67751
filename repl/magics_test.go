package repl

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTime(t *testing.T) {
	c := start(t)
	timed := regexp.MustCompile(`^Wall time: [\d.]+ [nµm]?s, CPU time: [\d.]+ [nµm]?s\n=> 4\n$`)
	for _, code := range []string{"%time x := 2; x * 2", "%%time\nx = 1\nfor range 2 {\nx *= 2\n}\nx", "%time func() int {\n\treturn x\n}()"} {
		if got := c.must(code); !timed.MatchString(got) {
			t.Errorf("%s showed %q", code, got)
		}
	}
	c.fails("%time", "usage: %time STATEMENT")
}

func TestTimeit(t *testing.T) {
	c := start(t)
	c.must("n := 0\nfunc none() { n++ }\nfunc two() (int, int) { n++; return n, n }")
	for _, statement := range []string{"n++", "none()", "two()", "len(fmt.Sprint(two())) // c", "a, _ := two(); _ = a"} {
		mentions(t, c.must("n = 0\n%timeit -n 5 -r3 "+statement+"\nn"), "of 3 runs, 5 loops each", "=> 15\n")
	}
	mentions(t, c.must("%%timeit -r 1\ntime.Sleep(time.Second/9)"), "of 1 run, 1 loop each")
	c.fails("%timeit -n 0 n++", "usage")
}

func TestSeconds(t *testing.T) {
	for in, want := range map[float64]string{0: "0 ns", 1.234e-7: "123 ns", 0.99996e-3: "1 ms", 0.0125: "12.5 ms", 75: "75 s", 3601: "1h0m1s"} {
		if got := seconds(in); got != want {
			t.Errorf("seconds(%g) = %s, want %s", in, got, want)
		}
	}
}

func TestShellCommands(t *testing.T) {
	c := start(t)
	c.expect("fmt.Println(1)\n!echo \"it's\" 2 | tr 2 3\nfmt.Println(4)", "1\nit's 3\n4\n")
	c.expect("!echo no >&2", "«no\n»")
	c.expect("!cat", "")
	c.fails("!exit 3", "CommandError", "exit status 3")
	c.expect("ok := false\n!ok", "=> true\n")
	c.expect("!ok && 1 > 2", "=> false\n")
	c.fails(`!strings.Contain("a", "b")`, "CompileError")
	c.expect("ls := 1\n!ls", "")
}

func TestFoldersAndEnvironment(t *testing.T) {
	c := start(t)
	t.Setenv("KILN_A", "")
	mentions(t, c.must("!mkdir 'a b'\n%cd \"a b\"\n!touch here"), "/a b\n")
	if _, err := os.Stat("here"); err != nil {
		t.Error(err)
	}
	c.fails("%cd nowhere", "nowhere", "no such file")
	c.must("%cd -\n!test -d 'a b'\n%cd -\n!test -f here")
	c.fails("%pwd", "write %cd")
	c.expect("%env KILN_A=x = y\n%env KILN_A\n!echo $KILN_A", "x = y\nx = y\n")
	c.expect("%env KILN_A 'z z'\nos.Getenv(\"KILN_A\")", "=> z z\n")
	if listed := c.must("%env"); strings.Contains(listed, "=") || !strings.Contains(listed, "KILN_A\n") {
		t.Errorf("%%env should list only names, and shows:\n%s", listed)
	}
	c.fails("%env KILN_UNSET", "no variable KILN_UNSET")
}

func TestLoad(t *testing.T) {
	c := start(t)
	write(t, "lib.go", "\uFEFFpackage main\r\n\r\nfunc twice(n int) int { return 2 * n }\r\n")
	write(t, "wide.go", "\xff\xfe4\x002\x00")
	write(t, "bad.go", "\nx := missing")
	write(t, "self.go", "%load ./self.go")
	write(t, "data.bin", "\x00\x01")
	write(t, "script.go", "#!/usr/bin/env -S kiln run\n// %%\n7")
	c.expect("%load script.go", "=> 7\n")
	c.expect("%load lib.go\ntwice(4)", "=> 8\n")
	c.expect("%load wide.go", "=> 42\n")
	c.fails("%load bad.go", "bad.go:2:6")
	c.fails("%load self.go", "loads itself")
	c.fails("%load data.bin", "not Go source")
	c.fails("%load none.go", "none.go", "no such file")
	if got := c.execute(t.Context(), "%load -e bad.go").NextInput; got != "\nx := missing" {
		t.Errorf("offered %q", got)
	}
}

func TestGet(t *testing.T) {
	proxy := t.TempDir()
	versions := filepath.Join(proxy, "example.com/greet/@v")
	if err := os.MkdirAll(versions, 0o700); err != nil {
		t.Fatal(err)
	}
	const goMod = "module example.com/greet\n"
	write(t, versions+"/v1.0.0.info", `{"Version":"v1.0.0"}`)
	write(t, versions+"/v1.0.0.mod", goMod)
	writeZip(t, versions+"/v1.0.0.zip", map[string]string{
		"example.com/greet@v1.0.0/go.mod":   goMod,
		"example.com/greet@v1.0.0/greet.go": "package greet\n\nfunc Hello() string { return \"hello\" }\n",
	})
	for name, value := range map[string]string{
		"GOPROXY": "file://" + proxy, "GOSUMDB": "off", "GOMODCACHE": t.TempDir(), "GOFLAGS": "-modcacherw",
	} {
		t.Setenv(name, value)
	}
	c := start(t)
	mentions(t, c.must("%get example.com/greet@v1.0.0\nimport \"example.com/greet\"\ngreet.Hello()"), "=> hello\n")
	c.fails("%get example.com/absent@v1.0.0", "CommandError")
	t.Setenv("PATH", "")
	c.fails("%get example.com/greet", "needs the go command")
}

func writeZip(t *testing.T, name string, files map[string]string) {
	t.Helper()
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	for name, text := range files {
		w, err := archive.Create(name)
		if err == nil {
			_, err = w.Write([]byte(text))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	write(t, name, b.String())
}
