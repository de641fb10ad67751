package render

import (
	"fmt"
	"reflect"
	"slices"

	"kiln/ops"
)

var tensorType = reflect.TypeFor[*ops.Tensor]()

// A member is an element of a slice or a map, or a field of a struct.
type member struct {
	name  string
	value reflect.Value
}

// tensor returns the tensor that the member is, even in an unexported field, or nil.
func (m member) tensor() *ops.Tensor {
	if m.value.Type() != tensorType {
		return nil
	}
	return (*ops.Tensor)(m.value.UnsafePointer())
}

// collectionForm makes a table of a map, slice or struct of tensors. Text says more of a few small ones.
func collectionForm(value any) Form {
	switch value.(type) {
	case fmt.Formatter, error, fmt.Stringer:
		return nil
	}
	v := reflect.Indirect(reflect.ValueOf(value))
	members := membersOf(v)
	large := func(m member) bool { return m.tensor() != nil && m.tensor().Len() > MaxBriefValues }
	if len(members) == 0 || v.Kind() != reflect.Map && !slices.ContainsFunc(members, large) {
		return nil
	}
	return tensorTable(members)
}

// membersOf lists a struct's fields, or the elements of a collection of tensors.
func membersOf(v reflect.Value) (members []member) {
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			members = append(members, member{field.Name, value})
		}
	case kind == reflect.Map && v.Type().Elem() == tensorType:
		for _, e := range SortedEntries(v) {
			members = append(members, member{describeValue(e.Key, maxCellBytes), e.Value})
		}
	case (kind == reflect.Slice || kind == reflect.Array) && v.Type().Elem() == tensorType:
		for i := range v.Len() {
			members = append(members, member{fmt.Sprint(i), v.Index(i)})
		}
	}
	return members
}

func tensorTable(members []member) Table {
	table := Table{Header: []string{"", "shape", "type", "histogram", "min", "max", "mean", "std", ""}}
	for i, m := range members {
		row := []string{m.name}
		switch t := m.tensor(); {
		case i >= maxTableCells/len(table.Header): // it is counted, but not shown
		case t == nil:
			row = append(row, "", m.value.Type().String(), "", "", "", "", "", describeValue(m.value, maxBrief))
		default:
			s := t.Stats()
			row = slices.Concat(row, []string{fmt.Sprint(t.Shape()), t.DType().String(), Sparkline(t, s)}, Statistics(t, s), []string{Flaws(s)})
		}
		table.Rows = append(table.Rows, row)
	}
	return table
}
