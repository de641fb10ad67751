package weights

import (
	"fmt"

	"kiln/internal/interrupt"
	"kiln/internal/scope"
	"kiln/ops"
	"kiln/ops/internal/binfile"
)

// allowance holds, inside Blank, the number of values that placeholders may still have.
var allowance = scope.NewKey[*int64]()

// Blank runs load, which builds a model and fills it from files of so many bytes. Layers get
// zeros from [Placeholder] there, and the random stream stays where it was. A configuration that
// is far too large for the files is stopped early with an error. An op's panic becomes an error too.
func Blank(fileSize int64, load func() error) (err error) {
	// One value is allowed for each byte, which is at least twice what the files can hold. So a model whose
	// files merely lack some tensors is still built, and Fill can then name those.
	const padding = 1 << 20
	left := fileSize + padding
	defer allowance.Enter(&left)()
	defer func() {
		if failure := recover(); failure != nil {
			var ok bool
			if err, ok = failure.(*ops.Error); !ok {
				panic(failure)
			}
			if left < 0 {
				err = fmt.Errorf("is too small, at %d bytes, for the parameters of its configuration", fileSize)
			}
		}
	}()
	ops.WithModes(ops.CurrentModes(), func() { err = load() })
	return err
}

func isBlank() bool { return allowance.Get() != nil }

// Placeholder returns zeros inside [Blank]. Elsewhere it returns nil, and the caller draws random weights.
func Placeholder(shape ...int) *ops.Tensor {
	const least = 64 // a tensor's entry in a file takes about as many bytes
	left := allowance.Get()
	if left == nil {
		return nil
	}
	interrupt.Poll()
	if *left -= max(binfile.Product(shape...), least); *left < 0 {
		panic(ops.Errorf("weights.Placeholder", "shape %v does not fit the files", shape))
	}
	return ops.Zeros(shape...)
}

// Normal returns a new parameter of normal values with the given deviation, or a [Placeholder].
func Normal(deviation float64, shape ...int) *ops.Tensor {
	if zeros := Placeholder(shape...); zeros != nil {
		return zeros.RequireGrad()
	}
	return ops.Randn(shape...).ScaleInPlace(deviation).RequireGrad()
}
