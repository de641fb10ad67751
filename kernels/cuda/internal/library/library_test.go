package library

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func touch(t *testing.T, parts ...string) string {
	t.Helper()
	path := filepath.Join(parts...)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o755)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSearchOrder(t *testing.T) {
	root := filepath.Join(t.TempDir(), "odd [name]")
	chosen := touch(t, root, "chosen/libcublasLt.so.12")
	toolkit := touch(t, root, "toolkit/lib64/libcublasLt.so.13")
	conda := touch(t, root, "conda/lib/libcublasLt.so.12")
	pip := touch(t, root, "venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcublasLt.so.13")
	for name, value := range map[string]string{
		Setting: filepath.Dir(chosen), "CUDA_HOME": root + "/toolkit", "CONDA_PREFIX": root + "/conda",
		"PATH": filepath.Dir(touch(t, root, "venv/bin/python3")), "CUDA_PATH": "", "VIRTUAL_ENV": "", "HOME": root,
	} {
		t.Setenv(name, value)
	}
	for version, want := range map[int][]string{
		13000: {chosen, "libcublasLt.so.13", "libcublasLt.so.12", toolkit, conda, pip},
		12040: {chosen, "libcublasLt.so.12", conda},
	} {
		if got := candidates(fileNames(CuBLASLt, version)); len(got) < len(want) || !slices.Equal(got[:len(want)], want) {
			t.Errorf("driver %d: got %q, want %q first", version, got, want)
		}
	}
}

func TestLibrariesCanBeTurnedOff(t *testing.T) {
	t.Setenv(Setting, "none")
	for _, kind := range []Kind{CuBLASLt, CuDNN} {
		if _, err := Open(kind, 13000); !errors.Is(err, ErrTurnedOff) {
			t.Errorf("%s: got %v", kind, err)
		}
	}
}

func TestInstalledLoadsNothing(t *testing.T) {
	t.Setenv(Setting, "")
	t.Setenv("LD_LIBRARY_PATH", filepath.Dir(touch(t, t.TempDir(), "libcudnn.so.9")))
	if !Installed(CuDNN, 13000) {
		t.Error("cuDNN is not seen on the loader's path")
	}
	if Installed(CuBLASLt, 11000) {
		t.Error("there is a cuBLASLt for a driver that none suits")
	}
	if t.Setenv(Setting, "none"); Installed(CuDNN, 13000) {
		t.Error("cuDNN is not turned off")
	}
}
