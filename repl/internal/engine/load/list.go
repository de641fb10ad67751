package load

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A listing is what the go command says of a package.
type listing struct {
	ImportPath, Name, Dir                        string
	GoFiles, IgnoredGoFiles, EmbedFiles, Imports []string
	ImportMap                                    map[string]string
	Standard                                     bool
	Module                                       *struct{ GoVersion string }
	Error                                        *struct{ Err string }
}

// list finds a package and those that it imports, from the working directory or else the session's module.
func (l *Loader) list(ctx context.Context, path string) (map[string]*listing, error) {
	if strings.HasPrefix(path, ".") || filepath.IsAbs(path) || strings.Contains(path, "...") {
		return nil, errors.New("import a package by its module's path, not by its directory")
	}
	dirs := []string{""}
	if l.moduleDir != nil && l.moduleDir() != "" {
		dirs = append(dirs, l.moduleDir())
	}
	var first error
	for _, dir := range dirs {
		listed, err := listIn(ctx, dir, path)
		if err == nil {
			return listed, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

func listIn(ctx context.Context, dir, path string) (map[string]*listing, error) {
	cmd := exec.CommandContext(ctx, "go", "list", "-e", "-deps", "-buildvcs=false", "-tags=purego,noasm",
		"-json=ImportPath,Name,Dir,GoFiles,IgnoredGoFiles,EmbedFiles,Imports,ImportMap,Standard,Module,Error", "--", path)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("it is not built into kiln, and importing it from source needs Go on the PATH")
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, errors.New(strings.TrimSpace(string(exit.Stderr)))
	}
	listed := map[string]*listing{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); err == nil && decoder.More(); {
		var entry listing
		err = decoder.Decode(&entry)
		listed[entry.ImportPath] = &entry
	}
	if entry := listed[path]; err == nil && (entry == nil || entry.Dir == "") {
		err = errors.New("it is neither built into kiln nor in this directory's module")
		if strings.Contains(strings.Split(path, "/")[0], ".") {
			err = fmt.Errorf("%w; fetch its module with %%get", err)
		}
	}
	return listed, err
}

// imports maps the paths that the package's files name to the packages that they get.
func (p *listing) imports() map[string]string {
	imports := map[string]string{}
	for _, path := range p.Imports {
		imports[path] = path
	}
	maps.Copy(imports, p.ImportMap)
	return imports
}

// language returns the version of Go that the package is written in, or "" for the newest.
func (p *listing) language() string {
	const undeclared = "1.16" // as the go command takes it
	if p.Module == nil {
		return ""
	}
	return "go" + cmp.Or(p.Module.GoVersion, undeclared)
}

func (p *listing) read() (map[string]string, error) {
	switch {
	case p.Error != nil:
		return nil, p.explain(errors.New(p.Error.Err))
	case p.Name == "main":
		return nil, errors.New("it is a program, not a package to import")
	case len(p.EmbedFiles) > 0:
		return nil, errors.New("it embeds files, which only the compiler can do")
	}
	files := map[string]string{}
	for _, name := range p.GoFiles {
		text, err := os.ReadFile(filepath.Join(p.Dir, name))
		if err != nil {
			return nil, err
		}
		files[filepath.Join(p.Dir, name)] = string(text)
	}
	return files, nil
}

// explain names the likely cause of a package's failure to build without cgo.
func (p *listing) explain(err error) error {
	for _, name := range p.IgnoredGoFiles {
		file, _ := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.ImportsOnly)
		if file != nil && slices.ContainsFunc(file.Imports, func(spec *ast.ImportSpec) bool { return spec.Path.Value == `"C"` }) {
			return fmt.Errorf("it uses cgo, which cannot be interpreted: %w", err)
		}
	}
	return err
}
