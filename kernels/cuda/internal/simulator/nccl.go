package simulator

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file stands in for NCCL. Its ranks are processes, each with a simulated GPU, and every collective is a gather
// through rank 0. Where NCCL would hang or mix data, because ranks make different calls, it panics.

// A job is one rank's connections: to rank 0, or on rank 0 to all the others. Its communicators share them.
type job struct {
	rank, size int
	peers      []*peer
	broken     atomic.Bool
}

type peer struct {
	net.Conn
	*gob.Encoder
	*gob.Decoder
}

// A part is what one rank gives to a collective.
type part struct {
	Rank int
	Call string
	Data []byte
}

var (
	// communicators maps a handle to its job. It has a lock of its own, since a collective holds the device's.
	communicators sync.Map
	lastHandle    atomic.Uintptr
)

func newCommunicator(j *job) uintptr {
	handle := lastHandle.Add(1)
	communicators.Store(handle, j)
	return handle
}

// JoinRanks is ncclCommInitRank. The id holds rank 0's address.
func JoinRanks(id [128]byte, rank, size int) (comm uintptr, err error) {
	j, address := &job{rank: rank, size: size}, unix.ByteSliceToString(id[:])
	connect, peers := func() (net.Conn, error) { return dial(address) }, 1
	if rank == 0 {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return 0, err
		}
		defer listener.Close()
		connect, peers = listener.Accept, size-1
	}
	for range peers {
		conn, err := connect()
		if err != nil {
			return 0, err
		}
		j.peers = append(j.peers, &peer{conn, gob.NewEncoder(conn), gob.NewDecoder(conn)})
	}
	return newCommunicator(j), nil
}

func dial(address string) (net.Conn, error) {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil || time.Since(start) > time.Minute {
			return conn, err
		}
	}
}

// CallNCCL calls another function of NCCL, with the arguments that C would get.
func CallNCCL(name string, a ...uintptr) error {
	if name == "ncclGetUniqueId" {
		listener, err := net.Listen("tcp", "127.0.0.1:0") // only to find a free port
		if err != nil {
			return err
		}
		copy(hostBytes(a[0], 128), cmp.Or(os.Getenv("NCCL_COMM_ID"), listener.Addr().String()))
		return listener.Close()
	}
	handle := a[map[string]int{"ncclAllReduce": 5, "ncclBroadcast": 5, "ncclAllGather": 4}[name]]
	found, ok := communicators.Load(handle)
	if !ok {
		return fmt.Errorf("%s: %d is no communicator", name, handle)
	}
	switch j := found.(*job); name {
	case "ncclCommSplit":
		*at[uintptr](a[3]) = newCommunicator(j)
	case "ncclCommGetAsyncError":
		if j.broken.Load() {
			const remoteError = 6
			*at[int32](a[1]) = remoteError
		}
	case "ncclCommAbort":
		for _, p := range j.peers {
			p.Close()
		}
		communicators.Delete(handle)
	case "ncclCommDestroy":
		communicators.Delete(handle)
	default:
		mu.Lock()
		defer mu.Unlock()
		gpu.submit(find[stream](gpu, a[len(a)-1]), j.collective(name, a))
	}
	return nil
}

// collective returns the work of ncclAllReduce, ncclAllGather or ncclBroadcast.
func (j *job) collective(name string, a []uintptr) func(*device) {
	const uint8Type, uint32Type, int64Type, float32Type = 1, 3, 4, 7
	send, receive, element, opOrRoot := uint64(a[0]), uint64(a[1]), a[3], int(a[4])
	bytes, call := int(a[2])*map[uintptr]int{uint8Type: 1, uint32Type: 4, int64Type: 8, float32Type: 4}[element], fmt.Sprint(name, a[2:len(a)-1])
	return func(d *device) {
		parts, err := j.gather(part{j.rank, call, d.global(send, bytes)})
		if err != nil {
			j.broken.Store(true)
			return
		}
		for rank, p := range parts {
			if p.Call != call {
				panic(fmt.Sprintf("rank %d calls %s, but rank %d %s", j.rank, call, rank, p.Call))
			}
		}
		switch name {
		case "ncclAllGather":
			for rank, p := range parts {
				copy(d.global(receive+uint64(rank*bytes), bytes), p.Data)
			}
		case "ncclBroadcast":
			copy(d.global(receive, bytes), parts[opOrRoot].Data)
		default:
			reduction := map[uintptr]func([]part, int) []byte{uint32Type: reduce[uint32], int64Type: reduce[int64], float32Type: reduce[float32]}[element]
			copy(d.global(receive, bytes), reduction(parts, opOrRoot))
		}
	}
}

// gather returns every rank's part.
func (j *job) gather(own part) (all []part, err error) {
	if j.rank > 0 {
		err = errors.Join(j.peers[0].Encode(own), j.peers[0].Decode(&all))
		return all, err
	}
	all = make([]part, j.size)
	all[0] = own
	for _, p := range j.peers {
		var theirs part
		if err := p.Decode(&theirs); err != nil {
			return nil, err
		}
		all[theirs.Rank] = theirs
	}
	for _, p := range j.peers {
		err = errors.Join(err, p.Encode(all))
	}
	return all, err
}

// reduce combines the parts in the first of them, and returns that.
func reduce[T uint32 | int64 | float32](parts []part, op int) []byte {
	const sumOp, maxOp, minOp = 0, 2, 3
	values := func(p part) []T {
		return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(p.Data))), len(p.Data)/int(unsafe.Sizeof(T(0))))
	}
	result := values(parts[0])
	for _, p := range parts[1:] {
		for i, value := range values(p) {
			result[i] = [...]T{sumOp: result[i] + value, maxOp: max(result[i], value), minOp: min(result[i], value)}[op]
		}
	}
	return parts[0].Data
}
