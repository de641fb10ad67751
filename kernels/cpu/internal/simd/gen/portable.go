package main

import (
	"fmt"
	"math"
)

func portableFile(all []*formula) []byte {
	out := &text{}
	out.line("%s\npackage simd\n\nimport (\n%q\n\n%q\n)", header, "math", "kiln/kernels")
	out.line("\ntype formulas struct {\nmaps []MapFunc")
	for _, f := range all {
		if !f.isMap {
			out.line("// %s %s\n%[1]s func%[3]s", f.name, f.doc, f.signature())
		}
	}
	out.line("}")
	writeTable(out, all, "Go")
	for _, f := range all {
		writePortable(out, f)
	}
	return out.Bytes()
}

func writePortable(out *text, f *formula) {
	out.line("\nfunc %s%s {\nfor i := range rows {", f.symbol("Go"), f.signature())
	for _, o := range f.arrays() {
		switch o.kind {
		case matrix:
			out.line("%s := %[1]s.Row(i, cols)", o.name)
		case halves:
			out.line("%s := %[1]s.row(i, cols)", o.name)
		case column:
			out.line("%s := %[1]s.at(i)", o.name)
		}
	}
	for _, v := range f.planes() {
		out.line("%s := %s.Plane(%d).Row(i, cols)", v.name, v.parent.name, v.index)
	}
	for n, e := range f.effects {
		switch e.action {
		case rowSum:
			out.line("fold%d := 0.0", n)
		case rowMax:
			out.line("fold%d := float32(math.Inf(-1))", n)
		}
	}
	out.line("for j := range cols {")
	writeElement(out, f)
	out.line("}")
	for n, e := range f.effects {
		switch e.action {
		case rowSum:
			out.line("*%s = float32(fold%d)", e.to.name, n)
		case rowMax:
			out.line("*%s = fold%d", e.to.name, n)
		}
	}
	out.line("}\n}")
}

func writeElement(out *text, f *formula) {
	order, _ := f.schedule()
	names := map[value]string{}
	for n, v := range order {
		names[v] = fmt.Sprint("v", n)
		out.line("%s := %s", names[v], expression(v, names))
	}
	for n, e := range f.effects {
		switch {
		case e.action == rowSum:
			out.line("fold%d += float64(%s)", n, names[e.from])
		case e.action == rowMax:
			out.line("fold%d = max(fold%[1]d, %s)", n, names[e.from])
		case e.to.kind == halves:
			out.line("%s[j] = uint16(bits(%s))", e.to.name, names[e.from])
		default:
			out.line("%s[j] = %s", e.to.name, names[e.from])
		}
	}
}

func expression(v value, names map[value]string) string {
	if v.op != nil {
		var args []any
		for _, arg := range v.args {
			args = append(args, names[arg])
		}
		return fmt.Sprintf(v.op.golang, args...)
	}
	switch v.kind {
	case matrix:
		return v.name + "[j]"
	case halves:
		return "float(uint32(" + v.name + "[j]))"
	case column:
		return "*" + v.name
	case scalar:
		return v.name
	}
	x := math.Float32frombits(v.bits)
	if size := math.Abs(float64(x)); size > 1e-30 && size < 1e30 {
		return fmt.Sprintf("float32(%v)", x)
	}
	return fmt.Sprintf("float(%#x)", v.bits)
}
