package check

import (
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

var (
	noMethod        = regexp.MustCompile(`^(.+)\.(\w+) undefined \(type \*?(\w+)\.(\w+) has no field or method \w+\)$`)
	noPackageMember = regexp.MustCompile(`^undefined: (\w+)\.(\w+)$`)
)

// A suggestion is a name that exists, and how it is used.
type suggestion struct{ name, usage string }

// suggest returns what may be meant by a name that a library's package or type lacks: the function for
// a missing method or the reverse, a constructor, or a near spelling. It returns "" if nothing is near.
func (c *checker) suggest(message string) string {
	if m := noMethod.FindStringSubmatch(message); m != nil {
		if pkg := c.Implicit(m[3]); pkg != nil && pkg.Scope().Lookup(m[4]) != nil {
			t := pkg.Scope().Lookup(m[4]).Type()
			return nearest(m[2], append(methodsOf(t, m[1]), functionsOn(pkg, t, m[1])...))
		}
	}
	if m := noPackageMember.FindStringSubmatch(message); m != nil {
		if pkg := c.Implicit(m[1]); pkg != nil {
			all := membersOf(pkg)
			for _, imported := range pkg.Imports() {
				if c.Implicit(imported.Name()) == imported && strings.HasPrefix(pkg.Path(), imported.Path()+"/") {
					all = append(all, membersOf(imported)...) // as ops has much that one looks for in ops/nn
				}
			}
			return nearest(m[2], all)
		}
	}
	return ""
}

// membersOf lists a package's names, and then the methods of its types.
func membersOf(pkg *types.Package) []suggestion {
	var members, methods []suggestion
	for _, name := range pkg.Scope().Names() {
		switch member := pkg.Scope().Lookup(name).(type) {
		case *types.Func:
			usage := pkg.Name() + "." + callOf(member, "")
			members = append(members, suggestion{name, usage}, suggestion{strings.TrimPrefix(name, "New"), usage + resultNote(member)})
		case *types.TypeName:
			if member.Exported() {
				members, methods = append(members, suggestion{name, pkg.Name() + "." + name}), append(methods, methodsOf(member.Type(), strings.ToLower(name))...)
			}
		default:
			members = append(members, suggestion{name, pkg.Name() + "." + name})
		}
	}
	return append(members, methods...)
}

// resultNote names a constructor's result, for one who took nn.NewDropout's to be an nn.Dropout.
func resultNote(constructor *types.Func) string {
	if constructor.Signature().Results().Len() == 0 {
		return ""
	}
	return ", which returns a " + types.TypeString(constructor.Signature().Results().At(0).Type(), (*types.Package).Name)
}

func methodsOf(t types.Type, receiver string) (found []suggestion) {
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		found = append(found, suggestion{method.Obj().Name(), receiver + "." + callOf(method.Obj().(*types.Func), "")})
	}
	return found
}

// functionsOn lists the functions of pkg whose first parameter is a t or points to one.
func functionsOn(pkg *types.Package, t types.Type, operand string) (found []suggestion) {
	for _, name := range pkg.Scope().Names() {
		if f, ok := pkg.Scope().Lookup(name).(*types.Func); ok && f.Signature().Params().Len() > 0 {
			if first := f.Signature().Params().At(0).Type(); types.Identical(first, t) || types.Identical(first, types.NewPointer(t)) {
				found = append(found, suggestion{name, pkg.Name() + "." + callOf(f, operand)})
			}
		}
	}
	return found
}

// callOf writes a call of f with the names of its parameters, the first of which may be given.
func callOf(f *types.Func, first string) string {
	var names []string
	for parameter := range f.Signature().Params().Variables() {
		names = append(names, parameter.Name())
	}
	if first != "" {
		names[0] = first
	}
	if f.Signature().Variadic() {
		names[len(names)-1] += "..."
	}
	return f.Name() + "(" + strings.Join(names, ", ") + ")"
}

// nearest ignores case and underscores, so that PyTorch's spellings are found, and allows
// a typo for every four letters, up to two.
func nearest(wanted string, all []suggestion) string {
	const longest = 60
	plain := func(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }
	all = slices.DeleteFunc(all, func(s suggestion) bool { return !token.IsExported(s.name) })
	best, least := "", min(len(wanted)/4, 2)+1
	for _, s := range all {
		if distance := levenshtein.ComputeDistance(plain(wanted[:min(len(wanted), longest)]), plain(s.name)); distance < least {
			best, least = "did you mean "+s.usage+"?", distance
		}
	}
	return best
}
