package main

import (
	"bytes"
	"cmp"
	"fmt"
	"go/constant"
	"go/format"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

// reachable is a set of package-level objects, by package.
type reachable map[*types.Package]map[types.Object]bool

// declarations returns Go source, without function bodies, for the exported
// members of pkgs and for every type that those mention, by import path. The
// standard packages that are bound are left out, since they have export data.
func declarations(pkgs []*packages.Package) (map[string][]byte, error) {
	r := reachable{}
	for _, p := range pkgs {
		for _, name := range p.Types.Scope().Names() {
			if o := p.Types.Scope().Lookup(name); o.Exported() {
				r.add(o)
			}
		}
	}
	sources := map[string][]byte{}
	for p, objects := range r {
		source, err := declare(p, objects)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.Path(), err)
		}
		sources[p.Path()] = source
	}
	return sources, nil
}

func (r reachable) add(o types.Object) {
	p := o.Pkg()
	if p == nil || r[p][o] || slices.Contains(parts["std"], p.Path()) {
		return
	}
	if r[p] == nil {
		r[p] = map[types.Object]bool{}
	}
	r[p][o] = true
	r.visit(o.Type())
	if _, isType := o.(*types.TypeName); !isType {
		return
	}
	switch t := o.Type().(type) {
	case *types.Alias:
		r.visitConstraints(t.TypeParams())
		r.visit(t.Rhs())
	case *types.Named:
		r.visitConstraints(t.TypeParams())
		r.visit(t.Underlying())
		for _, m := range neededMethods(t) {
			r.visit(m.Type())
		}
	}
}

func (r reachable) visitConstraints(params *types.TypeParamList) {
	for param := range params.TypeParams() {
		r.visit(param.Constraint())
	}
}

func (r reachable) visit(t types.Type) {
	switch t := t.(type) {
	case interface { // a named type or an alias
		Obj() *types.TypeName
		TypeArgs() *types.TypeList
	}:
		r.add(t.Obj())
		for arg := range t.TypeArgs().Types() {
			r.visit(arg)
		}
	case *types.Map:
		r.visit(t.Key())
		r.visit(t.Elem())
	case interface{ Elem() types.Type }:
		r.visit(t.Elem())
	case *types.Struct:
		for f := range t.Fields() {
			r.visit(f.Type())
		}
	case *types.Signature:
		r.visitConstraints(t.TypeParams())
		for _, v := range slices.Concat(slices.Collect(t.Params().Variables()), slices.Collect(t.Results().Variables())) {
			r.visit(v.Type())
		}
	case *types.Interface:
		for m := range t.ExplicitMethods() {
			r.visit(m.Type())
		}
		for embedded := range t.EmbeddedTypes() {
			r.visit(embedded)
		}
	case *types.Union:
		for term := range t.Terms() {
			r.visit(term.Type())
		}
	}
}

// neededMethods returns t's exported methods, and the unexported ones that an
// interface of its package asks for. No cell can tell that the others exist.
func neededMethods(t *types.Named) []*types.Func {
	scope := t.Obj().Pkg().Scope()
	asked := map[string]bool{}
	for _, name := range scope.Names() {
		if i, ok := scope.Lookup(name).Type().Underlying().(*types.Interface); ok {
			for m := range i.Methods() {
				asked[m.Name()] = true
			}
		}
	}
	methods := slices.SortedFunc(t.Methods(), byName)
	return slices.DeleteFunc(methods, func(m *types.Func) bool { return !m.Exported() && !asked[m.Name()] })
}

func byName[O types.Object](a, b O) int { return cmp.Compare(a.Name(), b.Name()) }

// compilerName matches the name that export data gives to an unnamed result, in a function that ranges over a function.
var compilerName = regexp.MustCompile(`#rv\d+ `)

// declare returns the source of a package that holds only objects.
func declare(p *types.Package, objects map[types.Object]bool) ([]byte, error) {
	used := imports{}
	qualify := func(other *types.Package) string {
		if other == p {
			return ""
		}
		return used.qualify(other)
	}
	var body bytes.Buffer
	for _, o := range slices.SortedFunc(maps.Keys(objects), byName) {
		body.WriteString("\n" + compilerName.ReplaceAllString(declaration(o, qualify), "") + "\n")
	}
	return format.Source(fmt.Appendf(nil, "%spackage %s\n\n%s%s", generatedMark, p.Name(), used, &body))
}

func declaration(o types.Object, qualify types.Qualifier) string {
	text := types.ObjectString(o, qualify)
	if c, ok := o.(*types.Const); ok {
		return constDeclaration(c, qualify)
	}
	named, ok := o.Type().(*types.Named)
	if !ok || named.Obj() != o {
		return text
	}
	// One line for each field or method, so that two edits of a type merge.
	text = strings.NewReplacer("struct{}", "struct{}", "interface{}", "interface{}",
		"struct{", "struct{\n", "interface{", "interface{\n").Replace(text)
	for _, m := range neededMethods(named) {
		var signature bytes.Buffer
		types.WriteSignature(&signature, m.Signature(), qualify)
		receiver := m.Signature().Recv()
		text += fmt.Sprintf("\n\nfunc (%s %s) %s%s", receiver.Name(), types.TypeString(receiver.Type(), qualify), m.Name(), &signature)
	}
	return text
}

// constDeclaration spells a constant so that it keeps its type, or its kind if it has no type.
func constDeclaration(c *types.Const, qualify types.Qualifier) string {
	value := c.Val().ExactString()
	if c.Val().Kind() == constant.Float {
		value = "1.0 * " + value // which may be a whole number, or a fraction of two
	}
	switch basic, _ := c.Type().(*types.Basic); {
	case basic == nil || basic.Info()&types.IsUntyped == 0:
		return fmt.Sprintf("const %s %s = %s", c.Name(), types.TypeString(c.Type(), qualify), value)
	case basic.Kind() == types.UntypedRune:
		value = `'\x00' + ` + value
	case basic.Kind() == types.UntypedFloat && c.Val().Kind() == constant.Int:
		value += ".0"
	}
	return fmt.Sprintf("const %s = %s", c.Name(), value)
}
