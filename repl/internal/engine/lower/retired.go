package lower

import (
	"go/types"
	"slices"
	"weak"
)

// retired holds the variables or functions whose names were declared with
// another type, for as long as some func value uses them. If a name gets its
// type back, as when a slip is corrected, those func values follow it again.
type retired[T any] map[member][]retiree[T]

type retiree[T any] struct {
	obj   types.Object
	value weak.Pointer[T]
}

func (r retired[T]) add(obj types.Object, value *T) {
	m := memberOf(obj)
	r[m] = slices.DeleteFunc(r[m], func(old retiree[T]) bool { return old.value.Value() == nil })
	r[m] = append(r[m], retiree[T]{obj, weak.Make(value)})
}

// revive removes and returns what was retired under obj's name and is the same, or nil.
func (r retired[T]) revive(obj types.Object, same func(old types.Object) bool) *T {
	m := memberOf(obj)
	for i, old := range r[m] {
		if value := old.value.Value(); value != nil && same(old.obj) {
			r[m] = slices.Delete(r[m], i, i+1)
			return value
		}
	}
	return nil
}
