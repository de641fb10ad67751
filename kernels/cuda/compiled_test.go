package cuda

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"kiln/kernels/cuda/internal/archive"
)

func TestCompiledKernelsMatchTheirSources(t *testing.T) {
	sources, _ := fs.Glob(os.DirFS("src"), "*.cu")
	if len(sources) == 0 {
		t.Fatal("no sources in src")
	}
	if archives, _ := fs.Glob(compiled, "compiled/*"); len(archives) != len(sources) {
		t.Errorf("%d compiled files for %d sources", len(archives), len(sources))
	}
	for _, source := range sources {
		want, err := archive.Hash(os.DirFS("src"), source)
		if err != nil {
			t.Fatal(err)
		}
		got, err := archive.Open(compiled, "compiled/"+strings.TrimSuffix(source, ".cu")+".zip")
		if err != nil || got.Comment != want {
			t.Errorf("%s has changed since it was compiled: run go generate ./kernels/cuda", source)
		}
	}
}
