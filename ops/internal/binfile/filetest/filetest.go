// Package filetest fuzzes readers of files, in memory.
//
// Go spends up to a minute shrinking each new input, so for a short run pass -fuzzminimizetime=1x.
package filetest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kiln/ops/internal/binfile"
)

// Fuzz checks that read never panics, and names the file when it fails. It starts from the files that match a pattern.
func Fuzz(f *testing.F, pattern string, read func(*binfile.File) error) {
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		f.Fatalf("no file matches %s", pattern)
	}
	for _, path := range paths {
		seed, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := binfile.FromBytes("fuzzed", data)
		if err == nil {
			err = read(file)
		}
		if err != nil && !strings.HasPrefix(err.Error(), "fuzzed: ") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
