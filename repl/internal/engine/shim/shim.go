// Package shim holds source for the standard library's generic functions, which
// cannot be compiled ahead for a cell's types. Each directory stands for the package
// of that name. They are compiled only so that the compiler and tests check them.
package shim

import (
	"embed"
	"io/fs"
	"strings"
)

//go:embed */*.go
var files embed.FS

var folders = map[string]string{
	"cmp": "cmp", "errors": "errors", "iter": "iter", "maps": "maps", "math/rand/v2": "rand",
	"reflect": "reflect", "slices": "slices", "sync": "sync", "sync/atomic": "atomic",
}

// Source returns the files, by name, that stand for a standard package's generic code.
func Source(pkgPath string) map[string]string {
	source := map[string]string{}
	names, _ := fs.Glob(files, folders[pkgPath]+"/*.go")
	for _, name := range names {
		if text, err := files.ReadFile(name); err == nil && !strings.HasSuffix(name, "_test.go") {
			source[name] = string(text)
		}
	}
	return source
}
