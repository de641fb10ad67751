package snapshot

import (
	"cmp"
	"reflect"
	"slices"
	"sort"
	"strconv"
	"unsafe"

	"kiln/repl/internal/reach"
)

// A region is count values in a row. Every variable, pointer and slice names
// one, and two of them share memory exactly where their regions overlap.
type region struct {
	start unsafe.Pointer
	elem  reflect.Type // never an array, which is taken as that many more of its elements
	count int
}

func regionAt(start unsafe.Pointer, elem reflect.Type, count int) region {
	for ; elem.Kind() == reflect.Array; elem = elem.Elem() {
		count *= elem.Len()
	}
	return region{start, elem, count}
}

// own returns the region that an addressable value fills.
func own(v reflect.Value) region { return regionAt(v.Addr().UnsafePointer(), v.Type(), 1) }

// target returns the region that a pointer or a slice refers to.
func target(v reflect.Value) region {
	if v.Kind() == reflect.Slice {
		return regionAt(v.UnsafePointer(), v.Type().Elem(), v.Len())
	}
	return regionAt(v.UnsafePointer(), v.Type().Elem(), 1)
}

func (r region) begin() uintptr { return uintptr(r.start) }
func (r region) size() uintptr  { return uintptr(r.count) * r.elem.Size() }
func (r region) end() uintptr   { return r.begin() + r.size() }
func (r region) bytes() []byte  { return unsafe.Slice((*byte)(r.start), r.size()) }

func (r region) at(i int) reflect.Value {
	return reflect.NewAt(r.elem, unsafe.Add(r.start, uintptr(i)*r.elem.Size())).Elem()
}

// merge returns, in order of address, disjoint regions that cover all those given.
func merge(regions []region) (merged []region) {
	slices.SortFunc(regions, func(a, b region) int {
		return cmp.Or(cmp.Compare(a.begin(), b.begin()), cmp.Compare(b.elem.Size(), a.elem.Size()), height(b.elem)-height(a.elem))
	})
	for _, r := range regions {
		if len(merged) == 0 || r.begin() >= merged[len(merged)-1].end() {
			merged = append(merged, r)
		} else if last := &merged[len(merged)-1]; r.end() > last.end() {
			last.count = int((r.end() - last.begin()) / last.elem.Size())
		}
	}
	return merged
}

// height is how deeply structs nest in t. A struct and its only field have the same address and size, and this sorts the struct first.
func height(t reflect.Type) (h int) {
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			h = max(h, 1+height(regionAt(nil, f.Type, 1).elem))
		}
	}
	return h
}

// locate returns which of the merged regions holds r, and the path to r in it.
func locate(merged []region, r region) (index int, path []string) {
	index = sort.Search(len(merged), func(i int) bool { return merged[i].end() > r.begin() })
	if index == len(merged) || r.begin() < merged[index].begin() || r.end() > merged[index].end() {
		failChanged(r.elem)
	}
	for outer := merged[index]; ; {
		i := int((r.begin() - outer.begin()) / outer.elem.Size())
		path = append(path, strconv.Itoa(i))
		v := outer.at(i)
		if v.Addr().UnsafePointer() == r.start && sameLayout(outer.elem, r.elem) {
			return index, path
		}
		name, inner := fieldAt(v, r.begin())
		path, outer = append(path, name), inner
	}
}

func fieldAt(v reflect.Value, address uintptr) (name string, r region) {
	if v.Kind() == reflect.Struct {
		for f, value := range v.Fields() {
			if r := own(value); r.begin() <= address && address < r.end() {
				return f.Name, r
			}
		}
	}
	fail("a %s is also seen as another type, through package unsafe", v.Type())
	return "", region{}
}

// follow is the inverse of locate. It returns the region from the end of the path to the end of its row.
func follow(r region, path []string) region {
	for step, name := range path {
		if step%2 == 1 {
			r = own(field(r.at(0), name))
			continue
		}
		i, err := strconv.Atoi(name)
		if err != nil || i < 0 || i >= r.count {
			fail("it refers to element %s of %d", name, r.count)
		}
		r = region{r.at(i).Addr().UnsafePointer(), r.elem, r.count - i}
	}
	return r
}

// field returns a struct's own field, whose name comes from the file.
func field(v reflect.Value, name string) reflect.Value {
	if v.Kind() == reflect.Struct {
		if f, ok := v.Type().FieldByName(name); ok && len(f.Index) == 1 {
			return reach.Open(v.Field(f.Index[0]))
		}
	}
	fail("%s has no field %s", v.Type(), name)
	return reflect.Value{}
}

// sameLayout reports whether Go converts a pointer to one type into a pointer to the other.
func sameLayout(a, b reflect.Type) bool {
	return a == b || reflect.PointerTo(a).ConvertibleTo(reflect.PointerTo(b))
}
