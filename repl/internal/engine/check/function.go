package check

import (
	"go/ast"
	"go/types"
)

// A Body is a checked function.
type Body struct {
	Syntax *ast.FuncDecl
	Info   *types.Info
}

// Signature returns the function's type, with the very parameters that its statements use.
func (b Body) Signature() *types.Signature {
	return b.Info.Defs[b.Syntax.Name].Type().(*types.Signature)
}

// Receiver returns the named type that fn is a method of, or nil.
func Receiver(fn *types.Func) *types.Named {
	named, _ := receiverOf(fn)
	return named
}

func receiverOf(fn *types.Func) (named *types.Named, onPointer bool) {
	recv := fn.Signature().Recv()
	if recv == nil {
		return nil, false
	}
	t := recv.Type()
	pointer, onPointer := t.Underlying().(*types.Pointer)
	if onPointer {
		t = pointer.Elem()
	}
	named, _ = types.Unalias(t).(*types.Named)
	return named, onPointer
}

// SameSignature reports whether two functions, or two methods of one type, are called alike.
func SameSignature(a, b *types.Func) bool {
	x, y := a.Signature(), b.Signature()
	if x.Recv() == nil || y.Recv() == nil {
		return x.Recv() == y.Recv() && types.Identical(x, y)
	}
	ownerA, pointerA := receiverOf(a)
	ownerB, pointerB := receiverOf(b)
	switch {
	case pointerA != pointerB || x.RecvTypeParams().Len() != y.RecvTypeParams().Len():
		return false
	case ownerA == nil || ownerB == nil: // of an interface literal
		return ownerA == ownerB && types.Identical(x, y)
	case ownerA.Origin() != ownerB.Origin():
		return false
	case x.RecvTypeParams().Len() == 0:
		return types.Identical(x, y)
	}
	return types.Identical(withTypeParamsOf(y, a), y)
}

// withTypeParamsOf returns the signature of a generic type's method, written with the type parameters of another's.
func withTypeParamsOf(other *types.Signature, method *types.Func) types.Type {
	// go/types substitutes only in instances, so the method is lent to a type made for the purpose.
	var params []*types.TypeParam
	var args []types.Type
	for param := range other.RecvTypeParams().TypeParams() {
		name := types.NewTypeName(param.Obj().Pos(), method.Pkg(), param.Obj().Name(), nil)
		params, args = append(params, types.NewTypeParam(name, types.NewInterfaceType(nil, nil))), append(args, param)
	}
	holder := types.NewNamed(types.NewTypeName(method.Pos(), method.Pkg(), "_", nil), types.NewStruct(nil, nil), []*types.Func{method})
	holder.SetTypeParams(params)
	instance, _ := types.Instantiate(nil, holder, args, false) // fails only when validating
	return instance.(*types.Named).Method(0).Type()
}
