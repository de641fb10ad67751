package torchfile

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// modelKeys are where training checkpoints keep the model's state dict.
var modelKeys = []string{"state_dict", "model_state_dict", "model"}

// maxTensors bounds the work on a file that names one dict many times.
const maxTensors = 1 << 20

// findStateDict returns the tensors of root, which is a state dict or a dict that holds some.
// If several are there and none is under one of modelKeys, each name begins with its dict's key.
func findStateDict(root any) (map[string]*tensor, error) {
	top, ok := root.(*dict)
	if !ok {
		return nil, fmt.Errorf("does not hold a dict of tensors; %s", advice)
	}
	tensors, other := tensorsOf(top)
	if other == "" {
		return tensors, nil
	}
	inner, count := map[string]map[string]*tensor{}, 0
	for i, value := range top.values {
		if d, ok := value.(*dict); ok {
			if count += len(d.keys); count > maxTensors {
				return nil, fmt.Errorf("holds more than %d values", maxTensors)
			}
			if tensors, other := tensorsOf(d); other == "" && len(tensors) > 0 {
				inner[keyName(top.keys[i])] = tensors
			} else if key := keyName(top.keys[i]); other != "" && len(tensors) > 0 && slices.Contains(modelKeys, key) {
				return nil, fmt.Errorf("holds %q in %q, which is not a tensor", other, key)
			}
		}
	}
	for _, key := range modelKeys {
		if inner[key] != nil {
			return inner[key], nil
		}
	}
	if len(inner) == 0 {
		return nil, fmt.Errorf("holds %q, which is not a tensor; %s", other, advice)
	}
	all := map[string]*tensor{}
	for _, key := range slices.Sorted(maps.Keys(inner)) {
		if len(inner) == 1 {
			return inner[key], nil
		}
		for name, t := range inner[key] {
			all[key+"."+name] = t
		}
	}
	return all, nil
}

// tensorsOf returns the tensors in d, and the key of a value that is none, or "".
func tensorsOf(d *dict) (tensors map[string]*tensor, other string) {
	tensors = map[string]*tensor{}
	for i, value := range d.values {
		if t, ok := value.(*tensor); ok {
			tensors[keyName(d.keys[i])] = t
		} else if other == "" {
			other = keyName(d.keys[i])
		}
	}
	return tensors, other
}

func keyName(key any) string {
	const longest = 1 << 10
	if text, ok := key.(string); ok && text != "" && len(text) <= longest {
		return text
	}
	if number, ok := key.(int); ok {
		return strconv.Itoa(number)
	}
	return "?"
}
