package plan

import (
	"slices"

	"kiln/kernels"
)

// axes divides a node's positions into the batch, rows and columns of a kernels.Program.
type axes struct {
	// shape is in the order of the positions, and order lists its axes as the program has them.
	shape, order          []int
	firstRow, firstColumn int
}

// Limits on the rows and columns of a program with sums.
const (
	fewestSummedRows, fewestSummedColumns = 16, 8
	// Columns are taken from a summed axis if there are fewer than wantedColumns, up to mostBorrowedColumns.
	wantedColumns, mostBorrowedColumns = 32, 2048
)

// chooseAxes makes the columns of a node with row folds the terms of each fold, and the rows of
// a node with column sums the axes that are summed.
func (n *node) chooseAxes() *axes {
	shape := n.cuts.shape()
	isRow, columns := make([]bool, len(shape)), 0
	for inside := 1; inside < n.width; columns++ {
		inside *= shape[len(shape)-1-columns]
	}
	sums := n.sums()
	for axis := range isRow {
		isRow[axis] = n.width != 0 || sums != nil
	}
	for _, i := range sums {
		for axis, stride := range n.code[i].at.strides(shape) {
			isRow[axis] = isRow[axis] && stride == 0
		}
	}
	switch {
	case n.width != 0:
	case sums != nil:
		shape, isRow, columns = columnsBeside(shape, isRow)
	default:
		columns = len(shape)
		for axis := n.firstRowAxis(shape); axis < len(shape)-1; axis++ {
			isRow[axis], columns = true, 1
		}
	}
	return newAxes(shape, isRow, columns)
}

func newAxes(shape []int, isRow []bool, columns int) *axes {
	a := &axes{shape: shape, firstColumn: len(shape) - columns}
	var rows []int
	for axis := range a.firstColumn {
		if isRow[axis] {
			rows = append(rows, axis)
		} else {
			a.order = append(a.order, axis)
		}
	}
	a.firstRow, a.order = len(a.order), append(a.order, rows...)
	for axis := a.firstColumn; axis < len(shape); axis++ {
		a.order = append(a.order, axis)
	}
	return a
}

// columnsBeside chooses how many of the innermost axes are columns: those that are not summed, and
// if they are few, enough of the summed ones for threads to read memory in order. It may split one.
func columnsBeside(shape []int, summed []bool) (_ []int, _ []bool, columns int) {
	for width := 1; columns < len(shape); columns++ {
		axis := len(shape) - 1 - columns
		taken := shape[axis]
		if summed[axis] && width >= wantedColumns {
			break
		} else if summed[axis] {
			for taken = min(taken, mostBorrowedColumns/width); shape[axis]%taken != 0; {
				taken--
			}
		}
		if taken == 1 {
			break
		} else if taken < shape[axis] {
			shape = slices.Replace(slices.Clone(shape), axis, axis+1, shape[axis]/taken, taken)
			return shape, slices.Insert(slices.Clone(summed), axis, true), columns + 1
		}
		width *= taken
	}
	return shape, summed, columns
}

// firstRowAxis chooses an elementwise node's rows: the axes from the one returned up to the last, which is the
// columns. It takes the fewest that give enough rows along which some operand, such as a bias, does not change, so
// that a thread which loops over the rows loads it once. If no axes do, it returns the last, and there are no rows.
func (n *node) firstRowAxis(shape []int) int {
	const fewestRows, fewestColumns = 32, 16
	last := len(shape) - 1
	for first, rows := last-1, 1; first >= 0 && shape[last] >= fewestColumns; first-- {
		sharedByRows := func(v value) bool {
			if v.Kind != kernels.Load {
				return false
			}
			strides := v.at.strides(shape)
			return slices.Max(strides[first:last]) == 0 && strides[last] != 0
		}
		if rows *= shape[first]; rows >= fewestRows && slices.ContainsFunc(n.code, sharedByRows) {
			return first
		}
	}
	return last
}

// arrange puts a value for each axis in the program's order.
func (a *axes) arrange(values []int) []int {
	arranged := make([]int, len(values))
	for i, axis := range a.order {
		arranged[i] = values[axis]
	}
	return arranged
}

func (a *axes) program() *kernels.Program {
	return &kernels.Program{Shape: a.arrange(a.shape), FirstRow: a.firstRow, FirstColumn: a.firstColumn}
}

// sumWell reports whether partial sums would be far fewer than the terms, and threads would have columns to share.
func (a *axes) sumWell() bool {
	_, rows, columns := a.program().Sizes()
	return rows >= fewestSummedRows && columns >= fewestSummedColumns
}

// sumsWell is sumWell for a loop over a sum's source and result.
func sumsWell(loop *kernels.Loop) bool {
	summed := make([]bool, loop.Rank)
	for axis := range summed {
		summed[axis] = loop.Strides[1][axis] == 0
	}
	return newAxes(columnsBeside(loop.Shape[:loop.Rank], summed)).sumWell()
}

// finishSums follows each node that leaves partial sums with the reductions that add them up.
func (p *planner) finishSums(nodes []*node) (all []*node) {
	for _, n := range nodes {
		all = append(all, n)
		sums := n.sums()
		if sums == nil {
			continue
		}
		n.axes = n.chooseAxes()
		if n.width == 0 { // A cut may have been added.
			n.cuts, _ = n.cuts.withSizes(len(n.axes.shape), func(axis int) int { return n.axes.shape[axis] })
		}
		program, _, _ := p.programOf(n)
		parts := p.Folding.Parts(program)
		withParts := func(values []int, ofParts int) []int {
			return slices.Replace(n.axes.arrange(values), n.axes.firstRow, n.axes.firstColumn, ofParts)
		}
		for _, i := range sums {
			v := &n.code[i]
			second := p.records[v.record].clone()
			partial, dst := p.temporary(kernels.Float32, withParts(n.axes.shape, parts)), &second.Operands[0]
			dst.Shape, dst.Strides = slices.Clone(partial.Shape), withParts(v.at.strides(n.axes.shape), 0)
			for axis, stride := range dst.Strides {
				if stride == 0 {
					dst.Shape[axis] = 1
				}
			}
			second.Operands[1], second.Flags[0], v.at = partial.as(Read), int(kernels.Sum), access{buffer: partial.Buffer}
			p.uses = append(p.uses, uses{settled: true})
			d := reductionOf(second, false)
			all = append(all, p.nodeOf(second, v.record, &d))
			all[len(all)-1].goal = n.goal
		}
	}
	return all
}
