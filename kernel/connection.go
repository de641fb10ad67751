package kernel

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"net"
	"os"
	"strconv"
	"strings"

	"kiln/kernel/internal/zmtp"
)

// A Connection is the content of Jupyter's connection file: where to listen, and the key that signs messages.
type Connection struct {
	Transport       string `json:"transport"`
	IP              string `json:"ip"` // for the ipc transport, the start of a path
	ShellPort       int    `json:"shell_port"`
	ControlPort     int    `json:"control_port"`
	StdinPort       int    `json:"stdin_port"`
	IOPubPort       int    `json:"iopub_port"`
	HeartbeatPort   int    `json:"hb_port"`
	Key             string `json:"key"`
	SignatureScheme string `json:"signature_scheme"`
	CurvePublicKey  string `json:"curve_publickey,omitempty"`
	CurveSecretKey  string `json:"curve_secretkey,omitempty"`
}

var signatureSchemes = map[string]func() hash.Hash{"hmac-sha256": sha256.New, "hmac-sha512": sha512.New}

// ReadConnection reads and checks a connection file.
func ReadConnection(path string) (Connection, error) {
	c := Connection{Transport: "tcp", SignatureScheme: "hmac-sha256"}
	data, err := os.ReadFile(path)
	if err != nil {
		return c, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &c); err != nil {
		return c, fmt.Errorf("%s is not a connection file: %w", path, err)
	}
	if err := c.check(); err != nil {
		return c, fmt.Errorf("connection file %s: %w", path, err)
	}
	return c, nil
}

func (c Connection) check() error {
	switch {
	case c.CurvePublicKey != "" || c.CurveSecretKey != "":
		return errors.New("it asks for CurveZMQ, which kiln does not support: turn off Jupyter's transport encryption, and use the ipc transport or an SSH tunnel")
	case c.Transport != "tcp" && c.Transport != "ipc":
		return fmt.Errorf("the transport must be tcp or ipc, not %q", c.Transport)
	case c.IP == "":
		return errors.New("it has no ip to listen on")
	case c.Key != "" && signatureSchemes[c.SignatureScheme] == nil:
		return fmt.Errorf("the signature_scheme must be hmac-sha256 or hmac-sha512, not %q", c.SignatureScheme)
	case min(c.ShellPort, c.ControlPort, c.StdinPort, c.IOPubPort, c.HeartbeatPort) <= 0:
		return errors.New("it needs a shell_port, control_port, stdin_port, iopub_port and hb_port")
	}
	return nil
}

// address is the one place where the file says to listen for a port. It names the IP version,
// since Go would take 0.0.0.0 to mean every IPv6 address too.
func (c Connection) address(port int) (network, address string) {
	if c.Transport == "ipc" {
		return "unix", c.IP + "-" + strconv.Itoa(port)
	}
	network, host := "tcp4", strings.Trim(c.IP, "[]")
	if host == "*" {
		host = "0.0.0.0"
	} else if strings.Contains(host, ":") {
		network = "tcp6"
	}
	return network, net.JoinHostPort(host, strconv.Itoa(port))
}

// listen binds all of the ports, or none.
func (c Connection) listen() (map[int]net.Listener, error) {
	listeners := map[int]net.Listener{}
	for _, port := range []int{c.ShellPort, c.ControlPort, c.StdinPort, c.IOPubPort, c.HeartbeatPort} {
		listener, err := zmtp.Listen(c.address(port))
		if err != nil {
			for _, bound := range listeners {
				bound.Close()
			}
			return nil, err
		}
		listeners[port] = listener
	}
	return listeners, nil
}
