package main

import (
	"github.com/spf13/cobra"

	"kiln/bench"
)

func benchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "bench CASE...",
		Short: "Time training steps and single ops, and print a line of JSON for each",
		Long: `Time training steps and single ops, and print a line of JSON for each.

A case is ops, or WORKLOAD:PRECISION:MODE:
  WORKLOAD   unet, unet-small, sample, gpt2, gpt2-small, autoencoder, sd15, vae or ddpm
  PRECISION  fp32, tf32 or bf16
  MODE       eager, or graph to run the step through ops.Capture`,
		Example: "  kiln bench unet:bf16:graph ops",
		Args:    cobra.MinimumNArgs(1),
		RunE:    func(cmd *cobra.Command, cases []string) error { return bench.Run(cmd.OutOrStdout(), cases) },
	}
}
