// Package checkpoint reads and writes kiln's checkpoints, which are safetensors
// files: a model's weights under their own names, other tensors under "kiln.",
// and the rest in the metadata. docs/checkpoints.md gives the format.
package checkpoint

import (
	"encoding/json"
	"io"
	"maps"
	"reflect"
	"strconv"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/ops/internal/binfile"
	"kiln/ops/internal/fields"
	"kiln/ops/internal/safetensors"
)

const (
	version = 2
	// Prefix begins the names of tensors that are not weights, and kiln's metadata keys.
	Prefix = "kiln."

	// VersionKey holds the version of the format.
	VersionKey = Prefix + "version"
	// ModelKey holds the name of the model's type.
	ModelKey = Prefix + "model"
	// ConfigKey holds the model's field Config as JSON.
	ConfigKey = Prefix + "config"
	// TrainingKey holds a trainer's place in its run as JSON.
	TrainingKey = Prefix + "training"
)

var registered = map[reflect.Type]func(model any) map[string]string{}

// Register adds metadata to every checkpoint of a model of type M. Call it while packages are initialized.
func Register[M any](metadata func(model M) map[string]string) {
	registered[reflect.TypeFor[M]()] = func(model any) map[string]string { return metadata(model.(M)) }
}

// Write saves tensors atomically, with metadata and a description of model.
func Write(path string, model any, tensors map[string]*ops.Tensor, metadata map[string]string) error {
	all := map[string]string{"format": "pt", VersionKey: strconv.Itoa(version), ModelKey: fields.TypeName(model)}
	if v := reflect.Indirect(reflect.ValueOf(model)); v.Kind() == reflect.Struct {
		if field, ok := v.Type().FieldByName("Config"); ok && len(field.Index) == 1 {
			// A user's Config need not be JSON, and nothing reads it back.
			if config, err := json.Marshal(v.Field(field.Index[0]).Interface()); err == nil {
				all[ConfigKey] = string(config)
			}
		}
	}
	if extra := registered[reflect.TypeOf(model)]; extra != nil {
		maps.Copy(all, extra(model))
	}
	maps.Copy(all, metadata)
	return atomicfile.Save(path, func(w io.Writer) error { return safetensors.Write(w, tensors, all) })
}

// Open returns the tensors and metadata of any safetensors file, unless a later kiln wrote it.
func Open(path string) (map[string]*ops.Tensor, map[string]string, error) {
	f, err := binfile.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	tensors, metadata, err := safetensors.Read(f)
	if err != nil {
		return nil, nil, err
	}
	return tensors, metadata, CheckVersion(f, metadata)
}

// CheckVersion returns an error if the metadata of f says that a later kiln wrote it.
func CheckVersion(f *binfile.File, metadata map[string]string) error {
	if text, ok := metadata[VersionKey]; ok {
		if v, err := strconv.Atoi(text); err != nil || v < 1 || v > version {
			return f.Errorf("is a checkpoint of version %q; this kiln reads up to version %d", text, version)
		}
	}
	return nil
}
