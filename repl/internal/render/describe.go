package render

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"kiln/ops"
	"kiln/repl/internal/canvas"
	"kiln/repl/internal/reach"
)

// Limits on the text of a value.
const (
	maxText     = 100_000 // bytes
	maxBrief    = 80      // bytes
	maxDepth    = 12
	maxElements = 1000 // a longer slice or map shows only its ends
	endElements = 10
)

// Brief describes a value in one short line.
func Brief(value any) string {
	return strings.Join(strings.Fields(canvas.OneLine(describe(value, maxBrief))), " ")
}

// describe is like fmt's %+v, but it follows pointers, and is bounded whatever the value's size or cycles.
func describe(value any, limit int) string {
	if value == "" {
		return `""`
	}
	return describeValue(reflect.ValueOf(value), limit)
}

func describeValue(v reflect.Value, limit int) string {
	d := describer{limit: limit, open: map[place]bool{}}
	d.value(v, 0)
	return Shorten(d.String(), limit)
}

// Shorten cuts text to about limit bytes, between characters.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit] + "…"
}

type describer struct {
	strings.Builder
	limit int
	open  map[place]bool // the pointers and maps being described, to notice cycles
}

// A place includes a type, as a struct and its first field have one address.
type place struct {
	address uintptr
	of      reflect.Type
}

func (d *describer) value(v reflect.Value, depth int) {
	switch {
	case d.Len() > d.limit:
	case !v.IsValid():
		d.WriteString("<nil>")
	case depth > maxDepth:
		d.WriteString("…")
	case v.Kind() == reflect.Interface:
		d.value(v.Elem(), depth)
	case v.Type() == tensorType && !v.IsNil(): // also in an unexported field
		d.WriteString(BriefTensor((*ops.Tensor)(v.UnsafePointer())))
	case v.CanInterface() && d.byMethod(v.Interface()):
	default:
		d.byKind(v, depth)
	}
}

// byMethod lets a value describe itself, if it can.
func (d *describer) byMethod(value any) bool {
	switch value.(type) {
	case fmt.Formatter, error, fmt.Stringer:
		fmt.Fprint(d, value)
		return true
	}
	return false
}

func (d *describer) byKind(v reflect.Value, depth int) {
	if kind := v.Kind(); (kind == reflect.Pointer || kind == reflect.Map) && !v.IsNil() {
		at := place{v.Pointer(), v.Type()}
		if d.open[at] {
			d.WriteString("<cycle>")
			return
		}
		d.open[at] = true
		defer delete(d.open, at)
	}
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			d.WriteString("&")
		}
		d.value(v.Elem(), depth+1)
	case reflect.Struct:
		d.list("{", "}", v.NumField(), func(i int) {
			d.WriteString(v.Type().Field(i).Name + ":")
			d.value(v.Field(i), depth+1)
		})
	case reflect.Slice, reflect.Array:
		d.list("[", "]", v.Len(), func(i int) { d.value(v.Index(i), depth+1) })
	case reflect.Map:
		entries := SortedEntries(v)
		d.list("map[", "]", len(entries), func(i int) {
			d.value(entries[i].Key, depth+1)
			d.WriteString(":")
			d.value(entries[i].Value, depth+1)
		})
	case reflect.Func, reflect.Chan:
		if v.IsNil() {
			d.WriteString("<nil>")
		} else {
			d.WriteString(v.Type().String())
		}
	case reflect.String:
		d.WriteString(Shorten(v.String(), d.limit))
	default:
		fmt.Fprint(d, v)
	}
}

func (d *describer) list(opening, closing string, n int, element func(i int)) {
	d.WriteString(opening)
	for i := 0; i < n && d.Len() <= d.limit; i++ {
		if i > 0 {
			d.WriteString(" ")
		}
		if n > maxElements && i == endElements {
			fmt.Fprintf(d, "… %s more … ", Count(int64(n-2*endElements)))
			i = n - endElements
		}
		element(i)
	}
	d.WriteString(closing)
}

// SortedEntries returns what a map holds, in the order of its keys.
func SortedEntries(m reflect.Value) []reach.Entry {
	entries := reach.Entries(m)
	slices.SortFunc(entries, func(a, b reach.Entry) int {
		switch {
		case a.Key.CanInt():
			return cmp.Compare(a.Key.Int(), b.Key.Int())
		case a.Key.CanUint():
			return cmp.Compare(a.Key.Uint(), b.Key.Uint())
		case a.Key.CanFloat():
			return cmp.Compare(a.Key.Float(), b.Key.Float())
		case a.Key.Kind() == reflect.String:
			return cmp.Compare(a.Key.String(), b.Key.String())
		}
		return cmp.Compare(fmt.Sprint(a.Key), fmt.Sprint(b.Key))
	})
	return entries
}
