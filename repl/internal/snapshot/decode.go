package snapshot

import (
	"reflect"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"kiln/repl/internal/reach"
)

// A decoder trusts nothing in the file: what it refers to must be there, and of the right type.
type decoder struct {
	*Snapshot
	names   *Names
	objects map[int]region
	maps    map[int]reflect.Value
	zones   map[string]*time.Location
	pending []func() // objects and maps are made when first met, and filled later, so cycles close
}

func (d *decoder) decode(variables []Variable) {
	for _, v := range variables {
		d.names.declared.add(v.Value.Type())
		if r := own(v.Value); r.size() > 0 {
			v.Value.SetZero()
			index, ok := d.manifest.Variables[v.Name]
			if !ok {
				fail("%s has no value", v.Name)
			}
			d.place(index, r)
		}
	}
	for ; len(d.pending) > 0; d.pending = d.pending[1:] {
		d.pending[0]()
	}
}

func (d *decoder) place(index int, r region) {
	saved := item(d.manifest.Objects, index)
	if t := d.names.find(saved.Type); !sameLayout(t, r.elem) {
		fail("a %s was saved where a %s is needed", t, r.elem)
	}
	d.objects[index] = r
	d.pending = append(d.pending, func() { d.row(r, &saved.node) })
}

func (d *decoder) object(index int) region {
	if _, made := d.objects[index]; !made {
		saved := item(d.manifest.Objects, index)
		elem := d.names.find(saved.Type)
		checkRow(region{nil, elem, saved.Len}, &saved.node)
		d.place(index, target(reflect.MakeSlice(reflect.SliceOf(elem), saved.Len, saved.Len)))
	}
	return d.objects[index]
}

func checkRow(r region, n *node) {
	have := len(n.Items)
	if reach.IsNumber(r.elem) {
		have = len(n.Bytes) / int(r.elem.Size())
	}
	if have != r.count {
		fail("%d values of %s were saved where %d are needed", have, r.elem, r.count)
	}
}

func (d *decoder) row(r region, n *node) {
	if checkRow(r, n); reach.IsNumber(r.elem) {
		copy(r.bytes(), n.Bytes)
		return
	}
	for i, element := range n.Items {
		d.value(r.at(i), element)
	}
}

// value sets v, which is zero.
func (d *decoder) value(v reflect.Value, n *node) {
	if n == nil {
		return
	}
	switch treatmentOf(v.Type()) {
	case asTensor:
		v.Set(reflect.ValueOf(item(d.tensors, n.Ref)))
	case asTime:
		v.Set(reflect.ValueOf(d.decodeTime(n)))
	case byKind:
		d.byKind(v, n)
	}
}

func (d *decoder) byKind(v reflect.Value, n *node) {
	switch v.Kind() {
	case reflect.String:
		text, err := strconv.Unquote(n.Text)
		if err != nil {
			fail("a string is not quoted")
		}
		v.SetString(text)
	case reflect.Struct:
		for name, value := range n.Fields {
			if !retired(v.Type(), name) {
				d.value(field(v, name), value)
			}
		}
	case reflect.Pointer:
		assign(v, reflect.NewAt(v.Type().Elem(), d.address(n, v.Type().Elem(), 1)))
	case reflect.Slice:
		assign(v, reflect.SliceAt(v.Type().Elem(), d.address(n, v.Type().Elem(), n.Len), n.Len))
	case reflect.Map:
		assign(v, d.mapAt(n.Ref))
	case reflect.Interface:
		held := reflect.New(d.names.find(n.Holds)).Elem()
		d.value(held, item(n.Items, 0))
		assign(v, held)
	case reflect.Func:
		f := d.names.function(n.Text)
		if !f.IsValid() {
			fail("there is no function %s", strings.TrimPrefix(n.Text, "main."))
		}
		assign(v, f)
	case reflect.Chan, reflect.UnsafePointer:
		fail("a %s cannot have been saved", v.Type())
	default:
		d.row(own(v), n)
	}
}

func assign(v, value reflect.Value) {
	if !value.CanConvert(v.Type()) {
		fail("a %s was saved where a %s is needed", value.Type(), v.Type())
	}
	v.Set(value.Convert(v.Type()))
}

// address returns the place of the count values of elem that n refers to.
func (d *decoder) address(n *node, elem reflect.Type, count int) unsafe.Pointer {
	if count == 0 || count > 0 && elem.Size() == 0 {
		return unsafe.Pointer(new(struct{}))
	}
	one, found := regionAt(nil, elem, 1), follow(d.object(n.Ref), n.Path)
	if count < 0 || !sameLayout(found.elem, one.elem) || count > found.count/max(one.count, 1) {
		fail("%d values of %s were saved where %d of %s are needed", found.count, found.elem, count, elem)
	}
	return found.start
}

func (d *decoder) mapAt(index int) reflect.Value {
	if m, made := d.maps[index]; made {
		return m
	}
	saved := item(d.manifest.Maps, index)
	t := d.names.find(saved.Type)
	if t.Kind() != reflect.Map {
		fail("a %s was saved where a map is needed", t)
	}
	m := reflect.MakeMapWithSize(t, len(saved.Items)/2)
	d.maps[index] = m
	d.pending = append(d.pending, func() {
		for i := 0; i < len(saved.Items); i += 2 {
			key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			d.value(key, saved.Items[i])
			d.value(value, item(saved.Items, i+1))
			if !key.Comparable() {
				fail("a key of a %s cannot be compared", t)
			}
			m.SetMapIndex(key, value)
		}
	})
	return m
}
