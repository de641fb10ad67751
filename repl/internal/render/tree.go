package render

import (
	"fmt"
	"html"
	"strings"
)

// A tree is rows that fold, with columns at their right.
type tree struct {
	header []string // of the columns
	root   *node
	footer string
}

type node struct {
	name, kind string
	columns    []string
	share      float64 // of the bar at its right
	children   []*node
}

// unfoldedRows is the size up to which a tree starts wholly open.
const unfoldedRows = 20

// card writes the tree with every row, or with as many as fit.
func (t tree) card() card {
	widths := make([]int, len(t.header))
	count := 0
	measure := func(n *node, _ int) {
		count++
		for i, text := range n.columns {
			widths[i] = max(widths[i], len(text))
		}
	}
	heading := &node{name: "layer", columns: t.header}
	measure(heading, 0)
	t.root.each(0, measure)
	for rows := 600; ; rows = rows * 3 / 4 {
		root := t.root.pruned(rows)
		var b strings.Builder
		fmt.Fprintf(&b, `<div style="%sfont-size:12px;line-height:21px;max-width:860px;white-space:pre">`, monospace)
		fmt.Fprintf(&b, `<div style="%sborder-bottom:%s">%s</div>`, muted, hairline, heading.row(widths))
		root.writeHTML(&b, widths, true, count <= unfoldedRows)
		fmt.Fprintf(&b, `<div style="border-top:%s;white-space:normal">%s</div></div>`, hairline, html.EscapeString(t.footer))
		if c := (card{text: t.text(root), markup: b.String()}); c.size() <= MaxBytes {
			return c
		}
	}
}

func (t tree) text(root *node) string {
	table := Table{Header: append([]string{"layer", "type"}, t.header...)}
	root.each(0, func(n *node, depth int) {
		table.Rows = append(table.Rows, append([]string{strings.Repeat("  ", depth) + n.name, n.kind}, n.columns...))
	})
	return table.text(table.numericColumns()) + "\n" + t.footer
}

func (n *node) each(depth int, visit func(n *node, depth int)) {
	visit(n, depth)
	for _, child := range n.children {
		child.each(depth+1, visit)
	}
}

// pruned copies about so many rows, the shallowest first.
func (n *node) pruned(rows int) *node {
	root := *n
	for queue := []*node{&root}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		all := parent.children
		parent.children = nil
		for _, child := range all[:min(len(all), rows)] {
			kept := *child
			parent.children, queue = append(parent.children, &kept), append(queue, &kept)
		}
		rows -= len(parent.children)
		if left := len(all) - len(parent.children); left > 0 {
			parent.kind = strings.TrimPrefix(fmt.Sprintf("%s, %d inside not shown", parent.kind, left), ", ")
		}
	}
	return &root
}

func (n *node) row(widths []int) string {
	var columns string
	for i, text := range n.columns {
		columns += fmt.Sprintf("  %*s", widths[i], text)
	}
	bar := fmt.Sprintf(`<span style="display:inline-block;height:7px;width:%.0fpx;margin:0 %.0fpx 0 10px;background:%s"></span>`,
		60*unit(n.share), 60-60*unit(n.share), accent)
	return fmt.Sprintf(`<span style="float:right">%s%s</span><span style="white-space:pre-wrap">%s  %s</span>`, html.EscapeString(columns), bar,
		html.EscapeString(cellText(n.name)), span(muted, cellText(n.kind)))
}

func (n *node) writeHTML(b *strings.Builder, widths []int, open, openInside bool) {
	if len(n.children) == 0 {
		fmt.Fprintf(b, `<div style="clear:both;padding-left:13px">%s</div>`, n.row(widths))
		return
	}
	fmt.Fprintf(b, `%s<summary style="clear:both;cursor:pointer">%s</summary><div style="margin-left:4px;padding-left:11px;border-left:%s">`,
		details(open), n.row(widths), hairline)
	for _, child := range n.children {
		child.writeHTML(b, widths, openInside, openInside)
	}
	b.WriteString("</div></details>")
}
