package worker

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"kiln/repl/wire"
)

// Up to immediateWrites in a batchPeriod cross the link at once, so that what a cell prints just before
// a crash is seen. A flood goes in batches.
const (
	batchPeriod     = 5 * time.Millisecond
	immediateWrites = 32
	batchBytes      = 32 << 10
)

// maxDisplayBytes is the size of the largest display or comm message.
const maxDisplayBytes = 64 << 20

// A remoteFront is the front as a worker's session sees it.
type remoteFront struct {
	link   *link
	medium wire.Medium
	crash  *os.File

	mu     sync.Mutex
	writes int         // in this batchPeriod
	stream wire.Stream // what the batch belongs to, without the text
	batch  []byte
}

func (f *remoteFront) Medium() wire.Medium { return f.medium }

func (f *remoteFront) Send(output wire.Output) {
	if size := outputSize(output); size > maxDisplayBytes {
		output = wire.Stream{Stderr: true, Text: fmt.Sprintf(
			"kiln: a display of %d MiB was not shown: the limit is %d MiB\n", size>>20, maxDisplayBytes>>20)}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if stream, ok := output.(wire.Stream); ok {
		f.write(stream)
		return
	}
	f.sendBatch()
	f.link.send(packet{Body: output})
}

func (f *remoteFront) write(stream wire.Stream) {
	if stream.Stderr != f.stream.Stderr || stream.Origin != f.stream.Origin {
		f.sendBatch()
		f.stream = wire.Stream{Stderr: stream.Stderr, Origin: stream.Origin}
	}
	for text := stream.Text; text != ""; {
		n := min(len(text), batchBytes-len(f.batch))
		f.batch, text = append(f.batch, text[:n]...), text[n:]
		if len(f.batch) == batchBytes {
			f.sendBatch()
		}
	}
	if f.writes == 0 {
		time.AfterFunc(batchPeriod, f.endPeriod)
	}
	if f.writes++; f.writes <= immediateWrites {
		f.sendBatch()
	}
}

func (f *remoteFront) endPeriod() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sendBatch()
	if f.writes <= immediateWrites {
		f.writes = 0
		return
	}
	// The output is likely to keep coming, so in the next period all of it is batched.
	f.writes = immediateWrites
	time.AfterFunc(batchPeriod, f.endPeriod)
}

func (f *remoteFront) flush() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sendBatch()
}

func (f *remoteFront) sendBatch() {
	if len(f.batch) > 0 {
		f.link.send(packet{Body: wire.Stream{Stderr: f.stream.Stderr, Origin: f.stream.Origin, Text: string(f.batch)}})
		f.batch = f.batch[:0]
	}
}

func (f *remoteFront) Input(ctx context.Context) (string, error) {
	f.flush()
	reply, _ := f.link.call(ctx, inputRequest{})
	if input, _ := reply.(inputReply); input.OK {
		return input.Text, nil
	}
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	return "", io.EOF
}

// KeepOnCrash gives the supervisor the read ends of the pipes that the session put behind descriptors 1 and 2.
// It reads them only once the worker is dying: the runtime prints a fatal error there, after it has stopped every goroutine that could read it.
func (f *remoteFront) KeepOnCrash(stdout, stderr *os.File) {
	rights := syscall.UnixRights(descriptor(stdout), descriptor(stderr))
	_ = syscall.Sendmsg(descriptor(f.crash), []byte{0}, rights, nil, 0) // Without them a crash is only less well explained.
}

// descriptor is file.Fd, but leaves the file's mode as it is.
func descriptor(file *os.File) int {
	number := -1
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { number = int(fd) })
	}
	return number
}

func outputSize(output wire.Output) (size int) {
	var data wire.Bundle
	switch output := output.(type) {
	case wire.Result:
		data = output.Data
	case wire.Display:
		data = output.Data
	case wire.Comm:
		size = len(output.Data)
		for _, buffer := range output.Buffers {
			size += len(buffer)
		}
	}
	for _, form := range data {
		size += len(form)
	}
	return size
}
