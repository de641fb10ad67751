package models

import (
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/configfile"
	"kiln/ops/internal/hub"
	"kiln/ops/internal/weights"
)

var (
	unet2DLoader   = loader[UNet2DConfig, UNet2D]{build: NewUNet2D, fromConfig: unet2DFromConfig}
	vaeLoader      = loader[VAEConfig, VAE]{build: NewVAE, fromConfig: vaeFromConfig}
	clipTextLoader = loader[CLIPTextConfig, CLIPText]{build: NewCLIPText, fromConfig: clipTextFromConfig}
)

// LoadUNet2D reads diffusers' UNet2DModel or UNet2DConditionModel, alone or out of a pipeline, or
// one written by nn.Save or by a trainer. The source is a file, a folder or "hf://org/name[@revision]".
func LoadUNet2D(source string) (*UNet2D, error) {
	return loadPart(source, "unet", unet2DLoader.loadFrom)
}

// LoadVAE reads diffusers' AutoencoderKL, alone or out of a pipeline, or one written by
// nn.Save or by a trainer. The source is a file, a folder or "hf://org/name[@revision]".
//
//	vae, err := models.LoadVAE("hf://stabilityai/sd-vae-ft-mse")
func LoadVAE(source string) (*VAE, error) { return loadPart(source, "vae", vaeLoader.loadFrom) }

// LoadCLIPText reads transformers' CLIPTextModel, alone or out of a pipeline, or one written
// by nn.Save or by a trainer. The source is a file, a folder or "hf://org/name[@revision]".
func LoadCLIPText(source string) (*CLIPText, error) {
	return loadPart(source, "text_encoder", clipTextLoader.loadFrom)
}

func loadPart[M any](source, part string, load func(*hub.Source) (*M, error)) (*M, error) {
	s, err := hub.Open(source)
	if err == nil {
		s, err = folderOf(s, part, "config.json")
	}
	if err != nil {
		return nil, err
	}
	return load(s)
}

// folderOf returns the folder of a pipeline's part, which is known by one of its files. A model
// that was saved alone has no such folder, nor has a part of the oldest pipelines, so it is then source itself.
func folderOf(source *hub.Source, part, file string) (*hub.Source, error) {
	if source.Chosen != "" {
		return source, nil
	}
	_, err := source.File(part + "/" + file)
	if errors.Is(err, fs.ErrNotExist) {
		return source, nil
	}
	return source.Sub(part), err
}

// oldAttentionNames are those of diffusers before 0.15, which most published files still have.
var oldAttentionNames = strings.NewReplacer(".to_q.", ".query.", ".to_k.", ".key.", ".to_v.", ".value.", ".to_out.0.", ".proj_attn.")

func init() {
	eitherName := []weights.Naming{{Parts: func(path string, t *ops.Tensor) []weights.Part {
		return []weights.Part{{Names: slices.Compact([]string{path, oldAttentionNames.Replace(path)}), View: t}}
	}}}
	weights.Register(func(*UNet2D) []weights.Naming { return eitherName })
	weights.Register(func(*VAE) []weights.Naming { return eitherName })

	prefixed := weights.Naming{
		Parts:   weights.Renaming(func(path string) string { return "text_model." + path }),
		Ignored: regexp.MustCompile(`\.position_ids$`),
	}
	weights.Register(func(*CLIPText) []weights.Naming { return []weights.Naming{prefixed} })
}

func unet2DFromConfig(published *configfile.Config) UNet2DConfig {
	takesText := published.Architecture() == "UNet2DConditionModel"
	c := UNet2DConfig{Channels: 3, OutChannels: 3, Widths: []int{224, 448, 672, 896}}
	if takesText {
		c = UNet2DConfig{Channels: 4, OutChannels: 4, Widths: []int{320, 640, 1280, 1280}, TextWidth: 1280}
	}
	takeSizes(published, map[string]*int{
		"in_channels": &c.Channels, "out_channels": &c.OutChannels, "norm_num_groups": &c.Groups,
		"time_embedding_dim": &c.TimeWidth, "num_class_embeds": &c.Classes,
	})
	if published.IsNull("norm_num_groups") {
		published.Refuse("norm_num_groups", "kiln needs a number of groups")
	}
	var size []int
	if configfile.TakeList(published, "sample_size", 2, &size) && len(size) == 2 {
		c.SampleHeight, c.SampleWidth = size[0], size[1]
	}
	published.Take("block_out_channels", &c.Widths)
	configfile.TakeList(published, "layers_per_block", 1, &c.Blocks)
	published.TakePositive("norm_eps", &c.Eps)
	published.TakePositive("mid_block_scale_factor", &c.MiddleScale)
	published.Ignore("dropout") // it is off, as it is after from_pretrained
	published.Take("freq_shift", &c.FrequencyShift)
	published.Take("center_input_sample", &c.CenterInput)
	c.SinesFirst = choice(published, "flip_sin_to_cos", true, false)
	c.PadAfter = choice(published, "downsample_padding", 1, 0)
	c.ScaleShift = choice(published, "resnet_time_scale_shift", "default", "scale_shift")
	c.NoMiddle = published.IsNull("mid_block_type")
	published.Require("act_fn", "silu", "swish")
	published.Require("class_embed_type")
	if takesText {
		takeTextFields(published, &c)
	} else {
		takePixelFields(published, &c)
	}
	return c
}

// choice takes a field that may have two values, and reports whether it has the other one.
func choice[T comparable](published *configfile.Config, name string, usual, other T) bool {
	value := usual
	published.Require(name, usual, other)
	return published.Take(name, &value) && value == other
}

// takeBlockTypes takes down_block_types or up_block_types, and returns the levels whose blocks have attention.
func takeBlockTypes(published *configfile.Config, name string, levels int, plain, attending string, usual ...string) (attention []int) {
	types := usual
	if published.Take(name, &types); len(types) != levels {
		published.Refuse(name, "there must be one for each of the %d block_out_channels", levels)
	}
	if slices.ContainsFunc(types, func(t string) bool { return t != plain && t != attending }) {
		published.Refuse(name, "kiln implements only %s", strings.Join(slices.Compact([]string{plain, attending}), " and "))
	}
	if name == "up_block_types" {
		slices.Reverse(types)
	}
	for level, t := range types {
		if t != plain {
			attention = append(attention, level)
		}
	}
	return attention
}

// takePixelFields takes those of UNet2DModel alone.
func takePixelFields(published *configfile.Config, c *UNet2DConfig) {
	const down, up, attendingDown, attendingUp = "DownBlock2D", "UpBlock2D", "AttnDownBlock2D", "AttnUpBlock2D"
	c.DownAttention = takeBlockTypes(published, "down_block_types", len(c.Widths), down, attendingDown, down, attendingDown, attendingDown, attendingDown)
	c.UpAttention = takeBlockTypes(published, "up_block_types", len(c.Widths), up, attendingUp, attendingUp, attendingUp, attendingUp, up)
	published.Require("mid_block_type", "UNetMidBlock2D")
	published.TakeSize("attn_norm_num_groups", &c.MiddleGroups)
	c.NoMiddleAttention = choice(published, "add_attention", true, false)
	c.ResnetDown, c.ResnetUp = choice(published, "downsample_type", "conv", "resnet"), choice(published, "upsample_type", "conv", "resnet")
	if published.Ignore("num_train_timesteps"); choice(published, "time_embedding_type", "positional", "learned") &&
		!published.TakeSize("num_train_timesteps", &c.LearnedTimesteps) {
		published.Refuse("num_train_timesteps", "a learned time embedding needs it")
	}

	headWidth := 8
	if published.TakeSize("attention_head_dim", &headWidth); published.IsNull("attention_head_dim") || headWidth < 1 {
		return // one head
	}
	for level, width := range c.Widths {
		if c.Heads = append(c.Heads, max(width/headWidth, 1)); width%headWidth != 0 && c.attends(level) {
			published.Refuse("attention_head_dim", "kiln needs it to divide a level's %d channels", width)
		}
	}
}

// takeTextFields takes those of UNet2DConditionModel alone.
func takeTextFields(published *configfile.Config, c *UNet2DConfig) {
	const down, up, attendingDown, attendingUp = "DownBlock2D", "UpBlock2D", "CrossAttnDownBlock2D", "CrossAttnUpBlock2D"
	c.DownAttention = takeBlockTypes(published, "down_block_types", len(c.Widths), down, attendingDown, attendingDown, attendingDown, attendingDown, down)
	c.UpAttention = takeBlockTypes(published, "up_block_types", len(c.Widths), up, attendingUp, up, attendingUp, attendingUp, attendingUp)
	published.TakeSize("cross_attention_dim", &c.TextWidth)
	c.Heads = []int{8}
	configfile.TakeList(published, "attention_head_dim", 1, &c.Heads) // here it is the number of heads, despite its name
	configfile.TakeList(published, "transformer_layers_per_block", 1, &c.Depths)
	published.Take("use_linear_projection", &c.LinearProjection)
	for name, only := range map[string]any{
		"mid_block_type": "UNetMidBlock2DCrossAttn", "time_embedding_type": "positional", "attention_type": "default",
		"conv_in_kernel": 3, "conv_out_kernel": 3, "resnet_out_scale_factor": 1, "resnet_skip_time_act": false,
		"dual_cross_attention": false, "class_embeddings_concat": false, "mid_block_only_cross_attention": false,
	} {
		published.Require(name, only)
	}
	published.Require("only_cross_attention", false, make([]bool, len(c.Widths)))
	for _, name := range strings.Fields(`addition_embed_type addition_time_embed_dim cross_attention_norm encoder_hid_dim encoder_hid_dim_type
		num_attention_heads projection_class_embeddings_input_dim reverse_transformer_layers_per_block time_cond_proj_dim
		time_embedding_act_fn timestep_post_act`) {
		published.Require(name)
	}
	// kiln's attention always sums in float32, and the heads are only for addition_embed_type.
	published.Ignore("upcast_attention", "addition_embed_type_num_heads")
}

func vaeFromConfig(published *configfile.Config) VAEConfig {
	const down, up = "DownEncoderBlock2D", "UpDecoderBlock2D"
	c := VAEConfig{Widths: []int{64}, Blocks: 1, OutChannels: 3}
	takeSizes(published, map[string]*int{
		"in_channels": &c.Channels, "out_channels": &c.OutChannels, "latent_channels": &c.Latents, "layers_per_block": &c.Blocks, "norm_num_groups": &c.Groups,
	})
	published.Take("block_out_channels", &c.Widths)
	takeBlockTypes(published, "down_block_types", len(c.Widths), down, down, down)
	takeBlockTypes(published, "up_block_types", len(c.Widths), up, up, up)
	published.TakePositive("scaling_factor", &c.Scale)
	published.Take("shift_factor", &c.Shift)
	c.NoQuantConv, c.NoPostQuantConv = choice(published, "use_quant_conv", true, false), choice(published, "use_post_quant_conv", true, false)
	c.NoAttention = choice(published, "mid_block_add_attention", true, false)
	published.Require("act_fn", "silu", "swish")
	published.Require("latents_mean")
	published.Require("latents_std")
	published.Ignore("sample_size", "force_upcast") // for tiling, and for float16, whose range is narrower than any of kiln's types
	return c
}

func clipTextFromConfig(published *configfile.Config) CLIPTextConfig {
	c := CLIPTextConfig{Width: 512, Hidden: 2048, Heads: 8}
	takeTransformersFields(published, "CLIPTextModel")
	takeSizes(published, map[string]*int{
		"vocab_size": &c.Vocab, "max_position_embeddings": &c.Context, "num_hidden_layers": &c.Layers,
		"hidden_size": &c.Width, "intermediate_size": &c.Hidden, "num_attention_heads": &c.Heads,
	})
	published.TakePositive("layer_norm_eps", &c.Eps)
	c.ExactGELU = choice(published, "hidden_act", "quick_gelu", "gelu")
	published.Ignore("attention_dropout", "dropout", "initializer_factor", "projection_dim") // the projection is another class's
	return c
}
