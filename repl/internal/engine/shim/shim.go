// Package shim holds source for the standard library's generic functions whose
// own source needs the runtime's insides. Each directory stands for the package
// of that name. They are compiled only so that the compiler checks them.
package shim

import (
	"embed"
	"path"
)

//go:embed */*.go
var files embed.FS

var names = map[string]string{
	"errors": "errors", "iter": "iter", "maps": "maps", "math/rand/v2": "rand",
	"reflect": "reflect", "sync": "sync", "sync/atomic": "atomic",
}

// Source returns the files, by name, that stand for a standard package's generic code, or nil.
func Source(pkgPath string) map[string]string {
	name := path.Join(names[pkgPath], names[pkgPath]+".go")
	text, err := files.ReadFile(name)
	if err != nil {
		return nil
	}
	return map[string]string{name: string(text)}
}
