package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	"kiln/repl/wire"
)

// What a worker inherits from its supervisor.
const (
	linkDescriptor  = 3
	crashDescriptor = 4
	pmiDescriptor   = 5 // if there is one
	mediumVariable  = "KILN_WORKER_MEDIUM"
)

// linkBufferBytes bounds the output that is on its way to the front, all of which comes before the end of an interrupted cell.
const linkBufferBytes = 4 << 10

// exitGrace is how long a session may take to close.
const exitGrace = time.Second

// Serve is the main function of a worker process. It opens a session and serves it to the supervisor that
// started the process. When that is gone, it closes the session if it is an io.Closer, and ends the process
// along with the commands that cells started. It returns only if it cannot start.
func Serve(open func(wire.Front) (wire.Session, error)) error {
	if socket := os.Getenv(proxyVariable); socket != "" {
		return serveAsProxy(socket)
	}
	supervisor := os.Getppid()
	medium, err := strconv.Atoi(os.Getenv(mediumVariable))
	if err != nil {
		return errors.New("a worker is started by kiln itself, not by hand")
	}
	os.Unsetenv(mediumVariable)
	// The signals are caught and dropped. With signal.Ignore, the commands that cells start would ignore them too.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGHUP)

	conn, linkErr := unixConn(os.NewFile(linkDescriptor, "link"))
	syscall.CloseOnExec(crashDescriptor)
	crash := os.NewFile(crashDescriptor, "crash")
	if err := errors.Join(linkErr, debug.SetCrashOutput(crash, debug.CrashOptions{})); err != nil {
		return err
	}
	_ = conn.SetWriteBuffer(linkBufferBytes) // Without it an interrupt is only slower.
	front := &remoteFront{link: newLink(conn), medium: wire.Medium(medium), crash: crash}
	session, err := open(front)
	if err != nil {
		fmt.Fprintln(crash, fatalPrefix+err.Error())
		return err
	}
	front.link.serve(func(ctx context.Context, request any) any {
		defer front.flush()
		return dispatch(ctx, session, request)
	}, nil)

	go func() {
		for time.Sleep(exitGrace); waitsForOtherRanks() && os.Getppid() == supervisor; {
			time.Sleep(exitGrace)
		}
		endProcessGroup()
	}()
	if closer, ok := session.(io.Closer); ok {
		closer.Close()
	}
	endProcessGroup()
	return nil
}

func endProcessGroup() { _ = syscall.Kill(-os.Getpid(), syscall.SIGKILL) }

// unixConn turns a socket's file, which it closes, into a connection.
func unixConn(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// dispatch answers one request. A fault in completion, say, must not cost the user their variables, so it recovers.
func dispatch(ctx context.Context, session wire.Session, request any) (reply any) {
	defer func() {
		if cause := recover(); cause != nil {
			failure := &wire.Error{Name: "InternalError", Message: fmt.Sprint(cause)}
			failure.Trace = []string{failure.Error(), "This is a fault in kiln.", string(debug.Stack())}
			reply = wire.Outcome{Error: failure}
		}
	}()
	switch request := request.(type) {
	case wire.Cell:
		return session.Execute(ctx, request)
	case wire.Comm:
		session.Comm(ctx, request)
	case wire.DebugRequest:
		if reply, err := session.Debug(ctx, request); err == nil {
			return reply
		}
	case completeRequest:
		return session.Complete(request.Code, request.Cursor)
	case inspectRequest:
		return inspectReply{session.Inspect(request.Code, request.Cursor)}
	case isCompleteRequest:
		return session.IsComplete(request.Code)
	case bannerRequest:
		text, err := session.Banner()
		if err != nil {
			return bannerReply{Error: err.Error()}
		}
		return bannerReply{Text: text}
	}
	return nil
}
