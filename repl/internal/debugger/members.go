package debugger

import (
	"fmt"
	"go/types"
	"reflect"
	"strconv"
	"strings"
	"time"

	"kiln/internal/probe"
	"kiln/ops"
	"kiln/repl/internal/assist"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/reach"
	"kiln/repl/internal/render"
)

// A member is a row in a tree of variables: a variable, a field, an element, or a range of elements.
type member struct {
	name, typ string
	value     reflect.Value   // not valid for a range or a nil interface
	inside    func() []member // nil if it cannot be opened
}

const (
	mostRows     = 100 // Longer lists are divided into ranges.
	mostString   = 200 // bytes
	mostElements = 8   // A longer slice or map shows its length.
)

func typeName(t types.Type) string { return types.TypeString(t, assist.Qualify) }

func membersOf(variables []engine.Variable) []member {
	members := make([]member, len(variables))
	for i, v := range variables {
		members[i] = newMember(v.Name, v.Value)
		members[i].typ = typeName(v.Type)
	}
	return members
}

func memberFor(name string, value any) member { return newMember(name, reflect.ValueOf(&value).Elem()) }

func newMember(name string, v reflect.Value) member {
	if v = reach.Open(v); v.Kind() == reflect.Interface && !v.IsNil() {
		v = reach.Open(v.Elem())
	}
	m := member{name: name, typ: strings.ReplaceAll(v.Type().String(), "main.", ""), value: v}
	if t := m.tensor(); t != nil {
		m.inside = func() []member { return tensorMembers(t) }
		return m
	}
	if v.Kind() == reflect.Pointer && !v.IsNil() {
		v = v.Elem()
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct && v.NumField() > 0 && !reach.IsSystem(v.Type()):
		m.inside = func() []member {
			return rows(0, v.NumField(), func(i int) member { return newMember(v.Type().Field(i).Name, v.Field(i)) })
		}
	case (kind == reflect.Slice || kind == reflect.Array) && v.Len() > 0:
		m.inside = func() []member {
			return rows(0, v.Len(), func(i int) member { return newMember("["+strconv.Itoa(i)+"]", v.Index(i)) })
		}
	case kind == reflect.Map && v.Len() > 0:
		m.inside = func() []member {
			entries := render.SortedEntries(v)
			return rows(0, len(entries), func(i int) member { return newMember("["+brief(entries[i].Key)+"]", entries[i].Value) })
		}
	}
	return m
}

// rows returns the members from one index up to another, or ranges of them if they are many.
func rows(from, to int, at func(int) member) (members []member) {
	size := 1
	for size*mostRows < to-from {
		size *= mostRows
	}
	times := map[string]int{}
	for i := from; i < to; i += size {
		end := min(i+size, to)
		m := member{name: fmt.Sprintf("[%d:%d]", i, end), inside: func() []member { return rows(i, end, at) }}
		if size == 1 {
			m = at(i)
		}
		if times[m.name]++; times[m.name] > 1 { // Long keys are cut short, and a member is found again by its name.
			m.name += fmt.Sprintf(" (%d)", times[m.name])
		}
		members = append(members, m)
	}
	return members
}

// tensor returns the member's value if that is a tensor, or nil.
func (m member) tensor() *ops.Tensor {
	if !m.value.IsValid() || m.value.Type() != reflect.TypeFor[*ops.Tensor]() {
		return nil
	}
	return m.value.Interface().(*ops.Tensor)
}

func tensorMembers(t *ops.Tensor) []member {
	stats := t.Stats()
	members := []member{
		memberFor("shape", t.Shape()), memberFor("dtype", t.DType()),
		memberFor("min", float32(stats.Min)), memberFor("max", float32(stats.Max)),
		memberFor("mean", float32(stats.Mean)), memberFor("std", float32(stats.Std)),
		memberFor("NaNs", stats.NaNs), memberFor("Infs", stats.Infs),
	}
	members[0].inside = nil
	if grad := t.Grad(); grad != nil {
		members = append(members, memberFor("grad", grad))
	}
	return members
}

// summarize describes a member's value in one line. timeout bounds its String or Error method.
func (v *view) summarize(m member, timeout time.Duration) (text string, err error) {
	if t := m.tensor(); t != nil { // It has no timeout, since the device may have much work queued.
		err = v.inspect(v.ctx, probe.Display, func() { text = summarizeTensor(t) })
	} else if m.value.IsValid() {
		text, err = v.describe(timeout, func() string { return brief(m.value) })
	}
	return text, err
}

func summarizeTensor(t *ops.Tensor) string {
	stats := t.Stats()
	parts := []string{fmt.Sprint(t.Shape(), " ", t.DType())}
	if flaws := render.Flaws(stats); flaws != "" {
		parts = append(parts, flaws)
	}
	if t.Len() <= render.MaxBriefValues {
		parts = append(parts, render.BriefTensor(t))
	}
	if t.Len() > 1 && stats.NaNs+stats.Infs < t.Len() {
		s := render.Statistics(t, stats)
		parts = append(parts, fmt.Sprintf("min %s max %s mean %s std %s", s[0], s[1], s[2], s[3]))
	}
	return strings.Join(parts, ", ")
}

func brief(v reflect.Value) string {
	switch kind := v.Kind(); {
	case v.Type().NumMethod() > 0:
	case kind == reflect.String:
		return strconv.Quote(render.Shorten(v.String(), mostString))
	case kind == reflect.Map && v.Len() > mostElements:
		return "len " + render.Count(int64(v.Len()))
	case (kind == reflect.Slice || kind == reflect.Array) && v.Len() > mostElements:
		return "len " + render.Count(int64(v.Len())) + ", " + render.Brief(v.Interface())
	}
	return render.Brief(v.Interface())
}
