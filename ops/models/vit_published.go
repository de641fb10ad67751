package models

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/configfile"
	"kiln/ops/internal/weights"
)

var vitLoader = loader[ViTConfig, ViT]{
	build: NewViT, fromConfig: vitFromConfig, fromShapes: vitFromShapes,
	extras: func(v *ViT) extras { return publishedTask{ImageTask: &v.ImageTask, classes: classesOf(v.Head)} },
}

// LoadViT reads a vision transformer of transformers or timm with its preprocessing and labels, or a checkpoint
// written by nn.Save or by a trainer. The source is a file, a folder or "hf://org/name[@revision]".
//
//	vit, err := models.LoadViT("hf://google/vit-base-patch16-224")
func LoadViT(source string) (*ViT, error) { return vitLoader.load(source) }

// timmViT matches timm's plain ViTs, and gives their size, patch and image.
var timmViT = regexp.MustCompile(`^(?:vit|deit)_(tiny|small|base|large)_patch(\d{1,2})_(\d{1,4})$`)

func vitFromConfig(published *configfile.Config) ViTConfig {
	if m := timmViT.FindStringSubmatch(published.Architecture()); m != nil {
		return vitFromTimm(published, m[1], m[2], m[3])
	}
	c, hasBias, patch := ViTConfig{Width: 768, Heads: 12, Hidden: 3072, Eps: 1e-12}, true, [2]int{}
	takeTransformersFields(published, "ViTForImageClassification", "ViTModel")
	takeSizes(published, map[string]*int{
		"num_channels": &c.Channels, "num_hidden_layers": &c.Layers, "hidden_size": &c.Width,
		"num_attention_heads": &c.Heads, "intermediate_size": &c.Hidden,
	})
	takePair(published, "image_size", &c.Image)
	if takePair(published, "patch_size", &patch); patch[0] != patch[1] {
		published.Refuse("patch_size", "kiln's patches are square")
	}
	published.TakePositive("layer_norm_eps", &c.Eps)
	takeActivation(published, "hidden_act", &c.Activation)
	published.Take("qkv_bias", &hasBias)
	c.Patch, c.NoQKVBias = patch[0], !hasBias
	// Dropout is off, as it is after from_pretrained. The rest are for heads that a classifier does not use.
	published.Ignore("hidden_dropout_prob", "attention_probs_dropout_prob", "encoder_stride", "pooler_act", "pooler_output_size")
	return c
}

func vitFromTimm(published *configfile.Config, size, patch, image string) ViTConfig {
	c, ratio := map[string]ViTConfig{
		"tiny": {Width: 192, Heads: 3}, "small": {Width: 384, Heads: 6}, "base": {Width: 768, Heads: 12}, "large": {Width: 1024, Heads: 16, Layers: 24},
	}[size], 4.0
	c.Patch, _ = strconv.Atoi(patch)
	c.Image[0], _ = strconv.Atoi(image)
	arguments := takeTimmFields(published, "token")
	takeSizes(arguments, map[string]*int{"in_chans": &c.Channels, "patch_size": &c.Patch, "depth": &c.Layers, "embed_dim": &c.Width, "num_heads": &c.Heads})
	takePair(arguments, "img_size", &c.Image)
	arguments.TakePositive("mlp_ratio", &ratio)
	c.Hidden = int(ratio * float64(c.Width))
	return c
}

func vitFromShapes(c ViTConfig, files *weights.Files) (ViTConfig, error) {
	if c.Heads == 0 {
		return c, errors.New("needs config.json beside it, as tensors do not show a ViT's number of heads; " +
			"if it is a ViT, you can also make one of its size with models.NewViT and fill it with nn.Load")
	}
	c.Classes, c.Headless = headFromShapes(files, "head.weight", "classifier.weight")
	return c, nil
}

func init() {
	weights.Register(func(*ViT) (namings []weights.Naming) {
		for _, prefix := range []string{"vit.", ""} { // with a head, and without
			// The layout of save_pretrained, and that of a state_dict from transformers 5 on.
			namings = append(namings,
				vitNaming(prefix, "encoder.layer.", "attention.attention.query attention.attention.key attention.attention.value",
					"attn.proj.", "attention.output.dense.", "mlp.fc1.", "intermediate.dense.", "mlp.fc2.", "output.dense."),
				vitNaming(prefix, "layers.", "attention.q_proj attention.k_proj attention.v_proj", "attn.proj.", "attention.o_proj."))
		}
		return namings
	})
}

var vitPooler = regexp.MustCompile(`^(vit\.)?pooler\.`)

// vitNaming is one of transformers', which keep the queries, keys and values apart, under the three names in qkv.
// inner are pairs of kiln's and their names within a block.
func vitNaming(prefix, blocks, qkv string, inner ...string) weights.Naming {
	renamer := strings.NewReplacer(append(inner,
		"patch_embed.proj.", prefix+"embeddings.patch_embeddings.projection.", "cls_token", prefix+"embeddings.cls_token",
		"pos_embed", prefix+"embeddings.position_embeddings", "blocks.", prefix+blocks,
		"norm1.", "layernorm_before.", "norm2.", "layernorm_after.", "norm.", prefix+"layernorm.", "head.", "classifier.")...)
	return weights.Naming{Ignored: vitPooler, Parts: func(path string, t *ops.Tensor) (parts []weights.Part) {
		block, parameter, packed := strings.Cut(renamer.Replace(path), "attn.qkv")
		if !packed || parameter != ".weight" && parameter != ".bias" {
			return []weights.Part{{Names: []string{renamer.Replace(path)}, View: t}}
		}
		for i, third := range t.Chunk(0, 3) {
			parts = append(parts, weights.Part{Names: []string{block + strings.Fields(qkv)[i] + parameter}, View: third})
		}
		return parts
	}}
}
