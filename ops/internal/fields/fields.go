// Package fields finds the layers and tensors inside any Go value, and names
// each by its field path, such as "down.3.conv1.weight".
package fields

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unsafe"

	"kiln/ops"
)

// A Node is a tensor, a layer, or a value that holds some.
type Node struct {
	Path string
	// Value is the node's pointer where it has one, else the value itself.
	Value any
	// Tensor is nil for all but tensors.
	Tensor *ops.Tensor
	// First is set if an earlier node is the same tensor or layer.
	First    *Node
	Children []*Node

	// slot is the field or element that holds the node, or with a key the map that does.
	slot, key reflect.Value
}

// Replace puts t in the place of a tensor, unless that place is in a copy of a value.
func (n *Node) Replace(t *ops.Tensor) {
	if n.key.IsValid() {
		n.slot.SetMapIndex(n.key, reflect.ValueOf(t))
	} else if n.slot.CanSet() {
		n.slot.Set(reflect.ValueOf(t))
	}
}

// Walk returns the tree of model, with fields in their declared order and map
// entries in the order of their keys. It panics in the name of op.
func Walk(op string, model any) *Node {
	v := reflect.ValueOf(model)
	if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		panic(ops.Errorf(op, "needs a model, got nil"))
	}
	if v.Kind() == reflect.Func || !mayMatter(v.Type()) {
		panic(ops.Errorf(op, "needs a layer, or a struct, slice or map that holds layers or tensors, got %T", model))
	}
	w := walker{op: op, seen: map[identity]*Node{}, open: map[identity]bool{}}
	if root := w.visit(v, ""); root != nil {
		return root
	}
	return &Node{Value: model}
}

// Each calls f for n and all below it, parents first.
func (n *Node) Each(f func(*Node)) {
	f(n)
	for _, child := range n.Children {
		child.Each(f)
	}
}

// Tensors returns the tensors at and below n, a shared one under each of its names.
func (n *Node) Tensors() (found []*Node) {
	n.Each(func(m *Node) {
		if m.Tensor != nil {
			found = append(found, m)
		}
	})
	return found
}

// IsLayer reports whether the node has a Forward method.
func (n *Node) IsLayer() bool { return hasForward(reflect.TypeOf(n.Value)) }

// Join adds a name to a path.
func Join(path, name string) string {
	if path == "" || name == "" {
		return path + name
	}
	return path + "." + name
}

// TypeName is the name of v's type without its package or star.
func TypeName(v any) string {
	t := reflect.TypeOf(v)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name, _, _ := strings.Cut(t.Name(), "[")
	return cmp.Or(name, t.Kind().String())
}

type identity struct {
	typ    reflect.Type
	addr   unsafe.Pointer
	length int
}

// Identity returns a comparable value that is the same for the Value of a node
// and for the receiver of its Forward method, or nil if there is none.
func Identity(layer any) any {
	v := reflect.ValueOf(layer)
	if id, ok := identify(v); ok {
		return id
	}
	return nil
}

// ContentIdentity is like Identity for a layer that its Forward method receives
// as a copy: it is known by its type and its first tensor.
func ContentIdentity(n *Node) any {
	tensors := n.Tensors()
	if len(tensors) == 0 {
		return nil
	}
	t := reflect.TypeOf(n.Value)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return identity{t, unsafe.Pointer(tensors[0].Tensor), -1}
}

func identify(v reflect.Value) (identity, bool) {
	switch v.Kind() {
	case reflect.Pointer:
		// Values of no size share one address.
		return identity{v.Type(), v.UnsafePointer(), 0}, v.Type().Elem().Size() > 0
	case reflect.Map, reflect.Slice:
		return identity{v.Type(), v.UnsafePointer(), v.Len()}, v.Len() > 0
	}
	return identity{}, false
}

type walker struct {
	op   string
	seen map[identity]*Node
	open map[identity]bool // the ancestors of the value in hand
}

// visit returns nil if v is no layer and holds nothing of interest.
func (w *walker) visit(v reflect.Value, path string) *Node {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() || !mayMatter(v.Type()) {
		return nil
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Map, reflect.Slice, reflect.Func:
		if v.IsNil() {
			return nil
		}
	case reflect.Struct, reflect.Array:
		v = addressable(v).Addr()
	}
	node := &Node{Path: path, Value: v.Interface()}
	if id, ok := identify(v); ok {
		if w.open[id] {
			return nil
		}
		if node.First = w.seen[id]; node.First == nil {
			w.seen[id] = node
		} else if len(node.First.Children) == 0 && node.First.Tensor == nil && !node.IsLayer() {
			return nil
		}
		w.open[id] = true
		defer delete(w.open, id)
	}
	if t, ok := node.Value.(*ops.Tensor); ok {
		node.Tensor = t
		return node
	}
	if node.First != nil {
		node.Children = aliases(node.First, path)
		return node
	}
	w.descend(node, unwrap(reflect.Indirect(v)))
	if len(node.Children) == 0 && !node.IsLayer() {
		return nil
	}
	return node
}

// aliases names the tensors of a shared layer again under path. Only one level
// of sharing is spelled out, which keeps a densely linked graph from exploding.
func aliases(first *Node, path string) (nodes []*Node) {
	for _, t := range first.Tensors() {
		if t.First == nil {
			name := strings.TrimPrefix(t.Path, first.Path+".")
			nodes = append(nodes, &Node{Path: Join(path, name), Value: t.Value, Tensor: t.Tensor, First: t})
		}
	}
	return nodes
}

func (w *walker) descend(parent *Node, v reflect.Value) {
	taken := map[string]bool{}
	add := func(name string, value reflect.Value) *Node {
		child := w.visit(value, Join(parent.Path, name))
		if child == nil {
			return nil
		}
		if taken[name] {
			panic(ops.Errorf(w.op, "two fields are both named %q; rename one, or tag it `nn:\"other_name\"`", child.Path))
		}
		taken[name], child.slot = true, value
		parent.Children = append(parent.Children, child)
		return child
	}
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			field := v.Type().Field(i)
			if tag := field.Tag.Get("nn"); tag != "-" {
				// NewAt lifts the ban on reading unexported fields.
				add(cmp.Or(tag, snakeCase(field.Name)), reflect.NewAt(field.Type, v.Field(i).Addr().UnsafePointer()).Elem())
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			add(strconv.Itoa(i), v.Index(i))
		}
	case reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, compareKeys)
		for i, key := range keys {
			if mayMatter(key.Type()) {
				add("key"+strconv.Itoa(i), key)
			}
			if child := add(keyName(key, i), v.MapIndex(key)); child != nil {
				child.slot, child.key = v, key
			}
		}
	case reflect.Pointer, reflect.Interface:
		add("", v)
	case reflect.Func:
		checkFunc(w.op, parent.Path, v)
	}
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

func compareKeys(a, b reflect.Value) int {
	if a.CanInt() {
		return cmp.Compare(a.Int(), b.Int())
	}
	return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
}

func keyName(key reflect.Value, index int) string {
	if key.Kind() == reflect.Pointer {
		return strconv.Itoa(index)
	}
	return fmt.Sprint(key)
}

// snakeCase spells a Go name as PyTorch would: NormOut is norm_out, LMHead lm_head.
func snakeCase(name string) string {
	var out strings.Builder
	runes := []rune(name)
	for i, r := range runes {
		if i > 0 && unicode.IsUpper(r) && runes[i-1] != '_' &&
			(!unicode.IsUpper(runes[i-1]) || i+1 < len(runes) && unicode.IsLower(runes[i+1])) {
			out.WriteByte('_')
		}
		out.WriteRune(unicode.ToLower(r))
	}
	return out.String()
}
