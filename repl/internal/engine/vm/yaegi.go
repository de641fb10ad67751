package vm

import (
	"fmt"
	"io"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"github.com/traefik/yaegi/interp"

	"kiln/repl/internal/engine/rtype"
)

// A Program is the source of one function, F, and the types and constants that
// it names. Parameters that a call leaves out start at zero.
//
// Each program has an interpreter to itself, which holds no state of the
// session. So compiling never disturbs running code, the ten-thousandth
// program costs what the first did, and an unreachable one is collected.
type Program struct {
	Source  string
	Symbols map[string]reflect.Value

	once sync.Once
	run  func([]reflect.Value) []reflect.Value
	err  error
}

func (p *Program) compiled() (func([]reflect.Value) []reflect.Value, error) {
	p.once.Do(p.compile)
	return p.run, p.err
}

func (p *Program) compile() {
	defer func() {
		if r := recover(); r != nil {
			p.err = fmt.Errorf("%v", r)
		}
	}()
	yaegi := interp.New(interp.Options{Stderr: io.Discard})
	if p.err = yaegi.Use(interp.Exports{"vm/vm": p.Symbols, "github.com/traefik/yaegi/yaegi": hooks}); p.err != nil {
		return
	}
	if _, p.err = yaegi.Eval("package main\nimport . \"vm\"\n" + p.Source); p.err == nil {
		p.run = rtype.Unwrap(yaegi.Symbols("main")["main"]["F"])
		p.Source, p.Symbols = "", nil
	}
}

// Converting an int to one of these types is a call that costs a few nanoseconds.
type (
	// Entry makes the variable that is converted the pc of the call in progress.
	Entry int
	// Safepoint leaves the goroutine if its cell was interrupted.
	Safepoint int
	// Resumption leaves the goroutine if its cell gave up waiting for it.
	Resumption int
)

var hooks = map[string]reflect.Value{"convert": reflect.ValueOf(conversion)}

// conversion implements every conversion that programs contain.
func conversion(from, to reflect.Type) func(src, dst reflect.Value) {
	switch {
	case to == reflect.TypeFor[Entry]():
		return func(src, _ reflect.Value) { current().top.pc = (*int)(unsafe.Pointer(src.UnsafeAddr())) }
	case to == reflect.TypeFor[Safepoint]():
		return func(_, _ reflect.Value) { current().poll() }
	case to == reflect.TypeFor[Resumption]():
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
func (t *thread) askedByYaegi(code *Code) bool {
	if t.panic == nil || !strings.HasSuffix(code.Name, ".Error") {
		return false
	}
	var pcs [8]uintptr
	for frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs[:])]); ; {
		frame, more := frames.Next()
		if !strings.HasPrefix(frame.Function, "kiln/") && !strings.HasPrefix(frame.Function, "reflect.") || !more {
			return strings.Contains(frame.Function, "yaegi/interp.runCfg.")
		}
	}
}
