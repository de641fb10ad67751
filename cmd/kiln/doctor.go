package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"kiln/kernel"
	"kiln/kernels/cuda"
	"kiln/kernels/mpi"
	"kiln/ops"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say which device and libraries were found, and how to get the rest",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			fmt.Println(versionLine())
			ordinal, _ := strconv.Atoi(strings.TrimPrefix(os.Getenv("KILN_DEVICE"), "cuda:")) // 0 unless it names one
			for _, finding := range cuda.Diagnose(ordinal) {
				report(finding)
			}
			report(findMPI())
			report(findProgram("JupyterLab", "jupyter-lab", jupyterAdvice))
			report(findKernel())
			report(findProgram("Go", "go", "Only %get and importing packages from source need it: see https://go.dev/dl."))
			device, err := ops.OpenDevice()
			if err == nil {
				fmt.Printf("Tensors will be on the %s.\n", device)
			}
			return err
		},
	}
}

func report(finding cuda.Finding) {
	fmt.Printf("  %-8s %-11s %s\n", map[bool]string{true: "ok", false: "missing"}[finding.OK], finding.Subject, finding.Detail)
	if !finding.OK {
		fmt.Printf("%23s%s\n", "", finding.Advice)
	}
}

func findProgram(subject, name, advice string) cuda.Finding {
	path, err := exec.LookPath(name)
	return cuda.Finding{Subject: subject, Detail: cmp.Or(path, name+" is not on the PATH"), Advice: advice, OK: err == nil}
}

func findMPI() cuda.Finding {
	launcher, library, err := mpi.Find()
	if err != nil {
		return cuda.Finding{Subject: "MPI", Detail: err.Error(), Advice: "Only several ranks on the CPU, or under mpirun, need it. " + mpi.Advice}
	}
	return cuda.Finding{Subject: "MPI", Detail: library + ", with " + launcher, OK: true}
}

func findKernel() cuda.Finding {
	dir, err := kernel.Installed()
	finding := cuda.Finding{Subject: "Kernel", Detail: dir, Advice: "Run `kiln install`.", OK: err == nil}
	if err != nil {
		finding.Detail = err.Error()
	}
	return finding
}
