package hostmem

import (
	"testing"
	"testing/fstest"
)

func TestMeasureFindsTheTightestLimit(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  usage
	}{
		"no cgroup": {nil, usage{100 << 10, 60 << 10}},
		"version 2, limited by a parent": {map[string]string{
			"proc/self/cgroup":               "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max":   "max\n",
			"sys/fs/cgroup/a/memory.max":     "5000\n",
			"sys/fs/cgroup/a/memory.current": "4000\n",
			"sys/fs/cgroup/a/memory.stat":    "anon 3500\ninactive_file 300\nactive_file 200\n",
		}, usage{5000, 1500}},
		"version 1, in a container": {map[string]string{
			"proc/self/cgroup":                           "5:cpu,cpuacct:/x\n4:memory:/docker/1f\n0::/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "8000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "3000\n",
			"sys/fs/cgroup/memory/memory.stat":           "inactive_file 1\ntotal_inactive_file 100\n",
		}, usage{8000, 5100}},
		"ulimit -v": {map[string]string{
			"proc/self/limits": "Max open files 1024 4096 files\nMax address space 51200 unlimited bytes\n",
			"proc/self/status": "VmPeak: 40 kB\nVmSize: 30 kB\n",
		}, usage{50 << 10, 20 << 10}},
		"version 1, unlimited": {map[string]string{
			"proc/self/cgroup":                           "4:memory:/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
		}, usage{100 << 10, 60 << 10}},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 60 kB\n")}}
		for path, content := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := measureIn(root, 0); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
