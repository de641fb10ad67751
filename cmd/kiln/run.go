package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"kiln/repl/notebook"
	"kiln/repl/terminal"
)

func runCommand() *cobra.Command {
	var output string
	var parameters []string
	cmd := &cobra.Command{
		Use:     "run FILE",
		Short:   `Run a notebook, or a .go file whose cells begin at "// %%" lines`,
		Long:    "Run a .ipynb, or a .go file whose cells begin at \"// %%\" lines.\nIt stops with status 1 at the first cell that fails.",
		Example: "  kiln run diffusion.ipynb -p steps=500 -o trained.ipynb",
		Args:    cobra.ExactArgs(1),
		RunE:    func(_ *cobra.Command, args []string) error { return run(args[0], output, parameters) },
	}
	cmd.Flags().VarP(pathFlag{&output}, "output", "o", "save the cells with their outputs as `OUT.ipynb`, even if one fails")
	cmd.Flags().StringArrayVarP(&parameters, "parameter", "p", nil, "give a variable or constant another value, as `NAME=VALUE`")
	return cmd
}

func run(path, output string, parameters []string) error {
	nb, err := notebook.Read(path)
	if err != nil {
		return err
	}
	if err := nb.SetParameters(parameters); err != nil {
		return err
	}
	if output == "" {
		return terminal.RunNotebook(workerArgs(), nb, false)
	}
	if err := notebook.PrepareSave(output); err != nil {
		return err
	}
	runErr := terminal.RunNotebook(workerArgs(), nb, true)
	if runErr != nil && !nb.Ran() {
		// No cell ran, so saving would only erase the outputs of an earlier run.
		return runErr
	}
	saved, err := nb.Save(output)
	if err != nil {
		return errors.Join(runErr, err)
	}
	if saved != output {
		fmt.Fprintln(os.Stderr, output, "was edited during the run, and is left as it is.")
	}
	fmt.Fprintln(os.Stderr, "Saved the executed notebook as", saved)
	return runErr
}
