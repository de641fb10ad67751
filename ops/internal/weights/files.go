// Package weights moves a model's tensors between it and files, by name.
//
// [Open] lists the tensors in any kind of weights file, [Fill] streams them into a model, and
// [Named] gives them back under the names that were loaded. A model whose published files name or
// arrange tensors otherwise than its fields do registers a [Naming]. [Blank] builds a model
// without drawing the random weights that a file is about to replace.
package weights

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/internal/configfile"
	"kiln/ops/internal/hub"
	"kiln/ops/internal/safetensors"
	"kiln/ops/internal/torchfile"
)

const indexSuffix = ".index.json"

// usualNames are those that transformers, timm and diffusers save weights under, the preferred first.
var usualNames = []string{
	"model.safetensors", "model.safetensors" + indexSuffix,
	"diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.safetensors" + indexSuffix,
	"pytorch_model.bin", "pytorch_model.bin" + indexSuffix,
	"diffusion_pytorch_model.bin", "diffusion_pytorch_model.bin" + indexSuffix,
	"model.fp16.safetensors", "diffusion_pytorch_model.fp16.safetensors",
}

// Files are the open files that hold one model's weights.
type Files struct {
	// Path is the file on disk, or the index of the shards, which are then all beside it.
	Path     string
	Arrays   map[string]array.Stored
	Metadata map[string]string
	// Size is that of all the files, in bytes.
	Size int64

	open  []*binfile.File
	match func(name string) string // made by the first call of Shape
}

// Open lists the weights in the file that the user chose, or else in the folder's usual file.
// That may be safetensors, a state dict of PyTorch, or an index of shards of either.
func Open(source *hub.Source) (*Files, error) {
	files := newFiles()
	if err := files.find(source); err != nil {
		files.Close()
		return nil, err
	}
	return files, nil
}

// OpenFile is [Open] of one file, which the caller closes.
func OpenFile(f *binfile.File) (*Files, error) {
	files := newFiles()
	files.Path = f.Name()
	return files, files.add(f)
}

func newFiles() *Files {
	return &Files{Arrays: map[string]array.Stored{}, Metadata: map[string]string{}}
}

func (w *Files) find(source *hub.Source) (err error) {
	name := source.Chosen
	if name == "" || name == "config.json" {
		name, w.Path, err = source.First(usualNames...)
	} else {
		w.Path, err = source.File(name)
	}
	switch {
	case err != nil:
		return err
	case strings.Contains(name, ".index.") && filepath.Ext(name) == ".json":
		return w.addShards(source, name)
	}
	return w.addPath(w.Path)
}

func (w *Files) addShards(source *hub.Source, indexName string) error {
	var index struct {
		Shards map[string]string `json:"weight_map"` // by the tensor's name
	}
	if err := configfile.Decode(w.Path, &index); err != nil {
		return err
	}
	if len(index.Shards) == 0 {
		return fmt.Errorf("%s: lists no shards in a weight_map", w.Path)
	}
	for _, shard := range slices.Compact(slices.Sorted(maps.Values(index.Shards))) {
		path, err := source.File(shard)
		if err != nil {
			// Not wrapped: the weights exist, so no caller should go on as if they did not.
			return fmt.Errorf("%s lists the shard %q: %s", indexName, shard, err.Error())
		}
		if err := w.addPath(path); err != nil {
			return err
		}
	}
	return nil
}

func (w *Files) addPath(path string) error {
	f, err := binfile.Open(path)
	if err != nil {
		return err
	}
	w.open = append(w.open, f)
	return w.add(f)
}

func (w *Files) add(f *binfile.File) error {
	w.Size += f.Size()
	arrays, metadata, err := list(f)
	if err != nil {
		return err
	}
	maps.Copy(w.Metadata, metadata)
	for name, stored := range arrays {
		if earlier, found := w.Arrays[name]; found {
			return f.Errorf("holds the tensor %q, and so does %s", name, earlier.File.Name())
		}
		if !strings.HasPrefix(name, checkpoint.Prefix) {
			w.Arrays[name] = stored
		}
	}
	return nil
}

func list(f *binfile.File) (map[string]array.Stored, map[string]string, error) {
	switch {
	case torchfile.Is(f):
		arrays, err := torchfile.List(f)
		return arrays, nil, err
	case f.Kind() != binfile.Safetensors:
		return nil, nil, f.IsNot("a safetensors file or a state dict of PyTorch")
	}
	arrays, metadata, err := safetensors.List(f)
	if err != nil {
		return nil, nil, err
	}
	return arrays, metadata, checkpoint.CheckVersion(f, metadata)
}

// Shape returns the shape of the tensor with the first of names that is there, or nil.
// Names match as they do in [Fill].
func (w *Files) Shape(names ...string) []int {
	if w.match == nil {
		w.match = finder(w.Arrays)
	}
	for _, name := range names {
		if found := w.match(name); found != "" {
			return w.Arrays[found].Shape
		}
	}
	return nil
}

// Close releases the files.
func (w *Files) Close() {
	for _, f := range w.open {
		f.Close()
	}
}
