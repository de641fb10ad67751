package cuda

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
	"kiln/kernels/cuda/internal/nccl"
	"kiln/kernels/internal/await"
	"kiln/kernels/internal/intmath"
)

// Count returns the number of GPUs, which is 0 if the driver does not start.
func Count() int { return driver.Count() }

// UUID returns 16 bytes that tell the GPU from all others.
func (b *Backend) UUID() ([]byte, error) {
	defer b.enter().leave()
	return b.gpu.UUID(b.ordinal)
}

// A Job says how a process joins the other ranks.
type Job struct {
	Rank, Size int
	// Address is where rank 0 listens, or else Share returns rank 0's argument on every rank.
	Address string
	Share   func(id []byte) ([]byte, error)
	// OneMachine is set if all ranks are on this machine, and SharesGPU if several of those that are have one GPU.
	OneMachine, SharesGPU bool
	// Timeout is the longest that a rank waits for the others, or 0 for no limit.
	Timeout time.Duration
	// Lost is called before collectives are aborted, after which tensors may hold anything.
	Lost func(error)
}

// A communicator is a [kernels.Communicator] on NCCL. Collectives are commands like any other, so graphs
// capture them. Messages have a communicator and a stream of their own, and so overtake queued work.
type communicator struct {
	Job
	b *Backend
	// order is memory that every collective claims to write, which keeps a graph from reordering them.
	order kernels.Addr

	data, messages *nccl.Comm
	failure        atomic.Pointer[error] // why they were aborted
	closed         chan struct{}
	watcher        sync.WaitGroup

	mu      sync.Mutex // guards all below
	gpu     *driver.Context
	stream  driver.Stream
	mailbox []byte // page-locked: this rank's message, and then all of them
	mapped  uintptr
}

// A message is sent after a header of this size, which keeps it aligned. Its first byte is set if
// the rank has reported a bad index since its last message.
const messageHeader = 16

// Connect joins the GPUs of a job through NCCL.
func (b *Backend) Connect(job Job) (kernels.Communicator, error) {
	setDefault("NCCL_GRAPH_REGISTER", "0") // or ranks would have to agree on when to capture a graph
	if job.Address != "" {
		os.Setenv("NCCL_COMM_ID", job.Address)
	}
	if job.OneMachine {
		setDefault("NCCL_SOCKET_IFNAME", "lo")
	}
	if job.OneMachine && job.SharesGPU {
		setDefault("NCCL_IB_DISABLE", "1")
	}
	if job.SharesGPU { // NCCL refuses that within one machine, so each rank passes for a machine
		setDefault("NCCL_HOSTID", fmt.Sprint("kiln-rank-", job.Rank))
	}
	lib, err := openNCCL(b.gpu.Version)
	if err != nil {
		return nil, err
	}
	c := &communicator{Job: job, b: b, closed: make(chan struct{})}
	if c.gpu, err = driver.Open(b.ordinal); err != nil {
		return nil, err
	}
	if err := await.Call(job.Timeout, func() error { return onThread(c.gpu, func() error { return c.join(lib) }) }); err != nil {
		return nil, err
	}
	c.watcher.Go(c.watch)
	return c, nil
}

func setDefault(variable, value string) {
	if os.Getenv(variable) == "" {
		os.Setenv(variable, value)
	}
}

// onThread runs f on a thread that has the context.
func onThread(gpu *driver.Context, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := gpu.MakeCurrent(); err != nil {
		return err
	}
	return f()
}

func (c *communicator) join(lib *nccl.Library) (err error) {
	var id nccl.ID
	if c.Address != "" || c.Rank == 0 {
		if id, err = lib.NewID(); err != nil {
			return err
		}
	}
	if c.Address == "" {
		shared, err := c.Share(id.Bytes[:])
		if err != nil {
			return err
		}
		copy(id.Bytes[:], shared)
	}
	if c.data, err = lib.Join(id, c.Rank, c.Size); err != nil {
		return err
	}
	if c.messages, err = c.data.Duplicate(c.Rank); err != nil {
		return err
	}
	if c.stream, err = c.gpu.NewUrgentStream(); err != nil {
		return err
	}
	mailbox, mapped, err := c.gpu.AllocHost((1 + c.Size) * (messageHeader + kernels.MaxMessage))
	c.mailbox, c.mapped, c.order = mailbox, uintptr(mapped), kernels.Addr(mapped)
	return err
}

// use calls f unless the communicators have been aborted.
func (c *communicator) use(f func() error) error {
	if err := c.aborted(); err != nil {
		return err
	}
	return f()
}

func (c *communicator) aborted() error {
	if err := c.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *communicator) Exchange(message []byte, patient bool) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size, timeout := messageHeader+intmath.RoundUp(len(message), messageHeader), c.Timeout
	if patient {
		timeout = 0
	}
	c.mailbox[0] = byte(flag(c.b.faults.taken.Swap(false)))
	copy(c.mailbox[messageHeader:], message)
	// The call itself blocks the first time, while NCCL connects.
	err := await.Call(timeout, func() error {
		return onThread(c.gpu, func() error {
			err := c.use(func() error { return c.messages.AllGather(c.mapped, c.mapped+uintptr(size), size, uintptr(c.stream)) })
			if err != nil {
				return err
			}
			return await.Until(0, 2*time.Millisecond, func() (bool, error) {
				idle, err := c.gpu.Idle(c.stream)
				// After a failure of the network the kernel may end, or may not.
				return idle, cmp.Or(c.aborted(), err, c.use(c.messages.Err))
			})
		})
	})
	if err != nil {
		c.abort(err)
	}
	if err := c.aborted(); err != nil { // an abort also ends the kernel
		return nil, err
	}
	var all []byte
	reported := false
	for piece := range slices.Chunk(c.mailbox[size:][:c.Size*size], size) {
		all, reported = append(all, piece[messageHeader:][:len(message)]...), reported || piece[0] != 0
	}
	if reported {
		if err := kernels.Attempt(c.b.reopenGate); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// reopenGate lets updates run again after another rank has reported the bad index that held them.
func (b *Backend) reopenGate() {
	b.Sync()
	if b.faults.report.ready.Load() == 0 {
		b.Upload(b.faults.gate, make([]byte, 4))
	}
}

func (c *communicator) Start(collective kernels.Collective) error {
	span := collective.Span
	data, size := uintptr(span.Addr), span.Len*span.DType.Size()
	return c.enqueue(collective, []kernels.View{{Addr: span.Addr, DType: span.DType, Shape: []int{span.Len}, Strides: []int{1}}}, func(stream uintptr) error {
		switch collective.Kind {
		case kernels.AllGather:
			return c.data.AllGather(data+uintptr(c.Rank*size/c.Size), data, size/c.Size, stream)
		case kernels.Broadcast:
			return c.data.Broadcast(data, size, collective.Root, stream)
		}
		element := map[kernels.DType]uintptr{kernels.Float32: nccl.Float32, kernels.Int64: nccl.Int64}[span.DType]
		return c.data.AllReduce(data, span.Len, element, [...]uintptr{kernels.AllSum: nccl.Sum, kernels.AllMax: nccl.Max, kernels.AllMin: nccl.Min}[collective.Kind], stream)
	})
}

// Finish has nothing to wait for, since the stream keeps the order. It only combines the ranks' fault gates,
// so that a bad index on one rank stops the updates of all.
func (c *communicator) Finish() error {
	gate := c.b.faults.gate
	return c.enqueue(kernels.Collective{Kind: kernels.AllMax, Span: kernels.Span{Addr: gate}}, nil, func(stream uintptr) error {
		return c.data.AllReduce(uintptr(gate), 1, nccl.Uint32, nccl.Max, stream)
	})
}

// enqueue queues a call that writes views. With none it runs alone.
func (c *communicator) enqueue(key kernels.Collective, views []kernels.View, issue func(stream uintptr) error) error {
	if err := c.aborted(); err != nil {
		return err
	}
	failure := kernels.Attempt(func() {
		b := c.b
		defer b.enter().writes(views...).leave()
		b.borrow(c.order, 1)
		b.enqueue(fmt.Append(nil, "nccl", key), func(stream uintptr) error { return c.use(func() error { return issue(stream) }) })
	})
	if failure != nil {
		return failure
	}
	return nil
}

// watch aborts the collectives when NCCL reports a failure, or when the back end has been waiting for the device for
// too long, as it does for a collective that a rank never joins.
func (c *communicator) watch() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for c.aborted() == nil {
		select {
		case <-c.closed:
			return
		case <-tick.C:
		}
		if err := c.awaitBackend(); err != nil {
			c.abort(err)
		}
	}
}

// awaitBackend returns once the call that holds the back end is over, or with an error if NCCL has one or the time is up.
func (c *communicator) awaitBackend() error {
	var free atomic.Bool
	go func() {
		c.b.mu.Lock()
		defer c.b.mu.Unlock()
		free.Store(true)
	}()
	return await.Until(c.Timeout, 0, func() (bool, error) { return free.Load(), c.use(c.data.Err) })
}

func (c *communicator) abort(cause error) {
	if c.failure.CompareAndSwap(nil, &cause) {
		c.Lost(cause)
		// Each stops its kernels at once, but may not return while a graph holds some.
		go c.data.Abort()
		go c.messages.Abort()
	}
}

// Close waits until every rank has all that was sent to it. Graphs may still hold the collectives' communicator,
// so that is left to the end of the process.
func (c *communicator) Close() error {
	if err := kernels.Attempt(c.b.Sync); err != nil {
		return err
	}
	close(c.closed)
	c.watcher.Wait()
	if _, err := c.Exchange(nil, false); err != nil {
		return err
	}
	return await.Call(c.Timeout, func() error { return onThread(c.gpu, c.messages.Destroy) })
}
