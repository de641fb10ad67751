package job

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"unicode"

	"kiln/ops"
	"kiln/ops/optim"
	"kiln/ops/tensorio"
)

// Options are the flags that all models share. A checkpoint remembers each under its JSON name, which
// is the flag's. It remembers no path to write to, so that resuming someone else's cannot overwrite a file.
type Options struct {
	Weights     string `json:"-"`
	Resume      string `json:"-"`
	Data        string `json:"data_file"`
	Log         string `json:"-"`
	Out         string `json:"-"`
	Export      string `json:"-"`
	TensorBoard string `json:"-"`
	Distributed bool   `json:"-"`
	Shard       bool   `json:"-"`
	NewData     bool   `json:"-"`

	Steps      int    `json:"steps"`
	Batch      int    `json:"batch"`
	Accumulate int    `json:"accumulate"`
	Precision  string `json:"precision"`
	Seed       int    `json:"seed"`
	LogEvery   int    `json:"log_every"`
	SaveEvery  int    `json:"save_every"`

	Rate        float64 `json:"rate"`
	Warmup      int     `json:"warmup"`
	Cosine      bool    `json:"cosine"`
	Floor       float64 `json:"floor"`
	Beta2       float64 `json:"beta2"`
	WeightDecay float64 `json:"weight_decay"`
	Clip        float64 `json:"clip"`
	EMA         float64 `json:"ema"`

	// given reports whether a flag was on the command line.
	given func(flag string) bool
	// format1 says that the resumed run began with checkpoints of version 1, so its loader needs [dataset.Format1].
	format1 bool
	// stateDict holds the tensors of Weights if that is a PyTorch state dict. Such a file does not
	// record the model's shape, so the model is made from the flags and then given these.
	stateDict map[string]*ops.Tensor
}

func (o *Options) common() *Options { return o }

// source is the file that the model comes from, or "" for a model made from the flags.
func (o *Options) source() string {
	if o.stateDict != nil {
		return ""
	}
	return cmp.Or(o.Resume, o.Weights)
}

// readStateDict returns the tensors of the PyTorch state dict at path. It returns nil for any other file,
// including kiln's own checkpoints and Hugging Face's GPT-2, from which a loader can tell the model's shape.
func readStateDict(path string) map[string]*ops.Tensor {
	tensors, metadata, err := tensorio.ReadSafetensors(path)
	if err != nil {
		tensors, err = tensorio.ReadTorch(path)
	}
	if err != nil || metadata["kiln.model"] != "" {
		return nil
	}
	for name := range tensors {
		if strings.HasSuffix(name, "wpe.weight") {
			return nil
		}
	}
	return tensors
}

// resumeFlags returns the flags that go on from the checkpoint at path, with the outputs of this run.
func (o *Options) resumeFlags(path string) string {
	flags := "--resume " + shellWord(path)
	if o.Log != "" {
		flags += " --log_file " + shellWord(o.Log)
	}
	if o.Export != "" {
		flags += " --export " + shellWord(o.Export)
	}
	if o.Distributed {
		flags += " --distributed"
	}
	if o.Shard {
		flags += " --shard_optimizer"
	}
	if o.TensorBoard != "" {
		flags += " --tensorboard " + shellWord(o.TensorBoard)
	}
	return flags
}

// shellWord quotes text, unless a shell would read it as it is.
func shellWord(text string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !strings.ContainsRune("_./:,+@%-", r)
	}
	if text != "" && !strings.ContainsFunc(text, special) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func (o *Options) setModes() error {
	if _, err := ops.OpenDevice(); err != nil {
		return err
	}
	ops.Seed(o.Seed)
	if o.Precision == "" {
		return nil
	}
	for _, p := range []ops.Precision{ops.FP32, ops.TF32, ops.BF16} {
		if strings.EqualFold(o.Precision, p.String()) {
			ops.SetPrecision(p)
			return nil
		}
	}
	return fmt.Errorf("--precision must be fp32, tf32 or bf16, not %q", o.Precision)
}

func (o *Options) check() error {
	switch {
	case o.Steps < 0 || o.SaveEvery < 0 || o.Warmup < 0:
		return errors.New("--steps, --save_every and --warmup cannot be negative")
	case o.LogEvery < 1 || o.Accumulate < 1:
		return errors.New("--log_every and --accumulate must be at least 1")
	case o.Shard && !o.Distributed:
		return errors.New("--shard_optimizer needs --distributed")
	case o.NewData && o.Resume == "":
		return errors.New("--new_data needs --resume")
	case o.given("floor") && !o.Cosine:
		return errors.New("--floor needs --cosine")
	case o.Cosine && o.Warmup >= o.Steps:
		return fmt.Errorf("--cosine needs more --steps than the %d of --warmup", o.Warmup)
	}
	return nil
}

// optimizer decays matrices and filters only, not biases or norms.
func (o *Options) optimizer(params []*ops.Tensor) *optim.AdamW {
	var decayed, others []*ops.Tensor
	for _, p := range params {
		if p.Rank() > 1 || o.WeightDecay == 0 {
			decayed = append(decayed, p)
		} else {
			others = append(others, p)
		}
	}
	optimizer := optim.NewAdamW(decayed, o.Rate, optim.Betas(0.9, o.Beta2), optim.WeightDecay(o.WeightDecay))
	if others != nil {
		optimizer.AddGroup(others, optim.WeightDecay(0))
	}
	return optimizer
}

const flagsKey = "kiln.flags"

func remember(job Job) (map[string]string, error) {
	text, err := json.Marshal(job)
	if err != nil {
		return nil, fmt.Errorf("a flag has an impossible value: %w", err)
	}
	return map[string]string{flagsKey: string(text)}, nil
}

// Recall tells a job which flags were given, and comes before Run. If the job is
// resumed, it sets the other options to those of the checkpoint.
func Recall(job Job, given func(flag string) bool) error {
	o := job.common()
	o.given = given
	path := o.Resume
	if path == "" {
		return nil
	}
	if !given("out") {
		o.Out = filepath.Dir(path)
	}
	_, metadata, err := tensorio.ReadSafetensors(path)
	if err != nil {
		return fmt.Errorf("--resume needs one of kiln's own checkpoints (--model_weights takes others): %w", err)
	}
	if metadata[flagsKey] == "" {
		return fmt.Errorf("%s: holds no run of kiln train, so its data and flags are unknown; start from its weights with --model_weights", path)
	}
	var run struct{ Format1 bool }
	_ = json.Unmarshal([]byte(metadata["kiln.training"]), &run) // the trainer reports a damaged record
	o.format1 = run.Format1 || metadata["kiln.version"] == "1"
	var flags map[string]json.RawMessage
	if err = json.Unmarshal([]byte(metadata[flagsKey]), &flags); err == nil {
		if seed := string(flags["seed"]); given("seed") && seed != strconv.Itoa(o.Seed) {
			return fmt.Errorf("%s: goes on with the random numbers of --seed %s; for another, start from its weights with --model_weights", path, seed)
		}
		maps.DeleteFunc(flags, func(name string, _ json.RawMessage) bool { return given(name) })
		text, _ := json.Marshal(flags) // they have just been parsed
		err = json.Unmarshal(text, job)
	}
	if err != nil {
		return fmt.Errorf("%s: has a damaged record of its flags: %w", path, err)
	}
	return nil
}

// agree returns an error if flags ask for a model of another shape than the one
// in path. Both are configurations, and a zero field of asked is no request.
func agree(path string, asked, loaded any) error {
	a, b := reflect.ValueOf(asked), reflect.ValueOf(loaded)
	for i := range a.NumField() {
		if !a.Field(i).IsZero() && !reflect.DeepEqual(a.Field(i).Interface(), b.Field(i).Interface()) {
			return fmt.Errorf("%s has %s %v, but the flags or the data ask for %v", path, a.Type().Field(i).Name, b.Field(i), a.Field(i))
		}
	}
	return nil
}
