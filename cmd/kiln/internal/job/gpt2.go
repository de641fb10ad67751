package job

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/dist"
	"kiln/ops/models"
	"kiln/ops/train"
)

// GPT2 trains a language model, by default as llm.c does.
type GPT2 struct {
	Options
	Shape       models.GPT2Config `json:"-"`
	ValFile     string            `json:"val_file"`
	Tokenizer   string            `json:"tokenizer"`
	Length      int               `json:"length"`
	ValEvery    int               `json:"val_every"`
	ValBatches  int               `json:"val_batches"`
	SampleEvery int               `json:"sample_every"`

	net       *models.GPT2
	tokenizer *models.Tokenizer // nil if the model's tokens are unknown
}

// A corpus is a text that has yet to be tokenized, or a token file.
type corpus struct {
	text   string
	tokens *dataset.Set
}

func (g *GPT2) prepare() (_ *plan, err error) {
	if g.ValEvery < 1 || g.ValBatches < 0 || g.SampleEvery < 0 {
		return nil, errors.New("--val_every must be at least 1, and --val_batches and --sample_every at least 0")
	}
	training, held := corpus{text: dataset.Opticks()}, corpus{}
	if g.Data != "" {
		training, err = g.read(g.Data)
	}
	if g.ValFile != "" && err == nil {
		held, err = g.read(g.ValFile)
	}
	if err == nil {
		err = g.chooseModel(training.text + held.text)
	}
	if err != nil {
		return nil, err
	}
	config := train.Config{Model: g.net, Loss: g.net.Loss, ValidateEvery: g.ValEvery, ValidationBatches: g.ValBatches}
	if config.Data, config.Validation, err = g.loaders(training, held); err != nil {
		return nil, err
	}
	g.Steps = cmp.Or(g.Steps, max(config.Data.Len()/max(g.Accumulate, 1), 1))
	return &plan{name: "a GPT-2", stem: "gpt2", config: config, inputs: []string{g.ValFile, g.Tokenizer}, afterStep: g.report, save: g.save}, nil
}

func (g *GPT2) read(path string) (c corpus, err error) {
	if c.tokens, err = dataset.TokenFile(path, g.Length); err != nil && !strings.EqualFold(filepath.Ext(path), ".bin") {
		asTokens := err
		if c.text, err = dataset.ReadText(path); err != nil && err.Error() != asTokens.Error() {
			err = errors.Join(err, asTokens)
		}
	}
	return c, err
}

func (g *GPT2) chooseModel(text string) (err error) {
	if g.source() != "" {
		if g.net, err = models.LoadGPT2(g.source()); err != nil {
			return err
		}
		if g.given("dropout") {
			g.net.Config.Dropout = g.Shape.Dropout
		}
	}
	if err := g.chooseTokenizer(text); err != nil {
		return err
	}
	// A loaded model keeps its vocabulary size, since its own tokenizer may have fewer tokens than its table has rows.
	if g.tokenizer != nil && (g.net == nil || g.Tokenizer != "") {
		g.Shape.Vocab = g.tokenizer.Len()
	}
	if g.net == nil {
		if g.Shape.Alphabet = g.tokenizer.Alphabet(); g.Shape.Alphabet != "" {
			g.Shape.Context = cmp.Or(g.Shape.Context, g.Length)
		}
		if table := g.stateDict["wte"]; table != nil && table.Rank() == 2 {
			g.Shape.PaddedVocab = max(table.Dim(0), g.Shape.Vocab)
		}
		g.net = models.NewGPT2(g.Shape)
	} else if err := agree(g.source(), g.Shape, g.net.Config); err != nil {
		return err
	}
	if !slices.Contains([]string{"", "gpt2", "chars"}, g.Tokenizer) {
		g.net.SetTokenizer(g.tokenizer)
	}
	if g.Length > g.net.Config.Context {
		return fmt.Errorf("--length is %d, but the model's context is %d", g.Length, g.net.Config.Context)
	}
	return nil
}

func (g *GPT2) chooseTokenizer(text string) (err error) {
	switch own := g.Tokenizer == "" || g.Tokenizer == "chars"; {
	case own && g.net != nil && (g.net.Config.Alphabet != "" || g.Tokenizer == "" && g.net.HasTokenizer()):
		g.tokenizer = g.net.Tokenizer()
	case g.Tokenizer == "chars" && text == "":
		return errors.New("--tokenizer chars needs a text, not a token file")
	case g.Tokenizer == "chars":
		g.tokenizer = models.CharTokenizer(text)
	case g.Tokenizer == "" && g.net != nil: // The loaded model's tokens are unknown, so it can train only on a token file.
	case g.Tokenizer == "" || g.Tokenizer == "gpt2":
		g.tokenizer = models.GPT2Tokenizer()
	default:
		g.tokenizer, err = models.LoadTokenizer(g.Tokenizer)
	}
	return err
}

// loaders takes a token file in order, as llm.c does, and a text at random places.
func (g *GPT2) loaders(training, held corpus) (data, validation *dataset.Loader, err error) {
	const heldShare = 0.1
	var order []dataset.Option
	if training.tokens != nil {
		order = append(order, dataset.InOrder())
	}
	for _, c := range []*corpus{&training, &held} {
		if c.text == "" {
			continue
		}
		if g.tokenizer == nil {
			return nil, nil, fmt.Errorf("%s has %d tokens of its own: to train it on a text, give its --tokenizer", g.source(), g.net.Config.Vocab)
		}
		c.tokens = dataset.Tokens(g.tokenizer.Encode(c.text), g.Length)
	}
	if held.tokens == nil {
		training.tokens, held.tokens = training.tokens.Split(heldShare)
	}
	return dataset.NewLoader(training.tokens, g.Batch, order...), dataset.NewLoader(held.tokens, g.Batch), nil
}

func (g *GPT2) report(r *runner, step int) {
	const sampled = 64
	if step%g.ValEvery == 0 {
		r.printf("step %4d/%d | val loss %7.6f\n", step, g.Steps, r.trainer.HistorySince(step - 1).Validation[0].Loss)
	} else if step == g.Steps {
		r.printf("step %4d/%d | val loss %7.6f\n", step, g.Steps, r.trainer.Validate())
	}
	if g.SampleEvery == 0 || dist.Rank() > 0 || step%g.SampleEvery != 0 {
		return
	}
	ops.Seed(g.Seed + step)
	if g.tokenizer == nil {
		r.printf("---\n%v\n---\n", slices.Collect(g.net.Generate([]int{0}, sampled, models.Sampling{})))
		return
	}
	tokens := slices.Collect(g.net.Generate([]int{max(g.tokenizer.EndOfText(), 0)}, sampled, models.Sampling{}))
	tokens = slices.DeleteFunc(tokens, func(id int) bool { return id >= g.tokenizer.Len() })
	r.printf("---\n%s\n---\n", strings.Map(printable, g.tokenizer.Decode(tokens)))
}

// printable keeps a sample from sending control codes to the terminal.
func printable(r rune) rune {
	if unicode.IsControl(r) && r != '\n' && r != '\t' {
		return unicode.ReplacementChar
	}
	return r
}

func (g *GPT2) save(r *runner, path string, _ bool) error {
	err := g.net.WriteLLMC(path+".bin", ops.Float32)
	if err == nil && g.tokenizer != nil {
		err = g.tokenizer.Write(filepath.Join(r.Out, "gpt2_tokenizer.bin"))
	}
	// If llm.c's format cannot hold the model or the tokenizer, nothing is lost: kiln's own checkpoint has both.
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
