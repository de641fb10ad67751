package main

import (
	"log"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"kiln/kernel"
)

func kernelCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "kernel -f FILE",
		Short: "Serve a Jupyter connection file",
		Long:  "Serve a Jupyter connection file. Jupyter runs this command itself, once kiln is installed.",

		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true}, // Clients add flags meant for ipykernel.
		RunE: func(cmd *cobra.Command, _ []string) error {
			interrupts := make(chan os.Signal, 1)
			signal.Notify(interrupts, os.Interrupt)
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // A closed log is no reason to die.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM)
			defer stop()
			runtime.GOMAXPROCS(1) // This process only passes messages on, and waking other threads costs more than they save.
			log.SetFlags(0)
			log.SetPrefix("kiln: ")
			connection, err := kernel.ReadConnection(file)
			if err != nil {
				return err
			}
			return kernel.Serve(ctx, kernel.Config{Connection: connection, Worker: workerArgs(), Version: version(), Interrupts: interrupts})
		},
	}
	cmd.Flags().StringVarP(&file, "file", "f", "", "the connection `FILE`")
	cobra.CheckErr(cmd.MarkFlagRequired("file"))
	return cmd
}
