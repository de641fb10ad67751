package vm

import (
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"kiln/repl/internal/engine/abi"
	"kiln/repl/internal/engine/closures"
	"kiln/repl/internal/engine/rtype"
)

// A funcValue is the start of what an interpreted function's func value points to.
// Compiled code calls it as it does any closure: it jumps to entry, with the
// funcValue in a register. What the function has captured follows; see [Func.ClosureShape].
type funcValue struct {
	entry uintptr
	fn    *Func
}

// A reflectingValue starts a func value whose operands do not all fit in registers.
type reflectingValue struct {
	funcValue
	made unsafe.Pointer // by reflect.MakeFunc
}

// The two entries are in assembly. registerEntry saves the registers that hold
// arguments and calls [enter]; reflectingEntry jumps on to [reflectingValue.made].
func registerEntry()
func reflectingEntry()
func entries() (register, reflecting uintptr)

var registerCode, reflectingCode = entries()

// interpreted reports whether c, which may be any func value, is one of ours.
func (c *funcValue) interpreted() bool { return c.entry == registerCode || c.entry == reflectingCode }

// Value returns the func value of a function that captures nothing.
func (f *Func) Value() unsafe.Pointer {
	c := &reflectingValue{funcValue: f.header()}
	if f.Reflects() {
		Bind(unsafe.Pointer(c))
	}
	return unsafe.Pointer(c)
}

func (f *Func) header() funcValue {
	if f.Reflects() {
		return funcValue{reflectingCode, f}
	}
	return funcValue{registerCode, f}
}

// Header returns what the first field of each of the function's closures holds.
func (f *Func) Header() reflect.Value {
	header := reflect.ValueOf(f.header())
	return rtype.Retype(header, rtype.Shape(header.Type()))
}

// Reflects reports whether each of the function's closures must be passed to [Bind].
func (f *Func) Reflects() bool { return f.in == nil }

// ClosureShape returns the struct that a func value of f points to. Its last fields
// each have one of the captured values, aligned to a word, as their field F1.
func (f *Func) ClosureShape(captured []reflect.Type) reflect.Type {
	structOf := func(shapes ...reflect.Type) reflect.Type {
		fields := make([]reflect.StructField, len(shapes))
		for i, shape := range shapes {
			fields[i] = reflect.StructField{Name: "F" + strconv.Itoa(i), Type: shape}
		}
		return reflect.StructOf(fields)
	}
	shapes := []reflect.Type{f.Header().Type()}
	if f.Reflects() {
		shapes = append(shapes, rtype.PointerShape)
	}
	for _, shape := range captured {
		shapes = append(shapes, structOf(reflect.TypeFor[[0]uintptr](), shape))
	}
	return structOf(shapes...)
}

func (f *Func) capturedOperands(captured []reflect.Type) (operands []abi.Operand) {
	closure := f.ClosureShape(captured)
	for i, shape := range captured {
		operands = append(operands, abi.Operand{Shape: shape, Offset: closure.Field(closure.NumField() - len(captured) + i).Offset})
	}
	return operands
}

// Bind finishes a func value of a function that [Func.Reflects].
func Bind(closure unsafe.Pointer) {
	c := (*reflectingValue)(closure)
	c.made = rtype.FuncPointer(reflect.MakeFunc(c.fn.shape, func(args []reflect.Value) (results []reflect.Value) {
		c.call(func(fr unsafe.Pointer) { abi.SetValues(fr, c.fn.params, args) }, func(fr unsafe.Pointer) {
			for _, v := range abi.Values(fr, c.fn.results) {
				results = append(results, reflect.New(v.Type()).Elem())
				results[len(results)-1].Set(v)
			}
		})
		return results
	}))
}

// enter is called by registerEntry, with the arguments in r, and leaves the results there.
// The collector cannot stop the goroutine until it has put their pointers where those are seen.
//
//go:nosplit
//go:norace
func enter(c *funcValue, r *abi.Registers) { //nolint:unused // called from assembly
	var held [abi.Ints]unsafe.Pointer
	hold(&held, r, c.fn.in.Pointers)
	c.callWithRegisters(r, &held)
	runtime.KeepAlive(&held)
}

//go:nosplit
//go:norace
func hold(held *[abi.Ints]unsafe.Pointer, r *abi.Registers, pointers uint) { //nolint:unused // called from assembly
	for i := 0; pointers != 0; i, pointers = i+1, pointers>>1 {
		if pointers&1 != 0 {
			held[i] = *(*unsafe.Pointer)(unsafe.Pointer(&r.Ints[i]))
		}
	}
}

func (c *funcValue) callWithRegisters(r *abi.Registers, held *[abi.Ints]unsafe.Pointer) { //nolint:unused // called from assembly
	c.call(func(fr unsafe.Pointer) {
		c.fn.in.Store(fr, r)
		*held = [abi.Ints]unsafe.Pointer{}
	}, func(fr unsafe.Pointer) {
		c.fn.out.Load(r, fr)
		hold(held, r, c.fn.out.Pointers)
	})
}

// call makes a call for compiled code, or for yaegi. give puts the arguments in the frame, and take reads the results.
func (c *funcValue) call(give, take func(frame unsafe.Pointer)) {
	t := current()
	outermost := t == nil
	if outermost {
		t = enterCallback()
		defer t.leaveCallback()
	}
	caller, pending := t.top, t.panic // compiled code may be running its deferred calls
	b, first := t.begin(c.fn.definition.Load())
	depth := stackInUse()
	if caller != nil {
		depth = max(depth, caller.depth)
	}
	fr := t.newFrame(b, depth)
	give(unsafe.Pointer(fr))
	if len(b.env) > 0 {
		b.captures.Copy(unsafe.Pointer(fr), unsafe.Pointer(c))
	}
	fr.caller = caller
	if pending != nil && askedByYaegi(b.code) {
		fr.zeroResults()
	} else if p := fr.try(first); p != nil {
		// The stack was unwound to here, which keeps a deep panic's cost linear.
		if !outermost || callerRecovers() {
			t.panic = p
			panic(p.value)
		}
		t.failure = p.failure()
		fr.zeroResults()
	}
	take(unsafe.Pointer(fr))
	t.recycle(fr)
	if pending != nil {
		t.panic = pending
	}
}

// try runs a frame's steps, and returns the panic that ended them, if one did.
func (fr *frame) try(first closures.Step) (p *panicking) {
	t, returned := fr.thread(), false
	t.top = fr
	defer func() {
		if !returned {
			p = t.trackPanic(recover())
		}
		t.top = fr.caller
	}()
	first.Run(&fr.Frame)
	returned = true
	return nil
}

func (fr *frame) zeroResults() {
	for _, v := range abi.Values(unsafe.Pointer(fr), fr.body.fn.results) {
		v.SetZero()
	}
}

// compiledCallers yields the names of the functions that have called interpreted code, innermost first.
func compiledCallers(yield func(function string) bool) {
	var pcs [64]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		plumbing := strings.HasPrefix(frame.Function, "kiln/repl/internal/engine/vm.") || strings.HasPrefix(frame.Function, "reflect.")
		if !plumbing && !yield(frame.Function) {
			return
		}
	}
}

// callerRecovers reports whether the compiled code that started this goroutine deals with
// the panics of callbacks. The rest of the standard library would let one end the process.
func callerRecovers() bool {
	for function := range compiledCallers {
		if strings.HasPrefix(function, "kiln/") || strings.HasPrefix(function, "net/http.") || strings.HasPrefix(function, "fmt.") {
			return true
		}
	}
	return false
}
