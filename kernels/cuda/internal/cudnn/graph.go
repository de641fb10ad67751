package cudnn

import (
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// An Array is the shape and the strides of an operand.
type Array struct{ Shape, Strides [4]int }

func dense(shape [4]int) Array {
	return Array{shape, [4]int{shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1}}
}

// transposed swaps the last two axes.
func (a Array) transposed() Array {
	a.Shape[2], a.Shape[3], a.Strides[2], a.Strides[3] = a.Shape[3], a.Shape[2], a.Strides[3], a.Strides[2]
	return a
}

// A tensor is an edge of a graph.
type tensor struct {
	Array
	descriptor descriptor
}

// A binding says where a tensor is when a plan runs: in host memory if it is a scalar,
// else at an offset in the workspace if it is temporary, else at an operand.
type binding struct {
	id, index int
	temporary bool
	scalar    *float32
}

// A graph is the operations that state a problem to cuDNN.
type graph struct {
	*builder
	operations     []descriptor
	bindings       []binding
	tensors        int
	temporaryBytes int
}

func dataType(dtype kernels.DType) int32 {
	if dtype == kernels.BFloat16 {
		return dataBFloat16
	}
	return dataFloat
}

func (g *graph) tensor(dataType int32, a Array, more ...attribute) tensor {
	g.tensors++
	return tensor{a, g.build(backendTensor, append(more,
		integers(tensorID, g.tensors), integers(tensorAlignment, Alignment), attributeOf(tensorDataType, typeDataType, dataType),
		integers(tensorDimensions, a.Shape[:]...), integers(tensorStrides, a.Strides[:]...))...)}
}

func (g *graph) bound(dataType int32, a Array, where binding, more ...attribute) tensor {
	t := g.tensor(dataType, a, more...)
	where.id = g.tensors
	g.bindings = append(g.bindings, where)
	return t
}

// operand is the tensor at that index of [Plan.Run]'s operands.
func (g *graph) operand(index int, dataType int32, a Array) tensor {
	return g.bound(dataType, a, binding{index: index})
}

func (g *graph) scalar(value float32) tensor {
	return g.bound(dataFloat, dense([4]int{1, 1, 1, 1}), binding{scalar: &value}, attributeOf(tensorByValue, typeBoolean, true))
}

// temporary is a float32 tensor that an engine stores between two of its kernels.
func (g *graph) temporary(shape [4]int) tensor {
	t := g.bound(dataFloat, dense(shape), binding{index: g.temporaryBytes, temporary: true})
	g.temporaryBytes += intmath.RoundUp(4*shape[0]*shape[1]*shape[2]*shape[3], 256)
	return t
}

// virtual is a tensor that is never stored.
func (g *graph) virtual(dataType int32, a Array) tensor {
	return g.tensor(dataType, a, attributeOf(tensorVirtual, typeBoolean, true))
}

// floats is a virtual tensor of float32.
func (g *graph) floats(shape [4]int) tensor { return g.virtual(dataFloat, dense(shape)) }

func (g *graph) add(kind int, attributes ...attribute) {
	g.operations = append(g.operations, g.build(kind, attributes...))
}

// Each operation writes y, and returns it.

func (g *graph) multiply(y, a, b tensor) tensor {
	g.add(backendMatMulOperation, parts(matMulSettings, g.build(backendMatMul, attributeOf(matMulComputeType, typeDataType, dataFloat))),
		parts(matMulA, a.descriptor), parts(matMulB, b.descriptor), parts(matMulC, y.descriptor))
	return y
}

func (g *graph) reduce(y tensor, operator int32, x tensor) tensor {
	settings := g.build(backendReduction,
		attributeOf(reductionOperator, typeReductionOperator, operator), attributeOf(reductionComputeType, typeDataType, dataFloat))
	g.add(backendReductionOperation, parts(reductionSettings, settings), parts(reductionX, x.descriptor), parts(reductionY, y.descriptor))
	return y
}

func (g *graph) transpose(x tensor) tensor {
	y := g.virtual(dataBFloat16, x.transposed())
	g.add(backendReshapeOperation, parts(reshapeX, x.descriptor), parts(reshapeY, y.descriptor))
	return y
}

// A function is the settings of a pointwise operation.
type function []attribute

func functionOf(mode, computeType int32) function {
	return function{attributeOf(pointwiseMode, typePointwiseMode, mode), attributeOf(pointwiseComputeType, typeDataType, computeType)}
}

func (g *graph) apply(y tensor, f function, operands ...tensor) tensor {
	attributes := []attribute{parts(pointwiseSettings, g.build(backendPointwise, f...)), parts(pointwiseY, y.descriptor)}
	for i, x := range operands {
		attributes = append(attributes, parts([]int{pointwiseX, pointwiseB, pointwiseT}[i], x.descriptor))
	}
	g.add(backendPointwiseOperation, attributes...)
	return y
}

// compute applies a function of floats, and gives a virtual result like its first operand.
func (g *graph) compute(mode int32, operands ...tensor) tensor {
	return g.apply(g.floats(operands[0].Shape), functionOf(mode, dataFloat), operands...)
}

// variantPack tells cuDNN where each tensor is. The temporary ones start the workspace.
func (g *graph) variantPack(b *builder, operands []kernels.Addr, workspace kernels.Addr) descriptor {
	ids, addresses := make([]int, len(g.bindings)), make([]kernels.Addr, len(g.bindings))
	for i, where := range g.bindings {
		switch ids[i] = where.id; {
		case where.scalar != nil:
			addresses[i] = kernels.Addr(uintptr(unsafe.Pointer(where.scalar)))
		case where.temporary:
			addresses[i] = workspace + kernels.Addr(where.index)
		default:
			addresses[i] = operands[where.index]
		}
	}
	return b.build(backendVariantPack, integers(packIDs, ids...), attributeOf(packPointers, typeVoidPointer, addresses...),
		attributeOf(packWorkspace, typeVoidPointer, workspace+kernels.Addr(g.temporaryBytes)))
}
