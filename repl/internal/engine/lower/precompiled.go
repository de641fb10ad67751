package lower

import (
	"cmp"
	"go/types"
	"reflect"
	"slices"
	"sync"
)

// precompiled has the instances of generic functions that most often run over
// many elements, by the kind of their last type argument and their full name.
var precompiled = sync.OnceValue(func() map[reflect.Kind]map[string]any {
	return map[reflect.Kind]map[string]any{
		reflect.Int: instancesFor[int](), reflect.Int32: instancesFor[int32](), reflect.Int64: instancesFor[int64](),
		reflect.Float32: instancesFor[float32](), reflect.Float64: instancesFor[float64](),
		reflect.Uint8: instancesFor[uint8](), reflect.String: instancesFor[string](),
	}
})

func instancesFor[E cmp.Ordered]() map[string]any {
	return map[string]any{
		"cmp.Compare": cmp.Compare[E], "cmp.Less": cmp.Less[E],
		"slices.Sort": slices.Sort[[]E], "slices.BinarySearch": slices.BinarySearch[[]E], "slices.Reverse": slices.Reverse[[]E],
		"slices.Min": slices.Min[[]E], "slices.Max": slices.Max[[]E], "slices.Equal": slices.Equal[[]E],
		"slices.Index": slices.Index[[]E], "slices.Contains": slices.Contains[[]E], "slices.SortFunc": slices.SortFunc[[]E],
	}
}

// precompiledInstance returns a compiled function with the shape and the effect of that instance, or nil.
func (p *Program) precompiledInstance(fn *types.Func, args []types.Type) any {
	if len(args) == 0 || !is[*types.Basic](args[len(args)-1]) {
		return nil
	}
	return precompiled()[p.shape(args[len(args)-1]).Kind()][fn.FullName()]
}
