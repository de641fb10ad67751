package lower

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/rtype"
	"kiln/repl/internal/engine/vm"
)

// builtinCall is [function.prepare] for a call of a built-in function, those of unsafe included.
func (f *function) builtinCall(e *ast.CallExpr) (operands []value, finish func(f *function, operands []value) []value) {
	name, ok := ast.Unparen(e.Fun).(*ast.Ident)
	if !ok {
		name = ast.Unparen(e.Fun).(*ast.SelectorExpr).Sel
	}
	t := f.typeOf(e)
	switch name.Name {
	case "make":
		for _, size := range e.Args[1:] {
			operands = append(operands, f.integer(size))
		}
	case "new":
		if operands = []value{f.zero(pointee(t))}; !f.info.Types[e.Args[0]].IsType() {
			operands[0] = f.exprAs(e.Args[0], pointee(t))
		}
	case "Sizeof", "Alignof", "Offsetof": // not constant in generic code
		operands = []value{f.literal(reflect.ValueOf(f.measure(name.Name, e.Args[0])), t)}
	default:
		operands = f.arguments(e.Args)
	}
	return operands, func(f *function, args []value) []value {
		if name.Name == "append" {
			return []value{f.append(t, args, e.Ellipsis.IsValid())}
		}
		if result := f.apply(name.Name, t, args); result.Value != nil {
			return []value{result}
		}
		return nil
	}
}

func (f *function) measure(name string, arg ast.Expr) uintptr {
	switch name {
	case "Sizeof":
		return f.shape(f.typeOf(arg)).Size()
	case "Alignof":
		return uintptr(f.shape(f.typeOf(arg)).Align())
	}
	selector := ast.Unparen(arg).(*ast.SelectorExpr)
	shape, offset := f.shape(pointee(f.typeOf(selector.X))), uintptr(0)
	for _, index := range f.info.Selections[selector].Index() {
		shape, offset = shape.Field(index).Type, offset+shape.Field(index).Offset
	}
	return offset
}

// apply emits a built-in whose result has type t.
func (f *function) apply(name string, t types.Type, args []value) value {
	switch name {
	case "len", "cap":
		return f.size(name, args[0])
	case "make":
		return f.make(t, args)
	case "new":
		return f.box(args[0]).as(t)
	case "copy":
		return f.host(f.slices(args[0].typ).Copy, t, args[0], f.convert(args[1], args[0].typ))
	case "min", "max":
		return f.extreme(name, t, args)
	case "complex", "real", "imag":
		return f.complex(name, t, args)
	case "recover":
		return f.host(vm.Recover, anyType)
	case "panic":
		return f.host(vm.Panic, nil, f.convert(args[0], anyType))
	case "close":
		return f.host(vm.Close, nil, args[0])
	case "delete":
		key := f.convert(args[1], args[0].typ.Underlying().(*types.Map).Key())
		return f.host(f.maps(args[0].typ).Delete, nil, args[0], f.borrowed(key))
	case "clear":
		if is[*types.Map](args[0].typ) {
			return f.host(f.maps(args[0].typ).Clear, nil, args[0])
		}
		return f.host(f.slices(args[0].typ).Clear, nil, args[0])
	case "print", "println":
		stderr := f.Stderr
		return f.host(func(args []any) { builtin.Print(stderr, name == "println", args) }, nil, f.pack(types.NewSlice(anyType), args))
	}
	return f.unsafe(name, t, args)
}

func (f *function) size(name string, x value) value {
	switch {
	case is[*types.Chan](x.typ) && name == "len":
		return f.host(vm.ChanLen, intType, x)
	case is[*types.Chan](x.typ):
		return f.host(vm.ChanCap, intType, x)
	case is[*types.Slice](x.typ) && name == "cap":
		return f.compute(intType, &ir.Length{X: x.Value})
	}
	return f.length(x)
}

func (f *function) make(t types.Type, sizes []value) value {
	if len(sizes) == 0 {
		sizes = []value{f.int(0)}
	}
	switch t.Underlying().(type) {
	case *types.Map:
		return f.host(f.maps(t).Make, t, sizes[0])
	case *types.Chan:
		return f.host(f.chans(t).Make, t, sizes[0])
	}
	return f.host(f.slices(t).Make, t, sizes[0], sizes[len(sizes)-1])
}

func (f *function) append(t types.Type, args []value, spread bool) value {
	s, elem := f.convert(args[0], t), elemOf(t)
	switch {
	case spread:
		return f.host(f.slices(t).Append, t, s, f.convert(args[1], t))
	case len(args) == 2:
		return f.compute(t, &ir.Append{Slice: s.Value, X: f.convert(args[1], elem).Value})
	}
	return f.host(f.slices(t).Append, t, s, f.pack(t, args[1:]))
}

func least[T cmp.Ordered](x, y T) T    { return min(x, y) }
func greatest[T cmp.Ordered](x, y T) T { return max(x, y) }

// floatExtremes know about NaN and minus zero.
var floatExtremes = map[string]map[reflect.Kind]any{
	"min": {reflect.Float32: least[float32], reflect.Float64: least[float64]},
	"max": {reflect.Float32: greatest[float32], reflect.Float64: greatest[float64]},
}

func (f *function) extreme(name string, t types.Type, args []value) value {
	op := token.LSS
	if name == "max" {
		op = token.GTR
	}
	best := f.inTemp(args[0].as(t))
	for _, v := range args[1:] {
		if fn, ok := floatExtremes[name][best.Shape.Kind()]; ok {
			best = f.host(fn, t, best, v)
		} else {
			f.when(f.test(v, op, best), func() { f.copyTo(best, v) })
		}
	}
	return best
}

// complex works in double precision, which holds the parts of any complex number exactly.
func (f *function) complex(name string, t types.Type, args []value) value {
	float, wide := types.Typ[types.Float64], types.Typ[types.Complex128]
	var result value
	switch name {
	case "complex":
		result = f.host(func(x, y float64) complex128 { return complex(x, y) }, wide, f.convert(args[0], float), f.convert(args[1], float))
	case "real":
		result = f.host(func(z complex128) float64 { return real(z) }, float, f.convert(args[0], wide))
	default:
		result = f.host(func(z complex128) float64 { return imag(z) }, float, f.convert(args[0], wide))
	}
	return f.convert(result, t)
}

func (f *function) unsafe(name string, t types.Type, args []value) value {
	switch name {
	case "Add":
		return f.host(func(p unsafe.Pointer, n int) unsafe.Pointer { return unsafe.Add(p, n) }, t, args[0], f.convert(args[1], intType))
	case "Slice":
		return f.host(f.slices(t).At, t, args[0], f.convert(args[1], intType))
	case "String":
		return f.host(func(p *byte, n int) string { return unsafe.String(p, n) }, t, args[0], f.convert(args[1], intType))
	case "SliceData":
		return f.host(func(s rtype.Slice) unsafe.Pointer { return s.Data }, t, args[0])
	case "StringData":
		return f.host(func(s string) *byte { return unsafe.StringData(s) }, t, args[0])
	}
	// For Sizeof, Alignof and Offsetof, the operand is already the result.
	return args[0]
}
