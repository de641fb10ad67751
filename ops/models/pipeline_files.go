package models

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"kiln/ops/diffusion"
	"kiln/ops/internal/configfile"
	"kiln/ops/internal/hub"
)

// LoadDiffusion reads a pipeline of diffusers: DDPM or DDIM, or Stable Diffusion 1.x, 2.x
// or Turbo. The source is a folder or "hf://org/name[@revision]". It has no safety checker.
//
//	pipeline, err := models.LoadDiffusion("hf://google/ddpm-cifar10-32")
//	plot.Images(pipeline.WithScheduler("ddim").WithSteps(20).WithCount(8).Generate())
func LoadDiffusion(source string) (*Pipeline, error) { return LoadDiffusionAs(source, "") }

// LoadDiffusionAs is LoadDiffusion with a scheduler, such as "dpmsolver", in place of the
// pipeline's own, which kiln may lack. Pipeline.WithScheduler lists them.
func LoadDiffusionAs(source, scheduler string) (*Pipeline, error) {
	s, err := hub.Open(source)
	if err != nil {
		return nil, err
	}
	if s.Chosen == "model_index.json" {
		s = s.Folder()
	} else if s.Chosen != "" {
		return nil, fmt.Errorf("%s: is one file, and a pipeline is a folder with a model_index.json, as diffusers' save_pretrained writes it; "+
			"diffusers' from_single_file converts a checkpoint of Stable Diffusion", s)
	}
	class, err := readPipelineIndex(s)
	if err != nil {
		return nil, err
	}
	takesText := strings.HasPrefix(class, "StableDiffusion")
	if class == "DDIMPipeline" && scheduler == "" {
		scheduler = "ddim" // whatever it was saved with
	}
	p := &Pipeline{}
	if p.Scheduler, err = readScheduler(s, scheduler, takesText); err != nil {
		return nil, err
	}
	if err := p.loadModels(s, takesText); err != nil {
		return nil, err
	}
	if err := p.checkParts(); err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	return p, nil
}

// readPipelineIndex returns the class of a pipeline that kiln has.
func readPipelineIndex(source *hub.Source) (class string, err error) {
	index, err := configfile.Read(source, "model_index.json")
	if errors.Is(err, fs.ErrNotExist) {
		if alone, aloneErr := configfile.Read(source, "config.json"); aloneErr == nil && alone.Architecture() != "" {
			return "", fmt.Errorf("%s: %w", source, requireArchitecture(alone.Architecture(), "Pipeline"))
		}
	}
	if err != nil {
		return "", err
	}
	if class = index.Architecture(); class == "" {
		return "", fmt.Errorf("%s: model_index.json names no _class_name", source)
	}
	if requireArchitecture(class, "Pipeline") != nil {
		return "", fmt.Errorf("%s: holds a pipeline of the architecture %.80q, which kiln lacks; "+
			"it has those of DDPM, DDIM and Stable Diffusion 1.x, 2.x and Turbo", source, class)
	}
	// The first five parts name their classes in their own configurations. The others belong to the safety checker, or to adapters
	// that kiln lacks.
	index.Ignore("unet", "scheduler", "vae", "text_encoder", "tokenizer", "safety_checker", "feature_extractor", "requires_safety_checker", "image_encoder")
	return class, index.Done()
}

func readScheduler(source *hub.Source, class string, stableDiffusion bool) (*diffusion.Scheduler, error) {
	const name = "scheduler_config.json"
	folder, err := folderOf(source, "scheduler", name)
	if err != nil {
		return nil, err
	}
	path, err := folder.File(name)
	if err != nil {
		return nil, err
	}
	fields := map[string]any{}
	if err := configfile.Decode(path, &fields); err != nil {
		return nil, err
	}
	if stableDiffusion && fields != nil { // diffusers' pipeline corrects these two, which early files have wrong
		fields["steps_offset"], fields["clip_sample"] = 1, false
	}
	text, _ := json.Marshal(fields) // they came from JSON
	scheduler, err := diffusion.NewScheduler(text, class)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; models.LoadDiffusionAs takes another scheduler", path, err)
	}
	return scheduler, nil
}

// loadModels loads the UNet last, so that a fault in a smaller part is found before the largest download.
func (p *Pipeline) loadModels(source *hub.Source, takesText bool) (err error) {
	if takesText {
		if p.Tokenizer, err = readCLIPTokenizer(source.Sub("tokenizer")); err != nil {
			return err
		}
		if p.VAE, err = vaeLoader.loadFrom(source.Sub("vae")); err != nil {
			return err
		}
		if p.TextEncoder, err = clipTextLoader.loadFrom(source.Sub("text_encoder")); err != nil {
			return err
		}
		p.Tokenizer.length = min(p.Tokenizer.length, p.TextEncoder.Config.Context)
		p.VAE.Config.Shift = 0 // diffusers applies it only from Stable Diffusion 3 on
	}
	folder, err := folderOf(source, "unet", "config.json")
	if err == nil {
		p.UNet, err = unet2DLoader.loadFrom(folder)
	}
	return err
}

func (p *Pipeline) checkParts() error {
	c, channels, textWidth := p.UNet.Config, []int{p.UNet.Config.OutChannels}, 0
	if p.VAE != nil {
		latents := p.VAE.Config.Latents
		if c.OutChannels != latents {
			return fmt.Errorf("its UNet gives %d channels, but its VAE has %d", c.OutChannels, latents)
		}
		channels, textWidth = append(channels, 2*latents+1), p.TextEncoder.Config.Width // an inpainting model also takes the mask, and the latents of the masked image
	}
	switch {
	case !slices.Contains(channels, c.Channels):
		return fmt.Errorf("its UNet takes %d channels and gives %d; kiln's pipelines have no learned variance and no other inputs", c.Channels, c.OutChannels)
	case c.TextWidth != textWidth:
		return fmt.Errorf("its UNet attends to a text of %d features, but the pipeline gives it %d", c.TextWidth, textWidth)
	}
	return nil
}
