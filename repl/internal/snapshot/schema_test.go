package snapshot

import (
	"flag"
	"maps"
	"math/rand"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"kiln/repl/bind"
	"kiln/repl/internal/reach"
)

var update = flag.Bool("update", false, "add new types and fields to "+schemaFile)

const schemaFile = "testdata/schema.txt"

// standard lists the packages of Go whose values sessions often hold. A new Go may change their fields.
var standard = []string{"bytes", "container/list", "image", "math/big", "math/rand", "math/rand/v2", "regexp", "strings"}

// A saved session names the types of kiln's packages and their fields, unexported ones too, and every later
// kiln must open it. schemaFile lists all that a file can name, and no released line may ever leave it.
//
//   - A line is gone: a type or field was renamed, retyped, moved or removed. Put it back; to change a field's
//     type or meaning, add a new field beside it. If that cannot be, raise version, have the decoder convert
//     the older versions, keep a sample of the last beside version1.kiln, and only then edit the line. A field
//     that held nothing of use may instead go into retiredFields, and a type that moved into movedTypes.
//   - A line is new: older files leave that field zero, so see that zero works, or tag it `save:"-"`.
//     Then run: go test ./repl/internal/snapshot -run Schema -update
//
// Numbers are saved as they are, so add a new constant of an enumeration at its end. No test sees that.
func TestSchemaOnlyGrows(t *testing.T) {
	text, err := os.ReadFile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	listed, now := slices.Collect(strings.Lines(string(text))), savedSchema()
	for _, line := range listed {
		if !now[line] {
			t.Errorf("saved sessions would not open, as this is gone (see the comment on this test): %s", line)
		}
		delete(now, line)
	}
	added := slices.Sorted(maps.Keys(now))
	if *update {
		all := slices.Sorted(slices.Values(append(listed, added...)))
		if err := os.WriteFile(schemaFile, []byte(strings.Join(all, "")), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if len(added) > 0 {
		t.Errorf("these are new to saved sessions (see the comment on this test):\n%s", strings.Join(added, ""))
	}
}

// A schema has a line for each named type and each field that can be saved.
type schema struct {
	lines map[string]bool
	seen  map[reflect.Type]bool
	own   []reflect.Type // of kiln's libraries, any of which may sit in an interface
}

func savedSchema() map[string]bool {
	s := schema{lines: map[string]bool{}, seen: map[reflect.Type]bool{}}
	for name, t := range compiledTypes() {
		if strings.HasPrefix(name, "kiln/ops") || strings.HasPrefix(name, "kiln/repl/") {
			s.own = append(s.own, t)
		}
	}
	s.add(reflect.TypeOf(rand.NewSource(1)))
	library := bind.New()
	for _, p := range library.Packages() {
		for _, member := range library.Symbols(p.Path) {
			if strings.HasPrefix(p.Path, "kiln/") || slices.Contains(standard, p.Path) {
				s.add(member.Type())
			}
		}
	}
	return s.lines
}

func (s schema) add(t reflect.Type) {
	if s.seen[t] || treatmentOf(t) != byKind || reach.IsSystem(t) {
		return
	}
	s.seen[t] = true
	if t.PkgPath() != "" {
		s.lines[nameOf(t).Name+" = "+layout(t)+"\n"] = true
	}
	if hasElem(t) {
		s.add(t.Elem())
	}
	switch t.Kind() {
	case reflect.Map:
		s.add(t.Key())
	case reflect.Func: // whose results may be of unexported types
		for result := range t.Outs() {
			s.add(result)
		}
	case reflect.Interface:
		for _, own := range s.own {
			if strings.HasPrefix(t.PkgPath(), "kiln/") && own.Kind() != reflect.Interface && reflect.PointerTo(own).Implements(t) {
				s.add(own)
			}
		}
	case reflect.Struct:
		for f := range t.Fields() {
			if f.Name != "_" && f.Tag.Get("save") != "-" {
				s.lines[nameOf(t).Name+"."+f.Name+" "+f.Type.String()+"\n"] = true
				s.add(f.Type)
			}
		}
	}
}

// layout spells out what a named type is made of, but for a struct's fields.
func layout(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return "*" + t.Elem().String()
	case reflect.Slice:
		return reflect.SliceOf(t.Elem()).String()
	case reflect.Array:
		return reflect.ArrayOf(t.Len(), t.Elem()).String()
	case reflect.Map:
		return reflect.MapOf(t.Key(), t.Elem()).String()
	}
	return t.Kind().String()
}
