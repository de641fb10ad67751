package cudnn

import (
	"errors"
	"slices"
	"unsafe"
)

// A descriptor is a cudnnBackendDescriptor_t.
type descriptor uintptr

// An attribute is a list of values for a descriptor.
type attribute struct {
	name, kind, count int
	values            unsafe.Pointer
}

func attributeOf[T any](name, kind int, values ...T) attribute {
	return attribute{name, kind, len(values), unsafe.Pointer(unsafe.SliceData(values))}
}

func integers(name int, values ...int) attribute { return attributeOf(name, typeInt64, values...) }

func parts(name int, values ...descriptor) attribute {
	return attributeOf(name, typeBackendDescriptor, values...)
}

// A builder makes descriptors and keeps them until close. After its first failure
// it does nothing, so a run of calls needs one check.
type builder struct {
	*Handle
	made []descriptor
	err  error
}

func (b *builder) create(kind int) descriptor {
	var d descriptor
	if b.err == nil {
		b.err = b.Call("cudnnBackendCreateDescriptor", uintptr(kind), uintptr(unsafe.Pointer(&d)))
	}
	if b.err == nil {
		b.made = append(b.made, d)
	}
	return d
}

// build returns a finalized descriptor.
func (b *builder) build(kind int, attributes ...attribute) descriptor {
	d := b.create(kind)
	for _, a := range attributes {
		if b.err == nil {
			b.err = b.Call("cudnnBackendSetAttribute", uintptr(d), uintptr(a.name), uintptr(a.kind), uintptr(a.count), uintptr(a.values))
		}
	}
	if b.err == nil {
		b.err = b.Call("cudnnBackendFinalize", uintptr(d))
	}
	return d
}

// get fills room with an attribute of d, and returns the part that was filled.
func get[T any](b *builder, d descriptor, name, kind int, room []T) []T {
	var count int
	if b.err == nil {
		b.err = b.Call("cudnnBackendGetAttribute", uintptr(d), uintptr(name), uintptr(kind), uintptr(len(room)),
			uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&room[0])))
	}
	return room[:min(count, len(room))]
}

// close destroys the descriptors, and returns the first failure.
func (b *builder) close() error {
	for _, d := range slices.Backward(b.made) {
		b.err = errors.Join(b.err, b.Call("cudnnBackendDestroyDescriptor", uintptr(d)))
	}
	b.made = nil
	return b.err
}
