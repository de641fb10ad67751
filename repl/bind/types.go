package bind

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"runtime"

	"golang.org/x/tools/go/gcexportdata"
)

// An importer decodes the types of packages, each once. Besides the bound
// packages, it knows the parts of others that their declarations mention.
type importer struct {
	fset     *token.FileSet
	exported map[string]*types.Package // from export data, which also adds incomplete packages here
	declared map[string]*types.Package // from declarations
}

func newImporter() *importer {
	// Cells have a file set of their own. Starting far beyond it keeps a position
	// in a library from being taken for one in a cell.
	const firstPosition = 1 << 40
	fset := token.NewFileSet()
	fset.AddFile("", firstPosition, 0)
	return &importer{fset, map[string]*types.Package{"unsafe": types.Unsafe}, map[string]*types.Package{}}
}

func (im *importer) Import(path string) (*types.Package, error) {
	if p := im.declared[path]; p != nil {
		return p, nil
	}
	if p := im.exported[path]; p != nil && p.Complete() {
		return p, nil
	}
	if source := read(path + ".decls"); source != nil {
		return im.check(path, source)
	}
	if data := read(path+"."+runtime.GOOS+"_"+runtime.GOARCH+".types", path+".types"); data != nil {
		return gcexportdata.Read(bytes.NewReader(data), im.fset, im.exported, path)
	}
	return nil, fmt.Errorf("the types of package %s are missing", path)
}

func (im *importer) check(path string, source []byte) (*types.Package, error) {
	file, err := parser.ParseFile(im.fset, path, source, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	config := types.Config{Importer: im, IgnoreFuncBodies: true}
	p, err := config.Check(path, im.fset, []*ast.File{file}, nil)
	if err != nil {
		return nil, err
	}
	im.declared[path] = p
	return p, nil
}
