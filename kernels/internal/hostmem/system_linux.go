package hostmem

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// populate reports whether the system faulted the pages in, as Linux does since 5.14.
func populate(pages []byte) bool {
	_ = unix.Madvise(pages, unix.MADV_HUGEPAGE) // only a hint
	return unix.Madvise(pages, unix.MADV_POPULATE_WRITE) == nil
}

func measure(mapped int64) usage { return measureIn(os.DirFS("/"), mapped) }

// A controller is where one version of cgroups keeps its accounts of memory.
type controller struct {
	mount, limit, used string
	// cache names the lines of memory.stat that count pages which can be dropped.
	cache [2]string
}

var (
	version1 = controller{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", [2]string{"total_inactive_file", "total_active_file"}}
	version2 = controller{"sys/fs/cgroup", "memory.max", "memory.current", [2]string{"inactive_file", "active_file"}}
)

// measureIn returns the tightest of the machine's memory, this process's `ulimit -v`, and each cgroup around it.
func measureIn(root fs.FS, mapped int64) usage {
	u := usage{math.MaxInt64, math.MaxInt64}
	machine := readWords(root, "proc/meminfo")
	if total, ok := machine.after("MemTotal:"); ok {
		u = usage{total << 10, total<<10 - mapped}
	}
	if available, ok := machine.after("MemAvailable:"); ok {
		u.available = available << 10
	}
	if limit, ok := readWords(root, "proc/self/limits").after("space"); ok { // Max address space
		size, _ := readWords(root, "proc/self/status").after("VmSize:")
		u = usage{min(u.total, limit), min(u.available, limit-size<<10)}
	}
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // without it there are no limits to find
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		if controllers == "" {
			version2.tighten(&u, root, group)
		} else if slices.Contains(strings.Split(controllers, ","), "memory") {
			version1.tighten(&u, root, group)
		}
	}
	return u
}

// tighten visits group and its ancestors. A container may show only the top one.
func (c controller) tighten(u *usage, root fs.FS, group string) {
	for group = path.Join("/", group); ; group = path.Dir(group) {
		read := func(name string) words { return readWords(root, path.Join(c.mount, group, name)) }
		if limit, ok := read(c.limit).number(0); ok && limit < math.MaxInt64/2 {
			used, _ := read(c.used).number(0)
			stat := read("memory.stat")
			for _, name := range c.cache {
				cached, _ := stat.after(name)
				used -= cached
			}
			*u = usage{min(u.total, limit), min(u.available, limit-used)}
		}
		if group == "/" {
			return
		}
	}
}

// words is the content of a file, and empty if it cannot be read.
type words []string

func readWords(root fs.FS, name string) words {
	content, _ := fs.ReadFile(root, name)
	return strings.Fields(string(content))
}

func (w words) number(i int) (int64, bool) {
	if i >= len(w) {
		return 0, false
	}
	n, err := strconv.ParseInt(w[i], 10, 64)
	return n, err == nil
}

func (w words) after(key string) (int64, bool) {
	if i := slices.Index(w, key); i >= 0 {
		return w.number(i + 1)
	}
	return 0, false
}
