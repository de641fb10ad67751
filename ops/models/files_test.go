package models

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/binfile"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/tensorio"
)

// cFile is a file as unet.cu and llm.c write it, with garbage in the rest of the header.
func cFile(header []int32, tensors ...*ops.Tensor) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, append(header, slices.Repeat([]int32{-7}, 256-len(header))...))
	for _, t := range tensors {
		data = append(data, t.Bytes()...)
	}
	return data
}

func write(t testing.TB, data []byte) string {
	path := filepath.Join(t.TempDir(), "file.bin")
	expect.OK(t, os.WriteFile(path, data, 0o666))
	return path
}

// sameAfterHeader compares the header's first fields and the body.
func sameAfterHeader(t *testing.T, path string, want []byte, fields int) {
	t.Helper()
	got, err := os.ReadFile(path)
	expect.OK(t, err)
	if !bytes.Equal(got[:4*fields], want[:4*fields]) || !bytes.Equal(got[1024:], want[1024:]) {
		t.Errorf("%s differs from the file that was read", path)
	}
}

func sameState(t *testing.T, got, want any, tolerance float64) {
	t.Helper()
	state := nn.State(got)
	for name, tensor := range nn.State(want) {
		expect.Close(t, name, state[name], tensor, tolerance)
	}
}

func TestUNetFiles(t *testing.T) {
	net := NewUNet(UNetConfig{Channels: 1, Width: 32, OutChannels: 2, MaxPeriod: 500})
	params := nn.Params(net)
	var m, v []*ops.Tensor
	for _, p := range params {
		m, v = append(m, p.Detach().Neg()), append(v, p.Detach().Square())
	}
	plain := cFile([]int32{12345678, 2, 1, 32, 2, 8, 16, 500, 1, 0}, slices.Concat(params, m, v)...)
	withRandom := append(slices.Clone(plain), make([]byte, 48*2*8*16)...)
	withRandom[4*9] = 1
	modes, path := ops.CurrentModes(), write(t, withRandom)
	loaded, err := LoadUNet(path)
	expect.OK(t, err)
	sameState(t, loaded, net, 0)
	expect.Equal(t, "the configuration and the modes", []any{loaded.Config, ops.CurrentModes()}, fmt.Sprint([]any{net.Config, modes}))

	file, err := ReadUNetFile(path)
	expect.OK(t, err)
	expect.OK(t, file.Write(path))
	sameAfterHeader(t, path, plain, 10)
	expect.Error(t, (&UNetFile{Model: tinyUNet()}).Write(path), "use nn.Save")
	nn.LoRA(net, 2, "conv_out")
	expect.Error(t, (&UNetFile{Model: net}).Write(path), "merge any LoRA")
	sameAfterHeader(t, path, plain, 10)
}

func TestLLMCFiles(t *testing.T) {
	net := referenceGPT2()
	for version, dtype := range map[int32]ops.DType{3: ops.Float32, 5: ops.BFloat16} {
		var body []*ops.Tensor
		for _, p := range net.llmcOrder() {
			body = append(body, p.To(dtype))
		}
		data := cFile([]int32{20240326, version, 32, 203, 2, 4, 64, 256}, body...)
		path := write(t, data)
		loaded, err := LoadGPT2(path)
		expect.OK(t, err)
		sameState(t, loaded, net, float64(version-3)*2e-3)
		expect.OK(t, loaded.WriteLLMC(path, dtype))
		sameAfterHeader(t, path, data, 8)
	}
}

func TestWriteLLMCRefusesWhatItCannotHold(t *testing.T) {
	path := write(t, []byte("earlier"))
	for want, edit := range map[string]func(g *GPT2){
		"this model's 0.001":             func(g *GPT2) { g.Blocks[1].LN2.Eps = 1e-3 },
		"1 blocks and a Config of 2":     func(g *GPT2) { g.Blocks = g.Blocks[:1] },
		"needs blocks.0.fc.weight to be": func(g *GPT2) { g.Blocks[0].FC = nn.NewLinear(12, 5) },
		"needs lnf.bias":                 func(g *GPT2) { g.LNF.Bias = nil },
		"has 3 heads":                    func(g *GPT2) { g.Config.Heads = 4 },
		"needs wpe to be [9 12]":         func(g *GPT2) { g.Config.Context = 9 },
	} {
		g := tinyGPT2()
		edit(g)
		expect.Error(t, g.WriteLLMC(path, ops.Float32), want, "use nn.Save")
	}
	left, _ := os.ReadFile(path)
	expect.Equal(t, "the file", string(left), "earlier")

	tied := tinyGPT2()
	tied.Blocks[1].LN2 = tied.Blocks[1].LN1
	nn.Freeze(tied.Blocks[0])
	expect.OK(t, tied.WriteLLMC(path, ops.Float32))
	loaded, err := LoadGPT2(path)
	expect.OK(t, err)
	sameState(t, loaded, tied, 0)
}

func TestOwnCheckpoints(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.safetensors")
	unet, gpt2, autoencoder := NewUNet(UNetConfig{Width: 4, Levels: 3, Attention: []int{}}), tinyGPT2(), NewAutoencoder(AutoencoderConfig{Width: 4})
	for model, load := range map[any]func() (any, error){
		unet:        func() (any, error) { return LoadUNet(path) },
		gpt2:        func() (any, error) { return LoadGPT2(path) },
		autoencoder: func() (any, error) { return LoadAutoencoder(path) },
	} {
		expect.OK(t, nn.Save(path, model))
		loaded, err := load()
		expect.OK(t, err)
		sameState(t, loaded, model, 0)
	}
	for want, metadata := range map[string]map[string]string{
		"fill it with nn.Load":     nil,
		"of type GPT2, not UNet":   {"kiln.model": "GPT2"},
		`version "3"`:              {"kiln.version": "3"},
		"damaged configuration":    {"kiln.model": "UNet", "kiln.config": "{"},
		"impossible configuration": {"kiln.model": "UNet", "kiln.config": `{"Blocks": 1000000}`},
		"is too small":             {"kiln.model": "UNet", "kiln.config": `{"Width": 1048576}`},
		"missing (down.4.1.norm":   {"kiln.model": "UNet", "kiln.config": `{"Width": 4, "Levels": 3}`},
	} {
		expect.OK(t, tensorio.WriteSafetensors(path, nn.State(unet), metadata))
		_, err := LoadUNet(path)
		expect.Error(t, err, path, want)
	}
}

func TestHuggingFace(t *testing.T) {
	expect.Precision(t, ops.FP32)
	want := expect.Arrays(t, "testdata/huggingface/results.safetensors")
	net, err := LoadGPT2("testdata/huggingface")
	expect.OK(t, err)
	expect.Close(t, "the logits", net.Forward(want["tokens"]), want["logits"], 1e-5)
	expect.Close(t, "the attention", nn.Record(net, func() { net.Forward(want["tokens"]) }).Attention("blocks.1"), want["attention"], 1e-5)
	expect.Equal(t, "the greedy text", slices.Collect(net.Generate(want["tokens"].Ints(), 19, Sampling{TopK: 1})), fmt.Sprint(want["greedy"].Ints()))

	// OpenAI's own file has no prefix, and has the causal masks.
	older := map[string]*ops.Tensor{"h.0.attn.bias": ops.Ones(1, 1, 24, 24)}
	for name, tensor := range expect.Arrays(t, "testdata/huggingface/model.safetensors") {
		older[strings.TrimPrefix(name, "transformer.")] = tensor
	}
	folder := t.TempDir()
	load := func(config string, extra map[string]*ops.Tensor) (*GPT2, error) {
		maps.Copy(older, extra)
		expect.OK(t, tensorio.WriteSafetensors(filepath.Join(folder, "model.safetensors"), older, nil))
		if config != "" {
			expect.OK(t, os.WriteFile(filepath.Join(folder, "config.json"), []byte(config), 0o666))
		}
		return LoadGPT2(folder)
	}
	_, err = load("", nil)
	expect.Error(t, err, "number of heads from config.json")
	_, err = load(`{"n_head": 3, "activation_function": "relu"}`, nil)
	expect.Error(t, err, `activation_function is "relu"`)
	loaded, err := load(`{"n_head": 3}`, map[string]*ops.Tensor{"lm_head.weight": older["wte.weight"]})
	expect.OK(t, err)
	sameState(t, loaded, net, 0)
	_, err = load("", map[string]*ops.Tensor{"lm_head.weight": older["wte.weight"].Neg()})
	expect.Error(t, err, "which the model ties it to")
}

func TestGPT2Tokenizer(t *testing.T) {
	tokenizer := GPT2Tokenizer()
	expect.Equal(t, "the tokens", tokenizer.Encode("Hello, world!<|endoftext|>\n the"), "[15496 11 995 0 50256 198 262]")
	expect.Equal(t, "the tokens around DEL", tokenizer.Encode("\n\n\x7f's\x01"), "[198 198 221 6 82 189]")
	random, parts := rand.New(rand.NewPCG(1, 2)), []string{"\x7f", "a", " the", "  ", "\r\n", "é", "😀", "\xff", "\xe2\x82", "\uFFFD", "<|endoftext|>", "<|", "'s", "42"}
	for range 200 {
		var text string
		for range random.IntN(12) {
			text += parts[random.IntN(len(parts))]
		}
		expect.Equal(t, "the text decoded", tokenizer.Decode(tokenizer.Encode(text)), text)
	}
	long := strings.Repeat("It's one  thing,\n and another 1. ", 5000)
	whole, _, err := gpt2Codec().Encode(long)
	expect.OK(t, err)
	if fmt.Sprint(tokenizer.Encode(long)) != fmt.Sprint(whole) {
		t.Error("a long text has other tokens in parts than whole")
	}
}

func TestTokenizerFiles(t *testing.T) {
	body := []byte("\x01a\x02ab\x01b\x03end")
	for version, end := range map[int32]int{1: -1, 2: 3} {
		tokenizer, err := LoadTokenizer(write(t, append(cFile([]int32{20240328, version, 4, 3}), body...)))
		expect.OK(t, err)
		expect.Equal(t, "the tokens", append(tokenizer.Encode("aabb"), tokenizer.EndOfText()), fmt.Sprint([]int{0, 1, 2, end}))
	}
	for _, tokenizer := range []*Tokenizer{GPT2Tokenizer(), CharTokenizer("héllo, whole world")} {
		path := write(t, nil)
		expect.OK(t, tokenizer.Write(path))
		loaded, err := LoadTokenizer(path)
		expect.OK(t, err)
		describe := func(k *Tokenizer) string {
			return fmt.Sprint(k.Encode("héllo wollohell"), k.EndOfText(), k.Alphabet())
		}
		expect.Equal(t, "the tokenizer read back", describe(loaded), describe(tokenizer))
	}
}

var readers = []func(*binfile.File) error{
	func(f *binfile.File) error { _, err := unetLoader.read(f, nil); return err },
	func(f *binfile.File) error { _, err := gpt2Loader.read(f, nil); return err },
	func(f *binfile.File) error { _, err := readTokenizer(f); return err },
}

var badFiles = []struct {
	reader int
	data   []byte
	want   string
}{
	{0, cFile([]int32{12345678, 1, 3, 64, 3, 8, 8, 1000, 0, 0}), "truncated"},
	{0, cFile([]int32{12345678, 1 << 24, 1 << 24, 1 << 24, 3, 1 << 24, 1 << 24, 1000, 1, 1}), "truncated"},
	{0, cFile([]int32{12345678, 1, 3, 0, 3, 8, 8, 1000, 0, 0}), "damaged header"},
	{0, cFile([]int32{12345678, 1, 3, 48, 3, 8, 8, 1000, 0, 0}), "damaged header"},
	{0, cFile([]int32{12345678})[:100], "truncated"},
	{0, cFile([]int32{20240326}), "is a GPT-2 checkpoint of llm.c, not"},
	{0, []byte("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"},
	{1, cFile([]int32{20240326, 1}), "version 1"},
	{1, cFile([]int32{20240326, 3, 4, 9, 1, 1, 2, 8}), "damaged header"},
	{1, cFile([]int32{20240326, 3, 4, 9, 1 << 24, 1, 1 << 24, 9}), "impossible size"},
	{1, cFile([]int32{20240326, 3, 1, 1, 1, 1, 1, 1}, ops.Zeros(30)), "4 bytes follow"},
	{1, []byte("PK\x03\x04 a pickle"), "truncated or damaged"},
	{2, append(cFile([]int32{20240328, 1, 2}), "\x01a\x05bc"...), "ends at token 1 of 2"},
	{2, append(cFile([]int32{20240328, 1, 1}), "\x01ab"...), "1 bytes follow"},
	{2, cFile([]int32{20240328, 2, 5, 5}), "damaged header"},
}

func read(reader int, data []byte) error {
	f, err := binfile.FromBytes("the.bin", data)
	if err != nil {
		return err
	}
	return readers[reader](f)
}

func TestBadFiles(t *testing.T) {
	for _, c := range badFiles {
		expect.Error(t, read(c.reader, c.data), "the.bin", c.want)
	}
}

func FuzzReaders(f *testing.F) {
	for _, c := range badFiles {
		f.Add(c.data)
	}
	path := filepath.Join(f.TempDir(), "m")
	for _, model := range []any{NewGPT2(GPT2Config{Context: 1, Vocab: 2, PaddedVocab: 2, Layers: 1, Width: 1}), NewUNet(UNetConfig{Width: 2, Levels: 1, Blocks: 1})} {
		expect.OK(f, nn.Save(path, model))
		data, err := os.ReadFile(path)
		expect.OK(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for reader := range readers {
			if err := read(reader, data); err != nil {
				expect.Error(t, err, "the.bin")
			}
		}
	})
}
