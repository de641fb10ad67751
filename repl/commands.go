package repl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"kiln/internal/turn"
	"kiln/repl/internal/cell"
	"kiln/repl/wire"
)

// command runs a program in a folder, with its output in the cell. An interrupt
// kills it and all that it started.
func (r run) command(folder string, environment []string, name string, args ...string) error {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	defer context.AfterFunc(r.alive, cancel)()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = folder
	cmd.Env = append(commandEnvironment(cmd.Environ()), environment...)
	cmd.Stdout, cmd.Stderr = r.console.Pipes()
	var err error
	turn.Yield(func() { err = r.runTethered(cmd) })
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return &wire.Error{Name: "CommandError", Message: "the command failed: " + err.Error()}
	}
	return nil
}

// runTethered runs a command in a process group of its own, which is sent SIGHUP when the session ends. So jobs that
// it leaves in the background end then too, unless they run under nohup.
func (s *Session) runTethered(cmd *exec.Cmd) error {
	group, untether, err := s.tether(0)
	if err != nil {
		return err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	cmd.Cancel = func() error { return syscall.Kill(-group, syscall.SIGKILL) }
	err = cmd.Run()
	if untether(); syscall.Kill(-group, 0) == nil {
		_, _, _ = s.tether(group) // It fails if the jobs in the background have just ended.
	}
	return err
}

// tether arranges for a process group, or a new one if group is 0, to get SIGHUP when the session ends. A session
// that is killed cannot send a signal, so a shell in the group sends it, once a pipe from the session has closed.
func (s *Session) tether(group int) (pid int, untether func(), err error) {
	watcher := exec.CommandContext(s.alive, "/bin/sh", "-c", "read _; kill -s HUP 0")
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	pipe, err := watcher.StdinPipe()
	if err != nil {
		return 0, nil, err
	}
	watcher.Cancel = pipe.Close
	if err := watcher.Start(); err != nil {
		return 0, nil, err
	}
	var ended sync.WaitGroup
	ended.Go(func() { _ = watcher.Wait() })
	return watcher.Process.Pid, func() {
		_ = watcher.Process.Kill()
		ended.Wait()
	}, nil
}

func (r run) shell(line string) error {
	command := func() error { return r.command("", nil, "/bin/sh", "-c", line) }
	if startedByRanksMagic() { // The ranks share the machine's files, so one of them runs it for all.
		return onRankZero("a shell command", command)
	}
	return command()
}

func (r run) get(part cell.Part) ([]any, error) {
	modules := strings.Fields(part.Text())
	if len(modules) == 0 || strings.HasPrefix(modules[0], "-") {
		return nil, misuse(part)
	}
	if _, err := exec.LookPath("go"); err != nil {
		return nil, errors.New("%get needs the go command, which is not on the PATH: see https://go.dev/dl")
	}
	if err := r.module.create(); err != nil {
		return nil, fmt.Errorf("making a module for %%get: %w", err)
	}
	return nil, r.command(r.module.dir(), []string{"GOWORK=off"}, "go", append([]string{"get", "--"}, modules...)...)
}

// A scratchModule records what %get has fetched, so that the user's own go.mod is never changed.
type scratchModule struct{ folder atomic.Value }

// dir returns "" until the module is created.
func (m *scratchModule) dir() string {
	folder, _ := m.folder.Load().(string)
	return folder
}

func (m *scratchModule) create() error {
	if m.dir() != "" {
		return nil
	}
	folder, err := os.MkdirTemp("", "kiln-module-")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(folder, "go.mod"), []byte("module cells\n"), 0o600); err != nil {
		return errors.Join(err, os.RemoveAll(folder))
	}
	m.folder.Store(folder)
	return nil
}

func (m *scratchModule) remove() error { return os.RemoveAll(m.dir()) }
