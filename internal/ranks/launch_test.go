package ranks

import (
	"fmt"
	"strings"
	"testing"
)

func TestLaunchers(t *testing.T) {
	for settings, want := range map[string]string{
		"": "{ 0 1 0 0}  <nil>",
		"RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_ADDR=::1 MASTER_PORT=7 SLURM_PROCID=1 SLURM_NTASKS=2":                 "{torchrun 5 8 1 4} [::1]:8 <nil>",
		"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=0 SLURM_STEP_NODELIST=a":                                "{Open MPI 1 2 0 0}  <nil>",
		"PMI_RANK=2 PMI_SIZE=3 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3":                                                                       "{MPICH 2 3 2 3}  <nil>",
		"PMI_RANK=9 PMI_SIZE=16 SLURM_LOCALID=1 SLURM_STEP_NODELIST=a,b":                                                                  "{MPICH 9 16 1 0} a:20000 <nil>",
		"SLURM_PROCID=9 SLURM_NTASKS=16 SLURM_LOCALID=1 SLURM_JOB_ID=1234 SLURM_STEP_ID=2 SLURM_STEP_NODELIST=r[2,4]-gpu[07-09,12].lan,b": "{Slurm 9 16 1 0} r2-gpu07.lan:23402 <nil>",
		"SLURM_PROCID=0 SLURM_NTASKS=16 SLURM_JOB_ID=1234":                                                                                "{ 0 1 0 0}  <nil>",
		"SLURM_PROCID=0 SLURM_NTASKS=16 SLURM_STEP_NUM_TASKS=1 SLURM_JOB_ID=1 SLURM_STEP_ID=4294967290":                                   "{Slurm 0 1 0 0}  <nil>",
		"RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=gpu07":                                                           "{torchrun 1 2 1 2} 127.0.0.1:29501 <nil>",
		"RANK=2 WORLD_SIZE=2": `{ 0 1 0 0}  RANK is "2" and WORLD_SIZE is "2", which is no rank of a job`,
	} {
		t.Run(want, func(t *testing.T) {
			for setting := range strings.FieldsSeq(settings) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			launch, err := Launched()
			if got := fmt.Sprintf("%v %s %v", launch, launch.Address(), err); got != want {
				t.Errorf("%s gives %s", settings, got)
			}
		})
	}
}
