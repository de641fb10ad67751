package early

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestBindsOnlyWhatTheFileNames(t *testing.T) {
	free, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	free.Close()
	file := fmt.Sprintf(`{"shell_port": %d, "hb_port": 99999, "ip": "127.0.0.1", "transport": "tcp"}`, free.Addr().(*net.TCPAddr).Port)
	path := filepath.Join(t.TempDir(), "kernel.json")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, other := range []string{
		connectionFile("kiln\x00run\x00-f\x00" + path), strings.Replace(file, ".1", ".10", 1), strings.Replace(file, "tcp", "ipc", 1),
	} {
		if bound := bindAll(other); len(bound) > 0 {
			t.Errorf("%q: bound %v", other, bound)
		}
	}
	bound := bindAll(connectionFile("kiln\x00kernel\x00-f\x00" + path + "\x00"))
	if len(bound) != 1 {
		t.Fatalf("bound %v", bound)
	}
	defer syscall.Close(bound[free.Addr().String()])
	conn, err := net.Dial("tcp4", free.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
}

func TestDoesNotWaitForPackageOS(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil || slices.Contains(strings.Fields(string(imports)), "os") {
		t.Errorf("%v\n%s", err, imports)
	}
}
