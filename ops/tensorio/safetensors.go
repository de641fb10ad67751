package tensorio

import (
	"io"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/ops/internal/binfile"
	"kiln/ops/internal/hub"
	"kiln/ops/internal/safetensors"
)

// ReadSafetensors reads the named tensors of a .safetensors file, and its metadata.
// The path may be on the Hugging Face hub, as "hf://org/name/model.safetensors".
func ReadSafetensors(path string) (tensors map[string]*ops.Tensor, metadata map[string]string, err error) {
	if path, err = hub.Fetch(path); err != nil {
		return nil, nil, err
	}
	f, err := binfile.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	return safetensors.Read(f)
}

// WriteSafetensors saves named tensors as a .safetensors file, which PyTorch opens. metadata may be nil.
func WriteSafetensors(path string, tensors map[string]*ops.Tensor, metadata map[string]string) error {
	return atomicfile.Save(path, func(w io.Writer) error { return safetensors.Write(w, tensors, metadata) })
}
