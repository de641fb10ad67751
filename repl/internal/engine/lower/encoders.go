package lower

import (
	"go/types"
	"slices"
)

// cachingEncoders are the packages that look for these methods only when they first meet a type.
var cachingEncoders = map[string][]string{
	"encoding/json": {"MarshalJSON", "MarshalText", "IsZero"},
	"encoding/gob":  {"GobEncode", "GobDecode", "MarshalBinary", "UnmarshalBinary"},
}

// MayOverlook returns the path of a package that may have met t already, and
// would then never call a new method of that name. Otherwise it returns "".
func (p *Program) MayOverlook(t *types.TypeName, method string) string {
	lacks := func(d *described) bool {
		named, ok := d.typ.(*types.Named)
		return ok && named.Origin().Obj() == t && !slices.ContainsFunc(d.methods, func(m *types.Func) bool { return m.Name() == method })
	}
	for path, methods := range cachingEncoders {
		if p.called[path] && slices.Contains(methods, method) && slices.ContainsFunc(p.extended[t], lacks) {
			return path
		}
	}
	return ""
}
