package torchfile

import (
	"fmt"
	"slices"

	"kiln/ops/internal/array"
)

// A storage is a run of numbers elsewhere in the file, of which tensors are views.
type storage struct {
	key     string
	element array.Element
}

type tensor struct {
	storage
	offset         int // in elements
	shape, strides []int
}

// A constructor is one of the few Python functions whose result this package can make itself.
type constructor int

const (
	newDict constructor = iota
	newTensor
	newParameter
)

// globals are all that a pickle may name.
var globals = map[string]any{
	"collections.OrderedDict":                    newDict,
	"torch._utils._rebuild_tensor":               newTensor,
	"torch._utils._rebuild_tensor_v2":            newTensor,
	"torch._utils._rebuild_parameter":            newParameter,
	"torch._utils._rebuild_parameter_with_state": newParameter,

	"torch.DoubleStorage":   array.Element{Class: array.Float, Size: 8},
	"torch.FloatStorage":    array.Element{Class: array.Float, Size: 4},
	"torch.HalfStorage":     array.Element{Class: array.Float, Size: 2},
	"torch.BFloat16Storage": array.Element{Class: array.BFloat, Size: 2},
	"torch.LongStorage":     array.Element{Class: array.Int, Size: 8},
	"torch.IntStorage":      array.Element{Class: array.Int, Size: 4},
	"torch.ShortStorage":    array.Element{Class: array.Int, Size: 2},
	"torch.CharStorage":     array.Element{Class: array.Int, Size: 1},
	"torch.ByteStorage":     array.Element{Class: array.Uint, Size: 1},
	"torch.BoolStorage":     array.Element{Class: array.Bool, Size: 1},
}

// advice ends the message about a file that is sound but holds too much.
const advice = "in Python, save the weights alone with torch.save(model.state_dict(), path)"

func findGlobal(module, name string) (any, error) {
	if value, ok := globals[module+"."+name]; ok {
		return value, nil
	}
	return nil, fmt.Errorf("needs Python's %.100q, but kiln runs no code from a file, and reads only dense tensors of real numbers; %s",
		module+"."+name, advice)
}

func call(function any, arguments tuple) (any, error) {
	switch f, ok := function.(constructor); {
	case !ok:
	case f == newDict:
		return dictOfPairs(arguments)
	case f == newParameter && len(arguments) > 0:
		if t, ok := arguments[0].(*tensor); ok {
			return t, nil
		}
	case f == newTensor && len(arguments) >= 4:
		return rebuildTensor(arguments)
	}
	return nil, errDamaged
}

// dictOfPairs takes no argument, or as Python 2 wrote it, a list of the keys and values in pairs.
func dictOfPairs(arguments tuple) (*dict, error) {
	d := &dict{}
	if len(arguments) == 0 {
		return d, nil
	}
	pairs, ok := arguments[0].(*list)
	if !ok {
		return nil, errDamaged
	}
	for _, item := range pairs.items {
		pair, ok := item.(*list)
		if !ok || len(pair.items) != 2 {
			return nil, errDamaged
		}
		d.keys, d.values = append(d.keys, pair.items[0]), append(d.values, pair.items[1])
	}
	// The list is emptied once it is used, or a short pickle could have it copied again and again.
	pairs.items = nil
	return d, nil
}

// rebuildTensor takes (storage, offset, shape, strides, requires_grad, hooks, flags).
func rebuildTensor(arguments tuple) (*tensor, error) {
	s, isStorage := arguments[0].(storage)
	offset, isInt := arguments[1].(int)
	t := &tensor{s, offset, sizes(arguments[2]), sizes(arguments[3])}
	if !isStorage || !isInt || offset < 0 || t.shape == nil || t.strides == nil || len(t.shape) != len(t.strides) {
		return nil, fmt.Errorf("has a damaged tensor, or one of more than %d axes", maxAxes)
	}
	if len(arguments) > 6 {
		if flags, ok := arguments[6].(*dict); ok && len(flags.keys) > 0 {
			return nil, fmt.Errorf("holds a view that PyTorch negates or conjugates as it reads; %s", advice)
		}
	}
	return t, nil
}

const maxAxes = 8

// sizes returns nil unless value is a short tuple of integers that are not negative.
func sizes(value any) []int {
	items, ok := value.(tuple)
	if !ok || len(items) > maxAxes {
		return nil
	}
	numbers := make([]int, len(items))
	for i, item := range items {
		if numbers[i], ok = item.(int); !ok || numbers[i] < 0 {
			return nil
		}
	}
	return numbers
}

// findStorage takes ("storage", type, key, device, length), to which the older format adds None.
func findStorage(id any) (storage, error) {
	fields, _ := id.(tuple)
	if len(fields) < 5 || slices.ContainsFunc(fields[5:], func(view any) bool { return view != nil }) {
		return storage{}, fmt.Errorf("is damaged, or older than PyTorch 0.4; %s", advice)
	}
	element, isType := fields[1].(array.Element)
	key, isText := fields[2].(string)
	if !isType || !isText {
		return storage{}, errDamaged
	}
	return storage{key, element}, nil
}
