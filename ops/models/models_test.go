package models

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
)

func tinyUNet() *UNet {
	return NewUNet(UNetConfig{Channels: 2, OutChannels: 3, Width: 6, Multipliers: []int{2, 1, 3}, Blocks: 1, Attention: []int{1}, Classes: 4})
}

func tinyGPT2() *GPT2 {
	return NewGPT2(GPT2Config{Context: 8, Layers: 2, Width: 12, Heads: 3, Alphabet: "abcé\n"})
}

func TestSizes(t *testing.T) {
	unet, _ := UNetConfig{}.withDefaults()
	gpt2, _ := GPT2Config{PaddedVocab: 50257}.withDefaults()
	expect.Equal(t, "the default sizes", []int{int(unet.values()), int(gpt2.values())}, "[20494211 124439808]")
	u, g := tinyUNet(), tinyGPT2()
	expect.Equal(t, "the sizes made", []int{nn.CountParams(u), nn.CountParams(g)},
		fmt.Sprint([]float64{u.Config.values(), g.Config.values()}))
}

// Recording runs every fused op's plain twin.
func TestFusedMatchesPlain(t *testing.T) {
	expect.Precision(t, ops.FP32)
	unet, gpt2 := tinyUNet(), tinyGPT2()
	x, steps, labels, tokens := ops.Randn(3, 2, 4, 12), ops.Rand(3).Scale(999), ops.RandInt(0, 5, 3), ops.RandInt(0, 5, 3, 7)
	for model, forward := range map[any]func() *ops.Tensor{
		unet: func() *ops.Tensor { return unet.ForwardLabeled(x, steps, labels) },
		gpt2: func() *ops.Tensor { return gpt2.Forward(tokens) },
	} {
		gradients := func(y *ops.Tensor) *ops.Tensor {
			var flat []*ops.Tensor
			for _, g := range ops.Gradients(y.Sin().Sum(), nn.Params(model)...) {
				flat = append(flat, g.Reshape(-1))
			}
			return ops.Concat(0, flat...)
		}
		var plain *ops.Tensor
		fused, recording := forward(), nn.Record(model, func() { plain = forward() })
		expect.Close(t, "the output", fused, plain, 1e-5)
		expect.Close(t, "the gradients", gradients(fused), gradients(plain), 1e-4)
		for _, l := range recording.Layers {
			if l.Grad == nil {
				t.Errorf("%s was recorded with no gradient", l.Name)
			}
		}
	}
	r := nn.Record(gpt2, func() { gpt2.Forward(tokens) })
	expect.Close(t, "a block on its own", gpt2.Blocks[1].Forward(r.Activation("blocks.0")), r.Activation("blocks.1"), 1e-5)
	expect.Close(t, "no labels", unet.Forward(x, steps), unet.ForwardLabeled(x, steps, ops.NewInts([]int{4, 4, 4}, 3)), 1e-6)
}

func TestStepsLeaveNoGarbage(t *testing.T) {
	unet, gpt2, autoencoder := tinyUNet(), tinyGPT2(), NewAutoencoder(AutoencoderConfig{Channels: 2, Width: 8})
	x, steps, tokens := ops.Randn(3, 2, 8, 8), ops.Rand(3), ops.RandInt(0, 5, 3, 7)
	for model, forward := range map[any]func() *ops.Tensor{
		unet:        func() *ops.Tensor { return unet.Forward(x, steps) },
		gpt2:        func() *ops.Tensor { return gpt2.Loss(tokens, tokens) },
		autoencoder: func() *ops.Tensor { return autoencoder.Forward(x) },
	} {
		step := func() {
			y := forward()
			y.BackwardWith(y)
			ops.Discard(y)
			for _, p := range nn.Params(model) {
				p.ZeroGrad()
			}
		}
		step()
		ops.MemoryInUse()
		before := ops.Memory().InUse
		step()
		if left := ops.Memory().InUse - before; left > 0 {
			t.Errorf("a step of %T leaves %d bytes to the collector", model, left)
		}
	}
}

func TestAutoencoderTakesChannelsLast(t *testing.T) {
	expect.Precision(t, ops.FP32)
	net, x := NewAutoencoder(AutoencoderConfig{Width: 6}), ops.Randn(2, 3, 4, 8)
	want := net.Forward(x).Permute(0, 2, 3, 1)
	net.Config.ChannelsLast = true
	expect.Close(t, "the reconstruction", net.Forward(x.Permute(0, 2, 3, 1).Contiguous()), want, 1e-6)
	expect.Panic(t, "needs images (B, H, W, 3)", func() { net.Forward(x) })
}

func TestGenerateMatchesForward(t *testing.T) {
	expect.Precision(t, ops.FP32)
	net := referenceGPT2()
	ops.NoGrad(func() { net.WPE.ScaleInPlace(5) })
	text := []int{5, 77, 201}
	for token := range net.Generate(text, 50, Sampling{TopK: 1}) {
		if len(text) > 32 {
			text = text[len(text)-24:]
		}
		if want := net.Forward(ops.NewInts(text, 1, len(text))).ArgMax(2).Ints()[len(text)-1]; token != want {
			t.Fatalf("after %v the cache gives %d, and a whole pass %d", text, token, want)
		}
		text = append(text, token)
	}
}

func TestStream(t *testing.T) {
	text := tinyGPT2().Complete("é", 30, Sampling{})
	if utf8.RuneCountInString(text) != 30 || strings.Trim(text, "abcé\n") != "" {
		t.Errorf("got %q, want 30 characters of the alphabet", text)
	}
	for text, want := range map[string]string{"a😀": "a😀|", "a😀"[:3]: "a|\xf0\x9f", "\x9f": "\x9f|", "": "|"} {
		whole, rest := splitUnfinished(text)
		expect.Equal(t, "the split", whole+"|"+rest, want)
	}
}

func TestMisuse(t *testing.T) {
	unet, gpt2, steps := tinyUNet(), tinyGPT2(), ops.Zeros(1)
	for want, f := range map[string]func(){
		"needs images (B, 2, H, W), got [1 3 4 4]": func() { unet.Forward(ops.Zeros(1, 3, 4, 4), steps) },
		"multiples of 4, got [1 2 4 6]":            func() { unet.Forward(ops.Zeros(1, 2, 4, 6), steps) },
		"a timestep for each of 1 images":          func() { unet.Forward(ops.Zeros(1, 2, 4, 4), ops.Zeros(2)) },
		"a multiplier for each of 2 levels":        func() { NewUNet(UNetConfig{Levels: 2, Multipliers: []int{1}}) },
		"Attention at levels from 0 to 3":          func() { NewUNet(UNetConfig{Attention: []int{16}}) },
		"into 5 equal Heads":                       func() { NewGPT2(GPT2Config{Heads: 5}) },
		"at most 8 tokens":                         func() { gpt2.Forward(ops.RandInt(0, 5, 1, 9)) },
		"77":                                       func() { gpt2.Forward(ops.NewInts([]int{77}, 1, 1)) },
		"78":                                       func() { gpt2.Loss(ops.RandInt(0, 5, 1, 1), ops.NewInts([]int{78}, 1, 1)) },
		"has no token for 'z'":                     func() { gpt2.Complete("az", 1, Sampling{}) },
		"no Alphabet":                              func() { referenceGPT2().Complete("a", 1, Sampling{}) },
	} {
		expect.Panic(t, want, f)
	}
}
