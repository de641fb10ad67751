package tensorio_test

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"kiln/ops/internal/expect"
	"kiln/ops/tensorio"
)

func TestReadTorch(t *testing.T) {
	want := expect.Arrays(t, "testdata/torch/values.safetensors")
	for _, format := range []string{"zip", "legacy", "protocol5", "no-checksums"} {
		got, err := tensorio.ReadTorch("testdata/torch/" + format + ".pt")
		expect.OK(t, err)
		if len(got) != len(want) {
			t.Fatalf("%s has %d tensors, want %d", format, len(got), len(want))
		}
		for name, tensor := range want {
			expect.Close(t, format+" "+name, got[name], tensor, 0)
			expect.Equal(t, "the type of "+name, got[name].DType(), tensor.DType().String())
		}
	}
	expect.Equal(t, "the subnormal and the largest halves", want["tiny_halves"].Floats(), "[5.9604645e-08 -2.9802322e-06 65504]")
}

func TestReadTorchFindsTheModelInACheckpoint(t *testing.T) {
	for file, want := range map[string]string{"run": "[bias weight]", "only-net": "[bias weight]", "two-nets": "[d.w g.bias g.weight]"} {
		got, err := tensorio.ReadTorch("testdata/torch/" + file + ".pt")
		expect.OK(t, err)
		expect.Equal(t, "the names in "+file, slices.Sorted(maps.Keys(got)), want)
	}
}

func TestReadTorchRefusesAllButTensors(t *testing.T) {
	for file, want := range map[string]string{
		"torch/module.pt":          `"torch.nn.modules.linear.Linear", but kiln runs no code`,
		"torch/code.pt":            `.print", but kiln runs no code`,
		"torch/arguments.pt":       "argparse.Namespace",
		"torch/number.pt":          `"epoch", which is not a tensor`,
		"torch/tensor.pt":          "does not hold a dict",
		"torch/complex.pt":         "ComplexFloatStorage",
		"torch/sparse.pt":          "_rebuild_sparse_tensor",
		"torch/values.safetensors": "is a safetensors file, not",
		"odd.npz":                  "no data.pkl",
	} {
		_, err := tensorio.ReadTorch("testdata/" + file)
		expect.Error(t, err, file, want)
	}
}

func TestReadTorchMeetsDamage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "damaged.pt")
	read := func(data []byte) error {
		expect.OK(t, os.WriteFile(path, data, 0o666))
		_, err := tensorio.ReadTorch(path)
		return err
	}
	for _, format := range []string{"legacy", "zip"} {
		data, err := os.ReadFile("testdata/torch/" + format + ".pt")
		expect.OK(t, err)
		for length := 16; length < len(data); length += 37 {
			expect.Error(t, read(data[:length]), path, "truncated")
		}
		if format == "zip" {
			data[bytes.Index(data, expect.Arrays(t, "testdata/torch/values.safetensors")["whole"].Bytes())]++
			expect.Error(t, read(data), path, "checksum")
		}
	}
	expect.Error(t, read([]byte("\x80\x02}q\x00.")), "a pickle that torch.save did not write")
	expect.Error(t, read([]byte("\x80\x02}X\xff\xff\xff\xffshort")), "truncated")
}
