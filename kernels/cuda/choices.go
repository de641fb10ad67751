package cuda

import (
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"kiln/kernels/cuda/internal/driver"
)

// A choice is the plan that has some rank among a library's. The zero choice is our kernels.
type choice struct{ libraryVersion, rank int }

// A choiceFile keeps the fastest way to compute each problem, for later processes. It is only a cache:
// every choice gives the right result, so a line that is lost or wrong costs only time.
type choiceFile struct {
	path    string // empty if there is nowhere to keep it
	choices map[string]choice
}

// openChoices reads the file for this GPU, this driver and this build of our kernels.
func openChoices(gpu driver.Properties) *choiceFile {
	f := &choiceFile{choices: map[string]choice{}}
	folder, err := os.UserCacheDir()
	if err != nil {
		return f
	}
	identity := fnv.New64a()
	fmt.Fprint(identity, gpu)
	archives, _ := fs.ReadDir(compiled, "compiled")
	for _, archive := range archives {
		if info, err := archive.Info(); err == nil {
			fmt.Fprint(identity, info.Name(), info.Size())
		}
	}
	f.path = filepath.Join(folder, "kiln", fmt.Sprintf("plans-v2-%016x.tsv", identity.Sum64()))
	text, _ := os.ReadFile(f.path)
	for line := range strings.Lines(string(text)) {
		var c choice
		name, numbers, _ := strings.Cut(line, "\t")
		if _, err := fmt.Sscanf(numbers, "%d\t%d\n", &c.libraryVersion, &c.rank); err == nil && c.rank >= 0 {
			f.choices[name] = c
		}
	}
	return f
}

func (f *choiceFile) get(p problem) (c choice, known bool) {
	c, known = f.choices[fmt.Sprint(p)]
	return c, known
}

// put adds a line in one write, so that several processes can share the file.
func (f *choiceFile) put(p problem, c choice) {
	if f.path == "" || os.MkdirAll(filepath.Dir(f.path), 0o755) != nil {
		return
	}
	if file, err := os.OpenFile(f.path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644); err == nil {
		defer file.Close()
		fmt.Fprintf(file, "%v\t%d\t%d\n", p, c.libraryVersion, c.rank)
	}
}
