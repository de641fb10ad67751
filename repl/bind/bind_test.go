package bind

import (
	"go/constant"
	"go/types"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestTypesSymbolsAndDocsAgree(t *testing.T) {
	l := New()
	for _, p := range l.Packages() {
		pkg, err := l.Import(p.Path)
		if err != nil {
			t.Fatal(err)
		}
		if again, _ := l.Import(p.Path); again != pkg || pkg.Name() != p.Name {
			t.Errorf("%s: imported as %v, then as %v", p.Path, pkg, again)
		}
		if path, _ := l.Implicit(p.Name); p.Implicit && path != p.Path {
			t.Errorf("%s means both %s and %s", p.Name, path, p.Path)
		}
		docs := l.Docs(p.Path)
		for name, value := range l.Symbols(p.Path) {
			o := pkg.Scope().Lookup(name)
			if _, isVar := o.(*types.Var); o == nil || isVar != value.CanAddr() {
				t.Errorf("%s.%s: the type %v does not fit the value %v", p.Path, name, o, value.Type())
			}
			if docs[name].Decl == "" {
				t.Errorf("%s.%s has no help", p.Path, name)
			}
		}
	}
}

func TestConstantsAreThisPlatforms(t *testing.T) {
	l := New()
	for _, c := range []struct {
		path, name string
		want       constant.Value
	}{
		{"os", "O_CREATE", constant.MakeInt64(int64(os.O_CREATE))},
		{"syscall", "SIGUSR1", constant.MakeInt64(int64(syscall.SIGUSR1))},
		{"runtime", "GOARCH", constant.MakeString(runtime.GOARCH)},
	} {
		pkg, _ := l.Import(c.path)
		if got := pkg.Scope().Lookup(c.name).(*types.Const).Val(); got.String() != c.want.String() {
			t.Errorf("%s.%s = %v, want %v", c.path, c.name, got, c.want)
		}
	}
}

func TestDocs(t *testing.T) {
	l := New()
	if d := l.Docs("strings")["Builder.Len"]; d.Decl != "func (b *Builder) Len() int" || !strings.HasPrefix(d.Text, "Len returns") {
		t.Errorf("help for strings.Builder.Len: %q", d)
	}
	if _, err := l.Import("plugin"); err == nil || l.Symbols("plugin") != nil || l.Docs("plugin") != nil {
		t.Error("found what is not bound")
	}
}

func BenchmarkFirstImport(b *testing.B) {
	for b.Loop() {
		if _, err := New().Import("fmt"); err != nil {
			b.Fatal(err)
		}
	}
}

// Cells are checked against the decoded types, and then use the compiled ones. A version of Go may add a field or a method.
func TestTypesHaveTheLayoutOfThisProgram(t *testing.T) {
	l := New()
	for _, p := range l.Packages() {
		pkg, _ := l.Import(p.Path)
		for name, value := range l.Symbols(p.Path) {
			o, isType := pkg.Scope().Lookup(name).(*types.TypeName)
			if !isType {
				continue
			}
			var decoded, compiled []string
			switch u := o.Type().Underlying().(type) {
			case *types.Struct:
				for f := range u.Fields() {
					decoded = append(decoded, f.Name())
				}
				for f := range value.Type().Elem().Fields() {
					compiled = append(compiled, f.Name)
				}
			case *types.Interface:
				decoded, compiled = make([]string, u.NumMethods()), make([]string, value.Type().Elem().NumMethod())
			}
			size := types.SizesFor("gc", runtime.GOARCH).Sizeof(o.Type())
			if !slices.Equal(decoded, compiled) || size != int64(value.Type().Elem().Size()) {
				t.Errorf("%s.%s is decoded as %d bytes, %q, and compiled as %d, %q", p.Path, name, size, decoded, value.Type().Elem().Size(), compiled)
			}
		}
	}
}
