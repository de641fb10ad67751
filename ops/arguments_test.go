package ops_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"testing"

	"kiln/ops"
)

var functions = []any{
	ops.Zeros, ops.Full, ops.New, ops.NewInts, ops.FromBytes, ops.ZerosLike, ops.Arange, ops.Linspace, ops.Eye, ops.RandInt, ops.RandnLike,
	ops.Power, ops.Maximum, ops.Where, ops.ReLU, ops.GELU, ops.Softmax, ops.Concat, ops.Stack, ops.Pad, ops.Gather, ops.IndexSelect, ops.Embedding,
	ops.MatMul, ops.Linear, ops.LinearAdd, ops.Conv1D, ops.Conv2D, ops.Conv2DAdd, ops.ConvTranspose2D, ops.Attention, ops.SelfAttention,
	ops.GroupNorm, ops.GroupNormSiLU, ops.InstanceNorm, ops.BatchNorm, ops.LayerNorm, ops.RMSNorm, ops.AddLayerNorm,
	ops.AvgPool2D, ops.MaxPool2D, ops.Upsample, ops.ResizeNearest, ops.ResizeBilinear, ops.Dropout, ops.Multinomial, ops.TimestepEmbedding,
	ops.MSE, ops.CrossEntropy, ops.AdamWStep, ops.SGDStep, ops.LerpAll, ops.Norms, ops.ClipGradNorm, ops.Gradients, ops.CustomGrad, ops.NoGrad,
	ops.LeakyReLU, ops.ELU, ops.Softplus, ops.Rotary, ops.AttentionWeights, ops.Diag, ops.PadReflect, ops.PadCircular, ops.PixelShuffle, ops.PixelUnshuffle,
	ops.Lerp, ops.RandPerm, ops.MaskedSelect, ops.MaskedFill, ops.NonZero, ops.OneHot, ops.BinCount, ops.Scatter, ops.ScatterAdd, ops.IndexAdd,
	ops.AdaptiveAvgPool2D, ops.AdaptiveMaxPool2D, ops.Conv, ops.Conv3D, ops.L1, ops.Huber, ops.KLDiv, ops.BCEWithLogits, ops.Einsum,
	ops.SVD, ops.Eigh, ops.QR, ops.Cholesky, ops.Solve, ops.Inverse, ops.PCA, ops.FFTMagnitude,
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func awkwardTensor(random *rand.Rand, rank int) tensor {
	if random.IntN(5) == 0 {
		return nil
	}
	shape := make([]int, oneOf(random, rank, rank, rank, 1, random.IntN(5)))
	for axis := range shape {
		shape[axis] = oneOf(random, 3, 3, 3, 3, 3, 3, 1, 0)
	}
	x := ops.Rand(shape...).Scale(3).To(oneOf(random, ops.Float32, ops.Float32, ops.Float32, ops.BFloat16, ops.Int64, ops.Bool))
	if x.DType().IsFloat() {
		x = x.RequireGrad().Clone()
	}
	return x
}

// awkward draws an argument. Sizes are tiny, or far past any machine's memory.
func awkward(random *rand.Rand, of reflect.Type, rank int) reflect.Value {
	v := reflect.New(of).Elem()
	switch of.Kind() {
	case reflect.Pointer:
		v.Set(reflect.ValueOf(awkwardTensor(random, rank)))
	case reflect.Int:
		v.SetInt(oneOf[int64](random, 0, 0, 0, 1, 1, 1, 1, 2, 3, -1, oneOf[int64](random, 1<<50, math.MaxInt, math.MinInt), math.MaxInt))
	case reflect.Uint8:
		v.SetUint(random.Uint64N(5))
	case reflect.Float64:
		v.SetFloat(oneOf(random, 0, 0.5, 0.5, 1, -1, 1e300, math.Inf(1), math.NaN()))
	case reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case reflect.Slice:
		for range oneOf(random, 0, 1, 1, 2, rank) {
			v.Set(reflect.Append(v, awkward(random, of.Elem(), rank)))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			v.Field(i).Set(awkward(random, of.Field(i).Type, rank))
		}
	default:
	}
	return v
}

// Whatever it is given, an op returns something usable or panics with an *ops.Error.
func TestAwkwardArguments(t *testing.T) {
	all := map[string]reflect.Value{}
	for _, f := range functions {
		all[runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name()] = reflect.ValueOf(f)
	}
	for method := range reflect.TypeFor[tensor]().Methods() {
		all[method.Name] = method.Func
	}
	const rounds = 150
	for name, f := range all {
		random := rand.New(rand.NewPCG(2, 2))
		for range rounds {
			var args []reflect.Value
			rank := random.IntN(5)
			for of := range f.Type().Ins() {
				args = append(args, awkward(random, of, rank))
			}
			if raw := rawPanic(func() { callAndUse(f, args) }); raw != nil {
				t.Errorf("%s%v: %v", name, args, raw)
				break
			}
		}
	}
}

func callAndUse(f reflect.Value, args []reflect.Value) {
	call := f.Call
	if f.Type().IsVariadic() {
		call = f.CallSlice
	}
	for _, result := range call(args) {
		if y, ok := result.Interface().(tensor); ok && y != nil && y.Len() < 1<<20 {
			if _ = fmt.Sprint(y.Floats(), y.String()); y.RequiresGrad() {
				y.Sum().Backward()
			}
		}
	}
}

func rawPanic(f func()) (raw any) {
	defer func() { raw = recover() }()
	_ = failure(f)
	return nil
}
