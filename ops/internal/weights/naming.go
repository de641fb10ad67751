package weights

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"weak"

	"kiln/ops"
	"kiln/ops/internal/buffers"
	"kiln/ops/internal/fields"
)

// A Naming is how one library's files name and arrange the tensors of a model.
// The zero Naming is kiln's own: each tensor whole, under its field path.
type Naming struct {
	// Parts returns what the files hold of the tensor t at a field path. Nil keeps the path.
	Parts func(path string, t *ops.Tensor) []Part
	// Ignored matches names in the files that the model has no use for, such as those of causal masks.
	Ignored *regexp.Regexp
}

// A Part is one tensor of a file.
type Part struct {
	// Names are all that it may have. A model that was not loaded with one is saved with the first.
	Names []string
	// View is the model's tensor, or a view of it (a slice, a transposition) with the file's shape.
	View *ops.Tensor
}

// Renaming returns the Parts of a Naming that changes only names.
func Renaming(rename func(path string) string) func(string, *ops.Tensor) []Part {
	return func(path string, t *ops.Tensor) []Part { return []Part{{[]string{rename(path)}, t}} }
}

var registered = map[reflect.Type]func(model any) []Naming{}

// Register says in what namings, besides kiln's own, files of models of type M come.
// Their number and order must not depend on the model. Call it while packages are initialized.
func Register[M any](namings func(model M) []Naming) {
	registered[reflect.TypeFor[M]()] = func(model any) []Naming { return namings(model.(M)) }
}

func namingsOf(model any) []Naming {
	if namings := registered[reflect.TypeOf(model)]; namings != nil {
		return append([]Naming{{}}, namings(model)...)
	}
	return []Naming{{}}
}

// NamesOf returns every name that files may give to a tensor like t at a field path of model.
func NamesOf(model any, path string, t *ops.Tensor) (names []string) {
	for _, naming := range namingsOf(model) {
		for _, s := range naming.slots([]*fields.Node{{Path: path, Tensor: t}}) {
			names = append(names, s.Names...)
		}
	}
	return names
}

// stateOf leaves out any activation that a layer happens to keep.
func stateOf(op string, model any) []*fields.Node {
	return slices.DeleteFunc(fields.Walk(op, model).Tensors(), func(n *fields.Node) bool {
		return !n.Tensor.IsParameter() && !buffers.Is(n.Tensor)
	})
}

// A slot is a Part with the names of all the fields that share its tensor.
type slot struct {
	Part
	isParameter bool
}

func (n Naming) slots(nodes []*fields.Node) (slots []*slot) {
	parts := n.Parts
	if parts == nil {
		parts = Renaming(func(path string) string { return path })
	}
	earlier := map[*ops.Tensor][]*slot{}
	for _, node := range nodes {
		for i, part := range parts(node.Path, node.Tensor.Detach()) {
			if shared := earlier[node.Tensor]; i < len(shared) {
				shared[i].Names = slices.Concat(shared[i].Names, part.Names)
				continue
			}
			s := &slot{part, node.Tensor.IsParameter()}
			slots, earlier[node.Tensor] = append(slots, s), append(earlier[node.Tensor], s)
		}
	}
	return slots
}

// finder returns a function that gives the key of state that a name matches, or "".
func finder[V any](state map[string]V) func(name string) string {
	bySpelling := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(state)) {
		bySpelling[plainSpelling(name)] = name
	}
	return func(name string) string {
		if _, exact := state[name]; exact {
			return name
		}
		return bySpelling[plainSpelling(name)]
	}
}

// plainSpelling drops case, underscores, and what torch.compile and DataParallel add to names.
func plainSpelling(name string) string {
	name = strings.TrimPrefix(strings.ReplaceAll(name, "_orig_mod.", ""), "module.")
	return strings.ToLower(strings.ReplaceAll(name, "_", ""))
}

// A loading is what is remembered of the last file that was loaded into a model.
// Any struct can be a model, so it is kept here, and does not keep the model alive.
type loading struct {
	modelType string
	tensors   map[string]weak.Pointer[ops.Tensor] // by field path
	naming    int                                 // an index into namingsOf
	names     map[string][]string                 // the file's names of each slot, by the slot's first
}

var loadings struct {
	sync.Mutex
	all []*loading
}

// isOf reports whether l was of this model, of which some layers may since have been replaced.
func (l *loading) isOf(model any, nodes []*fields.Node) bool {
	return l.modelType == fields.TypeName(model) &&
		slices.ContainsFunc(nodes, func(n *fields.Node) bool { return l.tensors[n.Path].Value() == n.Tensor })
}

func (l *loading) isDead() bool {
	for _, t := range l.tensors {
		if t.Value() != nil {
			return false
		}
	}
	return true
}

func remember(model any, nodes []*fields.Node, naming int, names map[string][]string) {
	l := &loading{fields.TypeName(model), map[string]weak.Pointer[ops.Tensor]{}, naming, names}
	for _, node := range nodes {
		l.tensors[node.Path] = weak.Make(node.Tensor)
	}
	loadings.Lock()
	defer loadings.Unlock()
	loadings.all = append(slices.DeleteFunc(loadings.all, func(old *loading) bool { return old.isDead() || old.isOf(model, nodes) }), l)
}

func recall(model any, nodes []*fields.Node) *loading {
	loadings.Lock()
	defer loadings.Unlock()
	for _, l := range loadings.all {
		if l.isOf(model, nodes) && l.naming < len(namingsOf(model)) {
			return l
		}
	}
	return &loading{}
}

// Named returns a model's parameters and buffers as the last file that was loaded into it
// had them, or else by field path. The parameters pass through convert. If model is no model, it
// panics with an error that names op.
func Named(op string, model any, convert func(parameter *ops.Tensor) *ops.Tensor) map[string]*ops.Tensor {
	nodes := stateOf(op, model)
	last := recall(model, nodes)
	slots := namingsOf(model)[last.naming].slots(nodes)
	owners := map[string]*slot{}
	for _, s := range slots {
		owners[plainSpelling(s.Names[0])] = s
	}
	tensors := map[string]*ops.Tensor{}
	for _, s := range slots {
		t, names := s.View, last.names[s.Names[0]]
		if s.isParameter {
			t = convert(t)
		}
		// A layer that was added or untied since the load has first claim to its own name.
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			owner := owners[plainSpelling(name)]
			return owner != nil && owner != s
		})
		if len(names) == 0 {
			names = s.Names[:1]
		}
		for _, name := range names {
			tensors[name] = t
		}
	}
	return tensors
}
