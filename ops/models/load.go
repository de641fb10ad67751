package models

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"kiln/ops/internal/binfile"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/internal/configfile"
	"kiln/ops/internal/fields"
	"kiln/ops/internal/hub"
	"kiln/ops/internal/torchfile"
	"kiln/ops/internal/weights"
	"kiln/ops/nn"
)

// A loader reads models of type M, whose configuration is a C. Every loader reads kiln's own
// checkpoints, which need only build. The other fields are for files that others publish.
type loader[C config[C], M any] struct {
	build func(C) *M
	// fromConfig reads the config.json of any of the architectures that name this model.
	fromConfig func(*configfile.Config) C
	// fromShapes completes a configuration from the tensors. It lets config.json be absent, and c be zero.
	fromShapes func(c C, files *weights.Files) (C, error)
	// fromOtherFile reads a file that is neither safetensors nor PyTorch's.
	fromOtherFile func(*binfile.File) (*M, error)
	// extras returns the part of a model that neither its configuration nor its weights give.
	extras func(*M) extras
}

// extras, such as a tokenizer, come from the files beside a published model, or from the metadata of kiln's checkpoint.
type extras interface {
	read(source *hub.Source) error
	restore(metadata map[string]string) error
}

// An architecture is a kind of model that config.json or model_index.json can name.
type architecture struct {
	names *regexp.Regexp
	// model is kiln's type for it, and function the way to load it.
	model, function string
}

var architectures = []architecture{
	{regexp.MustCompile(`^gpt2$`), "GPT2", "LoadGPT2"},
	{regexp.MustCompile(`^UNet2D(Condition)?Model$`), "UNet2D", "LoadUNet2D"},
	{regexp.MustCompile(`^AutoencoderKL$`), "VAE", "LoadVAE"},
	{regexp.MustCompile(`^clip_text_model$`), "CLIPText", "LoadCLIPText"},
	{regexp.MustCompile(`^(DDPM|DDIM|StableDiffusion(Img2Img|Inpaint)?)Pipeline$`), "Pipeline", "LoadDiffusion"},
	{regexp.MustCompile(`^(llama|mistral|qwen2|qwen3)$`), "Llama", "LoadLlama"},
	// timm's other ResNets differ in their stem, pooling, norms or attention.
	{regexp.MustCompile(`^(resnet|(tv_)?resnet(18|26|34|50|101|152|200)|wide_resnet\d+_2|resnext\d+_\d+x\d+d)$`), "ResNet", "LoadResNet"},
	{regexp.MustCompile(`^vit$|` + timmViT.String()), "ViT", "LoadViT"},
}

func (loader[C, M]) modelName() string { return fields.TypeName((*M)(nil)) }

// load reads the model that a user's source names.
func (l loader[C, M]) load(source string) (*M, error) {
	s, err := hub.Open(source)
	if err != nil {
		return nil, err
	}
	return l.loadFrom(s)
}

func (l loader[C, M]) loadFrom(source *hub.Source) (*M, error) {
	if source.Chosen == "" || filepath.Ext(source.Chosen) == ".json" {
		return l.loadFolder(source)
	}
	path, err := source.File(source.Chosen)
	if err != nil {
		return nil, err
	}
	return binfile.With(path, func(f *binfile.File) (*M, error) { return l.read(f, source) })
}

func (l loader[C, M]) loadFolder(source *hub.Source) (*M, error) {
	c, configErr := l.configure(source)
	if configErr != nil && !errors.Is(configErr, fs.ErrNotExist) && source.IsRemote() {
		return nil, configErr // before gigabytes are downloaded in vain
	}
	files, err := weights.Open(source)
	if err != nil {
		if configErr != nil && !errors.Is(configErr, fs.ErrNotExist) {
			return nil, configErr
		}
		return nil, err
	}
	defer files.Close()
	return l.fromFiles(files, source, func() (C, error) { return c, configErr })
}

// read reads one file, which lies in source. A file in memory has no source.
func (l loader[C, M]) read(f *binfile.File, source *hub.Source) (*M, error) {
	if l.fromOtherFile != nil && f.Kind() != binfile.Safetensors && !torchfile.Is(f) {
		return l.fromOtherFile(f)
	}
	files, err := weights.OpenFile(f)
	if err != nil {
		return nil, err
	}
	return l.fromFiles(files, source, func() (c C, err error) {
		if source == nil {
			return c, fs.ErrNotExist
		}
		return l.configure(source)
	})
}

// configure reads config.json. If there is none, the error is an fs.ErrNotExist.
func (l loader[C, M]) configure(source *hub.Source) (c C, err error) {
	name, _, err := source.First("config.json", "model_index.json")
	if err != nil {
		return c, err
	}
	published, err := configfile.Read(source, name)
	if err != nil {
		return c, err
	}
	if err := requireArchitecture(published.Architecture(), l.modelName()); err != nil {
		return c, fmt.Errorf("%s: %w", source, err)
	}
	if l.fromConfig == nil {
		return c, fs.ErrNotExist
	}
	c = l.fromConfig(published)
	return c, published.Done()
}

func requireArchitecture(name, model string) error {
	if name == "" {
		return nil
	}
	for _, a := range architectures {
		if a.names.MatchString(name) && a.model == model {
			return nil
		} else if a.names.MatchString(name) {
			return fmt.Errorf("holds a model of the architecture %q, not a %s; load it with models.%s", name, model, a.function)
		}
	}
	return fmt.Errorf("holds a model of the architecture %.80q, which kiln lacks; "+
		"to use it, write its layers as a struct whose fields have the tensors' names, and fill that with nn.Load", name)
}

// fromFiles builds a model and fills it from files. kiln's checkpoints carry their configuration in their
// metadata. For other files it comes from published, and from the tensors' shapes.
func (l loader[C, M]) fromFiles(files *weights.Files, source *hub.Source, published func() (C, error)) (*M, error) {
	var c C
	var err error
	saved := files.Metadata[checkpoint.ModelKey]
	switch saved {
	case l.modelName():
		if err := json.Unmarshal([]byte(files.Metadata[checkpoint.ConfigKey]), &c); err != nil {
			return nil, fmt.Errorf("%s: has a damaged configuration: %w", files.Path, err)
		}
	case "":
		if c, err = published(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if l.fromShapes != nil {
			c, err = l.fromShapes(c, files)
		} else if err != nil {
			err = l.errNoConfig()
		}
	default:
		err = fmt.Errorf("holds a model of type %.80s, not %s", saved, l.modelName())
	}
	var model *M
	if err == nil {
		model, err = l.fill(c, files)
	}
	if err == nil && l.extras != nil && saved != "" {
		err = l.extras(model).restore(files.Metadata)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", files.Path, err)
	}
	if l.extras != nil && saved == "" && source != nil {
		if err := l.extras(model).read(source); err != nil {
			return nil, err
		}
	}
	return model, nil
}

func (l loader[C, M]) errNoConfig() error {
	return fmt.Errorf("does not say what model it holds, and no config.json beside it does; "+
		"if it is kiln's %[1]s, make one of its size with models.New%[1]s and fill it with nn.Load", l.modelName())
}

func (l loader[C, M]) fill(c C, files *weights.Files) (model *M, err error) {
	if c, err = c.withDefaults(); err != nil {
		return nil, fmt.Errorf("has an impossible configuration: the model %w", err)
	}
	err = weights.Blank(files.Size, func() error {
		model = l.build(c)
		adapters := adaptAsSaved(model, files)
		mismatch, filled, err := weights.Fill("models.Load"+l.modelName(), model, files, true)
		if err != nil {
			return err
		} else if !filled {
			return (*nn.Mismatch)(&mismatch)
		}
		for _, adapter := range adapters {
			adapter.Merge()
			nn.Unfreeze(model)
		}
		return nil
	})
	return model, err
}

// adaptAsSaved gives LoRA to each layer of model that had it when files were saved, so that those tensors have a place to go.
func adaptAsSaved(model any, files *weights.Files) (adapters []*nn.Adapter) {
	const factor = ".lora.a" // of shape (rank, ...)
	layersByRank := map[int][]string{}
	for _, n := range fields.Walk("models", model).Tensors() { // which has a tied weight under each of its names
		if layer, isWeight := strings.CutSuffix(n.Path, ".weight"); isWeight {
			if shape := files.Shape(weights.NamesOf(model, layer+factor, n.Tensor)...); len(shape) == 2 {
				layersByRank[shape[0]] = append(layersByRank[shape[0]], layer)
			}
		}
	}
	for rank, layers := range layersByRank {
		adapters = append(adapters, nn.LoRA(model, rank, layers...))
	}
	return adapters
}

// withConfig adds to a checkpoint's metadata a configuration that takes the place of the model's field Config.
func withConfig(metadata map[string]string, config any) map[string]string {
	if text, err := json.Marshal(config); err == nil {
		metadata[checkpoint.ConfigKey] = string(text)
	}
	return metadata
}
