package models

import (
	"io"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/binfile"
	"kiln/ops/internal/weights"
)

// maxSize bounds each size in a configuration, so that no product of them overflows.
const maxSize = 1 << 24

func sizesValid(sizes ...int) bool {
	return !slices.ContainsFunc(sizes, func(n int) bool { return n < 1 || n > maxSize })
}

// dense counts the weights and biases of a layer.
func dense(in, out float64) float64 { return (in + 1) * out }

// A config can be checked before its model is made.
type config[C any] interface {
	withDefaults() (C, error)
}

// complete returns c with its defaults. An impossible configuration panics with an error of op.
func complete[C config[C]](op string, c C) C {
	c, err := c.withDefaults()
	if err != nil {
		panic(ops.Errorf(op, "%v", err))
	}
	return c
}

// blank makes a model whose weights are about to be read from f.
func blank[C, M any](f *binfile.File, build func(C) *M, c C) (model *M, err error) {
	err = weights.Blank(f.Size(), func() error {
		model = build(c)
		return nil
	})
	if err != nil {
		return nil, f.Errorf("%w", err)
	}
	return model, nil
}

// byteSize is the bytes that so many values take. If that overflows, it is a size that binfile refuses.
func byteSize(values float64, width int) int64 {
	return binfile.Product(int(min(values, 1<<62)), width)
}

// readInto fills tensors, in order, with values of the given type and width.
func readInto(f *binfile.File, tensors []*ops.Tensor, dtype ops.DType, width int) error {
	for _, t := range tensors {
		data, err := f.Next(int64(t.Len()*width), "the parameters")
		if err != nil {
			return err
		}
		values := ops.FromBytes(dtype, data, t.Shape()...)
		ops.NoGrad(func() { t.CopyFrom(values) })
		ops.Discard(values)
	}
	return nil
}

func writeAll(w io.Writer, tensors []*ops.Tensor, dtype ops.DType) error {
	for _, t := range tensors {
		if _, err := w.Write(t.Detach().To(dtype).Bytes()); err != nil {
			return err
		}
	}
	return nil
}

// LoadAutoencoder reads a checkpoint written by nn.Save or by a trainer.
func LoadAutoencoder(path string) (*Autoencoder, error) {
	return loader[AutoencoderConfig, Autoencoder]{build: NewAutoencoder}.load(path)
}
