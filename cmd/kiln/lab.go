package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"kiln/notebooks"
)

const jupyterAdvice = "Install it with `pip install jupyterlab ipywidgets` or `conda install -c conda-forge jupyterlab ipywidgets`."

func labCommand() *cobra.Command {
	dir := "kiln-notebooks"
	cmd := &cobra.Command{
		Use:     "lab [-- JUPYTERLAB FLAGS]",
		Short:   "Register the kernel, write out the example notebooks and open JupyterLab",
		Example: "  kiln lab --dir ~/kiln -- --no-browser --port 9999",
		RunE:    func(_ *cobra.Command, args []string) error { return lab(dir, args) },
	}
	cmd.Flags().Var(pathFlag{&dir}, "dir", "the `FOLDER` for the notebooks; files already there are kept")
	return cmd
}

func lab(dir string, flags []string) error {
	if err := install(""); err != nil {
		return err
	}
	if err := notebooks.WriteMissing(dir); err != nil {
		return err
	}
	fmt.Println("The notebooks are in", dir)
	program, err := exec.LookPath("jupyter-lab")
	if err != nil {
		return fmt.Errorf("JupyterLab is not on the PATH. %s\nWithout it, try `kiln run %s`", jupyterAdvice, filepath.Join(dir, notebooks.First))
	}
	if err := os.Chdir(dir); err != nil {
		return err
	}
	return syscall.Exec(program, append([]string{program, "--LabApp.default_url=/lab/tree/" + notebooks.First}, flags...), os.Environ())
}
