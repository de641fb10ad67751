package ops_test

import (
	"math"
	"os"
	"strconv"
	"strings"
	"testing"

	"kiln/ops"
)

func edgeOps() map[string]func(x tensor) tensor {
	pow := func(exponent float64) func(tensor) tensor { return func(x tensor) tensor { return x.Pow(exponent) } }
	pairs := func(op func(a, b tensor) tensor) func(tensor) tensor {
		return func(x tensor) tensor { x = x.Reshape(-1, 2); return op(x.Select(1, 0), x.Select(1, 1)) }
	}
	rows := func(op func(x tensor) tensor) func(tensor) tensor {
		return func(x tensor) tensor { return op(x.Reshape(-1, 4)) }
	}
	along := func(op func(tensor, int) tensor) func(tensor) tensor {
		return rows(func(x tensor) tensor { return op(x, 1) })
	}
	reduce := func(op func(tensor, ...int) tensor) func(tensor) tensor {
		return rows(func(x tensor) tensor { return op(x, 1) })
	}
	return map[string]func(tensor) tensor{
		"Abs": tensor.Abs, "Sign": tensor.Sign, "Floor": tensor.Floor, "Ceil": tensor.Ceil, "Round": tensor.Round, "Square": tensor.Square,
		"Clamp": func(x tensor) tensor { return x.Clamp(-1, 2.5) }, "Pow2": pow(2), "Pow-1": pow(-1), "Pow1.5": pow(1.5),
		"Exp": tensor.Exp, "Expm1": tensor.Expm1, "Log": tensor.Log, "Log1p": tensor.Log1p, "Sqrt": tensor.Sqrt, "Rsqrt": tensor.Rsqrt,
		"Sin": tensor.Sin, "Cos": tensor.Cos, "Tanh": tensor.Tanh, "Erf": tensor.Erf,
		"Sigmoid": ops.Sigmoid, "ReLU": ops.ReLU, "SiLU": ops.SiLU, "GELU": ops.GELU, "GELUTanh": ops.GELUTanh,
		"Mul": pairs(tensor.Mul), "Div": pairs(tensor.Div), "Power": pairs(ops.Power), "Maximum": pairs(ops.Maximum), "Minimum": pairs(ops.Minimum),
		"Le": pairs(tensor.Le), "Ne": pairs(tensor.Ne), "And": pairs(tensor.And),
		"Mean": reduce(tensor.Mean), "Prod": reduce(tensor.Prod), "Max": reduce(tensor.Max), "Norm": reduce(tensor.Norm),
		"Var": reduce(tensor.Var), "Std": reduce(tensor.Std), "LogSumExp": reduce(tensor.LogSumExp),
		"ArgMax": along(tensor.ArgMax), "ArgMin": along(tensor.ArgMin), "CumSum": along(tensor.CumSum),
		"Softmax": along(ops.Softmax), "LogSoftmax": along(ops.LogSoftmax),
		"Sort": rows(func(x tensor) tensor { sorted, _ := x.TopK(4, 1); return sorted }),
		"CrossEntropy": rows(func(x tensor) tensor {
			return ops.CrossEntropy(x, ops.Full(2, x.Dim(0)).To(ops.Int64), ops.CrossEntropyOptions{PerTarget: true})
		}),
		"LayerNorm": rows(func(x tensor) tensor { return ops.LayerNorm(x, nil, nil, eps) }),
		"RMSNorm":   rows(func(x tensor) tensor { return ops.RMSNorm(x, nil, eps) }),
		"MaxPool2D": func(x tensor) tensor { return ops.MaxPool2D(x.Reshape(-1, 2, 2), 2) },
		"AvgPool2D": func(x tensor) tensor { return ops.AvgPool2D(x.Reshape(-1, 2, 2), 2) },
	}
}

func parseFloats(t *testing.T, text string) (values []float32) {
	for word := range strings.FieldsSeq(text) {
		v, err := strconv.ParseFloat(word, 32)
		if err != nil {
			t.Fatal(err)
		}
		values = append(values, float32(v))
	}
	return values
}

func isFinite(v float32) bool { return v-v == 0 }

func agrees(got, want float32, floor float64) bool {
	return got == want || got != got && want != want ||
		isFinite(want) && within(float64(got), float64(want), 1e-4*math.Abs(float64(want))+floor)
}

// testdata/edges.py wrote the answers. Gradients are compared where the result is
// finite and PyTorch has one.
func TestEdgesAgreeWithPyTorch(t *testing.T) {
	fixture, err := os.ReadFile("testdata/edges.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(fixture)) {
		fields := strings.Split(line, "|")
		name, inputs, want, wantGrad := fields[0], parseFloats(t, fields[1]), parseFloats(t, fields[2]), parseFloats(t, fields[3])
		x := ops.New(inputs).RequireGrad()
		y, width := edgeOps()[name](x).Reshape(-1), len(inputs)/len(want)
		for i, got := range y.Floats() {
			overflows := want[i] != want[i] && (name == "GELU" || name == "Prod") // in PyTorch, on the way
			if !agrees(got, want[i], 1e-36) && !overflows {
				t.Errorf("%s: result %d, of %v, is %g, want %g", name, i, inputs[i*width:][:width], got, want[i])
			}
		}
		if len(wantGrad) == 0 {
			continue
		}
		y.BackwardWith(build(func(i []int) float64 { return float64(i[0]%3 + 1) }, y.Len()).tensor(ops.Float32))
		for i, got := range x.Grad().Floats() {
			if isFinite(want[i/width]) && wantGrad[i] == wantGrad[i] && !agrees(got, wantGrad[i], 1e-6) {
				t.Errorf("%s: gradient %d, at %g, is %g, want %g", name, i, inputs[i], got, wantGrad[i])
			}
		}
	}
}
