package nn

import (
	"cmp"
	"fmt"
	"strings"

	"kiln/ops/internal/fields"
	"kiln/ops/internal/table"
)

// A Tree is a model, or one layer or list of layers in it.
type Tree struct {
	// Name is the field path, and empty for the model itself.
	Name string
	// Type is the layer's type, with its sizes if it is built in.
	Type string
	// Params counts the values in the parameters at and below this layer.
	// Shared ones count where they first appear.
	Params int
	// Tensors are the parameters and buffers that the layer holds itself.
	Tensors  []Named
	Children []*Tree
}

// Describe returns the layers of a model as a tree, without running it.
func Describe(model any) *Tree { return describe(fields.Walk("nn.Describe", model)) }

func describe(node *fields.Node) *Tree {
	tree := &Tree{Name: node.Path, Type: label(node.Value), Params: countParams(node)}
	if node.First != nil {
		tree.Type += ", shared with " + node.First.Path
		return tree
	}
	for _, child := range node.Children {
		if child.Tensor == nil {
			tree.Children = append(tree.Children, describe(child))
		} else if isState(child.Tensor) {
			tree.Tensors = append(tree.Tensors, Named{child.Path, child.Tensor})
		}
	}
	return tree
}

func countParams(node *fields.Node) (count int) {
	for _, t := range node.Tensors() {
		if t.First == nil && t.Tensor.IsParameter() {
			count += t.Tensor.Len()
		}
	}
	return count
}

// label does not call a user's String method, which may itself call Describe.
func label(value any) string {
	_, isFunc := value.(*Func)
	if l, ok := value.(Layer); ok && (isFunc || isBuiltIn(l)) {
		if s, ok := l.(fmt.Stringer); ok {
			return s.String()
		}
	}
	return fields.TypeName(value)
}

// String draws the tree with a line for each layer.
func (t *Tree) String() string {
	rows := [][]string{{"layer", "type", "parameters"}}
	var add func(t *Tree, parent string, depth int)
	add = func(t *Tree, parent string, depth int) {
		name := cmp.Or(strings.TrimPrefix(t.Name, parent+"."), "(model)")
		rows = append(rows, []string{strings.Repeat("  ", depth) + name, t.Type, table.Count(t.Params)})
		for _, child := range t.Children {
			add(child, t.Name, depth+1)
		}
	}
	add(t, "", 0)
	return table.Format(2, rows)
}
