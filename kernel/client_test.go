package kernel

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"

	"kiln/repl/worker/workertest"
)

func TestMain(m *testing.M) {
	workertest.ServeIfWorker()
	log.SetOutput(io.Discard)
	os.Exit(m.Run())
}

const testKey = "secret"

// A client speaks to a kernel with none of the kernel's own encoding.
type client struct {
	t                                       *testing.T
	connection                              Connection
	shell, control, stdin, iopub, heartbeat *zmq4.Conn
	signals                                 chan os.Signal
	served                                  chan error
}

type received struct {
	kind, parent      string
	content, metadata string
	buffers           [][]byte
}

// start runs a kernel on the ipc transport, in a folder of its own, and connects to it.
func start(t *testing.T) *client {
	t.Chdir(t.TempDir())
	c := &client{t: t, signals: make(chan os.Signal), served: make(chan error, 1), connection: Connection{
		Transport: "ipc", IP: "kernel", ShellPort: 1, ControlPort: 2, StdinPort: 3, IOPubPort: 4, HeartbeatPort: 5,
		Key: testKey, SignatureScheme: "hmac-sha256",
	}}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		c.served <- Serve(ctx, Config{Connection: c.connection, Worker: workertest.Command(), Version: "1.0", Interrupts: c.signals})
		close(c.served)
	}()
	t.Cleanup(func() {
		stop()
		if err := <-c.served; err != nil {
			t.Error(err)
		}
	})
	c.shell, c.control, c.stdin = c.dial(1, zmq4.Dealer), c.dial(2, zmq4.Dealer), c.dial(3, zmq4.Dealer)
	c.iopub, c.heartbeat = c.dial(4, zmq4.Sub), c.dial(5, zmq4.Req)
	c.write(c.iopub, [][]byte{{1}})
	c.check(c.read(c.iopub).String(), `iopub_welcome {"subscription":""}`)
	return c
}

func (c *client) dial(port int, kind zmq4.SocketType) *zmq4.Conn {
	network, address := c.connection.address(port)
	raw, err := net.Dial(network, address)
	for attempt := 0; err != nil && attempt < 5000; attempt++ {
		time.Sleep(2 * time.Millisecond)
		raw, err = net.Dial(network, address)
	}
	c.must(err)
	c.t.Cleanup(func() { raw.Close() })
	c.must(raw.SetDeadline(time.Now().Add(time.Minute)))
	conn, err := zmq4.Open(raw, null.Security(), kind, zmq4.SocketIdentity("client"), false, nil)
	c.must(err)
	return conn
}

func (c *client) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *client) check(got, want string) {
	c.t.Helper()
	if got != want {
		c.t.Errorf("got\n%.2000s\nwant\n%.2000s", got, want)
	}
}

func (c *client) contains(got, want string) {
	c.t.Helper()
	if !strings.Contains(got, want) {
		c.t.Errorf("no %s in\n%.2000s", want, got)
	}
}

func signature(key string, parts [][]byte) []byte {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write(slices.Concat(parts...))
	return hex.AppendEncode(nil, mac.Sum(nil))
}

func compose(key, kind, content string, buffers ...[]byte) (id string, frames [][]byte) {
	return composeWith("{}", key, kind, content, buffers...)
}

func composeWith(metadata, key, kind, content string, buffers ...[]byte) (id string, frames [][]byte) {
	id = rand.Text()
	parts := [][]byte{fmt.Appendf(nil, `{"msg_id":%q,"msg_type":%q}`, id, kind), []byte("{}"), []byte(metadata), []byte(content)}
	return id, slices.Concat([][]byte{[]byte("<IDS|MSG>"), signature(key, parts)}, parts, buffers)
}

func (c *client) write(conn *zmq4.Conn, frames [][]byte) {
	c.must(conn.SendMsg(zmq4.NewMsgFrom(frames...)))
}

func (c *client) send(conn *zmq4.Conn, kind, content string, buffers ...[]byte) (id string) {
	id, frames := compose(testKey, kind, content, buffers...)
	c.write(conn, frames)
	return id
}

func (c *client) read(conn *zmq4.Conn) received {
	c.t.Helper()
	message, err := conn.RecvMsg()
	c.must(err)
	frames := message.Frames[slices.IndexFunc(message.Frames, func(f []byte) bool { return string(f) == "<IDS|MSG>" })+1:]
	c.check(string(frames[0]), string(signature(testKey, frames[1:5])))
	var head, parent header
	c.must(json.Unmarshal(frames[1], &head))
	c.must(json.Unmarshal(frames[2], &parent))
	if strings.Contains(string(slices.Concat(frames[1:5]...)), "null") {
		c.t.Errorf("null in %s", frames[1:5])
	}
	return received{kind: head.Type, parent: parent.ID, metadata: string(frames[3]), content: string(frames[4]), buffers: frames[5:]}
}

func (r received) String() string { return r.kind + " " + r.content }

// until reads iopub up to a message that holds text, and returns that message.
func (c *client) until(text string) received {
	c.t.Helper()
	for {
		if r := c.read(c.iopub); strings.Contains(r.String(), text) {
			return r
		}
	}
}

// outputs returns what is published between a request's busy and its idle.
func (c *client) outputs(id string) (outputs []received) {
	c.t.Helper()
	for {
		if r := c.read(c.iopub); r.parent == id {
			if outputs = append(outputs, r); r.content == `{"execution_state":"idle"}` {
				c.check(outputs[0].String(), `status {"execution_state":"busy"}`)
				return outputs[1 : len(outputs)-1]
			}
		}
	}
}

// ask sends a request on the shell socket, and returns its reply's content and its outputs, one to a line.
func (c *client) ask(kind, content string) (reply, outputs string) {
	c.t.Helper()
	id := c.send(c.shell, kind+"_request", content)
	var lines []string
	for _, output := range c.outputs(id) {
		if output.kind != "execute_input" {
			lines = append(lines, output.String())
		}
	}
	r := c.read(c.shell)
	c.check(r.kind+r.parent, kind+"_reply"+id)
	return r.content, strings.Join(lines, "\n")
}

func code(text string) string { return fmt.Sprintf(`{"code":%q}`, text) }

func (c *client) execute(text string) (reply, outputs string) {
	c.t.Helper()
	return c.ask("execute", code(text))
}

// begin starts a cell and waits until it runs.
func (c *client) begin(text string) (id string) {
	c.t.Helper()
	id = c.send(c.shell, "execute_request", code("print started\n"+text))
	c.until(`"text":"started`)
	return id
}
