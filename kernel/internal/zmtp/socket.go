// Package zmtp is the listening side of ZeroMQ's ROUTER, REP and XPUB sockets.
//
// zmq4 does the handshake and the framing. The accept loop and the queues are ours, so that no peer,
// whether silent, slow or malformed, can block or crash the others, and no message is dropped.
package zmtp

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"
)

// Limits bounds what one peer may cost.
type Limits struct {
	Handshake    time.Duration // for a new connection to finish its greeting
	Stall        time.Duration // that a peer with a full queue may take nothing before it is dropped
	MessageBytes uint64        // of an incoming message
	Frames       int           // of an incoming message
	QueueBytes   int           // waiting for a peer, beyond which Send waits
}

// flushTime is how long Close waits for peers to take their last messages.
const flushTime = time.Second

// A Handler receives each message of a peer, in order. While it runs, that peer is not read.
type Handler func(from *Peer, frames [][]byte)

// A Socket accepts peers at one address.
type Socket struct {
	kind     zmq4.SocketType
	listener net.Listener
	limits   Limits
	handle   Handler

	mu     sync.Mutex
	peers  map[string]*Peer // by identity
	closed bool
}

// Listen binds an address of the network "tcp4", "tcp6" or "unix". It replaces a socket file that nothing listens on.
func Listen(network, address string) (net.Listener, error) {
	if info, err := os.Lstat(address); network == "unix" && err == nil && info.Mode()&os.ModeSocket != 0 {
		if live, err := net.Dial(network, address); err == nil {
			live.Close()
		} else {
			os.Remove(address)
		}
	}
	return net.Listen(network, address)
}

// Serve accepts peers until the socket is closed.
func Serve(listener net.Listener, kind zmq4.SocketType, limits Limits, handle Handler) *Socket {
	s := &Socket{kind: kind, listener: listener, limits: limits, handle: handle, peers: map[string]*Peer{}}
	go s.accept()
	return s
}

func (s *Socket) accept() {
	var pause time.Duration
	for {
		conn, err := s.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Most likely the process has run out of file descriptors for the moment, so wait and try again.
			pause = min(2*pause+5*time.Millisecond, time.Second)
			time.Sleep(pause)
		default:
			pause = 0
			go s.serve(conn)
		}
	}
}

func (s *Socket) serve(conn net.Conn) {
	defer conn.Close()
	peer, err := s.greet(conn)
	if err != nil || !s.join(peer) {
		return // Port probes are routine, and not worth a line in the log.
	}
	defer s.leave(peer)
	go peer.write()
	for {
		message, err := peer.zmq.RecvMsg()
		if errors.Is(err, errTooLarge) {
			log.Printf("dropped a client: %v", err)
		}
		if err != nil {
			return
		}
		s.handle(peer, message.Frames)
	}
}

func (s *Socket) greet(conn net.Conn) (peer *Peer, err error) {
	defer func() {
		if cause := recover(); cause != nil { // zmq4 trusts the lengths and the socket type in READY.
			err = fmt.Errorf("malformed handshake: %v", cause)
		}
	}()
	if err := conn.SetDeadline(time.Now().Add(s.limits.Handshake)); err != nil {
		return nil, err
	}
	peer = newPeer(conn, s.limits)
	if peer.zmq, err = zmq4.Open(peer.guard, null.Security(), s.kind, nil, true, nil); err != nil {
		return nil, err
	}
	if peer.identity = peer.zmq.Peer.Meta["Identity"]; peer.identity == "" || s.kind != zmq4.Router {
		peer.identity = "\x00" + rand.Text() // ZeroMQ reserves identities that begin with zero.
	}
	peer.guard.established = true
	return peer, conn.SetDeadline(time.Time{})
}

// join lists a peer. A client that reconnects takes over its identity from the older connection.
func (s *Socket) join(peer *Peer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if older := s.peers[peer.identity]; older != nil {
		older.drop()
	}
	s.peers[peer.identity] = peer
	return !s.closed
}

func (s *Socket) leave(peer *Peer) {
	peer.drop()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.peers[peer.identity] == peer {
		delete(s.peers, peer.identity)
	}
}

func (s *Socket) allPeers() []*Peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.peers))
}

// SendTo sends a message to the peer of that identity, and reports whether there is one.
func (s *Socket) SendTo(identity string, frames [][]byte) bool {
	s.mu.Lock()
	peer := s.peers[identity]
	s.mu.Unlock()
	if peer != nil {
		peer.Send(frames)
	}
	return peer != nil
}

// Publish sends a message to each peer that has subscribed to a prefix of its first frame.
func (s *Socket) Publish(frames [][]byte) {
	for _, peer := range s.allPeers() {
		if peer.subscribes(frames[0]) {
			peer.Send(frames)
		}
	}
}

// Close stops listening, delivers what is queued, and drops every peer.
func (s *Socket) Close() {
	s.listener.Close()
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	deadline := time.Now().Add(flushTime)
	for _, peer := range s.allPeers() {
		peer.flush(deadline)
		peer.drop()
	}
}
