package closures

import (
	"cmp"
	"go/token"
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/ir"
)

// operands are the frame offsets of a binary operation's result and arguments.
type operands struct{ dst, x, y uintptr }

// An arithmetic makes the steps for the operators of one kind of value.
type arithmetic struct {
	unary    func(op token.Token, dst, x uintptr, next Step) Step
	binary   func(in *ir.Binary, o operands, next Step) Step
	increase func(to *place, x uintptr, next Step) Step
	// branch makes a conditional jump. op is ==, < or <=.
	branch func(op token.Token, x, y uintptr, yes, no Step) Step
}

type (
	integer interface {
		int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
	}
	realNumber interface{ integer | float32 | float64 }
	number     interface {
		realNumber | complex64 | complex128
	}
)

func integers[T integer]() arithmetic {
	return arithmetic{integerUnary[T], integerBinary[T], increase[T], ordered[T]}
}

var arithmetics = [...]arithmetic{
	reflect.Int: integers[int64](), reflect.Uint: integers[uint64](), reflect.Uintptr: integers[uint64](),
	reflect.Int8: integers[int8](), reflect.Int16: integers[int16](), reflect.Int32: integers[int32](), reflect.Int64: integers[int64](),
	reflect.Uint8: integers[uint8](), reflect.Uint16: integers[uint16](), reflect.Uint32: integers[uint32](), reflect.Uint64: integers[uint64](),

	reflect.Float32:       {negate[float32], numberBinary[float32], increase[float32], ordered[float32]},
	reflect.Float64:       {negate[float64], numberBinary[float64], increase[float64], ordered[float64]},
	reflect.Complex64:     {negate[complex64], numberBinary[complex64], increase[complex64], equal[complex64]},
	reflect.Complex128:    {negate[complex128], numberBinary[complex128], increase[complex128], equal[complex128]},
	reflect.Bool:          {unary: not, branch: equal[bool]},
	reflect.String:        {binary: concatenate, branch: ordered[string]},
	reflect.UnsafePointer: {branch: equal[unsafe.Pointer]},
}

func not(_ token.Token, dst, x uintptr, next Step) Step {
	return func(fr *Frame) Step { *at[bool](fr, dst) = !*at[bool](fr, x); return next }
}

//go:noinline
func negate[T number](_ token.Token, dst, x uintptr, next Step) Step {
	return func(fr *Frame) Step { *at[T](fr, dst) = -*at[T](fr, x); return next }
}

//go:noinline
func integerUnary[T integer](op token.Token, dst, x uintptr, next Step) Step {
	if op == token.XOR {
		return func(fr *Frame) Step { *at[T](fr, dst) = ^*at[T](fr, x); return next }
	}
	return negate[T](op, dst, x, next)
}

func concatenate(_ *ir.Binary, o operands, next Step) Step {
	return func(fr *Frame) Step {
		*at[string](fr, o.dst) = *at[string](fr, o.x) + *at[string](fr, o.y)
		return next
	}
}

func numberBinary[T number](in *ir.Binary, o operands, next Step) Step {
	dst, x, y, site := o.dst, o.x, o.y, in.Site
	switch in.Op {
	case token.ADD:
		return func(fr *Frame) Step { *at[T](fr, dst) = *at[T](fr, x) + *at[T](fr, y); return next }
	case token.SUB:
		return func(fr *Frame) Step { *at[T](fr, dst) = *at[T](fr, x) - *at[T](fr, y); return next }
	case token.MUL:
		return func(fr *Frame) Step { *at[T](fr, dst) = *at[T](fr, x) * *at[T](fr, y); return next }
	case token.QUO:
		return func(fr *Frame) Step { fr.Site = site; *at[T](fr, dst) = *at[T](fr, x) / *at[T](fr, y); return next }
	}
	return unknown(in.Op)
}

func increase[T number](p *place, x uintptr, next Step) Step {
	switch root, offset, global := p.root, p.offset, p.global; {
	case p.direct() && p.route == ir.Global:
		return func(fr *Frame) Step { *(*T)(unsafe.Add(*global, offset)) += *at[T](fr, x); return next }
	case p.direct() && p.route == ir.Pointer:
		return func(fr *Frame) Step {
			if base := *at[unsafe.Pointer](fr, root); base != nil {
				*(*T)(unsafe.Add(base, offset)) += *at[T](fr, x)
				return next
			}
			return p.failed(fr)
		}
	}
	return func(fr *Frame) Step { *(*T)(p.locate(fr)) += *at[T](fr, x); return next }
}

func integerBinary[T integer](in *ir.Binary, o operands, next Step) Step {
	dst, x, y, site := o.dst, o.x, o.y, in.Site
	switch in.Op {
	case token.REM:
		return func(fr *Frame) Step { fr.Site = site; *at[T](fr, dst) = *at[T](fr, x) % *at[T](fr, y); return next }
	case token.AND:
		return func(fr *Frame) Step { *at[T](fr, dst) = *at[T](fr, x) & *at[T](fr, y); return next }
	case token.OR:
		return func(fr *Frame) Step { *at[T](fr, dst) = *at[T](fr, x) | *at[T](fr, y); return next }
	case token.XOR:
		return func(fr *Frame) Step { *at[T](fr, dst) = *at[T](fr, x) ^ *at[T](fr, y); return next }
	case token.AND_NOT:
		return func(fr *Frame) Step { *at[T](fr, dst) = *at[T](fr, x) &^ *at[T](fr, y); return next }
	case token.SHL, token.SHR:
		if in.Y.Shape.Kind() == reflect.Int64 {
			return shift[T, int64](in, o, next)
		}
		return shift[T, uint64](in, o, next)
	}
	return numberBinary[T](in, o, next)
}

//go:noinline
func shift[T, Count integer](in *ir.Binary, o operands, next Step) Step {
	dst, x, y, site := o.dst, o.x, o.y, in.Site
	if in.Op == token.SHL {
		return func(fr *Frame) Step {
			fr.Site = site
			*at[T](fr, dst) = *at[T](fr, x) << *at[Count](fr, y)
			return next
		}
	}
	return func(fr *Frame) Step {
		fr.Site = site
		*at[T](fr, dst) = *at[T](fr, x) >> *at[Count](fr, y)
		return next
	}
}

//go:noinline
func equal[T comparable](_ token.Token, x, y uintptr, yes, no Step) Step {
	return func(fr *Frame) Step {
		if *at[T](fr, x) == *at[T](fr, y) {
			return yes
		}
		return no
	}
}

//go:noinline
func ordered[T cmp.Ordered](op token.Token, x, y uintptr, yes, no Step) Step {
	switch op {
	case token.LSS:
		return func(fr *Frame) Step {
			if *at[T](fr, x) < *at[T](fr, y) {
				return yes
			}
			return no
		}
	case token.LEQ:
		return func(fr *Frame) Step {
			if *at[T](fr, x) <= *at[T](fr, y) {
				return yes
			}
			return no
		}
	}
	return equal[T](op, x, y, yes, no)
}

func conversion(to, from reflect.Kind, dst, x uintptr, next Step) Step {
	switch from {
	case reflect.Int, reflect.Int64:
		return convertFrom[int64](to, dst, x, next)
	case reflect.Uint, reflect.Uint64, reflect.Uintptr:
		return convertFrom[uint64](to, dst, x, next)
	case reflect.Int8:
		return convertFrom[int8](to, dst, x, next)
	case reflect.Int16:
		return convertFrom[int16](to, dst, x, next)
	case reflect.Int32:
		return convertFrom[int32](to, dst, x, next)
	case reflect.Uint8:
		return convertFrom[uint8](to, dst, x, next)
	case reflect.Uint16:
		return convertFrom[uint16](to, dst, x, next)
	case reflect.Uint32:
		return convertFrom[uint32](to, dst, x, next)
	case reflect.Float32:
		return convertFrom[float32](to, dst, x, next)
	case reflect.Float64:
		return convertFrom[float64](to, dst, x, next)
	case reflect.Complex64:
		return func(fr *Frame) Step { *at[complex128](fr, dst) = complex128(*at[complex64](fr, x)); return next }
	}
	return func(fr *Frame) Step { *at[complex64](fr, dst) = complex64(*at[complex128](fr, x)); return next }
}

func convertFrom[From realNumber](to reflect.Kind, dst, x uintptr, next Step) Step {
	switch to {
	case reflect.Int, reflect.Int64:
		return convert[int64, From](dst, x, next)
	case reflect.Uint, reflect.Uint64, reflect.Uintptr:
		return convert[uint64, From](dst, x, next)
	case reflect.Int8:
		return convert[int8, From](dst, x, next)
	case reflect.Int16:
		return convert[int16, From](dst, x, next)
	case reflect.Int32:
		return convert[int32, From](dst, x, next)
	case reflect.Uint8:
		return convert[uint8, From](dst, x, next)
	case reflect.Uint16:
		return convert[uint16, From](dst, x, next)
	case reflect.Uint32:
		return convert[uint32, From](dst, x, next)
	case reflect.Float32:
		return convert[float32, From](dst, x, next)
	case reflect.Float64:
		return convert[float64, From](dst, x, next)
	}
	return unknown(to)
}

//go:noinline
func convert[To, From realNumber](dst, x uintptr, next Step) Step {
	return func(fr *Frame) Step { *at[To](fr, dst) = To(*at[From](fr, x)); return next }
}
