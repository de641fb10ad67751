package dist

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"sync"
	"time"

	"kiln/internal/ranks"
	"kiln/kernels"
	"kiln/kernels/cuda"
	"kiln/kernels/mpi"
	"kiln/ops"
	"kiln/ops/internal/collective"
)

// Init joins the job that torchrun, srun, Open MPI or MPICH started, and returns once all its ranks have.
// With no launcher the process is the only rank. A second call does nothing. If the job cannot be joined it panics
// with an *ops.Error, since ranks that went on alone would each train a model and save it in the same place.
//
// Each rank has the GPU of its number on its machine, unless KILN_DEVICE names another. Ranks start with the same
// random numbers, so they make the same model; a trainer then gives each its own.
func Init() {
	if err := join(); err != nil {
		panic(ops.Errorf("dist.Init", "%v", err))
	}
}

var join = sync.OnceValue(func() error {
	launch, err := ranks.Launched()
	if err != nil || launch.Size == 1 {
		return err
	}
	if err := connect(launch); err != nil {
		return fmt.Errorf("rank %d of %d cannot join the job that %s started: %w", launch.Rank, launch.Size, launch.Launcher, err)
	}
	return nil
})

func connect(launch ranks.Launch) error {
	timeout, err := ranks.Timeout()
	if err != nil {
		return err
	}
	if _, err := ops.OpenDevice(); err != nil {
		return err
	}
	g := &ranks.Group{Launch: launch}
	if gpu, ok := collective.Ops.Device().(*cuda.Backend); ok {
		g.Communicator, err = connectGPUs(gpu, g, timeout)
	} else {
		g.Communicator, err = connectCPUs(launch, timeout)
	}
	if err == nil {
		ranks.Join(g)
	}
	return err
}

func connectCPUs(launch ranks.Launch, timeout time.Duration) (kernels.Communicator, error) {
	if launch.Launcher == ranks.Torchrun {
		return nil, fmt.Errorf("ranks on the CPU, and GPUs with no MASTER_ADDR, talk through MPI; start the job with mpiexec. %s", mpi.Advice)
	}
	return mpi.Open(launch.Launcher == ranks.OpenMPI, launch.Rank, launch.Size, timeout)
}

// A gpuCommunicator is NCCL's, and the MPI through which its ranks found each other, if they did.
type gpuCommunicator struct {
	kernels.Communicator
	hosts kernels.Communicator
}

func connectGPUs(gpu *cuda.Backend, g *ranks.Group, timeout time.Duration) (_ kernels.Communicator, err error) {
	job := cuda.Job{
		Rank: g.Rank, Size: g.Size, Address: cmp.Or(os.Getenv("NCCL_COMM_ID"), g.Address()), OneMachine: g.LocalSize == g.Size, Timeout: timeout,
		Lost: func(cause error) { collective.Ops.FailReads(g.Break(cause)) },
	}
	c := &gpuCommunicator{}
	if job.Address != "" {
		// Slurm, or a script between mpirun and kiln, may show each rank one GPU of its own.
		job.SharesGPU = g.LocalSize > cuda.Count() && (g.Launcher == ranks.Torchrun || os.Getenv("CUDA_VISIBLE_DEVICES") == "")
	} else {
		if c.hosts, err = connectCPUs(g.Launch, timeout); err != nil {
			return nil, err
		}
		if job.SharesGPU, err = anyGPUIsShared(gpu, c.hosts); err != nil {
			return nil, err
		}
		job.Share = func(id []byte) ([]byte, error) { return c.hosts.Exchange(id, false) } // which begins with rank 0's
	}
	if job.SharesGPU && g.Rank == 0 {
		fmt.Fprintln(log.Writer(), "several ranks share one GPU, which is slow")
	}
	c.Communicator, err = gpu.Connect(job)
	return c, err
}

func anyGPUIsShared(gpu *cuda.Backend, hosts kernels.Communicator) (bool, error) {
	own, err := gpu.UUID()
	if err != nil {
		return false, err
	}
	all, err := hosts.Exchange(own, false)
	distinct := map[string]bool{}
	for uuid := range slices.Chunk(all, len(own)) {
		distinct[string(uuid)] = true
	}
	return len(distinct) < len(all)/len(own), err
}

func (c *gpuCommunicator) Close() error {
	err := c.Communicator.Close()
	if c.hosts != nil {
		err = errors.Join(err, c.hosts.Close())
	}
	return err
}

// Close leaves the job, once every rank has called it. A compiled program defers it after Init, so that the
// other ranks hear of a panic, and the launcher of a clean end. In a cell or under `kiln run` it does nothing.
func Close() error {
	if ranks.InSession.Load() {
		return nil
	}
	cause := recover()
	if cause == nil {
		return ranks.Quit("")
	}
	_ = ranks.Quit(fmt.Sprint(cause)) // the panic says more
	panic(cause)
}
