package models

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"kiln/ops/internal/configfile"
	"kiln/ops/internal/weights"
)

var resNetLoader = loader[ResNetConfig, ResNet]{
	build: NewResNet, fromConfig: resNetFromConfig, fromShapes: resNetFromShapes,
	extras: func(r *ResNet) extras {
		task := publishedTask{ImageTask: &r.ImageTask, classes: classesOf(r.FC)}
		if r.Config.Channels == 3 { // that of torchvision's weights
			task.usual = imageNetNormalization()
			task.usual.Shorter, task.usual.Crop = 256, [2]int{224, 224}
		}
		return task
	},
}

// LoadResNet reads a ResNet of transformers, timm or torchvision with its preprocessing and labels, or a checkpoint
// written by nn.Save or by a trainer. The source is a file, a folder or "hf://org/name[@revision]".
// Its batch norms keep their statistics: see FreezeStatistics.
//
//	resnet, err := models.LoadResNet("hf://microsoft/resnet-50")
func LoadResNet(source string) (*ResNet, error) {
	r, err := resNetLoader.load(source)
	if err != nil {
		return nil, err
	}
	r.FreezeStatistics(true)
	return r, nil
}

func resNetFromConfig(published *configfile.Config) ResNetConfig {
	if isTimm(published) { // whose sizes the tensors show
		takeTimmFields(published, "avg").Ignore("layers", "channels", "cardinality", "base_width", "zero_init_last")
		return ResNetConfig{}
	}
	c, kind := ResNetConfig{Depths: []int{3, 4, 6, 3}, Widths: []int{256, 512, 1024, 2048}}, "bottleneck"
	takeTransformersFields(published, "ResNetForImageClassification", "ResNetModel")
	takeSizes(published, map[string]*int{"num_channels": &c.Channels, "embedding_size": &c.Stem})
	if published.Take("depths", &c.Depths); len(c.Depths) == 0 || len(c.Depths) > resNetStages {
		published.Refuse("depths", "kiln's ResNet has 1 to %d stages", resNetStages)
	}
	published.Take("hidden_sizes", &c.Widths)
	published.Take("layer_type", &kind)
	published.Require("layer_type", "basic", "bottleneck")
	c.Bottleneck = kind == "bottleneck"
	published.Take("downsample_in_first_stage", &c.StrideInFirstStage)
	published.Take("downsample_in_bottleneck", &c.StrideInFirstConv)
	published.Require("hidden_act", "relu")
	published.Ignore("out_features", "out_indices", "stage_names")
	return c
}

// resNetFromShapes finds the head, and for the names of timm and torchvision every size.
func resNetFromShapes(c ResNetConfig, files *weights.Files) (ResNetConfig, error) {
	c.Classes, c.Headless = headFromShapes(files, "fc.weight", "classifier.1.weight")
	if c.Depths != nil {
		return c, nil
	}
	stem := files.Shape("conv1.weight")
	if len(stem) != 4 || files.Shape("layer1.0.conv2.weight") == nil {
		return c, errors.New("is not a ResNet with the names of timm or torchvision (conv1.weight, layer1.0.conv1.weight, ...), " +
			"and has no config.json of transformers beside it")
	}
	c.Stem, c.Channels, c.Bottleneck = stem[0], stem[1], files.Shape("layer1.0.conv3.weight") != nil
	for stage := 1; stage <= resNetStages; stage++ {
		prefix := fmt.Sprintf("layer%d.", stage)
		middle, last := files.Shape(prefix+"0.conv2.weight"), files.Shape(prefix+"0.conv3.weight", prefix+"0.conv2.weight")
		if len(middle) != 4 || len(last) != 4 || middle[1] == 0 {
			break
		}
		c.Depths, c.Widths = append(c.Depths, countNumbered(files, prefix+"%d.conv1.weight")), append(c.Widths, last[0])
		if c.Bottleneck {
			c.Inner, c.Groups = append(c.Inner, middle[0]), middle[0]/middle[1]
		}
	}
	return c, nil
}

func init() {
	weights.Register(func(*ResNet) []weights.Naming {
		return []weights.Naming{{Parts: weights.Renaming(resNetNames("resnet."))}, {Parts: weights.Renaming(resNetNames(""))}}
	})
}

var (
	resNetBlockPath = regexp.MustCompile(`^layer(\d)\.(\d+)\.(.*)$`)
	resNetRenamer   = strings.NewReplacer(
		"conv1.", "layer.0.convolution.", "conv2.", "layer.1.convolution.", "conv3.", "layer.2.convolution.",
		"bn1.", "layer.0.normalization.", "bn2.", "layer.1.normalization.", "bn3.", "layer.2.normalization.",
		"downsample.0.", "shortcut.convolution.", "downsample.1.", "shortcut.normalization.")
)

// resNetNames gives transformers' names, whose prefix is "resnet." in a model with a head.
func resNetNames(prefix string) func(path string) string {
	outer := strings.NewReplacer(
		"conv1.", prefix+"embedder.embedder.convolution.", "bn1.", prefix+"embedder.embedder.normalization.", "fc.", "classifier.1.")
	return func(path string) string {
		m := resNetBlockPath.FindStringSubmatch(path)
		if m == nil {
			return outer.Replace(path)
		}
		stage, _ := strconv.Atoi(m[1])
		return fmt.Sprintf("%sencoder.stages.%d.layers.%s.%s", prefix, stage-1, m[2], resNetRenamer.Replace(m[3]))
	}
}
