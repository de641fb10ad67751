package models

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/array"
	"kiln/ops/internal/configfile"
	"kiln/ops/internal/expect"
	"kiln/ops/internal/hub"
	"kiln/ops/internal/weights"
	"kiln/ops/nn"
	"kiln/ops/tensorio"
)

const publishedFolder = "testdata/published/"

// loadKind loads source with the loader for a fixture of the given name.
func loadKind(name, source string) (nn.Layer, error) {
	switch kind, _, _ := strings.Cut(name, "-"); kind {
	case "gpt2":
		return LoadGPT2(source)
	case "resnet":
		return LoadResNet(source)
	case "vit":
		return LoadViT(source)
	}
	return LoadLlama(source)
}

// eachPublished runs test on every model that testdata/published.py wrote, with its results.
func eachPublished(t *testing.T, test func(t *testing.T, name string, model nn.Layer, want map[string]*ops.Tensor)) {
	results, _ := filepath.Glob(publishedFolder + "*/results.safetensors")
	expect.Equal(t, "the number of fixtures", len(results), "13")
	for _, path := range results {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			expect.Precision(t, ops.FP32)
			modes := ops.CurrentModes()
			model, err := loadKind(name, publishedFolder+name)
			expect.OK(t, err)
			expect.Equal(t, "the random stream after loading", ops.CurrentModes(), fmt.Sprint(modes))
			test(t, name, model, expect.Arrays(t, path))
		})
	}
}

// None of this runs in ops.Eval: a loaded model needs none.
func TestPublishedModelsMatch(t *testing.T) {
	photo, err := tensorio.ReadImage(publishedFolder + "photo.png")
	expect.OK(t, err)
	eachPublished(t, func(t *testing.T, name string, model nn.Layer, want map[string]*ops.Tensor) {
		y := model.Forward(want["input"])
		expect.Close(t, "the output", y, want["output"], 2e-5)
		gradients := ops.Gradients(y.Sin().Sum(), nn.Params(model)...)
		expect.Near(t, "the gradient's norm", ops.Norms(gradients).Norm().Item(), want["gradient_norm"].Item(), 1e-4)
		switch model := model.(type) {
		case interface{ generator(*Tokenizer) Generator }:
			tokens := model.generator(nil).Generate(want["input"].Ints()[:5], 15, Sampling{TopK: 1})
			expect.Equal(t, "the greedy tokens", slices.Collect(tokens), fmt.Sprint(want["greedy"].Ints()))
		case classifier:
			// Pillow's versions differ in the order of their two passes, and so by one of 256 levels.
			off := model.Preprocess(photo).Sub(want["input"]).Abs().Stats()
			if off.Max > 0.02 || off.Mean > 1e-3 {
				t.Errorf("the pixels are off by up to %v, and by %v on average", off.Max, off.Mean)
			}
			if !strings.HasSuffix(name, "headless") {
				best := model.Classify(photo, 5)
				expect.Equal(t, "the best label", best[0].Label, string("abc"[want["output"].ArgMax(1).Ints()[0]]))
				expect.Near(t, "its probability", best[0].Probability, ops.Softmax(want["output"], 1).Max().Item(), 1e-2)
			}
		}
	})
}

type classifier interface {
	nn.Layer
	Preprocess(images *ops.Tensor) *ops.Tensor
	Classify(image *ops.Tensor, count int) Predictions
	SetClasses(labels ...string)
}

func readWeights(t *testing.T, source string) map[string]*ops.Tensor {
	s, err := hub.Open(source)
	expect.OK(t, err)
	files, err := weights.Open(s)
	expect.OK(t, err)
	defer files.Close()
	tensors, err := array.ReadAll(files.Arrays)
	expect.OK(t, err)
	return tensors
}

func TestSavingGivesBackThePublishedTensors(t *testing.T) {
	eachPublished(t, func(t *testing.T, name string, model nn.Layer, want map[string]*ops.Tensor) {
		path := filepath.Join(t.TempDir(), "model.safetensors")
		expect.OK(t, nn.Save(path, model))
		saved, published := readWeights(t, path), readWeights(t, publishedFolder+name)
		maps.DeleteFunc(published, func(name string, _ *ops.Tensor) bool { return vitPooler.MatchString(name) })
		expect.Equal(t, "the names", slices.Sorted(maps.Keys(saved)), fmt.Sprint(slices.Sorted(maps.Keys(published))))
		sameState(t, saved, published, 0)

		again, err := loadKind(name, path)
		expect.OK(t, err)
		expect.Close(t, "the output of the saved model", again.Forward(want["input"]), want["output"], 2e-5)
		if c, ok := again.(classifier); ok {
			image := ops.Rand(3, 30, 20)
			expect.Close(t, "its pixels", c.Preprocess(image), model.(classifier).Preprocess(image), 0)
			c.SetClasses("cat", "dog")
			expect.OK(t, nn.Save(path, c))
			again, err = loadKind(name, path)
			expect.OK(t, err)
			expect.Equal(t, "the predictions with a new head", again.(classifier).Classify(image, 2), c.Classify(image, 2).String())
		}
	})
}

func TestAReplacedHeadIsSaved(t *testing.T) {
	resnet, vit := NewResNet(ResNetConfig{Stem: 1}), NewViT(ViTConfig{Width: 4, Layers: 1})
	llama := NewLlama(LlamaConfig{Vocab: 5, Width: 4, Layers: 1, Tied: true})
	resnet.FC, vit.Head, llama.Head = nn.NewLinear(8, 7), nil, nn.NewLinear(4, 5, nn.NoBias())
	path := filepath.Join(t.TempDir(), "saved")
	for kind, model := range map[string]any{"resnet": resnet, "vit": vit, "llama": llama} {
		expect.OK(t, nn.Save(path, model))
		loaded, err := loadKind(kind, path)
		expect.OK(t, err)
		sameState(t, loaded, model, 0)
	}
}

func TestAModelThatWasSavedWithLoRAComesBackMerged(t *testing.T) {
	eachPublished(t, func(t *testing.T, name string, model nn.Layer, want map[string]*ops.Tensor) {
		nn.Init(nn.LoRA(model, 2).SetScale(0.5).Layers, nn.Normal(0.1), "**.b")
		path := filepath.Join(t.TempDir(), "saved")
		expect.OK(t, nn.Save(path, model))
		loaded, err := loadKind(name, path)
		expect.OK(t, err)
		y := loaded.Forward(want["input"])
		expect.Close(t, "the output", y, model.Forward(want["input"]), 1e-4)
		expect.Equal(t, "whether it can be trained", y.RequiresGrad(), "true")
	})
}

// edited copies a fixture, with a JSON object's fields added to one of its files.
func edited(t *testing.T, name, file, changes string) string {
	folder, fields := t.TempDir(), map[string]any{}
	expect.OK(t, os.CopyFS(folder, os.DirFS(publishedFolder+name)))
	path := filepath.Join(folder, file)
	if _, err := os.Stat(path); err == nil {
		expect.OK(t, configfile.Decode(path, &fields))
	}
	expect.OK(t, json.Unmarshal([]byte(changes), &fields))
	text, err := json.Marshal(fields)
	expect.OK(t, err)
	expect.OK(t, os.WriteFile(path, text, 0o666))
	return folder
}

func TestConfigurationsAreRefusedByName(t *testing.T) {
	field := regexp.MustCompile(`"(\w+)":`)
	for name, changes := range map[string][]string{
		"gpt2-compiled": {
			`{"scale_attn_by_inverse_layer_idx": true}`, `{"add_cross_attention": true}`, `{"tie_word_embeddings": false}`,
			`{"pruned_heads": {"0": [1]}}`, `{"architectures": ["GPT2ForSequenceClassification"]}`, `{"n_head": 0}`,
		},
		"llama-biased": {
			`{"rope_scaling": {"rope_type": "yarn", "factor": 2}}`, `{"partial_rotary_factor": 0.5}`, `{"rope_interleaved": true}`,
			`{"hidden_act": "mish"}`, `{"quantization_config": {"bits": 4}}`, `{"sliding_window": 4}`, `{"rms_norm_eps": 0}`,
		},
		"qwen2":        {`{"use_sliding_window": true}`, `{"layer_types": ["sliding_attention"]}`},
		"resnet-basic": {`{"hidden_act": "gelu"}`, `{"depths": [1, 1, 1, 1, 1]}`, `{"layer_type": "other"}`},
		"resnet-timm":  {`{"global_pool": "max"}`, `{"model_args": {"aa_layer": "avg"}}`, `{"pretrained_cfg": {"crop_mode": "border"}}`},
		"vit":          {`{"patch_size": [4, 2]}`, `{"image_size": [1, 2, 3]}`},
		"vit-timm":     {`{"global_pool": "avg"}`, `{"model_args": {"init_values": 1}}`},
	} {
		for _, change := range changes {
			_, err := loadKind(name, edited(t, name, "config.json", change))
			expect.Error(t, err, "config.json: ", field.FindStringSubmatch(change)[1])
		}
	}
	for _, change := range []string{`{"resample": 1}`, `{"image_processor_type": "BitImageProcessor"}`, `{"size": {"longest_edge": 9}}`} {
		_, err := LoadViT(edited(t, "vit", "preprocessor_config.json", change))
		expect.Error(t, err, "preprocessor_config.json: ", field.FindStringSubmatch(change)[1])
	}
}

func TestTheWrongModelIsNamed(t *testing.T) {
	for _, c := range []struct{ loader, source, want string }{
		{"gpt2", publishedFolder + "mistral", `"mistral", not a GPT2; load it with models.LoadLlama`},
		{"llama", publishedFolder + "vit/model.safetensors", "load it with models.LoadViT"},
		{"llama", edited(t, "qwen2", "config.json", `{"model_type": "gemma"}`), `"gemma", which kiln lacks`},
		{"resnet", edited(t, "resnet-timm", "config.json", `{"architecture": "resnet50d"}`), `"resnet50d", which kiln lacks`},
		{"llama", edited(t, "qwen2", "config.json", `{"num_hidden_layers": 3}`), "missing (model.layers.2.input_layernorm.weight"},
		{"llama", edited(t, "qwen2", "config.json", `{"num_hidden_layers": 16000000}`), "is too small"},
		{"llama", edited(t, "qwen2", "config.json", `{"hidden_size": 16000000}`), "is too small"},
		{"gpt2", "../tensorio/testdata/torch/run.pt", "is not a GPT-2"},
		{"resnet", "../tensorio/testdata/torch/run.pt", "is not a ResNet"},
		{"llama", "../tensorio/testdata/torch/run.pt", "no config.json"},
		{"vit", "fashion.safetensors", "of type UNet, not ViT"},
	} {
		_, err := loadKind(c.loader, c.source)
		expect.Error(t, err, c.want)
	}
}

// Such are torchvision's files, of which the older lack num_batches_tracked.
func TestAResNetStateDictAlone(t *testing.T) {
	expect.Precision(t, ops.FP32)
	saved, path := NewResNet(ResNetConfig{Stem: 2, Depths: []int{1, 2, 1}, Bottleneck: true}), filepath.Join(t.TempDir(), "resnet.safetensors")
	pixels := ops.Randn(2, 3, 17, 17)
	saved.Forward(pixels)
	state := nn.State(saved)
	maps.DeleteFunc(state, func(name string, _ *ops.Tensor) bool { return strings.HasSuffix(name, "tracked") })
	expect.OK(t, tensorio.WriteSafetensors(path, state, nil))
	loaded, err := LoadResNet(path)
	expect.OK(t, err)
	ops.Eval(func() { expect.Close(t, "the logits", loaded.Forward(pixels), saved.Forward(pixels), 1e-6) })
	expect.Equal(t, "a label and the pixels' shape", []any{loaded.Labels[281], loaded.Preprocess(ops.Rand(1, 9, 5)).Shape()}, "[tabby, tabby cat [1 3 224 224]]")

	loaded.Forward(pixels)
	expect.Close(t, "the frozen statistics", loaded.BN1.RunningMean, saved.BN1.RunningMean, 0)
	loaded.FreezeStatistics(false)
	expect.Close(t, "the logits in training", loaded.Forward(pixels), saved.Forward(pixels), 1e-6)
	expect.Close(t, "the moving statistics", loaded.BN1.RunningMean, saved.BN1.RunningMean, 1e-6)
}

func TestClassifiersRefuseMisuse(t *testing.T) {
	vit, err := LoadViT(publishedFolder + "vit")
	expect.OK(t, err)
	for want, f := range map[string]func(){
		"values in [-1, 1], got some from 255": func() { vit.Classify(ops.Full(255, 3, 8, 8), 1) },
		"needs an image (3, H, W)":             func() { vit.Preprocess(ops.Zeros(8, 8, 3)) },
		"needs one image":                      func() { vit.Classify(ops.Zeros(2, 3, 8, 8), 1) },
		"Preprocess resizes":                   func() { vit.Forward(ops.Zeros(1, 3, 64, 12)) },
		"cannot resize 9999 pixels":            func() { Preprocessing{Shorter: 9, Mean: []float64{0}, Std: []float64{1}}.Apply(ops.Zeros(1, 1, 9999)) },
		"no preprocessing came":                func() { NewResNet(ResNetConfig{Stem: 1}).Classify(ops.Zeros(3, 8, 8), 1) },
	} {
		expect.Panic(t, want, f)
	}
}

func TestALanguageModelKeepsItsTokenizer(t *testing.T) {
	definition, err := os.ReadFile("testdata/tokenizers/llama3.json")
	expect.OK(t, err)
	folder := edited(t, "gpt2-save-model", "tokenizer.json", string(definition))
	expect.OK(t, os.WriteFile(filepath.Join(folder, "generation_config.json"), []byte(`{"eos_token_id": [5, 6]}`), 0o666))
	gpt, err := LoadGPT2(filepath.Join(folder, "model.safetensors"))
	expect.OK(t, err)
	path, tokens := filepath.Join(t.TempDir(), "saved"), gpt.Tokenizer().Encode("the light")
	expect.OK(t, nn.Save(path, gpt))
	gpt, err = LoadGPT2(path)
	expect.OK(t, err)
	expect.Equal(t, "the tokens and the ends", []any{gpt.Tokenizer().Encode("the light"), gpt.Tokenizer().EndOfText(), gpt.text.endTokens}, fmt.Sprint([]any{tokens, 1, []int{5, 6}}))

	llama, err := LoadLlama(edited(t, "qwen2", "tokenizer.json", `{"model": {"type": "Unigram"}}`))
	expect.OK(t, err)
	expect.Panic(t, `has the model "Unigram"`, func() { llama.Complete("a", 1, Sampling{}) })
	llama.SetTokenizer(CharTokenizer("abé"))
	expect.OK(t, nn.Save(path, llama))
	llama, err = LoadLlama(path)
	expect.OK(t, err)
	if text := llama.Complete("é", 200, Sampling{Temperature: 9}); text == "" || strings.Trim(text, "abé") != "" {
		t.Errorf("got %q, want text of the alphabet", text)
	}
}
