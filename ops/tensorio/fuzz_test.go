package tensorio

import (
	"testing"

	"kiln/ops/internal/binfile"
	"kiln/ops/internal/binfile/filetest"
	"kiln/ops/internal/safetensors"
)

func FuzzNPY(f *testing.F) {
	filetest.Fuzz(f, "testdata/*.npy", func(file *binfile.File) error {
		_, err := readNPY(file)
		return err
	})
}

func FuzzNPZ(f *testing.F) {
	filetest.Fuzz(f, "testdata/[or]*.npz", func(file *binfile.File) error {
		_, err := readNPZ(file, nil)
		return err
	})
}

func FuzzSafetensors(f *testing.F) {
	filetest.Fuzz(f, "testdata/*.safetensors", func(file *binfile.File) error {
		_, _, err := safetensors.Read(file)
		return err
	})
}

func FuzzTorch(f *testing.F) {
	filetest.Fuzz(f, "testdata/torch/*.pt", func(file *binfile.File) error {
		_, err := readTorch(file)
		return err
	})
}
