package worker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"kiln/internal/ranks"
	"kiln/repl/wire"
)

// A launch is what a worker is started with.
type launch struct {
	dir string
	env []string
	// pmi is the connection through which MPICH's ranks reach their launcher, or nil.
	pmi *os.File
}

// pmiVariable holds the number of that connection's descriptor.
const pmiVariable = "PMI_FD"

// inheritedPMI returns the connection that a launcher gave this process, or nil.
var inheritedPMI = sync.OnceValue(func() *os.File {
	descriptor, err := strconv.Atoi(os.Getenv(pmiVariable))
	var status syscall.Stat_t
	if err != nil || syscall.Fstat(descriptor, &status) != nil || status.Mode&syscall.S_IFMT != syscall.S_IFSOCK {
		return nil
	}
	return os.NewFile(uintptr(descriptor), "pmi")
})

// launchRanks returns a launch for each rank, and the function to call once their workers have ended.
func launchRanks(command []string, request wire.Ranks) (launches []launch, release func(), err error) {
	base := launch{dir: request.Dir, env: slices.Concat(os.Environ(), request.Env)}
	if request.Count <= 1 {
		base.pmi = inheritedPMI()
		return []launch{base}, func() {}, nil
	}
	// Ranks wait for each other with no timeout, since the user can interrupt a slow one, and a dead one is noticed at once.
	defaults := []string{ranks.TimeoutSetting + "=0", fmt.Sprint("GOMAXPROCS=", max(runtime.GOMAXPROCS(0)/request.Count, 1))}
	base.env = slices.Concat(defaults, base.env, []string{wire.RankVariable + "=1", "RANK=", "MASTER_ADDR="})
	if request.Launcher != "" {
		return launchThroughMPI(command, request, base)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0") // only to find a free port
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	for rank := range request.Count {
		launches = append(launches, launch{dir: base.dir, env: slices.Concat(base.env, []string{
			fmt.Sprint("RANK=", rank), fmt.Sprint("LOCAL_RANK=", rank), fmt.Sprint("WORLD_SIZE=", request.Count),
			fmt.Sprint("LOCAL_WORLD_SIZE=", request.Count), fmt.Sprint("NCCL_COMM_ID=", listener.Addr()),
		})})
	}
	return launches, func() {}, nil
}

// MPI's ranks must come from its own launcher, and workers must be the supervisor's own children. So mpiexec starts
// a proxy for each rank, which hands the supervisor the rank's environment and its connection to mpiexec, and then stays alive in the worker's place.

// proxyVariable holds the socket to which a proxy connects.
const proxyVariable = "KILN_RANK_PROXY"

// A handover is what a proxy sends, after the descriptor of its PMI connection if it has one.
type handover struct {
	Rank int
	Env  []string
}

func launchThroughMPI(command []string, request wire.Ranks, base launch) (launches []launch, release func(), err error) {
	const launchTime = time.Minute
	folder, err := os.MkdirTemp("", "kiln-ranks")
	if err != nil {
		return nil, nil, err
	}
	defer os.RemoveAll(folder)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(folder, "socket")})
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	var said bytes.Buffer
	placing := []string{"-n", strconv.Itoa(request.Count), "-host", fmt.Sprint("localhost:", request.Count), "--bind-to", "none"}
	mpiexec := exec.Command(request.Launcher, append(placing, command...)...)
	mpiexec.Env, mpiexec.Stdout, mpiexec.Stderr = append(base.env, proxyVariable+"="+listener.Addr().String()), &said, &said
	mpiexec.SysProcAttr, mpiexec.WaitDelay = &syscall.SysProcAttr{Setsid: true}, exitGrace // Ctrl-C is the front's to interpret.
	if err := mpiexec.Start(); err != nil {
		return nil, nil, err
	}
	ended := make(chan struct{})
	go func() {
		_ = mpiexec.Wait() // what it said explains a failure
		close(ended)
		listener.Close()
	}()
	var held []io.Closer
	release = func() {
		for _, c := range held {
			c.Close()
		}
		defer time.AfterFunc(exitGrace, func() { _ = mpiexec.Process.Kill() }).Stop()
		<-ended
	}
	launches = make([]launch, request.Count)
	_ = listener.SetDeadline(time.Now().Add(launchTime))
	for range launches {
		var h handover
		var pmi *os.File
		proxy, err := listener.AcceptUnix()
		if err == nil {
			h, pmi, err = receiveHandover(proxy)
			held = append(held, proxy, pmi)
		}
		if err != nil || h.Rank >= len(launches) {
			release()
			return nil, nil, fmt.Errorf("%s did not start %d ranks: %s", request.Launcher, request.Count, cmp.Or(strings.TrimSpace(said.String()), fmt.Sprint(err)))
		}
		launches[h.Rank] = launch{base.dir, h.Env, pmi}
	}
	return launches, release, nil
}

func receiveHandover(proxy *net.UnixConn) (h handover, pmi *os.File, err error) {
	control := make([]byte, syscall.CmsgSpace(4))
	_, size, _, _, err := proxy.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return h, nil, err
	}
	if messages, _ := syscall.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		if descriptors, _ := syscall.ParseUnixRights(&messages[0]); len(descriptors) == 1 {
			pmi = os.NewFile(uintptr(descriptors[0]), "pmi")
		}
	}
	return h, pmi, json.NewDecoder(proxy).Decode(&h)
}

// serveAsProxy returns when the supervisor has no more use for the rank.
func serveAsProxy(socket string) error {
	os.Unsetenv(proxyVariable)
	place, launchErr := ranks.Launched()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err := errors.Join(launchErr, err); err != nil {
		return err
	}
	defer conn.Close()
	var rights []byte
	if pmi := inheritedPMI(); pmi != nil {
		rights = syscall.UnixRights(descriptor(pmi))
	}
	_, _, err = conn.WriteMsgUnix([]byte{0}, rights, nil)
	if err := errors.Join(err, json.NewEncoder(conn).Encode(handover{place.Rank, os.Environ()})); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}

// waitsForOtherRanks reports whether this process is one of several that a launcher started. A worker's session then
// closes only when all do, which takes as long as the slowest rank's program.
func waitsForOtherRanks() bool {
	place, _ := ranks.Launched()
	return place.Size > 1
}
