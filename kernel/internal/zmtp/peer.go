package zmtp

import (
	"bytes"
	"log"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/go-zeromq/zmq4"
)

// maxTopics bounds a peer's subscriptions. Jupyter's clients have one.
const maxTopics = 64

// A Peer is one connected client, with its own queue and writer.
type Peer struct {
	identity string
	limits   Limits
	guard    *guard
	zmq      *zmq4.Conn

	mu       sync.Mutex
	changed  sync.Cond
	queue    []zmq4.Msg
	queued   int       // bytes not yet written, those being written included
	progress time.Time // when the peer last took a message, or had none to take
	dropped  bool
	topics   [][]byte
}

func newPeer(conn net.Conn, limits Limits) *Peer {
	p := &Peer{limits: limits}
	p.changed.L = &p.mu
	p.guard = newGuard(conn, limits, func(context []byte) {
		p.enqueue(zmq4.Msg{Type: zmq4.CmdMsg, Frames: [][]byte{context}})
	})
	return p
}

// Identity is the name under which [Socket.SendTo] finds the peer.
func (p *Peer) Identity() string { return p.identity }

// Send queues a message. While the queue is full it waits, and drops a peer that has stopped reading.
func (p *Peer) Send(frames [][]byte) { p.enqueue(zmq4.Msg{Frames: frames}) }

func (p *Peer) enqueue(message zmq4.Msg) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.queued >= p.limits.QueueBytes && !p.dropped {
		if !p.waitUntil(p.progress.Add(p.limits.Stall)) {
			log.Printf("dropped a client that has read nothing for %v", p.limits.Stall)
			p.dropLocked()
		}
	}
	if !p.dropped {
		p.push(message)
	}
}

func (p *Peer) push(message zmq4.Msg) {
	if p.queued == 0 {
		p.progress = time.Now()
	}
	p.queue = append(p.queue, message)
	p.queued += cost(message)
	p.changed.Broadcast()
}

// cost counts a message's bookkeeping too, so that empty messages fill a queue as well.
func cost(message zmq4.Msg) (bytes int) {
	for _, frame := range message.Frames {
		bytes += len(frame) + 64
	}
	return bytes
}

// waitUntil waits for a change, or reports false if the deadline has passed.
func (p *Peer) waitUntil(deadline time.Time) bool {
	left := time.Until(deadline)
	if left <= 0 {
		return false
	}
	defer time.AfterFunc(left, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.changed.Broadcast()
	}).Stop()
	p.changed.Wait()
	return true
}

// write empties the queue into the connection, flushing whenever it has caught up.
func (p *Peer) write() {
	defer p.drop()
	written := 0
	for {
		message, last, ok := p.next(written)
		if !ok {
			return
		}
		var err error
		if message.Type == zmq4.CmdMsg {
			err = p.zmq.SendCmd(zmq4.CmdPong, message.Frames[0])
		} else {
			err = p.zmq.SendMsg(message)
		}
		if err != nil || last && p.guard.writer.Flush() != nil {
			return
		}
		written = cost(message)
	}
}

// next accounts for the message just written, and waits for another.
func (p *Peer) next(written int) (message zmq4.Msg, last, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queued -= written
	p.progress = time.Now()
	p.changed.Broadcast()
	for len(p.queue) == 0 && !p.dropped {
		p.changed.Wait()
	}
	if p.dropped {
		return message, false, false
	}
	message, p.queue[0] = p.queue[0], zmq4.Msg{}
	p.queue = p.queue[1:]
	return message, len(p.queue) == 0, true
}

func (p *Peer) flush(deadline time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.queued > 0 && !p.dropped && p.waitUntil(deadline) {
	}
}

func (p *Peer) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropLocked()
}

func (p *Peer) dropLocked() {
	p.dropped, p.queue = true, nil
	p.guard.Close()
	p.changed.Broadcast()
}

// Subscribe applies a message that the peer sent to an XPUB socket. If it is a subscription,
// welcome gives the message that the peer gets first.
func (p *Peer) Subscribe(frames [][]byte, welcome func(topic []byte) [][]byte) {
	if len(frames[0]) == 0 || len(frames[0]) > 256 {
		return
	}
	subscribe, topic := frames[0][0] == 1, frames[0][1:]
	p.mu.Lock()
	defer p.mu.Unlock()
	p.topics = slices.DeleteFunc(p.topics, func(known []byte) bool { return bytes.Equal(known, topic) })
	if subscribe && len(p.topics) < maxTopics && p.queued < p.limits.QueueBytes {
		// Both under one lock: the welcome comes first, and nothing published after it is missed.
		p.topics = append(p.topics, topic)
		p.push(zmq4.Msg{Frames: welcome(topic)})
	}
}

func (p *Peer) subscribes(topic []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.topics, func(prefix []byte) bool { return bytes.HasPrefix(topic, prefix) })
}
