package vm

import (
	"reflect"
	"runtime"
	"strings"
	"unsafe"

	"kiln/repl/internal/engine/abi"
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
func registerEntry()   //nolint:unused // the assembly takes its address
func reflectingEntry() //nolint:unused // the assembly takes its address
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
	shapes := []reflect.Type{f.Header().Type()}
	if f.Reflects() {
		shapes = append(shapes, rtype.PointerShape)
	}
	for _, shape := range captured {
		shapes = append(shapes, rtype.StructShape(reflect.TypeFor[[0]uintptr](), shape))
	}
	return rtype.StructShape(shapes...)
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
	c.made = rtype.FuncPointer(reflect.MakeFunc(c.fn.shape, func(args []reflect.Value) []reflect.Value {
		x := exchange{goroutine: goroutine(), stack: stackInUse(), values: args}
		c.call(&x)
		return x.values
	}))
}

// An exchange has the arguments of a call from compiled code, and then its results.
type exchange struct {
	goroutine uintptr
	stack     int // the bytes in use

	registers *abi.Registers
	held      [abi.Ints]unsafe.Pointer // the pointers among them, where the collector sees them
	values    []reflect.Value          // in place of registers, for a function that reflects
}

// enter is called by registerEntry, with the arguments in r, and leaves the results there.
// The collector cannot stop the goroutine until it has put their pointers where those are seen.
//
//go:nosplit
//go:norace
func enter(c *funcValue, r *abi.Registers, goroutine uintptr, stack int) { //nolint:unused // called from assembly
	x := exchange{goroutine: goroutine, stack: stack, registers: r}
	x.hold(c.fn.in.Pointers)
	c.call(&x)
	runtime.KeepAlive(&x)
}

//go:nosplit
//go:norace
func (x *exchange) hold(pointers uint) {
	for i := 0; pointers != 0; i, pointers = i+1, pointers>>1 {
		if pointers&1 != 0 {
			x.held[i] = *(*unsafe.Pointer)(unsafe.Pointer(&x.registers.Ints[i]))
		}
	}
}

// call makes a call for compiled code, or for yaegi.
func (c *funcValue) call(x *exchange) {
	t := recentThread(x.goroutine)
	if t == nil {
		if t = current(); t == nil {
			c.callOnNewThread(x)
			return
		}
	}
	// A panic is pending if this call comes from compiled code's deferred call. It is put back afterwards.
	caller, pending := t.top, t.panic
	d, depth := c.fn.definition.Load(), x.stack
	if caller != nil {
		depth = max(depth, caller.depth)
	}
	b := d.promoted.Load()
	if b == nil || t.Due() {
		b = t.begin(d)
	}
	fr := t.spareFrame(b, depth)
	if fr == nil {
		fr = t.newFrame(b, depth)
	}
	there := unsafe.Pointer(fr)
	if x.registers != nil {
		c.fn.in.Store(there, x.registers)
		clear(x.held[:])
	} else {
		abi.SetValues(there, c.fn.params, x.values)
	}
	if b.captures.Words.Copy(there, unsafe.Pointer(c)); b.captures.Large != nil {
		b.captures.Large.Copy(there, unsafe.Pointer(c))
	}
	if fr.caller = caller; pending != nil && askedByYaegi(b.code) {
		fr.zeroResults()
	} else if p := fr.try(); p != nil {
		fr.raise(p)
	}
	if x.registers != nil {
		c.fn.out.Load(x.registers, there)
		x.hold(c.fn.out.Pointers)
	} else {
		x.values = copies(abi.Values(there, c.fn.results))
	}
	if b.registers.Words.Erase(there); b.registers.Spans != nil {
		b.registers.Spans.Erase(there)
	}
	if t.keep(fr); pending != nil {
		t.panic = pending
	}
}

func (c *funcValue) callOnNewThread(x *exchange) {
	defer enterCallback().leaveCallback()
	c.call(x)
}

func copies(variables []reflect.Value) []reflect.Value {
	for i, v := range variables {
		variables[i] = reflect.New(v.Type()).Elem()
		variables[i].Set(v)
	}
	return variables
}

// raise goes on with a panic into the compiled code that called fr. If that would end the process, the
// panic is reported and the call returns zeros. raise is called after the recovery and not from
// the deferred call, so the stack has been unwound, which keeps the cost of a deep panic linear.
func (fr *frame) raise(p *panicking) {
	t := fr.thread()
	if t.role != callbackThread || fr.caller != nil || callerRecovers() {
		t.panic = p
		panic(p.value)
	}
	t.failure = p.failure()
	t.stopAtPanic(p, UnrecoveredPanics)
	fr.zeroResults()
}

// try runs a frame's steps, and returns the panic that ended them, if one did.
func (fr *frame) try() (p *panicking) {
	t, returned := fr.thread(), false
	t.top = fr
	defer func() {
		if !returned {
			p = t.trackPanic(recover())
		}
		t.top = fr.caller
	}()
	fr.body.first.Run(&fr.Frame)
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
