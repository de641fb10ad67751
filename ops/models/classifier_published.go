package models

import (
	_ "embed"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"kiln/ops/internal/configfile"
	"kiln/ops/internal/hub"
	"kiln/ops/internal/weights"
)

// imageNetLabels has a line for each class of ImageNet-1k, which timm's and torchvision's files do not name. NOTICE has its terms.
//
//go:embed imagenet_labels.txt
var imageNetLabels string

// A publishedTask fills the ImageTask of a model that has so many classes.
type publishedTask struct {
	*ImageTask
	classes int
	// usual is the preprocessing to assume for a file with no config.json, or zero if none can be assumed.
	usual Preprocessing
}

func (t publishedTask) read(source *hub.Source) error {
	config, err := configfile.Read(source, "config.json")
	if errors.Is(err, fs.ErrNotExist) {
		t.Preprocessing = t.usual
		t.assumeImageNet()
		return nil
	} else if err != nil {
		return err
	}
	if isTimm(config) {
		return t.readTimm(config)
	}
	var names map[int]string
	config.Take("id2label", &names)
	for class := range len(names) {
		t.Labels = append(t.Labels, names[class])
	}
	processor, err := configfile.Read(source, "preprocessor_config.json")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	t.Preprocessing = preprocessingFromConfig(processor, config.Architecture())
	return processor.Done()
}

func (t publishedTask) assumeImageNet() {
	if labels := strings.Split(strings.TrimSpace(imageNetLabels), "\n"); t.Labels == nil && t.classes == len(labels) {
		t.Labels = labels
	}
}

func isTimm(config *configfile.Config) bool { return config.Has("architecture") }

// takeTimmFields deals with the fields of timm's config.json that are not particular to an architecture. It
// returns model_args, in which it refuses all that the caller does not deal with.
func takeTimmFields(config *configfile.Config, pooling string) (arguments *configfile.Config) {
	config.Require("global_pool", pooling)
	config.Ignore("num_classes", "num_features", "pretrained_cfg", "label_names", "label_descriptions", "labels", "model_type")
	arguments = config.Object("model_args")
	arguments.RefuseOthers()
	arguments.Require("global_pool", pooling)
	arguments.Ignore("num_classes", "in_chans", "drop_rate", "drop_path_rate")
	return arguments
}

func imageNetNormalization() Preprocessing {
	return Preprocessing{Mean: []float64{0.485, 0.456, 0.406}, Std: []float64{0.229, 0.224, 0.225}, CropToEven: true}
}

func (t publishedTask) readTimm(config *configfile.Config) error {
	config.Take("label_names", &t.Labels)
	var descriptions map[string]string
	config.Take("label_descriptions", &descriptions)
	for i, name := range t.Labels {
		if descriptions[name] != "" {
			t.Labels[i] = descriptions[name]
		}
	}
	t.assumeImageNet()
	if !config.Has("pretrained_cfg") {
		return nil
	}
	c, p := config.Object("pretrained_cfg"), imageNetNormalization()
	size, share, filter, mode := [3]int{3, 224, 224}, 0.875, "bicubic", "center"
	c.Take("input_size", &size)
	c.TakePositive("crop_pct", &share)
	c.Take("mean", &p.Mean)
	c.Take("std", &p.Std)
	c.Take("interpolation", &filter)
	c.Require("interpolation", "bicubic", "bilinear")
	c.Take("crop_mode", &mode)
	c.Require("crop_mode", "center", "squash")
	p.Bicubic, p.Crop = filter == "bicubic", [2]int(size[1:])
	if p.Resize = [2]int{int(float64(size[1]) / share), int(float64(size[2]) / share)}; mode == "center" {
		if p.Shorter, p.Resize = p.Resize[0], [2]int{}; size[1] != size[2] {
			c.Refuse("input_size", "kiln crops only squares as timm does")
		}
	}
	t.Preprocessing = p
	c.IgnoreOthers() // they say where the weights came from, and what the layers are called
	return c.Done()
}

// preprocessingFromConfig reads transformers' preprocessor_config.json for a model of the given type.
func preprocessingFromConfig(c *configfile.Config, modelType string) Preprocessing {
	const bilinear, bicubic = 2, 3 // Pillow's numbers
	class, field := map[string]string{"resnet": "ConvNext", "vit": "ViT"}[modelType], ""
	for _, name := range []string{"feature_extractor_type", "image_processor_type"} {
		if c.Take(name, &class) {
			field = name
		}
	}
	class = strings.NewReplacer("FeatureExtractor", "", "ImageProcessor", "", "Fast", "", "Pil", "").Replace(class)
	p, filter, resizes, crops := Preprocessing{Resize: [2]int{224, 224}}, bicubic, true, class == "DeiT"
	switch class {
	case "ViT":
		filter = bilinear
	case "DeiT":
		p.Resize, p.Crop = [2]int{256, 256}, p.Resize
	case "ConvNext":
		p.Shorter = 384
	default:
		c.Refuse(field, "kiln implements only those of ViT, DeiT and ConvNext")
	}
	c.Take("resample", &filter)
	c.Require("resample", bilinear, bicubic)
	p.Bicubic = filter == bicubic
	takeImageSize(c, "size", &p.Resize, &p.Shorter)
	takeImageSize(c, "crop_size", &p.Crop, new(int))
	if c.Take("do_center_crop", &crops); !crops {
		p.Crop = [2]int{}
	}
	share := 0.875
	c.TakePositive("crop_pct", &share)
	switch c.Take("do_resize", &resizes); {
	case !resizes:
		p.Shorter, p.Resize = 0, [2]int{}
	case class != "ConvNext":
	case crops:
		c.Refuse("do_center_crop", "kiln crops for ConvNext's processor only as crop_pct says")
	case p.Shorter < 384:
		p.Shorter, p.Resize, p.Crop = int(float64(p.Shorter)/share), [2]int{}, [2]int{p.Shorter, p.Shorter}
	default:
		p.Shorter, p.Resize = 0, [2]int{p.Shorter, p.Shorter}
	}
	p.Mean, p.Std = normalizationFromConfig(c)
	c.Require("do_pad", false)
	c.Ignore("do_convert_rgb", "processor_class", "data_format", "default_to_square", "return_tensors", "device", "disable_grouping")
	return p
}

// takeImageSize reads a size in any of its forms. A lone number is the shorter side if the processor
// resizes that way by default, which a positive shorter says.
func takeImageSize(c *configfile.Config, field string, size *[2]int, shorter *int) {
	if !c.IsObject(field) {
		if takePair(c, field, size) && *shorter > 0 {
			*shorter = size[0]
		}
		return
	}
	sides := c.Object(field)
	sides.RefuseOthers()
	sides.TakeSize("shortest_edge", shorter)
	if sides.TakeSize("height", &size[0]) && sides.TakeSize("width", &size[1]) {
		*shorter = 0
	}
}

// takePair reads a height and a width, or one number for both.
func takePair(c *configfile.Config, field string, pair *[2]int) bool {
	var sizes []int
	if !configfile.TakeList(c, field, 2, &sizes) {
		return false
	}
	if len(sizes) != 2 || !sizesValid(sizes...) {
		c.Refuse(field, "kiln needs one or two positive sizes")
		return false
	}
	*pair = [2]int(sizes)
	return true
}

// normalizationFromConfig folds transformers' rescaling into the mean and the deviation.
func normalizationFromConfig(c *configfile.Config) (mean, std []float64) {
	const channels = 3
	mean, std = slices.Repeat([]float64{0.5}, channels), slices.Repeat([]float64{0.5}, channels)
	configfile.TakeList(c, "image_mean", channels, &mean)
	configfile.TakeList(c, "image_std", len(mean), &std)
	rescales, normalizes, factor := true, true, 1.0/255
	c.TakePositive("rescale_factor", &factor)
	if c.Take("do_rescale", &rescales); !rescales {
		factor = 1
	}
	if c.Take("do_normalize", &normalizes); !normalizes {
		mean, std = make([]float64, len(mean)), slices.Repeat([]float64{1}, len(mean))
	}
	for _, values := range [][]float64{mean, std} {
		for i := range values {
			values[i] /= 255 * factor
		}
	}
	return mean, std
}

// headFromShapes returns the number of classes of the first of the named matrices that is there.
func headFromShapes(files *weights.Files, names ...string) (classes int, headless bool) {
	if shape := files.Shape(names...); len(shape) == 2 {
		return shape[0], false
	}
	return 0, true
}
