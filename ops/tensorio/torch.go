package tensorio

import (
	"kiln/ops"
	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
	"kiln/ops/internal/hub"
	"kiln/ops/internal/torchfile"
)

// ReadTorch reads a dict of tensors that torch.save wrote (.pt, .pth or .bin), or the model's
// state dict in a training checkpoint. It runs no code, and refuses a file that holds objects.
// The path may be on the Hugging Face hub, as "hf://org/name/pytorch_model.bin".
func ReadTorch(path string) (map[string]*ops.Tensor, error) {
	path, err := hub.Fetch(path)
	if err != nil {
		return nil, err
	}
	return binfile.With(path, readTorch)
}

func readTorch(f *binfile.File) (map[string]*ops.Tensor, error) {
	arrays, err := torchfile.List(f)
	if err != nil {
		return nil, err
	}
	return array.ReadAll(arrays)
}
