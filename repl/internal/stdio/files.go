package stdio

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// standardFiles are the variables of package os for descriptors 0, 1 and 2.
var standardFiles = [3]**os.File{&os.Stdin, &os.Stdout, &os.Stderr}

// A standard is one of the three descriptors while it is captured.
type standard struct {
	// file is what cells have as os.Stdin, say. It is on a duplicate, since a cell
	// may close it, and the next file opened would then become descriptor 0.
	file     *os.File
	original *os.File
	saved    int // a duplicate of what the descriptor was
}

func duplicate(fd int) (int, error) {
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return 0, fmt.Errorf("duplicating descriptor %d: %w", fd, err)
	}
	return dup, nil
}

// capture puts with in the place of descriptor fd.
func (s *standard) capture(fd int, with *os.File) (err error) {
	if s.saved, err = duplicate(fd); err != nil {
		return err
	}
	s.original, s.file = *standardFiles[fd], new(os.File)
	if err := errors.Join(unix.Dup2(int(with.Fd()), fd), s.reopen(fd)); err != nil {
		return err
	}
	*standardFiles[fd] = s.file
	return nil
}

// reopen works in place, so that a bufio.Reader of the file goes on working.
func (s *standard) reopen(fd int) error {
	dup, err := duplicate(fd)
	if err == nil {
		*s.file = *os.NewFile(uintptr(dup), s.original.Name())
	}
	return err
}

// control runs f on the file's descriptor, and fails if a cell has closed it.
func (s *standard) control(f func(fd int)) error {
	conn, err := s.file.SyscallConn()
	if err != nil {
		return err
	}
	return conn.Control(func(fd uintptr) { f(int(fd)) })
}

// reopenIfClosed undoes a cell's Close of the file.
func (s *standard) reopenIfClosed(fd int) error {
	if s.control(func(int) {}) != nil {
		return s.reopen(fd)
	}
	return nil
}

func (s *standard) release(fd int) error {
	*standardFiles[fd] = s.original
	s.file.Close()
	return errors.Join(unix.Dup2(s.saved, fd), unix.Close(s.saved))
}

// A pipe blocks, and Go's poller does not watch it, which would wake a thread for every write.
type pipe struct{ r, w *os.File }

func newPipe() (pipe, error) {
	var fds [2]int
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := unix.Pipe(fds[:]); err != nil {
		return pipe{}, fmt.Errorf("opening a pipe: %w", err)
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return pipe{os.NewFile(uintptr(fds[0]), "|0"), os.NewFile(uintptr(fds[1]), "|1")}, nil
}
