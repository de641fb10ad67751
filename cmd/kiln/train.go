package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"kiln/cmd/kiln/internal/job"
)

func trainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "train",
		Short: "Train a model unattended",
		Long: `Train a model unattended. Checkpoints are saved as it goes, at the end, and on Ctrl-C or SIGTERM.
--resume goes on from one exactly, with the flags that it was made with, but for --log_file, --tensorboard
and --export. A run never replaces the checkpoints of another: it saves in a new folder, and says so.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(trainUNetCommand(), trainDiTCommand(), trainGPT2Command(), trainAutoencoderCommand())
	return cmd
}

func trainUNetCommand() *cobra.Command {
	j := &job.UNet{}
	j.Steps, j.LogEvery = 100_000, 100
	cmd, f := jobCommand("unet", "Train a diffusion UNet, by default as unet.cu does", j, &j.Options)
	imageFlags(f, &j.Images)
	f.Lookup("batch").Usage += " (default 32, or that of unet.cu's checkpoint)"
	f.IntVar(&j.Shape.Width, "width", 0, "channels at the first level (default 64)")
	f.IntSliceVar(&j.Shape.Multipliers, "multipliers", nil, "each level's channels, in widths (default 1,2,3,4)")
	f.IntVar(&j.Shape.Blocks, "blocks", 0, "residual blocks at each level (default 2)")
	f.IntSliceVar(&j.Shape.Attention, "attention", nil, "the levels, from 0, that have attention, or -1 for none but the middle (default 2 and deeper)")
	f.IntVar(&j.Shape.Groups, "groups", 0, "groups in each norm (default 32)")
	diffusionFlags(f, &j.Diffusion, "linear")
	return cmd
}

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

func trainGPT2Command() *cobra.Command {
	j := &job.GPT2{}
	j.Batch, j.LogEvery = 4, 10
	cmd, f := jobCommand("gpt2", "Train a GPT-2, by default as llm.c does", j, &j.Options)
	f.Var(pathFlag{&j.Data}, "data_file", "a text, or a token file of llm.c (default Newton's Opticks, built in)")
	f.Lookup("steps").Usage += " (default one pass over the data)"
	f.Var(pathFlag{&j.ValFile}, "val_file", "a text or token file to validate on (default the last tenth of the data)")
	f.Var(pathFlag{&j.Tokenizer}, "tokenizer", "gpt2, chars, a tokenizer.json or a tokenizer file of llm.c (default the model's own, or gpt2)")
	f.IntVar(&j.Length, "length", 64, "tokens in each sequence")
	f.IntVar(&j.Shape.Layers, "layers", 0, "blocks (default 12)")
	f.IntVar(&j.Shape.Width, "width", 0, "features (default 768)")
	f.IntVar(&j.Shape.Heads, "heads", 0, "attention heads (default one for every 64 features)")
	f.IntVar(&j.Shape.Context, "context", 0, "the model's longest sequence (default 1024, or --length for characters)")
	f.Float64Var(&j.Shape.Dropout, "dropout", 0, "the share of features dropped in training")
	f.IntVar(&j.ValEvery, "val_every", 10, "steps between validations")
	f.IntVar(&j.ValBatches, "val_batches", 10, "batches in a validation, or 0 for all")
	f.IntVar(&j.SampleEvery, "sample_every", 20, "steps between samples of 64 tokens, or 0 for none")
	return cmd
}

func trainAutoencoderCommand() *cobra.Command {
	j := &job.Autoencoder{}
	j.Steps, j.Batch, j.LogEvery = 10_000, 64, 100
	cmd, f := jobCommand("autoencoder", "Train the convolutional autoencoder", j, &j.Options)
	imageFlags(f, &j.Images)
	f.IntVar(&j.Shape.Width, "width", 0, "channels at full size (default 256)")
	return cmd
}

func imageFlags(f *pflag.FlagSet, o *job.Images) {
	f.Var(pathFlag{&o.Data}, "data_file", "a folder of images, an image set of unet.cu, an IDX file or a .npy (default part of Fashion-MNIST, built in)")
	f.IntVar(&o.Size, "size", 0, "the height and width that a folder's images are scaled to (default 64), or others padded to")
	f.BoolVar(&o.Shuffle, "shuffle", false, "shuffle an image set of unet.cu too")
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

// jobCommand returns the command that runs j, with the flags that all models share. o is j's own
// options, whose Steps, Batch and LogEvery are the defaults of those flags.
func jobCommand(name, short string, j job.Job, o *job.Options) (*cobra.Command, *pflag.FlagSet) {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		if err := job.Recall(j, cmd.Flags().Changed); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // The first signal lets the run save, and a second one kills it.
		if o.Distributed {
			// Slurm sends SIGTERM both to a rank and to its launcher, which passes it on. That second one must not kill.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
		}
		return job.Run(ctx, j, cmd.OutOrStdout())
	}}
	o.Out = "models"
	f := cmd.Flags()
	f.Var(pathFlag{&o.Weights}, "model_weights", "the checkpoint to start from (default a new model)")
	f.Var(pathFlag{&o.Resume}, "resume", "go on with the run in this .safetensors checkpoint")
	f.BoolVar(&o.NewData, "new_data", false, "let --resume go on with data other than the checkpoint was made with")
	f.Var(pathFlag{&o.TensorBoard}, "tensorboard", "also write the losses to this folder, for TensorBoard")
	f.BoolVar(&o.Distributed, "distributed", false, "join the job that torchrun, srun or mpirun started; its ranks share each batch")
	f.BoolVar(&o.Shard, "shard_optimizer", false, "with --distributed, have each rank keep only its part of AdamW's state")
	f.Var(pathFlag{&o.Log}, "log_file", "also append the log to this file")
	f.Var(pathFlag{&o.Out}, "out", "the folder for checkpoints")
	f.Var(pathFlag{&o.Export}, "export", "at the end write the weights alone here, as bfloat16, and averaged if --ema is given")
	f.IntVar(&o.Steps, "steps", o.Steps, "the step to end at")
	f.IntVar(&o.Batch, "batch", o.Batch, "examples in a batch")
	f.IntVar(&o.Accumulate, "accumulate", 1, "batches in a step")
	f.StringVar(&o.Precision, "precision", "", "fp32, tf32 or bf16 (default tf32 on a GPU, else fp32)")
	f.IntVar(&o.Seed, "seed", 0, "the seed of all random numbers")
	f.IntVar(&o.LogEvery, "log_every", o.LogEvery, "steps between log lines")
	f.IntVar(&o.SaveEvery, "save_every", 10_000, "steps between checkpoints, or 0 for one at the end only")
	f.Float64Var(&o.Rate, "rate", 1e-4, "AdamW's learning rate")
	f.IntVar(&o.Warmup, "warmup", 0, "steps over which the rate rises")
	f.BoolVar(&o.Cosine, "cosine", false, "then let the rate fall along a cosine")
	f.Float64Var(&o.Floor, "floor", 0, "the share of the rate that --cosine ends at")
	f.Float64Var(&o.Beta2, "beta2", 0.999, "AdamW's second beta")
	f.Float64Var(&o.WeightDecay, "weight_decay", 0, "AdamW's decay of matrices and filters")
	f.Float64Var(&o.Clip, "clip", 0, "the largest norm of the gradients, or 0 for any")
	f.Float64Var(&o.EMA, "ema", 0, "keep an average of the weights with this decay, such as 0.999")
	return cmd, f
}
