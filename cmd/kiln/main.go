// Command kiln is a Jupyter kernel and terminal REPL for Go, with tensors that stay on the GPU between cells.
//
// Each subcommand is a file of flags and wiring, and a line in [rootCommand].
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"kiln/repl/terminal"
)

func main() {
	// This counts as live heap, but is never touched and so takes no memory. With the small
	// heap that tensors leave, Go would otherwise collect every third training step.
	defer runtime.KeepAlive(make([]byte, 16<<20))
	// At the usual rate, sampling stacks for heap profiles takes 3% of the time that ops spend on the host.
	runtime.MemProfileRate = 8 << 20

	if err := rootCommand().Execute(); err != nil {
		if exit, ok := err.(*terminal.ExitError); ok { //nolint:errorlint // joined with another error, it is shown
			os.Exit(exit.Status)
		}
		if !errors.Is(err, terminal.ErrCellFailed) {
			fmt.Fprintln(os.Stderr, "kiln:", err)
		}
		if len(os.Args) > 1 && slices.Contains([]string{".go", ".ipynb"}, filepath.Ext(os.Args[1])) {
			fmt.Fprintf(os.Stderr, "Try `kiln run %s`.\n", os.Args[1])
		}
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kiln",
		Short: "A Jupyter kernel and terminal REPL for Go, with GPU tensors",
		Long: `kiln is a Jupyter kernel and terminal REPL for Go, with tensors that stay on the GPU between cells.

With no command it opens the REPL, or runs the code that is piped to it.
KILN_DEVICE=cpu, cuda or cuda:N picks the device.`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
		RunE: func(*cobra.Command, []string) error {
			if terminal.IsInteractive() {
				fmt.Fprintln(os.Stderr, versionLine())
				return terminal.Interact(workerArgs())
			}
			return terminal.RunPiped(workerArgs())
		},
	}
	root.AddCommand(
		benchCommand(),
		doctorCommand(),
		installCommand(),
		kernelCommand(),
		labCommand(),
		runCommand(),
		trainCommand(),
		versionCommand(),
		workerCommand(),
	)
	return root
}
