package lower

import (
	"go/ast"
	"go/constant"
	"go/types"
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/rtype"
)

func (f *function) composite(lit *ast.CompositeLit) value {
	t := f.typeOf(lit)
	if isPointer(t) { // the & is implied
		return f.box(f.compositeOf(lit, pointee(t))).as(t)
	}
	return f.compositeOf(lit, t)
}

func (f *function) compositeOf(lit *ast.CompositeLit, t types.Type) value {
	switch u := t.Underlying().(type) {
	case *types.Struct:
		return f.structLit(lit, t, u)
	case *types.Map:
		m := f.host(f.maps(t).Make, t, f.int(len(lit.Elts)))
		for _, elt := range lit.Elts {
			f.statement(func() {
				pair := elt.(*ast.KeyValueExpr)
				key := f.exprAs(pair.Key, u.Key())
				v := f.expr(pair.Value)
				f.store(f.mapEntry(m, key), v)
			})
		}
		return m
	}
	return f.sequenceLit(lit, t)
}

func (f *function) structLit(lit *ast.CompositeLit, t types.Type, fields *types.Struct) value {
	if len(lit.Elts) == 0 {
		return f.zero(t)
	}
	result := f.zeroed(t)
	for index, elt := range lit.Elts {
		if pair, ok := elt.(*ast.KeyValueExpr); ok {
			for index, elt = 0, pair.Value; fields.Field(index).Name() != pair.Key.(*ast.Ident).Name; {
				index++
			}
		}
		f.statement(func() {
			if v := f.expr(elt); fields.Field(index).Name() != "_" { // those stay zero
				f.store(f.field(placeOf(result), index), v)
			}
		})
	}
	return result
}

// sequenceLit makes an array or a slice. Constants of a basic type are copied in all at once.
func (f *function) sequenceLit(lit *ast.CompositeLit, t types.Type) value {
	elts, indices, length := make([]ast.Expr, len(lit.Elts)), make([]int, len(lit.Elts)), 0
	next := 0
	for i, elt := range lit.Elts {
		if pair, ok := elt.(*ast.KeyValueExpr); ok {
			key, _ := constant.Int64Val(constant.ToInt(f.info.Types[pair.Key].Value))
			next, elt = int(key), pair.Value
		}
		elts[i], indices[i] = elt, next
		next++
		length = max(length, next)
	}
	if array, ok := t.Underlying().(*types.Array); ok {
		length = int(array.Len())
	}
	const few = 8
	var result value
	switch elem := elemOf(t); {
	case len(elts) > few && is[*types.Basic](elem):
		table := reflect.New(reflect.ArrayOf(length, f.shape(elem))).Elem()
		for i, elt := range elts {
			if c := f.info.Types[elt].Value; c != nil {
				table.Index(indices[i]).Set(constantValue(c, f.shape(elem)))
				elts[i] = nil
			}
		}
		result = f.fromTable(table, t)
	case is[*types.Array](t):
		result = f.zeroed(t)
	default:
		result = f.makeSlice(t, length)
	}
	for i, elt := range elts {
		if elt != nil {
			f.statement(func() {
				v := f.expr(elt)
				f.store(f.element(placeOf(result), f.int(indices[i])), v)
			})
		}
	}
	return result
}

func (f *function) fromTable(table reflect.Value, t types.Type) value {
	if is[*types.Array](t) {
		return f.load(f.fixed(table.Addr().UnsafePointer(), t))
	}
	ops, n := f.slices(t), table.Len()
	source := builtin.Whole(unsafe.Pointer(table.UnsafeAddr()), n)
	return f.host(func() rtype.Slice {
		made := ops.Make(n, n)
		ops.Copy(made, source)
		return made
	}, t)
}

func (f *function) makeSlice(t types.Type, length int) value {
	return f.host(f.slices(t).Make, t, f.int(length), f.int(length))
}

// pack returns a slice of type t that holds elements, or nil if there are none.
func (f *function) pack(t types.Type, elements []value) value {
	if len(elements) == 0 {
		return f.zero(t)
	}
	s := f.makeSlice(t, len(elements))
	for i, v := range elements {
		f.statement(func() { f.store(f.element(placeOf(s), f.int(i)), v) })
	}
	return s
}
