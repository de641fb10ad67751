// Generate writes the tables and archives of package bind, from that package's
// folder. Its argument is the part to write: std, kiln or cu.
package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"maps"
	"os"
	"slices"

	"github.com/google/renameio/v2"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 || parts[os.Args[1]] == nil {
		log.Fatal("usage: generate std|kiln|cu")
	}
	if err := write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(part string) error {
	table, entries, err := generate(part)
	if err != nil {
		return err
	}
	archive, err := pack(entries)
	if err != nil {
		return err
	}
	return errors.Join(
		renameio.WriteFile(part+"_generated.go", table, 0o644),
		renameio.WriteFile("data/"+part+".zip", archive, 0o644))
}

// generate returns a part's Go file and the entries of its archive.
func generate(part string) (table []byte, entries map[string][]byte, err error) {
	pkgs, err := load(platforms[0], parts[part])
	if err != nil {
		return nil, nil, err
	}
	entries = map[string][]byte{}
	for _, p := range pkgs {
		if err := describe(p, entries); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", p.PkgPath, err)
		}
	}
	if part == "std" {
		entries["builtin.docs"], err = builtinDocs()
		if err := errors.Join(err, addPlatforms(entries)); err != nil {
			return nil, nil, err
		}
	}
	table, err = symbolTable(part, pkgs)
	return table, entries, err
}

func load(on platform, paths []string) ([]*packages.Package, error) {
	cgo := "CGO_ENABLED=0"
	if slices.Contains(paths, cuPackage) {
		cgo = "CGO_ENABLED=1"
	}
	pkgs, err := packages.Load(&packages.Config{
		Mode: packages.NeedName | packages.NeedFiles | packages.NeedTypes,
		Env:  append(os.Environ(), "GOOS="+on.os, "GOARCH="+on.arch, cgo),
	}, paths...)
	if err != nil {
		return nil, err
	}
	pkgs = slices.DeleteFunc(pkgs, func(p *packages.Package) bool { return len(p.GoFiles) == 0 })
	if packages.PrintErrors(pkgs) > 0 {
		return nil, errors.New("the packages to bind do not compile")
	}
	slices.SortFunc(pkgs, func(a, b *packages.Package) int {
		return slices.Index(paths, a.PkgPath) - slices.Index(paths, b.PkgPath)
	})
	return pkgs, nil
}

// describe adds the archive entries of one package.
func describe(p *packages.Package, entries map[string][]byte) (err error) {
	fset := token.NewFileSet()
	var files []*ast.File
	mode := parser.ParseComments
	if p.PkgPath == cuPackage {
		mode = 0
	}
	for _, name := range p.GoFiles {
		f, err := parser.ParseFile(fset, name, nil, mode)
		if err != nil {
			return err
		}
		files = append(files, f)
	}
	if entries[p.PkgPath+".types"], err = exportData(p.Types); err != nil {
		return err
	}
	entries[p.PkgPath+".docs"], err = docs(p.Types, fset, files)
	return err
}

func addPlatforms(entries map[string][]byte) error {
	for _, on := range platforms[1:] {
		pkgs, err := load(on, platformDependent)
		if err != nil {
			return err
		}
		for _, p := range pkgs {
			if entries[p.PkgPath+"."+on.os+"_"+on.arch+".types"], err = exportData(p.Types); err != nil {
				return err
			}
		}
	}
	return nil
}

// exportData leaves positions out, so that moving a line changes nothing.
func exportData(p *types.Package) ([]byte, error) {
	var b bytes.Buffer
	err := gcexportdata.Write(&b, nil, p)
	return b.Bytes(), err
}

func pack(entries map[string][]byte) ([]byte, error) {
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		w, err := archive.Create(name)
		if err != nil {
			return nil, err
		}
		if _, err := w.Write(entries[name]); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return b.Bytes(), err
}
