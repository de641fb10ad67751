package tensorio_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/tensorio"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fixture(name string) []byte { return must(os.ReadFile(filepath.Join("testdata", name))) }

func temporary(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func expectSame(t *testing.T, name string, got, want *ops.Tensor) {
	t.Helper()
	if got.DType() != want.DType() || !slices.Equal(got.Shape(), want.Shape()) || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("%s: got %v %v, want %v %v", name, got.DType(), got, want.DType(), want)
	}
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func count(from int, dtype ops.DType, shape ...int) *ops.Tensor {
	values := make([]int, ops.Zeros(shape...).Len())
	for i := range values {
		values[i] = from + i
	}
	return ops.NewInts(values, shape...).To(dtype)
}

func TestNumPyArraysOfEveryTypeAndOrder(t *testing.T) {
	arrays := must(tensorio.ReadNPZ("testdata/types.npz"))
	if len(arrays) != 44 {
		t.Fatalf("got %d arrays, want 44", len(arrays))
	}
	want := map[byte]*ops.Tensor{
		'f': count(-5, ops.Float32, 2, 3, 4), 'i': count(-5, ops.Int64, 2, 3, 4), 'u': count(0, ops.Int64, 2, 3, 4),
	}
	for name, got := range arrays {
		expectSame(t, name, got, want[name[0]])
	}
	odd := must(tensorio.ReadNPZ("testdata/odd.npz"))
	expectSame(t, "scalar", odd["scalar"], ops.Scalar(2.5))
	expectSame(t, "empty", odd["empty"], ops.Zeros(0, 3))
	expectSame(t, "flags", odd["flags"], ops.NewBools([]bool{true, false}))
	for _, name := range []string{"plain.npy", "version3.npy"} {
		expectSame(t, name, must(tensorio.ReadNPY("testdata/"+name)), count(0, ops.Float32, 2, 3))
	}
}

func TestArraysThatNoTensorHolds(t *testing.T) {
	for name, cause := range map[string]string{
		"strings": "holds strings", "objects": "pickled", "complex": "complex numbers", "records": "named fields",
		"huge_float": "too large for float32", "huge_int": "too large for int64", "absent": "has no array",
	} {
		_, err := tensorio.ReadNPZ("testdata/refused.npz", name)
		expectError(t, err, "refused.npz", name, cause)
	}
	_, err := tensorio.ReadNPZ("testdata/refused.npz")
	expectError(t, err, "name those that you want", "huge_int")
}

func TestPyTorchSafetensors(t *testing.T) {
	tensors, metadata, err := tensorio.ReadSafetensors("testdata/torch.safetensors")
	if err != nil || metadata["format"] != "pt" || len(tensors) != 12 {
		t.Fatalf("got %d tensors, %v, %v", len(tensors), metadata, err)
	}
	for dtype, names := range map[ops.DType]string{
		ops.Float32: "float64 float32 float16", ops.BFloat16: "bfloat16", ops.Int64: "int64 int32 int16 int8 uint8",
	} {
		for name := range strings.FieldsSeq(names) {
			expectSame(t, name, tensors[name], count(0, dtype, 2, 3))
		}
	}
	expectSame(t, "bool", tensors["bool"], ops.NewBools([]bool{false, false, false, true, true, true}, 2, 3))
	expectSame(t, "scalar", tensors["scalar"], ops.Scalar(2.5))
	expectSame(t, "empty", tensors["empty"], ops.Zeros(0, 3))
}

func samples() map[string]*ops.Tensor {
	return map[string]*ops.Tensor{
		"permuted": count(0, ops.Float32, 2, 3, 5).RequireGrad().Permute(2, 0, 1), "a/b ü\"": count(-3, ops.Int64, 7),
		"long": count(0, ops.Float32, 70_001), "broadcast": ops.Ones(1, 3).Expand(4, 3), "scalar": ops.Scalar(math.Inf(-1)),
		"empty": ops.Zeros(2, 0), "flags": ops.NewBools([]bool{true, false, true}), "half": count(0, ops.BFloat16, 3),
	}
}

func TestRoundTrips(t *testing.T) {
	path, tensors := filepath.Join(t.TempDir(), "file"), samples()
	if err := tensorio.WriteSafetensors(path, tensors, map[string]string{"note": "<é>\n"}); err != nil {
		t.Fatal(err)
	}
	safe, metadata, err := tensorio.ReadSafetensors(path)
	if err != nil || metadata["note"] != "<é>\n" {
		t.Fatal(metadata, err)
	}
	if err := tensorio.WriteNPZ(path, tensors); err != nil {
		t.Fatal(err)
	}
	archived := must(tensorio.ReadNPZ(path))
	for name, want := range tensors {
		expectSame(t, name, safe[name], want)
		if err := tensorio.WriteNPY(path, want); err != nil {
			t.Fatal(err)
		}
		if want.DType() == ops.BFloat16 {
			want = want.To(ops.Float32)
		}
		expectSame(t, name, archived[name], want)
		expectSame(t, name, must(tensorio.ReadNPY(path)), want)
	}
}

func TestWritesWhatNumPyWrites(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plain.npy")
	if err := tensorio.WriteNPY(path, count(0, ops.Float32, 2, 3)); err != nil {
		t.Fatal(err)
	}
	if got, want := must(os.ReadFile(path)), fixture("plain.npy"); !bytes.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// readers read a path and drop the result.
var readers = map[string]func(path string) error{
	"plain.npy":         func(path string) error { _, err := tensorio.ReadNPY(path); return err },
	"odd.npz":           func(path string) error { _, err := tensorio.ReadNPZ(path); return err },
	"torch.safetensors": func(path string) error { _, _, err := tensorio.ReadSafetensors(path); return err },
	"images/alpha.png":  func(path string) error { _, err := tensorio.ReadImage(path); return err },
}

func TestWrongFilesAreNamedWithTheirCause(t *testing.T) {
	kinds := map[string]string{
		"plain.npy": "is a .npy array", "odd.npz": "is a zip archive",
		"torch.safetensors": "is a safetensors file", "images/alpha.png": "is an image",
	}
	for name, read := range readers {
		whole := fixture(name)
		for cause, data := range map[string]string{
			"is empty": "", "Git LFS": "version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 9\n",
			"is a web page": "<!DOCTYPE html><p>Not found", "truncated": string(whole[:len(whole)*3/4]),
		} {
			expectError(t, read(temporary(t, "given", []byte(data))), "given", cause)
		}
		for other, kind := range kinds {
			if other != name {
				expectError(t, read("testdata/"+other), other, kind)
			}
		}
		for size := 1; size < len(whole); size += 7 {
			expectError(t, read(temporary(t, "cut", whole[:size])), "cut")
		}
		expectError(t, read("testdata"), "is a folder")
		expectError(t, read("absent"), "absent", "no such file")
	}
}

func npyWithShape(shape string) []byte {
	header := fmt.Sprintf("{'descr': '<f4', 'fortran_order': False, 'shape': (%s)}\n", shape)
	return append(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header))), header+"12345678"...)
}

func safetensorsWith(header string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+"12345678"...)
}

func TestHeadersAreCheckedBeforeAllocating(t *testing.T) {
	for shape, cause := range map[string]string{
		"1000000000000,": "truncated", "4294967296, 4294967296, 2": "truncated", "-2,": "damaged", "1,": "4 bytes follow",
	} {
		expectError(t, readers["plain.npy"](temporary(t, "big", npyWithShape(shape))), "big", cause)
	}
	for entry, cause := range map[string]string{
		`"F32","shape":[1000000000000],"data_offsets":[0,4000000000000]`: "truncated",
		`"F32","shape":[3],"data_offsets":[0,8]`:                         "do not match",
		`"F32","shape":[-1,-2],"data_offsets":[0,8]`:                     "do not match",
		`"F32","shape":[1],"data_offsets":[4,8]`:                         "lies at",
		`"F8_E4M3","shape":[8],"data_offsets":[0,8]`:                     "F8_E4M3",
	} {
		expectError(t, readers["torch.safetensors"](temporary(t, "big", safetensorsWith(`{"w":{"dtype":`+entry+`}}`))), "big", cause)
	}
}

func TestImageSizesAreCheckedBeforeAllocating(t *testing.T) {
	bmp, gif, png := fixture("images/mode-RGB.BMP"), fixture("images/mode-P.gif"), fixture("images/alpha.png")
	copy(bmp[18:], "\x10\x27\x00\x00\x10\x27")
	copy(gif[6:], "\x10\x27\x10\x27")
	copy(png[16:], "\x00\x00\x27\x10\x00\x00\x27\x10")
	binary.BigEndian.PutUint32(png[29:], crc32.ChecksumIEEE(png[12:29]))
	for _, data := range [][]byte{bmp, gif, png} {
		expectError(t, readers["images/alpha.png"](temporary(t, "big", data)), "big", "cannot hold 10000 by 10000")
	}
}

func TestCorruptArchiveIsNoticed(t *testing.T) {
	data := fixture("odd.npz")
	data[bytes.Index(data, binary.LittleEndian.AppendUint64(nil, math.Float64bits(2.5)))+6]++
	expectError(t, readers["odd.npz"](temporary(t, "flipped", data)), "flipped", "scalar", "checksum")
}

func TestFailedWriteKeepsTheEarlierFile(t *testing.T) {
	path := temporary(t, "kept.png", []byte("earlier"))
	broken := map[string]*ops.Tensor{"a": ops.Ones(9), "b": nil}
	expectError(t, tensorio.WriteNPZ(path, broken), "kept.png", `"b"`)
	expectError(t, tensorio.WriteSafetensors(path, broken, nil), "kept.png", `"b"`)
	expectError(t, tensorio.WriteImage(path, ops.Ones(2, 4, 4)), "kept.png", "[2 4 4]")
	expectError(t, tensorio.WriteImage(path, ops.Full(math.NaN(), 4, 4)), "NaN")
	expectError(t, tensorio.WriteNPY(filepath.Dir(path), ops.Ones(1)), "not a regular file")
	if left := must(os.ReadDir(filepath.Dir(path))); len(left) != 1 || string(must(os.ReadFile(path))) != "earlier" {
		t.Errorf("the folder holds %v, and the file %q", left, must(os.ReadFile(path)))
	}
}

func TestImagesLookAsInPillow(t *testing.T) {
	for name, want := range must(tensorio.ReadNPZ("testdata/images.npz")) {
		got, err := tensorio.ReadImage("testdata/images/" + name)
		if err != nil || !slices.Equal(got.Shape(), want.Shape()) {
			t.Errorf("%s: got %v, %v; want shape %v", name, got, err, want.Shape())
			continue
		}
		tolerance := 1e-4
		if strings.HasSuffix(name, ".jpg") || strings.HasPrefix(name, "lossy") { // decoders round differently
			tolerance = 6.0 / 255
		}
		if worst := got.Sub(want).Abs().Max().Item(); worst > tolerance {
			t.Errorf("%s differs by %g", name, worst)
		}
	}
}

func TestTIFFsThatWouldBeMisreadAreRefused(t *testing.T) {
	for name, cause := range map[string]string{"planes.tif": "separate planes", "reversed-bits.tif": "FillOrder 2"} {
		_, err := tensorio.ReadImage("testdata/" + name)
		expectError(t, err, name, cause)
	}
}

func TestWriteImage(t *testing.T) {
	batch := count(0, ops.Float32, 3, 3, 4, 5).Scale(1 / 127.5).AddScalar(-1)
	for _, name := range []string{"grid.PNG", "grid.bmp", "grid.tif"} {
		path := filepath.Join(t.TempDir(), name)
		if err := tensorio.WriteImage(path, batch); err != nil {
			t.Fatal(err)
		}
		grid := must(tensorio.ReadImage(path))
		if !slices.Equal(grid.Shape(), []int{3, 10, 12}) {
			t.Fatalf("%s has shape %v", name, grid.Shape())
		}
		if third := grid.Slice(1, 6, 10).Slice(2, 0, 5); third.Sub(batch.Select(0, 2)).Abs().Max().Item() > 1e-6 {
			t.Errorf("%s: the third image is %v", name, third)
		}
	}
	expectError(t, tensorio.WriteImage(filepath.Join(t.TempDir(), "a.webp"), batch), "must end in")
}

func TestAMaskIsWrittenInBlackAndWhite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mask.png")
	if err := tensorio.WriteImage(path, ops.Eye(2).To(ops.Bool)); err != nil {
		t.Fatal(err)
	}
	if got := must(tensorio.ReadImage(path)).Select(0, 0).Floats(); !slices.Equal(got, []float32{1, -1, -1, 1}) {
		t.Errorf("the mask came back as %v", got)
	}
}
