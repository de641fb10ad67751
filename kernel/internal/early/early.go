// Package early binds the ports of `kiln kernel -f FILE` before the program's other packages are initialised.
//
// A client connects a few milliseconds after it starts a kernel, and if it is refused, libzmq tries again only
// after 100 to 200 ms: several times all the rest of start-up. Go initialises a package as soon as its imports allow,
// so this one must not import os, nor anything that does. It therefore knows only Linux, and a file as
// jupyter_client writes it for 127.0.0.1. In any other case, or on any error, the kernel binds as usual.
package early

import (
	"strconv"
	"strings"
	"syscall"
)

var sockets = bindAll(connectionFile(read("/proc/self/cmdline")))

// Take hands over the listening sockets, as descriptors by address.
func Take() map[string]int {
	taken := sockets
	sockets = nil
	return taken
}

func connectionFile(commandLine string) string {
	args := strings.Split(commandLine, "\x00")
	if len(args) < 4 || args[1] != "kernel" || args[2] != "-f" {
		return ""
	}
	return read(args[3])
}

// read returns the start of a file. It leaves a pipe unread.
func read(path string) string {
	file, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer syscall.Close(file)
	data := make([]byte, 4096)
	n, _ := syscall.Pread(file, data, 0)
	return string(data[:max(n, 0)])
}

func bindAll(connection string) map[string]int {
	if !strings.Contains(connection, `"ip": "127.0.0.1"`) || !strings.Contains(connection, `"transport": "tcp"`) {
		return nil
	}
	bound := map[string]int{}
	for _, name := range []string{"shell", "iopub", "stdin", "control", "hb"} {
		_, rest, _ := strings.Cut(connection, `"`+name+`_port": `)
		digits, _, _ := strings.Cut(rest, ",")
		if port, err := strconv.ParseUint(digits, 10, 16); err == nil {
			if socket, ok := bind(int(port)); ok {
				bound["127.0.0.1:"+digits] = socket
			}
		}
	}
	return bound
}

func bind(port int) (socket int, ok bool) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return 0, false
	}
	syscall.CloseOnExec(socket)
	ok = syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}) == nil &&
		syscall.Listen(socket, syscall.SOMAXCONN) == nil
	if !ok {
		syscall.Close(socket)
	}
	return socket, ok
}
