package models

import (
	"encoding/json"
	"io"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/binfile"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/internal/fields"
	"kiln/ops/nn"
)

// maxSize bounds each size in a configuration, so that no product of them overflows.
const maxSize = 1 << 24

func sizesValid(sizes ...int) bool {
	return !slices.ContainsFunc(sizes, func(n int) bool { return n < 1 || n > maxSize })
}

// dense counts the weights and biases of a layer.
func dense(in, out float64) float64 { return (in + 1) * out }

// A config can be checked, and sized, before its model is made.
type config[C any] interface {
	withDefaults() (C, error)
	values() float64
}

// complete returns c with its defaults, and panics in the name of op if it is impossible.
func complete[C config[C]](op string, c C) C {
	c, err := c.withDefaults()
	if err != nil {
		panic(ops.Errorf(op, "%v", err))
	}
	return c
}

// blank makes a model whose weights will be replaced, and so leaves the random stream alone.
func blank[C, M any](build func(C) *M, c C) (model *M) {
	ops.WithModes(ops.CurrentModes(), func() { model = build(c) })
	return model
}

// readCheckpoint returns the model in one of kiln's checkpoints.
func readCheckpoint[C config[C], M any](f *binfile.File, build func(C) *M) (*M, error) {
	tensors, metadata, err := checkpoint.Read(f)
	if err != nil {
		return nil, err
	}
	return fromCheckpoint(f, tensors, metadata, build)
}

func fromCheckpoint[C config[C], M any](f *binfile.File, tensors map[string]*ops.Tensor, metadata map[string]string, build func(C) *M) (*M, error) {
	switch want, got := fields.TypeName((*M)(nil)), metadata[checkpoint.ModelKey]; {
	case got == "":
		return nil, f.Errorf("does not say what model it holds; make one with models.New%s and fill it with nn.Load", want)
	case got != want:
		return nil, f.Errorf("holds a model of type %s, not %s", got, want)
	}
	var c C
	if err := json.Unmarshal([]byte(metadata[checkpoint.ConfigKey]), &c); err != nil {
		return nil, f.Errorf("has a damaged configuration: %w", err)
	}
	return fromWeights(f, c, checkpoint.Weights(tensors), build)
}

func fromWeights[C config[C], M any](f *binfile.File, c C, weights map[string]*ops.Tensor, build func(C) *M) (*M, error) {
	c, err := c.withDefaults()
	if err != nil {
		return nil, f.Errorf("has an impossible configuration: the model %w", err)
	}
	// A file that lacks a few tensors gets their names from LoadState.
	if c.values() > float64(f.Size()) {
		return nil, f.Errorf("is too small, at %d bytes, for the %.0f parameters of its configuration", f.Size(), c.values())
	}
	model := blank(build, c)
	if err := nn.LoadState(model, weights); err != nil {
		return nil, f.Errorf("%w", err)
	}
	return model, nil
}

// byteSize is the size of so many values, or one that no file has.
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
	return binfile.With(path, func(f *binfile.File) (*Autoencoder, error) { return readCheckpoint(f, NewAutoencoder) })
}
