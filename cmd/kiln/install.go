package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"kiln/kernel"
)

func installCommand() *cobra.Command {
	var prefix string
	cmd := &cobra.Command{
		Use:   "install",
		Short: `Register the kernel with Jupyter, as "kiln"`,
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return install(prefix) },
	}
	cmd.Flags().Bool("user", true, "register it for the current user")
	cmd.Flags().Var(pathFlag{&prefix}, "prefix", "register it in the conda or virtual environment at `DIR`")
	cmd.MarkFlagsMutuallyExclusive("user", "prefix")
	return cmd
}

func install(prefix string) error {
	if strings.Contains(executable(), "/go-build") {
		return errors.New("`go run` deletes its program, so Jupyter could not start it later: use `go install ./cmd/kiln`")
	}
	dir, err := kernel.Install(prefix, []string{executable(), "kernel", "-f"})
	if err == nil {
		fmt.Println("Registered the kernel in", dir)
	}
	return err
}
