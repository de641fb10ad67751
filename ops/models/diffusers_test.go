package models

import (
	"archive/zip"
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/internal/layer"
	"kiln/ops/nn"
	"kiln/ops/tensorio"
)

// inSavedModels moves the test into a folder with what testdata/diffusers/make.py saved.
func inSavedModels(t *testing.T) {
	t.Helper()
	expect.Precision(t, ops.FP32)
	archive, err := zip.OpenReader("testdata/diffusers/saved.zip")
	expect.OK(t, err)
	defer archive.Close()
	t.Chdir(t.TempDir())
	expect.OK(t, os.CopyFS(".", archive))
}

// wanted is what Python computed: tensors, and other values as JSON.
type wanted struct {
	tensors map[string]*ops.Tensor
	values  map[string]string
}

func readWanted(t *testing.T, path string) wanted {
	t.Helper()
	if filepath.Ext(path) == "" {
		path = filepath.Join(path, "want.safetensors")
	}
	tensors, values, err := tensorio.ReadSafetensors(path)
	expect.OK(t, err)
	return wanted{tensors, values}
}

func (w wanted) decode(t *testing.T, name string, value any) {
	t.Helper()
	expect.OK(t, json.Unmarshal([]byte(w.values[name]), value))
}

// expectGradients checks the norm of each parameter's gradient of y's mean square, and so its name too.
func (w wanted) expectGradients(t *testing.T, model any, y *ops.Tensor) {
	t.Helper()
	var norms map[string]float64
	w.decode(t, "gradients", &norms)
	y.Square().Mean().Backward()
	var got, want []float32
	for _, p := range nn.NamedParams(model) {
		if _, ok := norms[p.Name]; !ok {
			t.Errorf("PyTorch has no parameter %s", p.Name)
		}
		got, want = append(got, float32(p.Tensor.Grad().Norm().Item())), append(want, float32(norms[p.Name]))
	}
	expect.Close(t, "the norms of the gradients", ops.New(got), ops.New(want), 1e-3)
}

// editConfig changes fields of a JSON file until the test ends.
func editConfig(t *testing.T, path, changes string) {
	t.Helper()
	original, err := os.ReadFile(path)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, os.WriteFile(path, original, 0o666)) })
	var fields map[string]any
	expect.OK(t, json.Unmarshal(original, &fields))
	expect.OK(t, json.Unmarshal([]byte("{"+changes+"}"), &fields))
	text, err := json.Marshal(fields)
	expect.OK(t, err)
	expect.OK(t, os.WriteFile(path, text, 0o666))
}

func TestUNet2DMatchesDiffusers(t *testing.T) {
	inSavedModels(t)
	for _, folder := range strings.Fields("unets/scale-shift unets/learned unets/bare unets/text-deep unets/text-no-middle ddpm sd1/unet sd2/unet inpainting/unet") {
		t.Run(folder, func(t *testing.T) {
			net, err := LoadUNet2D(folder)
			expect.OK(t, err)
			want := readWanted(t, folder)
			forward := func(net *UNet2D) *ops.Tensor {
				in := want.tensors
				return net.ForwardConditioned(in["x"], in["t"], in["encoder_hidden_states"], in["class_labels"])
			}
			y := forward(net)
			expect.Close(t, "the output", y, want.tensors["y"], 1e-4)
			want.expectGradients(t, net, y)

			expect.OK(t, nn.Save("again.safetensors", net))
			again, err := LoadUNet2D("again.safetensors")
			expect.OK(t, err)
			expect.Close(t, "the output after saving", forward(again), y, 0)
		})
	}
}

func TestUNet2DDropsOutInTrainingOnly(t *testing.T) {
	net, x, steps := NewUNet2D(UNet2DConfig{Widths: []int{4}, Groups: 2, Dropout: 0.5}), ops.Randn(1, 3, 4, 4), ops.Zeros(1)
	varies := func() bool { return net.Forward(x, steps).Ne(net.Forward(x, steps)).Max().Item() == 1 }
	expect.Equal(t, "varying in training", varies(), "true")
	ops.Eval(func() { expect.Equal(t, "varying in evaluation", varies(), "false") })
}

func TestVAEMatchesDiffusers(t *testing.T) {
	inSavedModels(t)
	for source, folder := range map[string]string{"vaes/flux": "vaes/flux", "vaes/grey": "vaes/grey", "sd1": "sd1/vae", "sd2/vae": "sd2/vae"} {
		vae, err := LoadVAE(source)
		expect.OK(t, err)
		want := readWanted(t, folder).tensors
		mean, logVariance := vae.Encode(want["x"])
		expect.Close(t, source+"'s mean", mean, want["mean"], 1e-4)
		expect.Close(t, source+"'s log-variance", logVariance, want["log variance"], 1e-4)
		expect.Close(t, source+"'s image", vae.Decode(want["mean"]), want["decoded"], 1e-4)
		expect.Close(t, source+"'s round trip", vae.ToImages(vae.ToLatents(want["x"])), vae.Forward(want["x"]).Clamp(-1, 1), 1e-4)
		if source == "vaes/flux" {
			expect.Close(t, "the latents", vae.ToLatents(want["x"]), mean.AddScalar(-0.11).Scale(0.36), 1e-6)
		}
	}
}

func TestVAELoss(t *testing.T) {
	expect.Precision(t, ops.FP32)
	vae, images := NewVAE(VAEConfig{Widths: []int{4, 4}, Groups: 2, Blocks: 1}), ops.Randn(2, 3, 4, 4)
	vae.QuantConv.Weight.Detach().Fill(0)
	vae.QuantConv.Bias.Detach().CopyFrom(ops.New([]float32{2, 2, 2, 2, 1, 1, 1, 1}))
	lossAt := func(weight float64) *ops.Tensor {
		ops.Seed(1)
		return vae.Loss(images, weight)
	}
	expect.Near(t, "the KL divergence of N(2, e)", lossAt(1).Sub(lossAt(0)).Item(), (4+math.E-1-1)/2, 1e-5)
	lossAt(0).Backward()
	if vae.QuantConv.Bias.Grad().Abs().Min().Item() == 0 {
		t.Error("the reconstruction does not depend on both the mean and the variance")
	}
}

func TestSavingKeepsDiffusersNames(t *testing.T) {
	inSavedModels(t)
	names := func(path string) []string { return slices.Sorted(maps.Keys(expect.Arrays(t, path))) }
	net, err := LoadUNet2D("sd2")
	expect.OK(t, err)
	expect.OK(t, nn.Save("unet.safetensors", net))
	if got, want := names("unet.safetensors"), names("sd2/unet/diffusion_pytorch_model.safetensors"); !slices.Equal(got, want) {
		t.Errorf("saved %v, want %v", got, want)
	}
}

func TestCLIPMatchesTransformers(t *testing.T) {
	inSavedModels(t)
	for tokenizerFolder, pipeline := range map[string]string{"sd1": "sd1", "sd2/tokenizer": "sd2", "sd2/old-tokenizer": "sd2"} {
		tokenizer, err := LoadCLIPTokenizer(tokenizerFolder)
		expect.OK(t, err)
		encoder, err := LoadCLIPText(pipeline)
		expect.OK(t, err)
		want, texts, tokens := readWanted(t, pipeline), []string{}, [][]int{}
		want.decode(t, "texts", &texts)
		want.decode(t, "tokens", &tokens)
		for i, text := range texts {
			padded, dropped := tokenizer.EncodePadded(text)
			if got := tokenizer.Encode(text); !slices.Equal(got, tokens[i]) || dropped != max(len(got)-12, 0) {
				t.Errorf("%s gives %v for %q and drops %d, want %v", tokenizerFolder, got, text, dropped, tokens[i])
			}
			expect.Close(t, "the padded tokens of "+text, ops.NewInts(padded), want.tensors["padded"].Select(0, i), 0)
		}
		layer.Infer(func() {
			expect.Close(t, pipeline+"'s text", encoder.Forward(want.tensors["padded"]), want.tensors["text"], 1e-4)
		})
	}
}

// The defaults are the published models, whose sizes are known.
func TestDiffusersDefaults(t *testing.T) {
	expect.Equal(t, "the VAE's parameters", nn.CountParams(NewVAE(VAEConfig{})), "83653863")
	cifar := UNet2DConfig{DownAttention: []int{1}, UpAttention: []int{1}}
	expect.Equal(t, "the CIFAR-10 DDPM's parameters", nn.CountParams(NewUNet2D(cifar)), "35746307")
}

func TestDiffusersFieldsAreHonouredOrRefused(t *testing.T) {
	inSavedModels(t)
	for _, c := range [][3]string{
		{"ddpm/config.json", `"act_fn": "mish"`, `act_fn is "mish"`},
		{"ddpm/config.json", `"time_embedding_type": "fourier"`, `time_embedding_type is "fourier"`},
		{"ddpm/config.json", `"down_block_types": ["SkipDownBlock2D", "DownBlock2D"]`, "SkipDownBlock2D"},
		{"ddpm/config.json", `"up_block_types": ["UpBlock2D"]`, "one for each of the 2"},
		{"ddpm/config.json", `"attention_head_dim": 3`, "attention_head_dim is 3"},
		{"ddpm/config.json", `"downsample_padding": 2`, "downsample_padding is 2"},
		{"ddpm/config.json", `"norm_eps": 0`, "norm_eps is 0"},
		{"ddpm/config.json", `"block_out_channels": []`, "block_out_channels"},
		{"ddpm/config.json", `"block_out_channels": [4, -8]`, "needs sizes"},
		{"ddpm/config.json", `"block_out_channels": [4, 16000000]`, "too small"},
		{"ddpm/config.json", `"layers_per_block": 2`, "missing"},
		{"ddpm/config.json", `"_class_name": "UNet3DModel"`, `"UNet3DModel", which kiln lacks`},
		{"ddpm/scheduler_config.json", `"variance_type": "learned_range"`, "variance_type"},
		{"ddpm/scheduler_config.json", `"_class_name": "UniPCMultistepScheduler"`, "LoadDiffusionAs"},
		{"ddpm/model_index.json", `"_class_name": "StableDiffusionXLPipeline"`, `"StableDiffusionXLPipeline", which kiln lacks`},
		{"sd2/unet/config.json", `"addition_embed_type": "text_time"`, "addition_embed_type"},
		{"sd2/unet/config.json", `"only_cross_attention": [true, false]`, "only_cross_attention"},
		{"sd2/unet/config.json", `"time_cond_proj_dim": 256`, "time_cond_proj_dim"},
		{"sd2/unet/config.json", `"attention_head_dim": [1, 2, 3]`, "each of 2 levels"},
		{"sd2/vae/config.json", `"latents_mean": [0, 0, 0, 1]`, "latents_mean"},
		{"sd2/text_encoder/config.json", `"hidden_act": "relu"`, "hidden_act"},
		{"sd2/text_encoder/config.json", `"use_attention_mask": true`, "use_attention_mask"},
		{"sd2/tokenizer/tokenizer_config.json", `"padding_side": "left"`, "padding_side"},
		{"sd2/tokenizer/tokenizer_config.json", `"pad_token": "<pad>"`, `"<pad>"`},
	} {
		t.Run(c[1], func(t *testing.T) {
			editConfig(t, c[0], c[1])
			_, err := LoadDiffusion(strings.Split(c[0], "/")[0])
			expect.Error(t, err, c[2])
		})
	}
	_, err := LoadDiffusion("vaes/flux")
	expect.Error(t, err, "models.LoadVAE")
	_, err = LoadDiffusion("ddpm/diffusion_pytorch_model.bin")
	expect.Error(t, err, "is one file")
	_, err = LoadVAE("ddpm")
	expect.Error(t, err, "models.LoadUNet2D")
	editConfig(t, "ddpm/scheduler_config.json", `"_class_name": "UniPCMultistepScheduler"`)
	_, err = LoadDiffusionAs("ddpm/model_index.json", "dpmsolver")
	expect.OK(t, err)
}

func FuzzCLIPTokenizer(f *testing.F) {
	f.Add(`{"model": {"vocab": {"<|startoftext|>": 0, "<|endoftext|>": 1, "ab</w>": 2, "a": 3, "b</w>": 4}, "merges": ["a b</w>"], "end_of_word_suffix": "</w>"}}`, "AB \xff<|endoftext|>'s")
	f.Fuzz(func(t *testing.T, file, text string) {
		folder := t.TempDir()
		expect.OK(t, os.WriteFile(filepath.Join(folder, "tokenizer.json"), []byte(file), 0o666))
		if tokenizer, err := LoadCLIPTokenizer(folder); err == nil {
			if tokens, _ := tokenizer.EncodePadded(text); len(tokens) != 77 || tokens[0] != tokenizer.start {
				t.Errorf("%q gives %v", text, tokens)
			}
		}
	})
}
