// Package kernel serves a session to Jupyter's clients, in version 5.5 of their protocol.
//
// [Serve] runs a kernel, and [Install] tells Jupyter how to start one. Requests travel in four lanes, each of which
// keeps its order: cells, widget messages, queries such as completion, and the debugger's. So the last three are answered while a cell runs.
package kernel

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-zeromq/zmq4"

	"kiln/kernel/internal/zmtp"
	"kiln/repl/wire"
	"kiln/repl/worker"
)

var limits = zmtp.Limits{
	Handshake:    10 * time.Second,
	Stall:        10 * time.Second,
	MessageBytes: 128 << 20,
	Frames:       4096,
	QueueBytes:   64 << 20,
}

// laneDepth is how many requests may wait in a lane before their client is no longer read.
const laneDepth = 1 << 14

// Config is what a kernel needs to run.
type Config struct {
	Connection Connection
	Worker     []string         // the command that starts a worker process
	Version    string           // of kiln
	Interrupts <-chan os.Signal // each one interrupts the running cell
}

type kernel struct {
	Config
	*publisher
	codec   *codec
	session *worker.Supervisor
	stop    context.CancelFunc
	ready   chan struct{} // closed once every field is set
	banner  atomic.Pointer[string]

	shell, control, stdin, iopub, heartbeat *zmtp.Socket

	cells                  *cellQueue
	comms, queries, debugs chan func()
	cell, comm, debugging  activity                // what is running in those lanes
	interruptedCell        atomic.Pointer[request] // the cell that the latest interrupt found running, if any
	history                history
	origins                origins
	prompter               prompter
}

// Serve runs a kernel until a client shuts it down, its parent process ends, or ctx is done.
func Serve(ctx context.Context, config Config) error {
	listeners, err := config.Connection.listen()
	if err != nil {
		return err
	}
	if config.Connection.Key == "" {
		log.Print("the connection file has no key, so anyone who can reach this kernel can run code as you")
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	k := &kernel{
		Config: config, codec: newCodec(config.Connection), stop: stop, ready: make(chan struct{}),
		origins: origins{known: map[cellKey]wire.Origin{}}, cells: newCellQueue(), comms: make(chan func(), laneDepth), queries: make(chan func(), laneDepth),
		debugs: make(chan func(), laneDepth),
	}
	c := config.Connection
	k.shell = zmtp.Serve(listeners[c.ShellPort], zmq4.Router, limits, k.receiver(&k.shell, k.onShell))
	k.control = zmtp.Serve(listeners[c.ControlPort], zmq4.Router, limits, k.receiver(&k.control, k.onControl))
	k.stdin = zmtp.Serve(listeners[c.StdinPort], zmq4.Router, limits, k.receiver(&k.stdin, k.prompter.onReply))
	k.iopub = zmtp.Serve(listeners[c.IOPubPort], zmq4.XPub, limits, k.onSubscription)
	k.heartbeat = zmtp.Serve(listeners[c.HeartbeatPort], zmq4.Rep, limits, (*zmtp.Peer).Send)
	for _, socket := range []*zmtp.Socket{k.shell, k.control, k.stdin, k.iopub, k.heartbeat} {
		defer socket.Close()
	}
	k.publisher = newPublisher(k.codec, k.iopub.Publish)
	if k.session, err = worker.Start(config.Worker, k); err != nil {
		return err
	}
	defer k.session.Close()
	defer k.pace.hurry()
	close(k.ready)
	k.run(ctx)
	return nil
}

func (k *kernel) run(ctx context.Context) {
	go k.logBanner(ctx)
	go k.runCells(ctx)
	go runLane(ctx, k.comms)
	go runLane(ctx, k.queries)
	go runLane(ctx, k.debugs)
	orphaned := watchParent(ctx)
	for {
		select {
		case <-k.Interrupts:
			k.interrupt()
		case <-orphaned:
			log.Print("the process that started this kernel has ended")
			return
		case <-ctx.Done():
			return
		}
	}
}

func runLane(ctx context.Context, lane <-chan func()) {
	for {
		select {
		case job := <-lane:
			job()
		case <-ctx.Done():
			return
		}
	}
}

func (k *kernel) logBanner(ctx context.Context) {
	banner, err := k.session.Banner()
	if err != nil {
		banner = err.Error()
	}
	if ctx.Err() == nil {
		k.banner.Store(&banner)
		log.Print(banner)
	}
}

// Medium says that Jupyter's clients can show everything.
func (*kernel) Medium() wire.Medium { return wire.Jupyter }

// receiver passes on the messages of a socket that are signed and new.
func (k *kernel) receiver(socket **zmtp.Socket, handle func(*request)) zmtp.Handler {
	return func(from *zmtp.Peer, frames [][]byte) {
		r, err := k.codec.decode(frames)
		if err != nil {
			log.Printf("ignored a message: %v", err)
			return
		}
		<-k.ready
		r.socket, r.identity = *socket, from.Identity()
		handle(r)
	}
}

func (k *kernel) onSubscription(from *zmtp.Peer, frames [][]byte) {
	from.Subscribe(frames, func(topic []byte) [][]byte {
		return k.codec.encode([][]byte{topic}, message{kind: "iopub_welcome", content: object{"subscription": string(topic)}})
	})
}

func (k *kernel) onShell(r *request) {
	switch r.kind {
	case "execute_request":
		k.cells.add(r)
	case string(wire.CommOpen), string(wire.CommMessage), string(wire.CommClose):
		k.comms <- k.afterQuickCells(r, k.deliverComm)
	case "shutdown_request": // Older clients send it here.
		k.onControl(r)
	default:
		k.queries <- k.afterQuickCells(r, k.answer)
	}
}

// afterQuickCells makes a job that lets the cells sent before r finish first, unless they take long.
func (k *kernel) afterQuickCells(r *request, handle func(*request)) func() {
	wait := k.cells.barrier()
	return func() {
		wait()
		k.whileBusy(r, handle)
	}
}

func (k *kernel) onControl(r *request) {
	switch r.kind {
	case "interrupt_request":
		k.whileBusy(r, func(r *request) {
			k.interrupt()
			k.reply(r, object{})
		})
	case "shutdown_request":
		k.whileBusy(r, k.confirmShutdown)
		k.stop()
	case "debug_request":
		k.debugs <- func() { k.whileBusy(r, k.debug) }
	case "kernel_info_request":
		k.pace.expectServer() // Jupyter Server asks on this channel when a browser connects.
		fallthrough
	default:
		k.whileBusy(r, k.answer)
	}
}

func (k *kernel) confirmShutdown(r *request) {
	var content struct{ Restart bool }
	_ = json.Unmarshal(r.content, &content) // Shut down however it was asked.
	k.reply(r, object{"restart": content.Restart})
	k.publish(message{kind: "shutdown_reply", parent: r, content: object{"status": "ok", "restart": content.Restart}})
}

func (k *kernel) interrupt() {
	k.session.EndStuckCell()
	k.interruptedCell.Store(k.cell.current())
	k.comm.interrupt()
	k.debugging.interrupt()
	k.cell.ifRunning(k.pace.hurry)
	k.cell.interrupt()
}

// whileBusy handles a request that is not a cell.
func (k *kernel) whileBusy(r *request, handle func(*request)) {
	k.status(r, "busy")
	handle(r)
	k.status(r, "idle")
	k.cell.ifRunning(func() { k.status(nil, "busy") }) // Clients take the last status for the kernel's.
}

func (k *kernel) status(parent *request, state string) {
	k.publish(message{kind: "status", parent: parent, content: object{"execution_state": state}})
}

// reply answers a request, with the status "ok" unless content has another.
func (k *kernel) reply(r *request, content object) {
	if content["status"] == nil {
		content["status"] = "ok"
	}
	kind := strings.TrimSuffix(r.kind, "_request") + "_reply"
	r.socket.SendTo(r.identity, k.codec.encode(r.route, message{kind: kind, parent: r, content: content}))
}
