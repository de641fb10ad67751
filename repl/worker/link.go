package worker

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"sync"

	"kiln/repl/wire"
)

// The requests and replies that package wire has no type for. Both ends are the same program, so there is no version.
type (
	bannerRequest     struct{}
	inputRequest      struct{}
	completeRequest   cursorRequest
	inspectRequest    cursorRequest
	isCompleteRequest struct{ Code string }
	cursorRequest     struct {
		Code   string
		Cursor int
	}
	bannerReply  struct{ Text, Error string }
	inspectReply struct{ Help wire.Bundle }
	inputReply   struct {
		Text string
		OK   bool
	}
)

func init() {
	for _, body := range []any{
		bannerRequest{}, completeRequest{}, inspectRequest{}, isCompleteRequest{}, inputRequest{},
		bannerReply{}, inspectReply{}, inputReply{},
		wire.Cell{}, wire.Outcome{}, wire.Completion{}, wire.Completeness{},
		wire.Stream{}, wire.Result{}, wire.Display{}, wire.Clear{}, wire.Comm{},
		wire.DebugRequest{}, wire.DebugReply{}, wire.DebugEvent{},
	} {
		gob.Register(body)
	}
}

type packetKind int

const (
	outputPacket packetKind = iota
	requestPacket
	replyPacket
	cancelPacket
)

type packet struct {
	Kind packetKind
	ID   uint64 // pairs a request with its reply and its cancellation
	Body any
}

var errLinkBroken = errors.New("the other process is gone")

// A link is one end of the connection between supervisor and worker. Either end may call the other.
type link struct {
	conn   io.ReadWriter
	broken chan struct{} // closed once everything that the other end sent has been handled
	idle   chan func()

	sending sync.Mutex
	encoder *gob.Encoder

	mu      sync.Mutex
	lastID  uint64
	calls   map[uint64]chan any           // our requests that await a reply
	serving map[uint64]context.CancelFunc // their requests that we are answering
}

func newLink(conn io.ReadWriter) *link {
	return &link{
		conn:    conn,
		broken:  make(chan struct{}),
		idle:    make(chan func()),
		encoder: gob.NewEncoder(conn),
		calls:   map[uint64]chan any{},
		serving: map[uint64]context.CancelFunc{},
	}
}

// send writes a packet. A write fails only when the other end is gone, which serve notices.
func (l *link) send(p packet) {
	l.sending.Lock()
	defer l.sending.Unlock()
	_ = l.encoder.Encode(p)
}

// call sends a request and waits for the reply. Cancelling ctx cancels the handler's context, and the wait goes on.
func (l *link) call(ctx context.Context, request any) (any, error) {
	reply := make(chan any, 1)
	l.mu.Lock()
	l.lastID++
	id := l.lastID
	l.calls[id] = reply
	l.mu.Unlock()

	l.send(packet{Kind: requestPacket, ID: id, Body: request})
	defer context.AfterFunc(ctx, func() { l.send(packet{Kind: cancelPacket, ID: id}) })()
	select {
	case body := <-reply:
		return body, nil
	case <-l.broken:
		if len(reply) > 0 {
			return <-reply, nil
		}
		return nil, errLinkBroken
	}
}

// serve reads until the other end is gone. It shows output in order, and handles requests concurrently.
func (l *link) serve(handle func(context.Context, any) any, show func(wire.Output)) {
	defer close(l.broken)
	defer l.cancelAll()
	decoder := gob.NewDecoder(l.conn)
	for {
		var p packet
		if decoder.Decode(&p) != nil {
			return
		}
		if p.Kind == outputPacket {
			show(p.Body.(wire.Output))
		} else {
			l.route(p, handle)
		}
	}
}

func (l *link) route(p packet, handle func(context.Context, any) any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch p.Kind {
	case requestPacket:
		// The context outlives the request: a cell's goroutines must not take its end for an interrupt.
		var ctx context.Context
		ctx, l.serving[p.ID] = context.WithCancel(context.Background())
		l.start(func() { l.answer(ctx, p, handle) })
	case replyPacket:
		l.calls[p.ID] <- p.Body
		delete(l.calls, p.ID)
	case cancelPacket:
		if cancel := l.serving[p.ID]; cancel != nil {
			cancel()
		}
	}
}

// start runs a job in a goroutine that is idle, or else in a new one. Growing a new stack is a tenth of a small cell's time.
func (l *link) start(job func()) {
	select {
	case l.idle <- job:
	default:
		go func() {
			for job(); ; job() {
				select {
				case job = <-l.idle:
				case <-l.broken:
					return
				}
			}
		}()
	}
}

func (l *link) answer(ctx context.Context, request packet, handle func(context.Context, any) any) {
	reply := packet{Kind: replyPacket, ID: request.ID}
	defer func() { // deferred, so that a handler which leaves by runtime.Goexit is answered too
		l.mu.Lock()
		delete(l.serving, request.ID)
		l.mu.Unlock()
		l.send(reply)
	}()
	reply.Body = handle(ctx, request.Body)
}

func (l *link) cancelAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cancel := range l.serving {
		cancel()
	}
}
