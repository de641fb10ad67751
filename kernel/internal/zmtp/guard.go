package zmtp

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
)

// From ZMTP 3 (rfc.zeromq.org/spec/37).
const (
	greetingBytes = 64
	moreFlag      = 1
	longFlag      = 2
	commandFlag   = 4
	pingPrefix    = "\x04PING"
	pingTTLBytes  = 2
)

const maxCommandBytes = 64 << 10

var errTooLarge = errors.New("the message is too large")

// A guard stands between zmq4 and the network. It checks each frame's length before zmq4 allocates that much,
// takes commands out of the stream, and gathers zmq4's many small writes.
type guard struct {
	net.Conn
	reader      *bufio.Reader
	writer      *bufio.Writer
	limits      Limits
	ping        func(context []byte)
	established bool // the handshake is over

	checked uint64 // bytes ahead that may be passed on
	bytes   uint64 // of the message so far
	frames  int    // of the message so far
}

func newGuard(conn net.Conn, limits Limits, ping func([]byte)) *guard {
	return &guard{
		Conn: conn, reader: bufio.NewReader(conn), writer: bufio.NewWriterSize(conn, 32<<10),
		limits: limits, ping: ping, checked: greetingBytes,
	}
}

func (g *guard) Write(p []byte) (int, error) {
	if g.established {
		return g.writer.Write(p)
	}
	return g.Conn.Write(p)
}

func (g *guard) Read(p []byte) (int, error) {
	for g.checked == 0 {
		if err := g.checkFrame(); err != nil {
			return 0, err
		}
	}
	n, err := g.reader.Read(p[:min(uint64(len(p)), g.checked)])
	g.checked -= uint64(n)
	return n, err
}

func (g *guard) checkFrame() error {
	flags, headerSize, size, err := g.peekHeader()
	if err != nil {
		return err
	}
	limit := g.limits.MessageBytes
	if flags&commandFlag != 0 || !g.established {
		limit = maxCommandBytes
	}
	if size > limit || g.bytes+size > limit || g.frames >= g.limits.Frames {
		return fmt.Errorf("%w: the limits are %d bytes and %d frames", errTooLarge, limit, g.limits.Frames)
	}
	if flags&commandFlag != 0 && g.established {
		return g.command(headerSize, size)
	}
	g.checked = headerSize + size
	if g.bytes, g.frames = g.bytes+size, g.frames+1; flags&moreFlag == 0 {
		g.bytes, g.frames = 0, 0
	}
	return nil
}

func (g *guard) peekHeader() (flags byte, headerSize, size uint64, err error) {
	header, err := g.reader.Peek(2)
	if err != nil {
		return 0, 0, 0, err
	}
	if header[0]&longFlag == 0 {
		return header[0], 2, uint64(header[1]), nil
	}
	if header, err = g.reader.Peek(9); err != nil {
		return 0, 0, 0, err
	}
	return header[0], 9, binary.BigEndian.Uint64(header[1:]), nil
}

// command consumes a command frame, and has a PING answered with its context.
func (g *guard) command(headerSize, size uint64) error {
	frame := make([]byte, headerSize+size)
	if _, err := io.ReadFull(g.reader, frame); err != nil {
		return err
	}
	if rest, ok := bytes.CutPrefix(frame[headerSize:], []byte(pingPrefix)); ok && len(rest) >= pingTTLBytes {
		g.ping(rest[pingTTLBytes:])
	}
	return nil
}
