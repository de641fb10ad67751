package zmtp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"
)

var testLimits = Limits{Handshake: time.Minute, Stall: time.Minute, MessageBytes: 1 << 20, Frames: 16, QueueBytes: 1 << 20}

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard)
	os.Exit(m.Run())
}

func echo(from *Peer, frames [][]byte) { from.Send(frames) }

func subscribe(from *Peer, frames [][]byte) {
	from.Subscribe(frames, func(topic []byte) [][]byte { return [][]byte{topic, []byte("welcome")} })
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func serve(t testing.TB, listener net.Listener, kind zmq4.SocketType, limits Limits, handle Handler) *Socket {
	s := Serve(listener, kind, limits, handle)
	t.Cleanup(s.Close)
	return s
}

type client struct {
	*zmq4.Conn
	raw net.Conn
	t   testing.TB
}

func connect(t testing.TB, s *Socket) net.Conn {
	t.Helper()
	raw, err := net.Dial(s.listener.Addr().Network(), s.listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { raw.Close() })
	_ = raw.SetDeadline(time.Now().Add(30 * time.Second))
	return raw
}

func dial(t testing.TB, s *Socket, kind zmq4.SocketType, identity string) client {
	t.Helper()
	raw := connect(t, s)
	conn, err := zmq4.Open(raw, null.Security(), kind, zmq4.SocketIdentity(identity), false, nil)
	if err != nil {
		t.Fatal(err)
	}
	return client{conn, raw, t}
}

func (c client) send(text string) {
	c.t.Helper()
	if err := c.SendMsg(zmq4.NewMsgString(text)); err != nil {
		c.t.Fatal(err)
	}
}

// expect checks the last frame of the next message.
func (c client) expect(want string) {
	c.t.Helper()
	message, err := c.RecvMsg()
	if err != nil || string(message.Frames[len(message.Frames)-1]) != want {
		c.t.Fatalf("got %.60v, %v; want %q", message, err, want)
	}
}

func (c client) roundTrip() client {
	c.t.Helper()
	c.send("hello")
	c.expect("hello")
	return c
}

func subscriber(t *testing.T, s *Socket, topic string) client {
	c := dial(t, s, zmq4.Sub, "")
	c.send("\x01" + topic)
	c.expect("welcome")
	return c
}

func expectDropped(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection is still open")
	}
}

func awaitPeers(t *testing.T, s *Socket, want int) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); len(s.allPeers()) != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d peers, want %d", len(s.allPeers()), want)
		}
	}
}

func greeting() []byte {
	g := make([]byte, greetingBytes)
	g[0], g[9], g[10] = 0xff, 0x7f, 3
	copy(g[12:], "NULL")
	return g
}

func longHeader(flags byte, size uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{flags | longFlag}, size)
}

func command(body string) []byte { return append([]byte{commandFlag, byte(len(body))}, body...) }

func TestSilentConnectionBlocksNobody(t *testing.T) {
	s := serve(t, listen(t), zmq4.Router, testLimits, echo)
	connect(t, s)
	dial(t, s, zmq4.Dealer, "a").roundTrip()
}

func TestSilentConnectionIsDropped(t *testing.T) {
	limits := testLimits
	limits.Handshake = 20 * time.Millisecond
	expectDropped(t, connect(t, serve(t, listen(t), zmq4.Router, limits, echo)))
}

func TestMalformedHandshake(t *testing.T) {
	s := serve(t, listen(t), zmq4.Router, testLimits, echo)
	for name, ready := range map[string][]byte{
		"huge READY":             longHeader(commandFlag, 1<<60),
		"key past the end":       command("\x05READY\xffSocket"),
		"value past the end":     command("\x05READY\x0bSocket-Type\xff\xff\xff\xffDEALER"),
		"unknown socket type":    command("\x05READY\x0bSocket-Type\x00\x00\x00\x03ZAP"),
		"unsuitable socket type": command("\x05READY\x0bSocket-Type\x00\x00\x00\x03PUB"),
		"empty command":          command(""),
	} {
		t.Run(name, func(t *testing.T) {
			raw := connect(t, s)
			_, _ = raw.Write(append(greeting(), ready...))
			expectDropped(t, raw)
			dial(t, s, zmq4.Dealer, "").roundTrip()
		})
	}
}

func TestOversizedMessage(t *testing.T) {
	s := serve(t, listen(t), zmq4.Router, testLimits, echo)
	half := append(longHeader(moreFlag, 600<<10), make([]byte, 600<<10)...)
	for name, data := range map[string][]byte{
		"huge frame":      longHeader(0, 1<<62),
		"overflowing sum": append([]byte{moreFlag, 1, 0}, longHeader(0, 1<<64-1)...),
		"frames that add": append(half, longHeader(0, 600<<10)...),
		"endless frames":  bytes.Repeat([]byte{moreFlag, 0}, 17),
		"huge command":    longHeader(commandFlag, 1<<19),
	} {
		t.Run(name, func(t *testing.T) {
			c := dial(t, s, zmq4.Dealer, "")
			_, _ = c.raw.Write(data)
			expectDropped(t, c.raw)
		})
	}
	c, largest := dial(t, s, zmq4.Dealer, ""), string(make([]byte, testLimits.MessageBytes))
	for range 2 {
		c.send(largest)
		c.expect(largest)
	}
}

func publishNumbers(s *Socket, count, padding int) {
	for i := range count {
		s.Publish([][]byte{[]byte("topic"), make([]byte, padding), []byte(strconv.Itoa(i))})
	}
}

func (c client) expectNumbers(count int) {
	c.t.Helper()
	for i := range count {
		c.expect(strconv.Itoa(i))
	}
}

func TestStalledClientIsEvictedAndStarvesNobody(t *testing.T) {
	limits := testLimits
	limits.Stall = 4 * time.Second // which even on a busy machine the healthy client does not reach
	s := serve(t, listen(t), zmq4.XPub, limits, subscribe)
	subscriber(t, s, "")
	healthy := subscriber(t, s, "")
	go publishNumbers(s, 500, 64<<10)
	healthy.expectNumbers(500)
	awaitPeers(t, s, 1)
}

func TestSlowClientLosesNothingAndItsQueueIsBounded(t *testing.T) {
	s := serve(t, listen(t), zmq4.XPub, testLimits, subscribe)
	slow := subscriber(t, s, "")
	go publishNumbers(s, 20000, 1<<10)
	time.Sleep(200 * time.Millisecond)
	peer := s.allPeers()[0]
	peer.mu.Lock()
	if peer.queued > testLimits.QueueBytes+2<<10 {
		t.Errorf("%d bytes are queued", peer.queued)
	}
	peer.mu.Unlock()
	slow.expectNumbers(20000)
}

func TestDuplicateIdentityClosesTheOlder(t *testing.T) {
	s := serve(t, listen(t), zmq4.Router, testLimits, echo)
	older := dial(t, s, zmq4.Dealer, "same").roundTrip()
	newer := dial(t, s, zmq4.Dealer, "same").roundTrip()
	expectDropped(t, older.raw)
	s.SendTo("same", [][]byte{[]byte("reply")})
	newer.expect("reply")
}

func TestPeerCutMidFrameIsUnlisted(t *testing.T) {
	s := serve(t, listen(t), zmq4.Router, testLimits, echo)
	c := dial(t, s, zmq4.Dealer, "cut").roundTrip()
	_, _ = c.raw.Write([]byte{0, 100, 'x'})
	c.raw.Close()
	awaitPeers(t, s, 0)
	if s.SendTo("cut", [][]byte{nil}) {
		t.Error("sent to a peer that is gone")
	}
}

func TestSubscriptions(t *testing.T) {
	s := serve(t, listen(t), zmq4.XPub, testLimits, subscribe)
	c := subscriber(t, s, "a")
	c.send("\x01b")
	c.expect("welcome")
	c.send("\x00a")
	c.send("\x01c")
	c.expect("welcome")
	for _, topic := range []string{"apple", "date", "banana"} {
		s.Publish([][]byte{[]byte(topic)})
	}
	c.expect("banana")
}

func TestPingGetsPong(t *testing.T) {
	c := dial(t, serve(t, listen(t), zmq4.Router, testLimits, echo), zmq4.Dealer, "")
	_, _ = c.raw.Write(command("\x04PING\x00\x0acontext"))
	if pong, err := c.RecvCmd(); err != nil || pong.Name != "PONG" || string(pong.Body) != "context" {
		t.Fatalf("got %v, %v", pong, err)
	}
	c.roundTrip()
}

func TestCloseDeliversTheLastMessages(t *testing.T) {
	s := serve(t, listen(t), zmq4.XPub, testLimits, subscribe)
	c := subscriber(t, s, "")
	publishNumbers(s, 500, 10)
	s.Close()
	c.expectNumbers(500)
}

func TestSocketFiles(t *testing.T) {
	t.Chdir(t.TempDir()) // A socket's path must be short.
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: "kernel-1"})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Listen("unix", "kernel-1"); err == nil {
		t.Fatal("took the address of a live kernel")
	}
	stale.SetUnlinkOnClose(false)
	stale.Close()
	listener, err := Listen("unix", "kernel-1")
	if err != nil {
		t.Fatalf("a stale file blocks the restart: %v", err)
	}
	s := serve(t, listener, zmq4.Router, testLimits, echo)
	dial(t, s, zmq4.Dealer, "").roundTrip()
	s.Close()
	if left, _ := filepath.Glob("*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
	_ = os.WriteFile("notes", nil, 0o600)
	if _, err := Listen("unix", "notes"); err == nil {
		t.Error("replaced an ordinary file")
	}
}

// A spy counts calls, and has no descriptors to give until its time comes.
type spy struct {
	net.Listener
	starvedUntil    time.Time
	accepts, writes atomic.Int64
}

type spiedConn struct {
	net.Conn
	writes *atomic.Int64
}

func (l *spy) Accept() (net.Conn, error) {
	if l.accepts.Add(1); time.Now().Before(l.starvedUntil) {
		return nil, syscall.EMFILE
	}
	conn, err := l.Listener.Accept()
	return spiedConn{conn, &l.writes}, err
}

func (c spiedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestAcceptBacksOffWithoutDescriptors(t *testing.T) {
	listener := &spy{Listener: listen(t), starvedUntil: time.Now().Add(100 * time.Millisecond)}
	dial(t, serve(t, listener, zmq4.Router, testLimits, echo), zmq4.Dealer, "").roundTrip()
	if n := listener.accepts.Load(); n > 10 {
		t.Errorf("%d calls of Accept", n)
	}
}

func TestMessageTakesOneWrite(t *testing.T) {
	listener := &spy{Listener: listen(t)}
	s := serve(t, listener, zmq4.XPub, testLimits, subscribe)
	c := subscriber(t, s, "")
	before := listener.writes.Load()
	publishNumbers(s, 1, 300)
	c.expectNumbers(1)
	if n := listener.writes.Load() - before; n != 1 {
		t.Errorf("%d writes", n)
	}
}

// FuzzPeer checks that no bytes after the greeting crash or hang the socket.
func FuzzPeer(f *testing.F) {
	ready := command("\x05READY\x0bSocket-Type\x00\x00\x00\x06DEALER")
	f.Add(append(ready, command("\x04PING\x00")...))
	f.Add(append(ready, moreFlag, 1, 'a', commandFlag, 0, 0, 0))
	s := &Socket{kind: zmq4.Router, limits: testLimits, handle: echo, peers: map[string]*Peer{}}
	f.Fuzz(func(t *testing.T, data []byte) {
		ours, theirs := net.Pipe()
		go io.Copy(io.Discard, ours) //nolint:errcheck // It ends when the pipe closes.
		go func() {
			_, _ = ours.Write(append(greeting(), data...))
			ours.Close()
		}()
		s.serve(theirs)
		awaitPeers(t, s, 0)
	})
}
