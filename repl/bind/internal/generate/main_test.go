package main

import (
	"bytes"
	"go/constant"
	"go/token"
	"go/types"
	"os"
	"strings"
	"testing"

	"kiln/repl/bind"
)

func TestKilnBindingsAreCurrent(t *testing.T) {
	table, entries, err := generate("kiln")
	if err != nil {
		t.Fatal(err)
	}
	files := map[string][]byte{"kiln_generated.go": table}
	for name, data := range entries {
		files["data/kiln/"+name] = data
	}
	for name, want := range files {
		if have, _ := os.ReadFile("../../" + name); !bytes.Equal(have, want) {
			t.Error(name, "is stale: run go generate -run kiln ./repl/bind")
		}
	}
}

func spelling(o types.Object) string {
	return strings.NewReplacer("(", "", ")", "").Replace(compilerName.ReplaceAllString(o.String(), ""))
}

func TestDeclarationsMeanWhatTheSourceDoes(t *testing.T) {
	pkgs, err := load(platforms[0], kilnPackages)
	if err != nil {
		t.Fatal(err)
	}
	library := bind.New()
	for _, p := range pkgs {
		bound, err := library.Import(p.PkgPath)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range bound.Scope().Names() {
			got, want := bound.Scope().Lookup(name), p.Types.Scope().Lookup(name)
			if spelling(got) != spelling(want) {
				t.Errorf("cells see %v, want %v", got, want)
			} else if c, ok := got.(*types.Const); ok && !constant.Compare(c.Val(), token.EQL, want.(*types.Const).Val()) {
				t.Errorf("cells see %v = %v, want %v", c, c.Val(), want.(*types.Const).Val())
			}
		}
	}
}
