package main

import (
	"os"

	"github.com/spf13/cobra"

	"kiln/repl"
	"kiln/repl/wire"
	"kiln/repl/worker"
)

func workerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "worker",
		Short:  "Hold the session of the kiln that started this process",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			os.Args = os.Args[:1] // A cell's flag.Parse must not find this command.
			return worker.Serve(func(front wire.Front) (wire.Session, error) { return repl.New(front) })
		},
	}
}

// workerArgs is the command line that runs workerCommand.
func workerArgs() []string { return []string{executable(), "worker"} }

func executable() string {
	if path, err := os.Executable(); err == nil {
		return path
	}
	return os.Args[0]
}
