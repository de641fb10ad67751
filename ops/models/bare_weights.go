package models

import (
	"io"

	"kiln/ops"
	"kiln/ops/internal/binfile"
	"kiln/ops/internal/weights"
)

// The checkpoints of unet.cu and llm.c hold bare parameters in a fixed order, with no names or shapes.
// This file has what their readers and writers share.

// dense counts the weights and biases of a layer.
func dense(in, out float64) float64 { return (in + 1) * out }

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
