package check

import (
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"unsafe"
)

// extendsEarlierType reports whether fn is a method of a type that decls do not define.
func extendsEarlierType(fn *ast.FuncDecl, decls []ast.Decl) bool {
	if fn.Recv == nil {
		return false
	}
	name := receiverName(fn.Recv)
	for range len(decls) + 1 { // Each iteration follows one alias, and the bound ends a cycle of them.
		i := slices.IndexFunc(decls, func(decl ast.Decl) bool { return declaresAny(decl, map[string]bool{name: true}) })
		if i < 0 {
			return true
		}
		spec, ok := decls[i].(*ast.GenDecl).Specs[0].(*ast.TypeSpec)
		if !ok || !spec.Assign.IsValid() {
			break
		}
		name = receiverName(spec.Type)
	}
	return false
}

// receiverName returns the name of the type in a receiver, such as the T of (t *T[K]), or "".
func receiverName(node ast.Node) string {
	if list, ok := node.(*ast.FieldList); ok && len(list.List) > 0 {
		node = list.List[0].Type
	}
	for n := range ast.Preorder(node) {
		if name, ok := n.(*ast.Ident); ok {
			return name.Name
		}
	}
	return ""
}

// attach returns the function that a stub declared. go/types gives a type only
// the methods of its own pass, so one for an earlier type is put in place here.
func (c *checker) attach(decl, stub *ast.FuncDecl) *types.Func {
	fn, _ := c.Info.Defs[stub.Name].(*types.Func)
	if decl.Body == nil {
		c.errorf(decl.Name.Pos(), "missing function body")
	}
	if fn == nil || stub.Name == decl.Name || decl.Name.Name == "_" {
		return fn
	}
	fn = types.NewFunc(decl.Name.Pos(), c.Package, decl.Name.Name, fn.Signature())
	c.Info.Defs[decl.Name] = fn
	named := Receiver(fn)
	if named == nil || named.Obj().Pkg() != c.Package || types.IsInterface(named) {
		return fn // go/types has said so
	}
	named = named.Origin()
	if other, path, _ := types.LookupFieldOrMethod(named, true, c.Package, fn.Name()); len(path) == 1 {
		if _, isField := other.(*types.Var); isField {
			c.errorf(fn.Pos(), "field and method with the same name %s", fn.Name())
		} else if other.Pos() >= c.Pos(0) && other.Pos() < fn.Pos() {
			c.errorf(fn.Pos(), "method %s.%s already declared", named.Obj().Name(), fn.Name())
		}
	}
	before := slices.Collect(named.Methods())
	after := slices.Clone(before)
	if i := slices.IndexFunc(before, func(m *types.Func) bool { return m.Name() == fn.Name() }); i >= 0 {
		after[i] = fn
	} else {
		after = append(after, fn)
	}
	c.setMethods(named, after)
	c.undo = append(c.undo, func() { c.setMethods(named, before) })
	return fn
}

// setMethods replaces a type's methods, for which go/types has no call, and
// makes its instances derive theirs afresh.
func (c *checker) setMethods(named *types.Named, methods []*types.Func) {
	private(reflect.ValueOf(named).Elem().FieldByName("methods")).Set(reflect.ValueOf(methods))
	if named.TypeParams().Len() == 0 {
		return
	}
	for _, entries := range reflect.ValueOf(c.Context).Elem().FieldByName("typeMap").Seq2() {
		for _, entry := range entries.Seq2() {
			instance, ok := private(entry.FieldByName("instance")).Interface().(*types.Named)
			if ok && instance.Origin() == named {
				fresh, _ := types.Instantiate(nil, named, slices.Collect(instance.TypeArgs().Types()), false)
				reflect.ValueOf(instance).Elem().Set(reflect.ValueOf(fresh).Elem())
			}
		}
	}
}

func private(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}
