// Generate writes the tables and data of package bind, from that package's
// folder. Its argument is the part to write: std, kiln or cu, or types
// for only the standard library's types, as the version of Go that runs it has them.
package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/version"
	"log"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	var err error
	switch part := strings.Join(os.Args[1:], " "); {
	case part == "types":
		err = writeTypes()
	case parts[part] != nil:
		err = write(part)
	default:
		err = errors.New("usage: generate std|kiln|cu|types")
	}
	if err != nil {
		log.Fatal(err)
	}
}

func writeTypes() error {
	_, entries, err := generate("std")
	if err != nil {
		return err
	}
	maps.DeleteFunc(entries, func(name string, _ []byte) bool { return !strings.HasSuffix(name, ".types") })
	return writeArchive(version.Lang(runtime.Version()), entries)
}

func write(part string) error {
	table, entries, err := generate(part)
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(part+"_generated.go", table, 0o644); err != nil {
		return err
	}
	if part == "kiln" {
		return writeFolder("data/kiln", entries)
	}
	return writeArchive(part, entries)
}

// writeFolder makes dir hold the entries and nothing else.
func writeFolder(dir string, entries map[string][]byte) error {
	err := os.RemoveAll(dir)
	for name, data := range entries {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
	}
	return err
}

// generate returns a part's Go file and its data, by file name.
func generate(part string) (table []byte, entries map[string][]byte, err error) {
	pkgs, err := load(platforms[0], parts[part])
	if err != nil {
		return nil, nil, err
	}
	entries = map[string][]byte{}
	for _, p := range pkgs {
		if entries[p.PkgPath+".docs"], err = packageDocs(p); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", p.PkgPath, err)
		}
	}
	if part == "kiln" {
		err = addDeclarations(entries, pkgs)
	} else {
		err = addExportData(entries, pkgs, "")
	}
	if err != nil {
		return nil, nil, err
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

func packageDocs(p *packages.Package) ([]byte, error) {
	fset := token.NewFileSet()
	var files []*ast.File
	mode := parser.ParseComments
	if p.PkgPath == cuPackage {
		mode = 0
	}
	for _, name := range p.GoFiles {
		f, err := parser.ParseFile(fset, name, nil, mode)
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return docs(p.Types, fset, files)
}

func addDeclarations(entries map[string][]byte, pkgs []*packages.Package) error {
	sources, err := declarations(pkgs)
	for path, source := range sources {
		entries[path+".decls"] = source
	}
	return err
}

func addPlatforms(entries map[string][]byte) error {
	for _, on := range platforms[1:] {
		pkgs, err := load(on, platformDependent)
		if err != nil {
			return err
		}
		if err := addExportData(entries, pkgs, "."+on.os+"_"+on.arch); err != nil {
			return err
		}
	}
	return nil
}

// addExportData leaves positions out, so that moving a line changes nothing.
func addExportData(entries map[string][]byte, pkgs []*packages.Package, suffix string) error {
	for _, p := range pkgs {
		var b bytes.Buffer
		if err := gcexportdata.Write(&b, nil, p.Types); err != nil {
			return fmt.Errorf("%s: %w", p.PkgPath, err)
		}
		entries[p.PkgPath+suffix+".types"] = b.Bytes()
	}
	return nil
}

func writeArchive(stem string, entries map[string][]byte) error {
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		w, err := archive.Create(name)
		if err != nil {
			return err
		}
		if _, err := w.Write(entries[name]); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return renameio.WriteFile("data/"+stem+".zip", b.Bytes(), 0o644)
}
