package repl

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/homepath"
	"kiln/ops"
	"kiln/ops/train"
	"kiln/repl/internal/assist"
	"kiln/repl/internal/cell"
	"kiln/repl/internal/render"
	"kiln/repl/internal/screen"
	"kiln/repl/wire"
)

// A magic is a command to the session itself. Like Go code, it may have values to display.
type magic struct {
	name, arguments, help string
	run                   func(run, cell.Part) ([]any, error)
	complete              func(typed string, cursor int) wire.Completion // its argument; may be nil
}

func (m magic) usage() string { return strings.TrimSpace(m.name + " " + m.arguments) }

func magics() []magic {
	files := func(typed string, cursor int) wire.Completion { return assist.CompletePath(typed, cursor, false) }
	folders := func(typed string, cursor int) wire.Completion { return assist.CompletePath(typed, cursor, true) }
	return []magic{
		{"%help", "[NAME]", "Lists the magics, or explains a name.", run.help, nil},
		{"%time", "STATEMENT", "Runs a statement once, and times it and its work on the device.", run.time, nil},
		{"%%time", "", "Times the rest of the cell.", run.time, nil},
		{"%timeit", "[-n LOOPS] [-r RUNS] STATEMENT", "Runs a statement many times, and gives the mean time of one.", run.timeit, nil},
		{"%%timeit", "[-n LOOPS] [-r RUNS]", "Runs the rest of the cell many times.", run.timeit, nil},
		{"%debug", "", "Opens the frames of the last panic, to look at their variables.", run.debug, nil},
		{"%vars", "", "Lists the variables, with their shapes and sizes.", run.vars, nil},
		{"%mem", "", "Shows the device's memory, and which variables hold it.", run.mem, nil},
		{"%%cuda", "", "Compiles the rest of the cell as CUDA C++. Each kernel becomes a variable.", run.cuda, nil},
		{"%save", "[FILE]", "Saves definitions, tensors, models, optimizers and plain data.", run.save, files},
		{"%restore", "[FILE]", "Brings back what %save kept.", run.restore, files},
		{"%reset", "", "Forgets every declaration and variable, stops goroutines, and puts the modes back.", run.reset, nil},
		{"%ranks", "[N [-f] | show RANK... | show all]", "Starts the session afresh as N workers, which all run each cell. Or shows the output of other ranks than 0.", run.ranks, nil},
		{"%load", "[-e] FILE", "Runs a Go file in this session. With -e, offers it for editing instead.", run.load, files},
		{"%get", "MODULE[@VERSION]...", "Downloads modules for cells to import. It needs Go.", run.get, nil},
		{"%cd", "[FOLDER]", "Changes the working folder, or shows it. %cd - goes back.", run.cd, folders},
		{"%env", "[NAME[=VALUE]]", "Sets an environment variable, shows one, or lists their names.", run.env, nil},
	}
}

func findMagic(name string) *magic {
	for _, m := range magics() {
		if m.name == name {
			return &m
		}
	}
	return nil
}

// equivalents are what kiln has in place of IPython's magics.
var equivalents = map[string]string{
	"%pwd": "%cd", "%who": "%vars", "%whos": "%vars", "%run": "%load", "%store": "%save", "%pip": "%get", "%conda": "%get",
	"%ls": "!ls", "%%bash": "!COMMAND", "%%sh": "!COMMAND", "%prun": "nn.Profile",
}

func unknownMagic(name string) error {
	other := equivalents[name]
	for _, near := range []string{"%" + name, name[1:]} {
		if findMagic(near) != nil {
			other = near
		}
	}
	if other != "" {
		return usageErrorf("there is no magic %s: write %s", name, other)
	}
	return usageErrorf("there is no magic %s: %%help lists them", name)
}

func misuse(part cell.Part) error { return usageErrorf("usage: %s", findMagic(part.Name).usage()) }

func magicMatches() (matches []wire.Match) {
	for _, m := range magics() {
		matches = append(matches, wire.Match{Text: m.name, Kind: "magic", Signature: m.arguments})
	}
	return matches
}

func (r run) printf(format string, args ...any) { fmt.Fprintf(r.console.Stdout(), format, args...) }

func (r run) show(value any) error { return r.call(r.ctx, func() { screen.Show(value) }) }

func (r run) help(part cell.Part) ([]any, error) {
	name := part.Text()
	if r.Inspect(name, len(name)) == nil && findMagic("%"+name) != nil {
		name = "%" + name
	}
	return nil, r.explain(name)
}

func (r run) showMagics() error {
	table := render.Table{Title: "A cell holds Go, and lines such as these:"}
	for _, m := range magics() {
		table.Rows = append(table.Rows, []string{m.usage(), m.help})
	}
	table.Rows = append(table.Rows,
		[]string{"!COMMAND", "Runs a shell command."},
		[]string{"NAME?", "Explains a name or a package. Try ops?, nn?, optim?, diffusion?, train? or plot?"})
	return r.show(table)
}

func (r run) debug(part cell.Part) ([]any, error) {
	if part.Text() != "" {
		return nil, misuse(part)
	}
	return nil, r.debugger.OpenLastPanic(r.ctx)
}

func (r run) reset(part cell.Part) ([]any, error) {
	if flag := part.Text(); flag != "" && flag != "-f" { // accepted, since IPython's users are used to typing it
		return nil, misuse(part)
	}
	err := r.call(r.ctx, func() {
		train.StopAll()
		screen.Reset()
	})
	if err != nil {
		return nil, err
	}
	r.renewEngine()
	r.declared, r.savedFiles, r.outcome.Reset, r.outcome.Declared = declaredNames{}, nil, true, nil
	return nil, r.call(r.ctx, resetModes)
}

// resetModes puts back the precision, the training mode and the random stream that a session starts with.
func resetModes() {
	if _, err := ops.OpenDevice(); err == nil { // With no device there are no modes.
		ops.SetModes(ops.DefaultModes())
	}
}

// unquote reads an argument as it was typed, with or without quotes.
func unquote(argument string) string {
	if n := len(argument); n > 1 && argument[0] == argument[n-1] && strings.Contains("\"'`", argument[:1]) {
		return argument[1 : n-1]
	}
	return argument
}

func path(argument string) string { return homepath.Expand(unquote(argument)) }

func (r run) load(part cell.Part) ([]any, error) {
	argument, edit := strings.CutPrefix(part.Text(), "-e ")
	if argument == "" {
		return nil, misuse(part)
	}
	name := path(strings.TrimSpace(argument))
	text, err := readCode(name)
	if err != nil {
		return nil, err
	}
	if edit {
		r.outcome.NextInput = cell.Clean(text)
		return nil, nil
	}
	if r.name = filepath.Clean(name); slices.Contains(r.within, r.name) {
		return nil, usageErrorf("%s loads itself", name)
	}
	r.path = r.debugger.Remember(text)
	return r.cell(text)
}

func readCode(name string) (string, error) {
	f, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(cell.Decode(f), maxCell+1))
	switch {
	case err != nil:
		return "", err
	case len(text) > maxCell:
		return "", fmt.Errorf("%s is larger than %s, the limit for code", name, render.Bytes(maxCell))
	case bytes.IndexByte(text, 0) >= 0 || filepath.Ext(name) == ".ipynb":
		return "", fmt.Errorf("%s is not Go source: %%restore reads a saved session, and kiln run a notebook", name)
	}
	if bytes.HasPrefix(text, []byte("#!")) { // a script for kiln run
		copy(text, "//")
	}
	return string(text), nil
}

func (r run) cd(part cell.Part) ([]any, error) {
	if target := path(part.Text()); target != "" {
		if target == "-" {
			target = cmp.Or(r.previousFolder, ".")
		}
		left, _ := os.Getwd() // It may have been removed.
		if err := os.Chdir(target); err != nil {
			return nil, err
		}
		r.previousFolder = left
	}
	folder, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	r.printf("%s\n", folder)
	return nil, os.Setenv("PWD", folder)
}

var assignment = regexp.MustCompile(`^([^\s=]+)(?:\s*=\s*|\s+)(.*)$`)

func (r run) env(part cell.Part) ([]any, error) {
	text := part.Text()
	if match := assignment.FindStringSubmatch(text); match != nil {
		return nil, os.Setenv(match[1], unquote(match[2]))
	}
	if text != "" {
		value, ok := os.LookupEnv(text)
		if !ok {
			return nil, usageErrorf("the environment has no variable %s", text)
		}
		r.printf("%s\n", value)
		return nil, nil
	}
	// Any value may hold a password, and the list would be saved with the notebook.
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		name, _, _ := strings.Cut(entry, "=")
		r.printf("%s\n", name)
	}
	return nil, nil
}
