package ranks

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The launchers.
const (
	Torchrun = "torchrun"
	OpenMPI  = "Open MPI"
	MPICH    = "MPICH"
	Slurm    = "Slurm"
)

// A Launch is this process's place in the job that a launcher started. With no launcher it is rank 0 of 1.
type Launch struct {
	Launcher   string
	Rank, Size int
	// LocalRank counts the ranks on this machine, and LocalSize is their number, or 0 if that is not known.
	LocalRank, LocalSize int
}

// launchers lists the variables that each sets, the innermost first: srun may start torchrun or mpirun.
var launchers = []struct{ name, rank, size, localRank, localSize string }{
	{Torchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
	{OpenMPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
	{MPICH, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
	{Slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""}, // which is 1 in the shell that salloc starts
	{Slurm, "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", ""},
}

// Launched reads the environment that a launcher gives its processes.
func Launched() (Launch, error) {
	// A batch script has Slurm's variables too, but is one process until it calls srun.
	batchScript := os.Getenv("SLURM_JOB_ID") != "" && os.Getenv("SLURM_STEP_ID") == ""
	for _, l := range launchers {
		rank, size := os.Getenv(l.rank), os.Getenv(l.size)
		if rank == "" || size == "" || l.name == Slurm && batchScript {
			continue
		}
		launch := Launch{Launcher: l.name, Rank: number(l.rank, -1), Size: number(l.size, -1), LocalSize: number(l.localSize, 0)}
		if launch.Rank < 0 || launch.Rank >= launch.Size {
			return Launch{Size: 1}, fmt.Errorf("%s is %q and %s is %q, which is no rank of a job", l.rank, rank, l.size, size)
		}
		launch.LocalRank = number(l.localRank, number("SLURM_LOCALID", launch.Rank))
		return launch, nil
	}
	return Launch{Size: 1}, nil
}

// IsJobVariable reports whether an environment variable ties a process to its job. Slurm's are left to its commands.
func IsJobVariable(name string) bool {
	for _, l := range launchers {
		if l.name != Slurm && slices.Contains([]string{l.rank, l.size, l.localRank, l.localSize}, name) {
			return true
		}
	}
	return slices.ContainsFunc([]string{"NCCL_COMM_ID", "NCCL_HOSTID", "PMI_", "PMIX_", "OMPI_MCA_orte_", "OMPI_MCA_ess"}, func(prefix string) bool {
		return strings.HasPrefix(name, prefix)
	})
}

func number(variable string, otherwise int) int {
	if n, err := strconv.Atoi(os.Getenv(variable)); err == nil && n >= 0 {
		return n
	}
	return otherwise
}

// Address returns the host and port at which rank 0 can listen for the others, or "" if the launcher gives none.
func (l Launch) Address() string {
	const firstPort, ports = 20000, 10000
	if host := os.Getenv("MASTER_ADDR"); host != "" {
		if l.LocalSize == l.Size {
			host = "127.0.0.1"
		}
		return net.JoinHostPort(host, strconv.Itoa(number("MASTER_PORT", 29500)+1)) // torchrun's own store has the port itself
	}
	nodes := os.Getenv("SLURM_STEP_NODELIST")
	if nodes == "" || l.Launcher == OpenMPI || os.Getenv("MPI_LOCALRANKID") != "" { // mpirun orders the machines its own way
		return ""
	}
	return fmt.Sprintf("%s:%d", firstHost(nodes), firstPort+(100*number("SLURM_JOB_ID", 0)+number("SLURM_STEP_ID", 0))%ports)
}

// firstHost reads Slurm's lists of machines, such as "gpu[07-09,12],login".
func firstHost(list string) (host string) {
	for {
		at := strings.IndexAny(list, "[,")
		if at < 0 {
			return host + list
		}
		if host += list[:at]; list[at] == ',' {
			return host
		}
		numbers, rest, _ := strings.Cut(list[at+1:], "]")
		host, list = host+numbers[:strings.IndexAny(numbers+",", "-,")], rest
	}
}

// TimeoutSetting is the environment variable that says how long a rank waits for the others.
const TimeoutSetting = "KILN_RANK_TIMEOUT"

// Timeout returns that time: 5 minutes unless it is set, and 0 for no limit.
func Timeout() (time.Duration, error) {
	text := os.Getenv(TimeoutSetting)
	if text == "" {
		return 5 * time.Minute, nil
	}
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout < 0 {
		return 0, fmt.Errorf("%s is %q; it must be a time such as 30s or 20m, or 0 for no limit", TimeoutSetting, os.Getenv(TimeoutSetting))
	}
	return timeout, nil
}
