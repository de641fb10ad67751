package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"kiln/cmd/kiln/internal/job"
)

func trainDiTCommand() *cobra.Command {
	j := &job.DiT{}
	j.Steps, j.Batch, j.LogEvery = 100_000, 64, 100
	cmd, f := jobCommand("dit", "Train a diffusion transformer, by default by flow matching", j, &j.Options)
	imageFlags(f, &j.Images)
	f.Lookup("size").Usage = "the height and width that a folder's images are scaled to (default 32), or others padded to"
	f.IntVar(&j.Shape.Patch, "patch", 0, "the side of a token, in pixels (default 2)")
	f.IntVar(&j.Shape.Layers, "layers", 0, "blocks (default 12)")
	f.IntVar(&j.Shape.Width, "width", 0, "features (default 384)")
	f.IntVar(&j.Shape.Heads, "heads", 0, "attention heads (default one for every 64 features)")
	diffusionFlags(f, &j.Diffusion, "flow")
	return cmd
}

func diffusionFlags(f *pflag.FlagSet, o *job.Diffusion, schedule string) {
	f.BoolVar(&o.Classes, "classes", false, "condition on the data's labels, a tenth of them dropped for guidance")
	f.StringVar(&o.Schedule, "schedule", schedule, "the noise schedule: linear, scaled-linear, cosine, sigmoid, flow or edm")
	f.IntVar(&o.Timesteps, "timesteps", 1000, "the length of the schedule, unless it is flow or edm")
	f.StringVar(&o.Prediction, "predict", "", "what the model predicts: noise, v or clean (default noise; v in a flow, and the paper's target in edm)")
	f.BoolVar(&o.ZeroSNR, "zero_snr", false, "rescale the schedule to end in pure noise")
	f.Float64Var(&o.MinSNR, "min_snr", 0, "weight the loss by min-SNR with this gamma, such as 5")
	f.BoolVar(&o.LogitNormal, "logit_normal", false, "draw a flow's times from the logit-normal distribution, not uniformly")
	f.Float64Var(&o.Shift, "shift", 0, "shift a flow's times towards noise by this factor, such as 3 (default 1)")
	f.IntVar(&o.Samples, "samples", 0, "save a picture of this many samples with each checkpoint")
}
