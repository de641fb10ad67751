package render

import (
	"fmt"
	"html"
	"strings"
)

// A Tree is rows that fold, with columns at their right.
type Tree struct {
	Header []string // of the columns
	Root   *Node
	Footer string
}

// A Node is one row of a [Tree].
type Node struct {
	Name, Kind string
	Columns    []string
	Share      float64 // of the bar at its right
	Children   []*Node
}

// unfoldedRows is the size up to which a tree starts wholly open.
const unfoldedRows = 20

// Card writes the tree with every row, or with as many as fit.
func (t Tree) Card() Card {
	widths := make([]int, len(t.Header))
	count := 0
	measure := func(n *Node, _ int) {
		count++
		for i, text := range n.Columns {
			widths[i] = max(widths[i], len(text))
		}
	}
	heading := &Node{Name: "layer", Columns: t.Header}
	measure(heading, 0)
	t.Root.each(0, measure)
	for rows := 600; ; rows = rows * 3 / 4 {
		root := t.Root.pruned(rows)
		var b strings.Builder
		fmt.Fprintf(&b, `<div style="%sfont-size:12px;line-height:21px;max-width:860px;white-space:pre">`, monospace)
		fmt.Fprintf(&b, `<div style="%sborder-bottom:%s">%s</div>`, Muted, hairline, heading.row(widths))
		root.writeHTML(&b, widths, true, count <= unfoldedRows)
		fmt.Fprintf(&b, `<div style="border-top:%s;white-space:normal">%s</div></div>`, hairline, html.EscapeString(t.Footer))
		if c := (Card{Text: t.text(root), Markup: b.String()}); c.size() <= MaxBytes {
			return c
		}
	}
}

func (t Tree) text(root *Node) string {
	table := Table{Header: append([]string{"layer", "type"}, t.Header...)}
	root.each(0, func(n *Node, depth int) {
		table.Rows = append(table.Rows, append([]string{strings.Repeat("  ", depth) + n.Name, n.Kind}, n.Columns...))
	})
	return table.text(table.numericColumns()) + "\n" + t.Footer
}

func (n *Node) each(depth int, visit func(n *Node, depth int)) {
	visit(n, depth)
	for _, child := range n.Children {
		child.each(depth+1, visit)
	}
}

// pruned copies about so many rows, the shallowest first.
func (n *Node) pruned(rows int) *Node {
	root := *n
	for queue := []*Node{&root}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		all := parent.Children
		parent.Children = nil
		for _, child := range all[:min(len(all), rows)] {
			kept := *child
			parent.Children, queue = append(parent.Children, &kept), append(queue, &kept)
		}
		rows -= len(parent.Children)
		if left := len(all) - len(parent.Children); left > 0 {
			parent.Kind = strings.TrimPrefix(fmt.Sprintf("%s, %d inside not shown", parent.Kind, left), ", ")
		}
	}
	return &root
}

func (n *Node) row(widths []int) string {
	var columns string
	for i, text := range n.Columns {
		columns += fmt.Sprintf("  %*s", widths[i], text)
	}
	bar := fmt.Sprintf(`<span style="display:inline-block;height:7px;width:%.0fpx;margin:0 %.0fpx 0 10px;background:%s"></span>`,
		60*unit(n.Share), 60-60*unit(n.Share), Accent)
	return fmt.Sprintf(`<span style="float:right">%s%s</span><span style="white-space:pre-wrap">%s  %s</span>`, html.EscapeString(columns), bar,
		html.EscapeString(cellText(n.Name)), Span(Muted, cellText(n.Kind)))
}

func (n *Node) writeHTML(b *strings.Builder, widths []int, open, openInside bool) {
	if len(n.Children) == 0 {
		fmt.Fprintf(b, `<div style="clear:both;padding-left:13px">%s</div>`, n.row(widths))
		return
	}
	fmt.Fprintf(b, `%s<summary style="clear:both;cursor:pointer">%s</summary><div style="margin-left:4px;padding-left:11px;border-left:%s">`,
		details(open), n.row(widths), hairline)
	for _, child := range n.Children {
		child.writeHTML(b, widths, openInside, openInside)
	}
	b.WriteString("</div></details>")
}
