package plan

import "kiln/kernels"

// The operands of a MatMul or a Conv that it adds to its product.
const biasOperand, addOperand = 3, 4

// fillEpilogues moves the op that alone reads a product into that product: a bias, a
// residual or an activation.
func (p *planner) fillEpilogues() {
	for i, r := range p.records {
		if r.Kind != Map {
			continue
		}
		for j := 1; j <= r.mapOp().Operands(); j++ {
			in := r.Operands[j]
			if !p.onlyFeeds(in, i) {
				continue
			}
			at := p.soleWriter(in)
			if product := p.records[at]; product != nil && (product.Kind == MatMul || product.Kind == Conv) && p.takeIn(product, at, i, j) {
				break
			}
		}
	}
}

// takeIn has the product at one place do the work of the map at another, whose operand j it is.
func (p *planner) takeIn(product *Record, at, place, j int) bool {
	r := p.records[place]
	result, dst := product.Operands[0], r.Operands[0]
	if product.Flags[0] != int(kernels.NoActivation) || dst.DType != result.DType || p.soleWriter(dst) != place ||
		dst.count() != result.count() || !inStep(dst, r.Operands[j]) || !p.canMove(at, place) {
		return false
	}
	merged := product.clone()
	merged.Operands[0].Buffer, merged.Sources = dst.Buffer, append(merged.Sources, r.Sources...)
	switch activation, isActivation := activations[r.mapOp()]; {
	case isActivation:
		merged.Flags[0] = int(activation)
	case !r.isAdd() || r.Operands[3-j].Buffer == result.Buffer || !addTerm(merged, dst, r.Operands[3-j]):
		return false
	}
	p.records[at], p.records[place] = nil, merged
	return true
}

var activations = map[kernels.MapOp]kernels.Activation{
	kernels.ReLU: kernels.WithReLU, kernels.GELUTanh: kernels.WithGELUTanh, kernels.SiLU: kernels.WithSiLU,
}

// addTerm gives a product one more term, which a map with the result dst added to it.
func addTerm(product *Record, dst, term Operand) bool {
	result := product.Operands[0]
	width, biasType := result.Shape[len(result.Shape)-1], result.DType
	if product.Kind == Conv {
		width, biasType = result.Shape[1], kernels.Float32
	}
	loop := kernels.Coalesce(dst.view(), term.view())
	switch {
	case term.Offset*term.DType.Size()%wideBytes != 0:
		return false
	case term.DType == result.DType && inStep(dst, term) && !product.Operands[addOperand].present():
		term.Shape, term.Strides = result.Shape, result.Strides
		product.Operands[addOperand] = term
	case term.DType == biasType && loop.Rank == 2 && loop.Shape[1] == width && loop.Strides[1] == [kernels.MaxRank]int{0, 1} &&
		!product.Operands[biasOperand].present():
		term.Shape, term.Strides = []int{width}, []int{1}
		product.Operands[biasOperand] = term
	default:
		return false
	}
	return true
}

// wideBytes is the size of the widest access to memory.
const wideBytes = 16

// inStep reports whether two views of one shape have no gaps, and lie in the same order.
func inStep(a, b Operand) bool {
	loop := kernels.Coalesce(a.view(), b.view())
	return loop.Rank == 1 && loop.Strides[0][0] == 1 && loop.Strides[1][0] == 1
}
