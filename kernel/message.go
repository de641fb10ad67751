package kernel

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"kiln/kernel/internal/zmtp"
	"kiln/repl/wire"
)

const (
	protocolVersion = "5.5"
	delimiter       = "<IDS|MSG>"
)

// object is the content of a message.
type object = map[string]any

type header struct {
	ID       string `json:"msg_id"`
	Type     string `json:"msg_type"`
	Session  string `json:"session"`
	Username string `json:"username"`
	Date     string `json:"date"`
	Version  string `json:"version"`
}

// A request is a message from a client, whose signature has been checked.
type request struct {
	kind     string
	header   json.RawMessage // as it came, to be the parent of all that answers it
	parent   json.RawMessage
	metadata json.RawMessage
	content  json.RawMessage
	buffers  [][]byte

	socket   *zmtp.Socket
	identity string   // of the client on the socket
	route    [][]byte // the frames before the delimiter
}

// A message is what the kernel sends.
type message struct {
	kind     string
	parent   *request // may be nil
	metadata json.RawMessage
	content  object
	buffers  [][]byte
}

// A codec signs the messages that go out, and lets in only those that are signed and new.
type codec struct {
	key     []byte
	hash    func() hash.Hash
	session string
	sent    atomic.Uint64

	mu   sync.Mutex
	seen map[[16]byte]struct{} // the start of every signature so far
}

func newCodec(c Connection) *codec {
	return &codec{key: []byte(c.Key), hash: signatureSchemes[c.SignatureScheme], session: rand.Text(), seen: map[[16]byte]struct{}{}}
}

// sign returns nothing if there is no key, which is how a connection file turns signing off.
func (c *codec) sign(parts [][]byte) []byte {
	if len(c.key) == 0 {
		return nil
	}
	mac := hmac.New(c.hash, c.key)
	for _, part := range parts {
		mac.Write(part)
	}
	return mac.Sum(nil)
}

func (c *codec) encode(route [][]byte, m message) [][]byte {
	head := mustMarshal(header{
		ID: c.session + "_" + strconv.FormatUint(c.sent.Add(1), 10), Type: m.kind, Session: c.session, Username: "kiln",
		Date: time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"), Version: protocolVersion,
	})
	parent := []byte("{}")
	if m.parent != nil {
		parent = m.parent.header
	}
	parts := [][]byte{head, parent, wire.Object(m.metadata), mustMarshal(m.content)}
	return slices.Concat(route, [][]byte{[]byte(delimiter), hex.AppendEncode(nil, c.sign(parts))}, parts, m.buffers)
}

// mustMarshal encodes values that the kernel itself built, any JSON from elsewhere having been checked.
func mustMarshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

func (c *codec) decode(frames [][]byte) (*request, error) {
	at := slices.IndexFunc(frames, func(frame []byte) bool { return string(frame) == delimiter })
	if at < 0 || len(frames) < at+6 {
		return nil, errors.New("it is not a Jupyter message")
	}
	parts := frames[at+2 : at+6]
	if err := c.verify(frames[at+1], parts); err != nil {
		return nil, err
	}
	var head struct {
		Type string `json:"msg_type"`
	}
	if err := json.Unmarshal(parts[0], &head); err != nil || head.Type == "" {
		return nil, fmt.Errorf("its header has no msg_type: %.100q", parts[0])
	}
	return &request{
		kind: head.Type, header: parts[0], parent: parts[1], metadata: parts[2], content: parts[3],
		buffers: frames[at+6:], route: frames[:at],
	}, nil
}

func (c *codec) verify(signature []byte, parts [][]byte) error {
	want := c.sign(parts)
	if want == nil {
		return nil
	}
	if !hmac.Equal(signature, hex.AppendEncode(nil, want)) {
		return errors.New("its signature is wrong")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, replayed := c.seen[[16]byte(want)]; replayed {
		return errors.New("it is a replay")
	}
	c.seen[[16]byte(want)] = struct{}{}
	return nil
}
