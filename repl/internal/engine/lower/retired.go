package lower

import (
	"go/types"
	"slices"
	"weak"

	"golang.org/x/tools/go/types/typeutil"
)

// retired holds the variables or functions whose names were declared with
// another type, for as long as some func value uses them. If a name gets its
// type back, as when a slip is corrected, those func values follow it again.
type retired[T any] map[retiredKey][]retiree[T]

// A retiredKey has a hash of the type, since one name may have had thousands.
type retiredKey struct {
	member
	hash uint32
}

func retiredKeyOf(obj types.Object) retiredKey {
	key := retiredKey{member: memberOf(obj)}
	if key.owner == nil { // the same signature of a generic type's method may hash differently
		key.hash = typeutil.MakeHasher().Hash(obj.Type())
	}
	return key
}

type retiree[T any] struct {
	obj   types.Object
	value weak.Pointer[T]
}

func (r retired[T]) add(obj types.Object, value *T) {
	m := retiredKeyOf(obj)
	r[m] = slices.DeleteFunc(r[m], func(old retiree[T]) bool { return old.value.Value() == nil })
	r[m] = append(r[m], retiree[T]{obj, weak.Make(value)})
}

// revive removes and returns what was retired under obj's name and is the same, or nil.
func (r retired[T]) revive(obj types.Object, same func(old types.Object) bool) *T {
	m := retiredKeyOf(obj)
	for i, old := range r[m] {
		if value := old.value.Value(); value != nil && same(old.obj) {
			r[m] = slices.Delete(r[m], i, i+1)
			return value
		}
	}
	return nil
}
