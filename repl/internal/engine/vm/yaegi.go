package vm

import (
	"io"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/traefik/yaegi/interp"

	"kiln/repl/internal/engine/abi"
	"kiln/repl/internal/engine/closures"
	"kiln/repl/internal/engine/ir"
	"kiln/repl/internal/engine/printer"
	"kiln/repl/internal/engine/rtype"
)

// A yaegiFrame says where yaegi keeps the state of a call.
type yaegiFrame struct {
	pc        *ir.SiteIndex
	variables []unsafe.Pointer // the registers of the code's Variables
}

// interpret hands a function to yaegi.
//
// Each function has an interpreter to itself, which holds no state of the
// session. So compiling never disturbs running code, the ten-thousandth
// function costs what the first did, and an unreachable one is collected.
func interpret(fn *Func, code *Code) *body {
	source, symbols := printer.Print(code.Function)
	yaegi := interp.New(interp.Options{Stderr: io.Discard})
	err := yaegi.Use(interp.Exports{"vm/vm": symbols, "github.com/traefik/yaegi/yaegi": hooks})
	if err == nil {
		_, err = yaegi.Eval("package main\nimport . \"vm\"\n" + source)
	}
	if err != nil {
		panic(err)
	}
	run, b := rtype.Unwrap(yaegi.Symbols("main")["main"]["F"]), newBody(fn, code)
	given, results := slices.Concat(b.env, b.resultBoxes, fn.params), fn.results[:len(code.Results)]
	return b.seal(func(f *closures.Frame) closures.Step {
		fr := frameOf(f)
		fr.Site, fr.yaegi = 0, new(yaegiFrame)
		abi.SetValues(unsafe.Pointer(fr), results, run(abi.Values(unsafe.Pointer(fr), given)))
		fr.Site, fr.yaegi = fr.siteIndex(), nil
		return nil
	})
}

var hooks = map[string]reflect.Value{"convert": reflect.ValueOf(conversion)}

// conversion implements every conversion that programs contain.
func conversion(from, to reflect.Type) func(src, dst reflect.Value) {
	switch {
	case to == reflect.TypeFor[printer.Entry]():
		return func(src, _ reflect.Value) { current().top.yaegi.pc = (*ir.SiteIndex)(unsafe.Pointer(src.UnsafeAddr())) }
	case to == reflect.TypeFor[printer.Exposure]():
		return func(src, _ reflect.Value) {
			state := current().top.yaegi
			state.variables = append(state.variables, src.UnsafePointer())
		}
	case to == reflect.TypeFor[printer.Safepoint]():
		return func(_, _ reflect.Value) { current().poll() }
	case to == reflect.TypeFor[printer.Resumption]():
		return func(_, _ reflect.Value) { current().resume() }
	case to.Kind() == reflect.Pointer && to.Elem().Kind() == reflect.Func: // from a func value
		return func(src, dst reflect.Value) { *slot(dst) = unsafe.Pointer(new(notNil(src.UnsafePointer()))) }
	case to.Kind() == reflect.Pointer: // only ever to follow it
		return func(src, dst reflect.Value) { *slot(dst) = notNil(src.UnsafePointer()) }
	case from.Kind() == reflect.Pointer:
		return func(src, dst reflect.Value) { *slot(dst) = src.UnsafePointer() }
	}
	return numericConversion(from, to)
}

func slot(v reflect.Value) *unsafe.Pointer { return (*unsafe.Pointer)(unsafe.Pointer(v.UnsafeAddr())) }

func notNil(p unsafe.Pointer) unsafe.Pointer {
	_ = *(*struct{})(p)
	return p
}

func numericConversion(from, to reflect.Type) func(src, dst reflect.Value) {
	switch zero := reflect.Zero(from); {
	case zero.CanInt():
		return numberTo(to, reflect.Value.Int)
	case zero.CanUint():
		return numberTo(to, reflect.Value.Uint)
	case zero.CanFloat():
		return numberTo(to, reflect.Value.Float)
	}
	return nil // complex numbers are left to yaegi
}

func numberTo[N int64 | uint64 | float64](to reflect.Type, get func(reflect.Value) N) func(src, dst reflect.Value) {
	switch zero := reflect.Zero(to); {
	case to.Kind() == reflect.Float32: // rounded once
		return func(src, dst reflect.Value) { dst.SetFloat(float64(float32(get(src)))) }
	case to.Kind() == reflect.Int32: // as the processor does when out of range
		return func(src, dst reflect.Value) { dst.SetInt(int64(int32(get(src)))) }
	case zero.CanFloat():
		return func(src, dst reflect.Value) { dst.SetFloat(float64(get(src))) }
	case zero.CanInt():
		return func(src, dst reflect.Value) { dst.SetInt(int64(get(src))) }
	}
	return func(src, dst reflect.Value) { dst.SetUint(uint64(get(src))) }
}

// askedByYaegi reports whether code is an Error method that yaegi is calling.
// It calls that of every panic that passes through it, which Go does not.
func askedByYaegi(code *Code) bool {
	if strings.HasSuffix(code.Name, ".Error") {
		for function := range compiledCallers {
			return strings.Contains(function, "yaegi/interp.runCfg.")
		}
	}
	return false
}
