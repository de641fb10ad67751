package main

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"strings"
	"testing"
)

// Export data is left out of the comparison: it also changes with unexported
// fields, while the docs hold every exported declaration.
func TestKilnBindingsAreCurrent(t *testing.T) {
	const cure = "is stale: run go generate -run kiln ./repl/bind"
	table, entries, err := generate("kiln")
	if err != nil {
		t.Fatal(err)
	}
	if have, _ := os.ReadFile("../../kiln_generated.go"); !bytes.Equal(have, table) {
		t.Error("kiln_generated.go", cure)
	}
	archive, err := zip.OpenReader("../../data/kiln.zip")
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	for name, want := range entries {
		if have, _ := fs.ReadFile(archive, name); strings.HasSuffix(name, ".docs") && !bytes.Equal(have, want) {
			t.Error(name, cure)
		}
	}
}
