//go:build pretrained

// These tests download published models, so only `make test-pretrained` runs them.

package models

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/internal/configfile"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
)

// realResults are those of testdata/real.py.
type realResults struct {
	Language map[string]struct {
		Prompt, Text string
		Loss         float64
		Greedy       []int
		Checksums    []uint32
	}
	Vision map[string]Predictions
}

func readRealResults(t *testing.T) (results realResults) {
	expect.Precision(t, ops.FP32)
	expect.OK(t, configfile.Decode("testdata/real.json", &results))
	return results
}

type languageModel interface {
	Loss(tokens, targets *ops.Tensor) *ops.Tensor
	Tokenizer() *Tokenizer
	generator(*Tokenizer) Generator
}

func lossOf(model languageModel, tokens []int) (loss float64) {
	n := len(tokens) - 1
	ops.NoGrad(func() { loss = model.Loss(ops.NewInts(tokens[:n], 1, n), ops.NewInts(tokens[1:], 1, n)).Item() })
	return loss
}

func TestRealLanguageModels(t *testing.T) {
	for name, want := range readRealResults(t).Language {
		t.Run(name, func(t *testing.T) {
			kind := "llama"
			if strings.HasSuffix(name, "gpt2") {
				kind = "gpt2"
				agreesWithTokenizers(t, GPT2Tokenizer(), want.Checksums)
			}
			loaded, err := loadKind(kind, "hf://"+name)
			expect.OK(t, err)
			model := loaded.(languageModel)
			agreesWithTokenizers(t, model.Tokenizer(), want.Checksums)
			g, prompt, greedy := model.generator(model.Tokenizer()), model.Tokenizer().Encode(want.Prompt), Sampling{TopK: 1}
			expect.Near(t, "the prompt's loss", lossOf(model, prompt), want.Loss, 1e-5)
			expect.Equal(t, "the greedy tokens", slices.Collect(g.Generate(prompt, len(want.Greedy), greedy)), fmt.Sprint(want.Greedy))
			expect.Equal(t, "the greedy text", g.Complete(want.Prompt, 24, greedy), want.Text)
		})
	}
}

// The figures are those of TransformerLens's demonstration notebooks.
func TestRealGPT2HasItsKnownCircuits(t *testing.T) {
	expect.Precision(t, ops.FP32)
	gpt, err := LoadGPT2("hf://openai-community/gpt2")
	expect.OK(t, err)
	encode := func(text string) []int { return gpt.Tokenizer().Encode(gpt2EndOfText + text) }
	expect.Near(t, "the loss", lossOf(gpt, encode("Hello world!")), 5.331856, 1e-5)

	ops.NoGrad(func() {
		prompt := encode("After John and Mary went to the store, John gave a bottle of milk to")
		logits := gpt.Forward(ops.NewInts(prompt, 1, len(prompt))).Select(1, -1).Reshape(-1)
		mary, john := encode(" Mary")[1], encode(" John")[1]
		expect.Near(t, "the probability of Mary", ops.Softmax(logits, 0).At(mary), 0.7007, 1e-3)
		expect.Near(t, "her lead over John", logits.At(mary)-logits.At(john), 2.738, 1e-3)

		// An induction head looks at the token after the current one's earlier copy.
		const length = 50
		random := ops.RandInt(1000, 10_000, 4, length)
		recording := nn.Record(gpt, func() { gpt.Forward(ops.Concat(1, random, random)) })
		induction, previous := map[string]float64{}, map[string]float64{}
		for l := range gpt.Blocks {
			attention := recording.Attention(fmt.Sprint("blocks.", l)).Mean(0)
			meanBack := func(back int) []float32 {
				n := 2*length - back
				return attention.Slice(1, back, 2*length).Slice(2, 0, n).Mul(ops.Eye(n)).Sum(2).Mean(1).Floats()
			}
			far, near := meanBack(length-1), meanBack(1)
			for h := range far {
				induction[fmt.Sprintf("%d.%d", l, h)], previous[fmt.Sprintf("%d.%d", l, h)] = float64(far[h]), float64(near[h])
			}
		}
		var heads []string
		for head := range induction {
			heads = append(heads, head)
		}
		slices.SortFunc(heads, func(a, b string) int { return cmp.Compare(induction[b], induction[a]) })
		expect.Equal(t, "the induction heads", slices.Sorted(slices.Values(heads[:5])), "[5.1 5.5 6.9 7.10 7.2]")
		for head, want := range map[string]float64{"5.5": 0.93, "5.1": 0.92, "6.9": 0.92, "7.10": 0.92, "7.2": 0.86, heads[5]: 0.51} {
			expect.Near(t, "the induction score of "+head, induction[head], want, 0.08)
			t.Logf("head %s has an induction score of %.3f", head, induction[head])
		}
		expect.Near(t, "the previous-token score of 4.11", previous["4.11"], 0.99, 0.01)
	})

	johnOverMary := func(giver string) *ops.Tensor {
		prompt := encode("After John and Mary went to the store, " + giver + " gave a bottle of milk to")
		logits := gpt.Forward(ops.NewInts(prompt, 1, len(prompt))).Select(1, -1)
		return logits.Select(1, encode(" John")[1]).Sub(logits.Select(1, encode(" Mary")[1]))
	}
	clean := nn.Record(gpt, func() { johnOverMary("Mary") }, "blocks.*:heads")
	effects := nn.Sweep(gpt, func() *ops.Tensor { return johnOverMary("John") }, nn.Patch("blocks.*:heads", clean), 1)
	var ranked []string
	for _, i := range effects.Values.Flatten(0).ArgSort(0).Ints() {
		ranked = append(ranked, fmt.Sprintf("%d.%d", i/12, i%12))
	}
	expect.Equal(t, "the head most against the right name", ranked[0], "10.7")
	for _, head := range []string{"5.5", "8.6", "8.10", "9.9"} {
		if most := ranked[len(ranked)-5:]; !slices.Contains(most, head) {
			t.Errorf("the heads most for the right name are %v, without %s", most, head)
		}
	}
}

func TestRealClassifiers(t *testing.T) {
	for name, want := range readRealResults(t).Vision {
		t.Run(name, func(t *testing.T) {
			kind := "resnet"
			if strings.Contains(name, "vit") {
				kind = "vit"
			}
			model, err := loadKind(kind, "hf://"+name)
			expect.OK(t, err)
			got := model.(classifier).Classify(dataset.Cat(), 5)
			// JPEG decoders differ by a level here and there.
			same := func(a, b Prediction) bool {
				return a.Class == b.Class && a.Label == b.Label && math.Abs(a.Probability-b.Probability) < 0.02
			}
			if t.Logf("got\n%v\nwant\n%v", got, want); !slices.EqualFunc(got, want, same) {
				t.Error("the five likeliest classes differ")
			}
		})
	}
}
