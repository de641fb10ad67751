package cudnn

import (
	"slices"

	"kiln/kernels"
)

// Pass says which of a convolution's three tensors is computed from the other two.
type Pass uint8

// The passes.
const (
	Forward Pass = iota
	BackwardData
	BackwardFilter
)

// Conv is a convolution of channels-last tensors, whose shapes are in NCHW order.
// Its operands are x, w and y. The geometry's Activation is not applied.
type Conv struct {
	kernels.Conv
	Pass    Pass
	DType   kernels.DType
	X, W, Y [4]int
}

// operations gives each pass's kind of descriptor, and the names of its attributes.
var operations = [...]struct{ kind, alpha, beta, convolution, x, w, y int }{
	Forward:        {backendForward, forwardAlpha, forwardBeta, forwardConvolution, forwardX, forwardW, forwardY},
	BackwardData:   {backendBackwardData, dataAlpha, dataBeta, dataConvolution, dataDX, dataW, dataDY},
	BackwardFilter: {backendBackwardFilter, filterAlpha, filterBeta, filterConvolution, filterX, filterDW, filterDY},
}

func (c Conv) describe(g *graph) {
	operand := func(index int, shape [4]int) descriptor {
		channels, height, width := shape[1], shape[2], shape[3]
		return g.operand(index, dataType(c.DType), Array{shape, [4]int{height * width * channels, 1, width * channels, channels}}).descriptor
	}
	convolution := g.build(backendConvolution,
		attributeOf(convolutionComputeType, typeDataType, dataFloat), attributeOf(convolutionMode, typeConvolutionMode, crossCorrelation),
		integers(convolutionRank, 2), integers(convolutionStrides, c.Stride[:]...), integers(convolutionDilations, c.Dilation[:]...),
		integers(convolutionPadBefore, c.Padding[:]...), integers(convolutionPadAfter, c.Padding[:]...))
	names := operations[c.Pass]
	g.add(names.kind,
		attributeOf(names.alpha, typeFloat, float32(1)), attributeOf(names.beta, typeFloat, float32(0)), parts(names.convolution, convolution),
		parts(names.x, operand(0, c.X)), parts(names.w, operand(1, c.W)), parts(names.y, operand(2, c.Y)))
}

// accepts turns away engines that lose precision, differ from run to run, or take seconds to compile.
func (c Conv) accepts(numerical, behavior []int32) bool {
	unfit := []int32{noteDownConverts, noteReducedPrecision, noteFFT, noteWinograd, noteNondeterministic}
	if c.DType == kernels.Float32 && !c.TF32 {
		unfit = append(unfit, noteTensorCore)
	}
	return !slices.Contains(behavior, noteCompilesAtRun) && !slices.ContainsFunc(numerical, func(note int32) bool { return slices.Contains(unfit, note) })
}
