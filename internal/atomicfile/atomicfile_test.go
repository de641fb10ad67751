package atomicfile

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// victimSetting makes the test binary a process that is killed while it saves the file named there.
const victimSetting = "KILN_TEST_KILLED_WHILE_SAVING"

// half is more than Save buffers, so that it reaches the disk.
var half = make([]byte, 1<<20)

func TestMain(m *testing.M) {
	if path := os.Getenv(victimSetting); path != "" {
		_ = Save(path, func(w io.Writer) error {
			_, err := w.Write(half)
			return errors.Join(err, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		})
		return
	}
	os.Exit(m.Run())
}

func earlierFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "model")
	if err := os.WriteFile(path, []byte("earlier"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func checkHolds(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("the file has %d bytes (%v), want %q", len(got), err, want)
	}
}

func TestASaveThroughDanglingLinksMakesTheirTarget(t *testing.T) {
	t.Chdir(t.TempDir())
	err := errors.Join(os.MkdirAll("disk/runs", 0o700), os.Symlink("disk/runs", "runs"),
		os.Symlink("../model", "runs/latest"), os.Symlink("runs/latest", "link"), os.Symlink("loop", "loop"))
	if err := errors.Join(err, SaveBytes("link", []byte("new"))); err != nil {
		t.Fatal(err)
	}
	checkHolds(t, "disk/model", "new")
	checkHolds(t, "link", "new")
	if err := SaveBytes("loop", nil); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a link to itself gives %v", err)
	}
}

func TestAKillWhileSavingLeavesTheEarlierFile(t *testing.T) {
	path := earlierFile(t)
	victim := exec.Command(os.Args[0])
	victim.Env = append(os.Environ(), victimSetting+"="+path)
	if err := victim.Run(); err == nil || err.Error() != "signal: killed" {
		t.Fatalf("the process ended with %v", err)
	}
	checkHolds(t, path, "earlier")
}

func TestAFullDiskLeavesTheEarlierFileAndNoOther(t *testing.T) {
	path := earlierFile(t)
	err := Save(path, func(w io.Writer) error {
		_, err := w.Write(half)
		return errors.Join(err, syscall.ENOSPC)
	})
	if !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
	checkHolds(t, path, "earlier")
	if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 1 {
		t.Errorf("the folder holds %v", files)
	}
}

func TestALinkIsFollowedAndAPipeRefused(t *testing.T) {
	path := earlierFile(t)
	link, pipe := path+".link", path+".pipe"
	if err := errors.Join(os.Symlink(path, link), syscall.Mkfifo(pipe, 0o600), SaveBytes(link, []byte("later"))); err != nil {
		t.Fatal(err)
	}
	checkHolds(t, path, "later")
	if err := SaveBytes(pipe, nil); err == nil {
		t.Error("a pipe was replaced")
	}
}
