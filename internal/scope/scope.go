// Package scope gives each goroutine settings of its own, which the goroutines
// that it starts inherit: NoGrad, a trainer's random stream, who is watching
// layers, how the work is interrupted.
//
// Go has no such storage, but a goroutine's profiler labels are inherited in just
// this way, in compiled code too. The settings ride on one label. Code that sets
// labels of its own, with pprof.Do, sees the defaults while it runs.
package scope

import "unsafe"

// A Key names one setting, whose value outside any scope is T's zero.
type Key[T any] struct{ slot int }

var keyCount int

// NewKey returns a new key. Call it while packages are initialized.
func NewKey[T any]() Key[T] {
	keyCount++
	return Key[T]{keyCount - 1}
}

// Get returns the calling goroutine's value.
func (k Key[T]) Get() T { return k.In(Current()) }

// In returns the value in s.
func (k Key[T]) In(s Scope) (value T) {
	if s.frame != nil && k.slot < len(s.frame.values) {
		value, _ = s.frame.values[k.slot].(T)
	}
	return value
}

// Enter gives the calling goroutine a new value, until it calls leave. Goroutines
// that it starts meanwhile keep that value for as long as they live.
func (k Key[T]) Enter(value T) (leave func()) {
	next := newFrame(Current().frame)
	next.values[k.slot] = value
	return Scope{next}.Enter()
}

// A Scope is a value for every key. The zero Scope has the defaults.
type Scope struct{ frame *frame }

// Current returns the calling goroutine's scope.
func Current() Scope {
	labels := (*[]label)(getLabels())
	if labels == nil || len(*labels) != 1 || unsafe.StringData((*labels)[0].key) != unsafe.StringData(labelKey) {
		return Scope{}
	}
	return Scope{(*frame)(unsafe.Pointer(labels))}
}

// Enter puts the calling goroutine in s, until it calls leave.
func (s Scope) Enter() (leave func()) {
	outer := getLabels()
	setLabels(unsafe.Pointer(s.frame))
	return func() { setLabels(outer) }
}

// A frame begins as the runtime's set of labels does, so that a profile can read it.
type frame struct {
	labels []label
	values []any
}

// A label is laid out as the runtime's, with a key and a value, which is always empty here.
type label struct{ key, _ string }

// A frame is recognized by the address of this string, which no other set of labels has.
var labelKey = string([]byte("kiln.scope"))

var frameLabels = []label{{key: labelKey}}

func newFrame(outer *frame) *frame {
	f := &frame{frameLabels, make([]any, keyCount)}
	if outer != nil {
		copy(f.values, outer.values)
	}
	return f
}

// The runtime promises to keep these two; see go.dev/issue/67401.

//go:linkname getLabels runtime/pprof.runtime_getProfLabel
func getLabels() unsafe.Pointer

//go:linkname setLabels runtime/pprof.runtime_setProfLabel
func setLabels(labels unsafe.Pointer)
