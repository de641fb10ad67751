package vm

import (
	"reflect"
	"unsafe"

	"kiln/repl/internal/engine/builtin"
	"kiln/repl/internal/engine/rtype"
)

func at(t reflect.Type, p unsafe.Pointer) reflect.Value { return reflect.NewAt(t, p).Elem() }

// Chan holds the operations on channels whose elements have one shape.
// Elements are passed by address.
type Chan struct {
	typ   reflect.Type
	quick channelTrier // nil if the elements need reflection
}

// A channelTrier sends or receives if that needs no wait.
type channelTrier interface {
	send(ch, elem unsafe.Pointer) (sent bool)
	receive(ch, elem unsafe.Pointer) (received, ok bool)
}

// A typedTrier treats elements as a T, which has their size and their pointers.
type typedTrier[T any] struct{}

func (typedTrier[T]) send(ch, elem unsafe.Pointer) bool {
	select {
	case *(*chan T)(unsafe.Pointer(&ch)) <- *(*T)(elem):
		return true
	default:
		return false
	}
}

func (typedTrier[T]) receive(ch, elem unsafe.Pointer) (received, ok bool) {
	select {
	case *(*T)(elem), ok = <-*(*chan T)(unsafe.Pointer(&ch)):
		return true, ok
	default:
		return false, false
	}
}

var triers = map[reflect.Kind]channelTrier{
	reflect.Int: typedTrier[int]{}, reflect.Int64: typedTrier[int]{}, reflect.Float64: typedTrier[int]{}, reflect.Bool: typedTrier[bool]{},
	reflect.String: typedTrier[string]{}, reflect.Slice: typedTrier[rtype.Slice]{}, reflect.UnsafePointer: typedTrier[unsafe.Pointer]{},
}

// ChanOf returns the operations on channels of elem.
func ChanOf(elem reflect.Type) Chan {
	return Chan{reflect.ChanOf(reflect.BothDir, elem), triers[elem.Kind()]}
}

func (c Chan) value(ch unsafe.Pointer) reflect.Value { return rtype.Retype(reflect.ValueOf(ch), c.typ) }

// Make is make(chan T, size).
func (c Chan) Make(size int) unsafe.Pointer {
	if size < 0 {
		_ = make(chan struct{}, size) // for the runtime's own panic
	}
	builtin.RequireMemory(size, c.typ.Elem().Size())
	return reflect.MakeChan(c.typ, size).UnsafePointer()
}

// Send is ch <- *elem.
func (c Chan) Send(ch, elem unsafe.Pointer) {
	if c.quick != nil && c.quick.send(ch, elem) {
		return
	}
	if !c.value(ch).TrySend(at(c.typ.Elem(), elem)) {
		Select{Cases: []Case{{c, reflect.SelectSend}}}.Choose([]unsafe.Pointer{ch, elem})
	}
}

// Receive is *elem, ok = <-ch.
func (c Chan) Receive(ch, elem unsafe.Pointer) (ok bool) {
	if c.quick != nil {
		if received, ok := c.quick.receive(ch, elem); received {
			return ok
		}
	}
	v, ok := c.value(ch).TryRecv()
	if v.IsValid() {
		at(c.typ.Elem(), elem).Set(v)
		return ok
	}
	_, ok = Select{Cases: []Case{{c, reflect.SelectRecv}}}.Choose([]unsafe.Pointer{ch, elem})
	return ok
}

// These do not depend on the type of the elements.

// Close is the built-in close.
func Close(ch chan struct{}) { close(ch) }

// ChanLen is len of a channel.
func ChanLen(ch chan struct{}) int { return len(ch) }

// ChanCap is cap of a channel.
func ChanCap(ch chan struct{}) int { return cap(ch) }

// A Select is a select statement.
type Select struct {
	Cases   []Case
	Default bool
}

// A Case is a send or a receive in a select statement.
type Case struct {
	Chan Chan
	Dir  reflect.SelectDir
}

// Choose runs the statement. operands has, for each case, its channel and the
// address of its element. chosen is len(s.Cases) for the default.
func (s Select) Choose(operands []unsafe.Pointer) (chosen int, ok bool) {
	t, last := current(), len(s.Cases)
	cases := make([]reflect.SelectCase, last+1)
	for i, c := range s.Cases {
		cases[i] = reflect.SelectCase{Dir: c.Dir, Chan: c.Chan.value(operands[2*i])}
		if c.Dir == reflect.SelectSend {
			cases[i].Send = at(c.Chan.typ.Elem(), operands[2*i+1])
		}
	}
	var received reflect.Value
	choose := func() { chosen, received, ok = reflect.Select(cases) }
	if s.Default {
		cases[last] = reflect.SelectCase{Dir: reflect.SelectDefault}
		choose()
	} else {
		cases[last] = reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(t.signal())}
		t.idle(choose)
	}
	switch {
	case chosen == last && !s.Default:
		t.stop()
	case chosen < last && received.IsValid():
		at(received.Type(), operands[2*chosen+1]).Set(received)
	}
	return chosen, ok
}
