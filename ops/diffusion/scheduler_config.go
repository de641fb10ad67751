package diffusion

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"kiln/ops/internal/configfile"
)

// A schedulerClass is one of diffusers' schedulers.
type schedulerClass struct {
	name, method, spacing string // its name, kiln's method, and its default timestep_spacing
	// fields are those that it reads beside commonFields. Like diffusers, it passes over those of other classes.
	fields string
}

const commonFields = "num_train_timesteps beta_start beta_end beta_schedule trained_betas prediction_type timestep_spacing steps_offset "

const (
	clipFields  = "clip_sample clip_sample_range "
	sigmaFields = "use_karras_sigmas use_exponential_sigmas use_beta_sigmas "
)

var schedulerClasses = []schedulerClass{
	{"DDPMScheduler", "ddpm", "leading", clipFields + "variance_type thresholding rescale_betas_zero_snr"},
	{"DDIMScheduler", "ddim", "leading", clipFields + "set_alpha_to_one thresholding rescale_betas_zero_snr"},
	{"PNDMScheduler", "plms", "leading", "skip_prk_steps set_alpha_to_one"},
	{"EulerDiscreteScheduler", "euler", "linspace",
		sigmaFields + "interpolation_type sigma_min sigma_max timestep_type final_sigmas_type rescale_betas_zero_snr"},
	{"EulerAncestralDiscreteScheduler", "euler ancestral", "linspace", "rescale_betas_zero_snr"},
	{"HeunDiscreteScheduler", "heun", "linspace", sigmaFields + clipFields},
	{"LMSDiscreteScheduler", "lms", "linspace", sigmaFields},
	{"DPMSolverMultistepScheduler", "dpmsolver", "linspace", sigmaFields + "solver_order thresholding algorithm_type solver_type " +
		"use_lu_lambdas use_flow_sigmas final_sigmas_type lambda_min_clipped variance_type rescale_betas_zero_snr"},
}

// onlyValues lists, as JSON, the values that kiln has of the fields that it cannot vary freely.
var onlyValues = map[string]string{
	"beta_schedule":          `"linear" "scaled_linear" "squaredcos_cap_v2" "sigmoid"`,
	"prediction_type":        `"epsilon" "v_prediction" "sample"`,
	"timestep_spacing":       `"leading" "trailing" "linspace"`,
	"variance_type":          `"fixed_small" "fixed_small_log" "fixed_large"`,
	"solver_order":           `1 2`,
	"algorithm_type":         `"dpmsolver++" "deis"`,            // diffusers reads the second as the first
	"solver_type":            `"midpoint" "logrho" "bh1" "bh2"`, // and these as the first too
	"skip_prk_steps":         `true`,
	"thresholding":           `false`,
	"use_beta_sigmas":        `false`,
	"use_exponential_sigmas": `false`,
	"use_lu_lambdas":         `false`,
	"use_flow_sigmas":        `false`,
	"interpolation_type":     `"linear"`,
	"timestep_type":          `"discrete"`,
	"final_sigmas_type":      `"zero"`,
	"sigma_min":              `null`,
	"sigma_max":              `null`,
	"lambda_min_clipped":     `"-Infinity"`,
}

// schedulerConfig holds the fields of scheduler_config.json that kiln honours.
type schedulerConfig struct {
	Steps      int       `json:"num_train_timesteps"`
	BetaStart  float64   `json:"beta_start"`
	BetaEnd    float64   `json:"beta_end"`
	BetaShape  string    `json:"beta_schedule"`
	Betas      []float64 `json:"trained_betas"`
	ZeroSNR    bool      `json:"rescale_betas_zero_snr"`
	Prediction string    `json:"prediction_type"`
	Spacing    string    `json:"timestep_spacing"`
	Offset     int       `json:"steps_offset"`
	Clip       bool      `json:"clip_sample"`
	ClipRange  float64   `json:"clip_sample_range"`
	Variance   string    `json:"variance_type"`
	EndClean   bool      `json:"set_alpha_to_one"`
	Karras     bool      `json:"use_karras_sigmas"`
	Order      int       `json:"solver_order"`
}

func findSchedulerClass(name string) (schedulerClass, error) {
	var names []string
	for _, class := range schedulerClasses {
		if strings.EqualFold(name, class.name) || strings.EqualFold(name, class.method) {
			return class, nil
		}
		names = append(names, class.name)
	}
	return schedulerClass{}, fmt.Errorf("the scheduler %q is not in kiln, which has %s", name, strings.Join(names, ", "))
}

func parseFields(text []byte) (fields map[string]any, err error) {
	if err := configfile.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &fields); err != nil {
		return nil, fmt.Errorf("is not a JSON object: %w", err)
	}
	return fields, nil
}

// read returns the class's configuration: its defaults, overridden by those of fields that it reads.
func (class schedulerClass) read(fields map[string]any) (schedulerConfig, error) {
	c := schedulerConfig{
		Steps: 1000, BetaStart: 1e-4, BetaEnd: 0.02, BetaShape: "linear", Prediction: "epsilon", Spacing: class.spacing,
		Clip: class.method == "ddpm" || class.method == "ddim", ClipRange: 1, EndClean: class.method != "plms", Order: 2,
	}
	if class.method == "heun" {
		c.BetaStart, c.BetaEnd = 0.00085, 0.012
	}
	if class.method == "plms" && fields["skip_prk_steps"] == nil {
		return c, errors.New("lacks skip_prk_steps: true, and kiln's PNDMScheduler has no Runge-Kutta steps")
	}
	own := map[string]any{}
	for _, name := range strings.Fields(commonFields + class.fields) {
		if fields[name] != nil {
			own[name] = fields[name]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		value, _ := json.Marshal(own[name]) // it came from JSON
		if only, limited := onlyValues[name]; limited && !slices.Contains(strings.Fields(only), string(value)) {
			return c, fmt.Errorf("has %s: %s, where kiln's %s has only %s", name, value, class.name, strings.ReplaceAll(only, " ", ", "))
		}
	}
	text, _ := json.Marshal(own)
	if err := json.Unmarshal(text, &c); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return c, fmt.Errorf("has a %s for %s, which must be of type %v", wrong.Value, wrong.Field, wrong.Type)
		}
		return c, err
	}
	return c, c.check()
}

func (c schedulerConfig) check() error {
	const maxSteps = 1 << 20
	isBeta := func(beta float64) bool { return beta >= 0 && beta < 1 }
	switch {
	case c.Steps < 2 || c.Steps > maxSteps:
		return fmt.Errorf("needs num_train_timesteps from 2 to %d, got %d", maxSteps, c.Steps)
	case c.Betas != nil && (len(c.Betas) != c.Steps || !isBeta(slices.Min(c.Betas)) || !isBeta(slices.Max(c.Betas)) || c.Betas[0] < 1e-12 || c.Betas[1] < 1e-12):
		return fmt.Errorf("needs %d trained_betas, each above 0 and below 1", c.Steps)
	case !isBeta(c.BetaStart) || !isBeta(c.BetaEnd) || c.BetaEnd < 1e-12:
		return fmt.Errorf("needs beta_start and beta_end from 0 to 1, got %v and %v", c.BetaStart, c.BetaEnd)
	case c.Offset < 0 || c.Offset >= c.Steps:
		return fmt.Errorf("needs a steps_offset from 0 to %d, got %d", c.Steps-1, c.Offset)
	case !(c.ClipRange > 0):
		return fmt.Errorf("needs a positive clip_sample_range, got %v", c.ClipRange)
	case c.ZeroSNR && c.Prediction == "epsilon":
		return errors.New(`has rescale_betas_zero_snr with the prediction_type "epsilon", which tells nothing of the image at the last timestep`)
	}
	return nil
}

// schedule returns the schedule that a checked configuration describes.
func (c schedulerConfig) schedule() *Schedule {
	var s *Schedule
	switch {
	case c.Betas != nil:
		s = FromBetas(c.Betas)
	case c.BetaShape == "squaredcos_cap_v2":
		s = Cosine(c.Steps)
	default:
		name := strings.ReplaceAll(c.BetaShape, "_", " ")
		s = FromBetas(spaced(c.Steps, func(t int) float64 {
			return betaShapes[name](c.BetaStart, c.BetaEnd, float64(t)/float64(c.Steps-1))
		})).Named(name)
	}
	if c.ZeroSNR {
		s = s.ZeroTerminalSNR()
	}
	return s.Predicting(map[string]Prediction{"epsilon": Noise, "v_prediction": V, "sample": Clean}[c.Prediction])
}

// clipLimit returns the argument of Clip that the configuration asks for.
func (c schedulerConfig) clipLimit() float64 {
	if c.Clip {
		return c.ClipRange
	}
	return math.Inf(1)
}
