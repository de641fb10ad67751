package check

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"testing"
)

// This fails if go/types keeps a type's methods, or a context's instances, otherwise than setMethods expects.
func TestSetMethodsReachesATypeAndItsInstances(t *testing.T) {
	files, context := token.NewFileSet(), types.NewContext()
	file, _ := parser.ParseFile(files, "", "package p; type G[T any] struct{}; func (G[T]) A() {}; func (G[T]) B() {}; var v G[int]; var _ = v.B", 0)
	pkg, err := (&types.Config{Context: context}).Check("p", files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	generic, instance := pkg.Scope().Lookup("G").Type().(*types.Named), pkg.Scope().Lookup("v").Type().(*types.Named)
	var c checker
	c.Context = context
	c.setMethods(generic, []*types.Func{generic.Method(1)})
	if generic.NumMethods() != 1 || instance.NumMethods() != 1 || instance.Method(0).Name() != "B" {
		t.Errorf("G has %v and G[int] has %v, want only B", types.NewMethodSet(generic), types.NewMethodSet(instance))
	}
}
