package worker

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"kiln/repl/wire"
)

// A process is one worker process, from its start to its end. A restart makes a new one.
type process struct {
	cmd   *exec.Cmd
	conn  *net.UnixConn
	link  *link
	front wire.Front
	ended chan struct{} // closed once the process is gone, and cause is final

	mu      sync.Mutex
	cause   string            // why it ended, or was ended
	names   map[string]bool   // what its cells declared
	comms   map[string]string // the target of each open comm
	cells   int               // how many of its cells are running
	crashed bool              // kiln did not end it
	closing bool              // it was asked to end, so the user is not told when it does
}

func startProcess(command []string, front wire.Front, launch launch) (*process, error) {
	conn, theirConn, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirConn.Close()
	crash, theirCrash, err := socketPair()
	if err != nil {
		conn.Close()
		return nil, err
	}
	defer theirCrash.Close()

	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = launch.dir, append(slices.Clip(launch.env), fmt.Sprintf("%s=%d", mediumVariable, front.Medium()))
	cmd.Stderr = os.Stderr // for a failure before the session has taken it over
	cmd.ExtraFiles = []*os.File{theirConn, theirCrash}
	if launch.pmi != nil {
		cmd.ExtraFiles, cmd.Env = append(cmd.ExtraFiles, launch.pmi), append(cmd.Env, fmt.Sprintf("%s=%d", pmiVariable, pmiDescriptor))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C is the front's to interpret.
	if err := cmd.Start(); err != nil {
		conn.Close()
		crash.Close()
		return nil, fmt.Errorf("start the worker: %w", err)
	}
	p := &process{
		cmd: cmd, conn: conn, link: newLink(conn), front: front, ended: make(chan struct{}),
		names: map[string]bool{}, comms: map[string]string{},
	}
	go p.watch(crash)
	return p, nil
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("connect to the worker: %w", err)
	}
	syscall.CloseOnExec(pair[0])
	syscall.CloseOnExec(pair[1])
	theirs = os.NewFile(uintptr(pair[1]), "worker")
	if ours, err = unixConn(os.NewFile(uintptr(pair[0]), "supervisor")); err != nil {
		theirs.Close()
	}
	return ours, theirs, err
}

// watch serves the process until it ends, and then says why it did, unless a running cell will.
func (p *process) watch(crash *net.UnixConn) {
	defer close(p.ended)
	found := make(chan crashOutput, 1)
	go func() { found <- readCrashOutput(crash) }()

	p.link.serve(p.input, p.show)
	p.conn.Close()
	p.kill("")
	_ = p.cmd.Wait() // ProcessState has the status.
	output := <-found

	p.mu.Lock()
	if p.cause == "" {
		p.cause, p.crashed = output.cause(p.cmd.ProcessState), true
	}
	closing, idle := p.closing, p.cells == 0
	p.mu.Unlock()
	if closing {
		return
	}
	output.show(p.front)
	for id := range p.openComms() {
		p.show(wire.Comm{Kind: wire.CommClose, ID: id})
	}
	if idle {
		for _, line := range p.crashReport().Report() {
			p.front.Send(wire.Stream{Stderr: true, Text: line + "\n"})
		}
	}
}

func (p *process) input(ctx context.Context, _ any) any {
	text, err := p.front.Input(ctx)
	return inputReply{Text: text, OK: err == nil}
}

func (p *process) show(output wire.Output) {
	if comm, ok := output.(wire.Comm); ok {
		p.track(comm)
	}
	p.front.Send(output)
}

func (p *process) track(comm wire.Comm) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch comm.Kind {
	case wire.CommOpen:
		p.comms[comm.ID] = comm.Target
	case wire.CommClose:
		delete(p.comms, comm.ID)
	}
}

func (p *process) openComms() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.comms)
}

// execute runs a cell. If the process ends meanwhile, or has to, that is the cell's error.
func (p *process) execute(ctx context.Context, cell wire.Cell) wire.Outcome {
	p.countCells(+1)
	defer p.countCells(-1)
	reply, err := p.link.call(ctx, cell)
	outcome, _ := reply.(wire.Outcome)
	p.remember(outcome)
	if outcome.Fatal != "" {
		p.kill(outcome.Fatal)
	} else if err == nil {
		return outcome
	}
	<-p.ended
	crash := p.crashReport()
	if outcome.Error != nil {
		crash.Trace = slices.Concat(outcome.Error.Report(), crash.Trace)
	}
	return wire.Outcome{Error: crash}
}

func (p *process) countCells(change int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cells += change
}

func (p *process) remember(outcome wire.Outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if outcome.Reset {
		clear(p.names)
	}
	for _, name := range outcome.Declared {
		p.names[name] = true
	}
}

func (p *process) crashReport() *wire.Error {
	cause, _ := p.endCause()
	return crashError(cause, p.declared())
}

func (p *process) declared() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.names))
}

// endCause returns why the process ended, and whether that was because the session is closing.
func (p *process) endCause() (cause string, closing bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cause, p.closing
}

func (p *process) hasCrashed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.crashed
}

// kill ends the process and the commands that it started. The first cause given is the one reported.
func (p *process) kill(cause string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gone() {
		// The process has ended, and another may have its id by now.
		return
	}
	if p.cause == "" {
		p.cause = cause
	}
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
}

func (p *process) gone() bool { return isClosed(p.ended) }

func isClosed(channel chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// close asks the process to end, and waits until it has.
func (p *process) close() {
	p.mu.Lock()
	p.closing = true
	p.mu.Unlock()
	_ = p.conn.CloseWrite() // It fails if the process has ended already.
	if !waitsForOtherRanks() {
		defer time.AfterFunc(2*exitGrace, func() { p.kill("") }).Stop()
	}
	<-p.ended
}
