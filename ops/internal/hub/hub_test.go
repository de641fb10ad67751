package hub_test

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"kiln/internal/interrupt"
	"kiln/ops/internal/expect"
	"kiln/ops/internal/hub"
)

var (
	firstCommit, secondCommit = strings.Repeat("a", 40), strings.Repeat("b", 40)
	large                     = bytes.Repeat([]byte("0123456789"), 1000)
	largeETag                 = fmt.Sprintf("%x", sha256.Sum256(large))
)

// A fakeHub serves the model org/net. As on the real hub, its large file is on another host.
type fakeHub struct {
	*testing.T
	hub, storage *httptest.Server
	home         string

	sync.Mutex
	commit   string
	requests []string // as "GET storage RANGE TOKEN", without what is absent
	// onHub and onStorage answer in the server's place if they return true.
	onHub, onStorage func(w http.ResponseWriter, r *http.Request) bool
}

func newFakeHub(t *testing.T) *fakeHub {
	h := &fakeHub{T: t, commit: firstCommit, home: t.TempDir()}
	serve := func(host string, fault *func(http.ResponseWriter, *http.Request) bool, usual http.HandlerFunc) *httptest.Server {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.Lock()
			h.requests = append(h.requests, strings.Join(strings.Fields(fmt.Sprintln(r.Method, host, r.Header.Get("Range"), r.Header.Get("Authorization"))), " "))
			fault := *fault
			h.Unlock()
			if fault == nil || !fault(w, r) {
				usual(w, r)
			}
		}))
		t.Cleanup(server.Close)
		return server
	}
	h.hub = serve("hub", &h.onHub, h.resolve)
	h.storage = serve("storage", &h.onStorage, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(large))
	})
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HF_ENDPOINT", h.hub.URL)
	t.Setenv("HF_HOME", h.home)
	*hub.RetryDelay = time.Millisecond
	return h
}

func (h *fakeHub) resolve(w http.ResponseWriter, r *http.Request) {
	repo, rest, _ := strings.Cut(r.URL.EscapedPath(), "/resolve/")
	revision, name, _ := strings.Cut(rest, "/")
	refuse := func(status int, code string) {
		w.Header().Set("X-Error-Code", code)
		w.WriteHeader(status)
	}
	switch {
	case repo == "/renamed":
		http.Redirect(w, r, "/org/net/resolve/"+rest, http.StatusTemporaryRedirect)
		return
	case repo == "/org/gated":
		refuse(http.StatusUnauthorized, "GatedRepo")
		return
	case repo != "/org/net":
		refuse(http.StatusUnauthorized, "RepoNotFound")
		return
	case revision == "main" || revision == "refs%2Fpr%2F1":
		revision = h.commit
	case revision != firstCommit && revision != secondCommit:
		refuse(http.StatusNotFound, "RevisionNotFound")
		return
	}
	w.Header().Set("X-Repo-Commit", revision)
	switch name {
	case "model.bin":
		w.Header().Set("X-Linked-Etag", `"`+largeETag+`"`)
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(large)))
		http.Redirect(w, r, h.storage.URL, http.StatusFound)
	case "config.json", "unet/a%20b%23.json":
		content := name + " at " + revision[:1]
		w.Header().Set("Etag", fmt.Sprintf(`W/"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	default:
		refuse(http.StatusNotFound, "EntryNotFound")
	}
}

func (h *fakeHub) set(fault *func(http.ResponseWriter, *http.Request) bool, f func(http.ResponseWriter, *http.Request) bool) {
	h.Lock()
	defer h.Unlock()
	*fault = f
}

// sent returns the requests since it was last called.
func (h *fakeHub) sent() string {
	h.Lock()
	defer h.Unlock()
	defer func() { h.requests = nil }()
	return strings.Join(h.requests, ", ")
}

func (h *fakeHub) cached(parts ...string) string {
	return filepath.Join(h.home, "hub/models--org--net", filepath.Join(parts...))
}

func get(source, name string) (string, error) {
	s, err := hub.Open(source)
	if err != nil {
		return "", err
	}
	path, err := s.File(name)
	if err != nil {
		return "", err
	}
	content, err := os.ReadFile(path)
	return string(content), err
}

func (h *fakeHub) mustGet(source, name, want string) {
	h.Helper()
	got, err := get(source, name)
	if expect.OK(h, err); got != want {
		h.Errorf("%s of %s is %.40q, want %.40q", name, source, got, want)
	}
}

// mustFail reports whether the error says that the file is absent.
func (h *fakeHub) mustFail(source, name string, wants ...string) (absent bool) {
	h.Helper()
	_, err := get(source, name)
	expect.Error(h, err, wants...)
	return errors.Is(err, fs.ErrNotExist)
}

// breakAfter sends n more bytes of the large file, calls then, and hangs up.
func breakAfter(n int, then func(*http.Request)) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		var from int
		if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from); err == nil {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(large)-1, len(large)))
			w.WriteHeader(http.StatusPartialContent)
		}
		_, _ = w.Write(large[from:min(from+n, len(large))])
		w.(http.Flusher).Flush()
		then(r)
		panic(http.ErrAbortHandler)
	}
}

func hang(r *http.Request) { <-r.Context().Done() }

func TestTheCacheIsLaidOutAsPythons(t *testing.T) {
	h := newFakeHub(t)
	h.mustGet("hf://org/net", "model.bin", string(large))
	h.mustGet("hf://org/net/unet", "a b#.json", "unet/a%20b%23.json at a")
	link, _ := os.Readlink(h.cached("snapshots", firstCommit, "model.bin"))
	ref, _ := os.ReadFile(h.cached("refs/main"))
	expect.Equal(t, "the link and the ref", []string{link, string(ref)}, fmt.Sprint([]string{"../../blobs/" + largeETag, firstCommit}))
	h.sent()
	h.mustGet("hf://org/net", "model.bin", string(large))
	expect.Equal(t, "the requests for a cached file", h.sent(), "HEAD hub")
	h.mustGet("hf://org/net@"+firstCommit, "model.bin", string(large))
	expect.Equal(t, "the requests at a known commit", h.sent(), "")
	for _, want := range []string{"HEAD hub", ""} {
		if !h.mustFail("hf://org/net@"+firstCommit, "absent.json", "absent.json", "no such file") {
			t.Error("the error is no fs.ErrNotExist")
		}
		expect.Equal(t, "the requests for an absent file", h.sent(), want)
	}
	h.mustGet("hf://renamed", "config.json", "config.json at a")
	h.mustGet("hf://org/net@refs/pr/1", "config.json", "config.json at a")
}

func TestFetchTakesAFileOnDiskOrOnTheHub(t *testing.T) {
	h := newFakeHub(t)
	for path, want := range map[string]string{"org/net": "org/net", "hf://org/net/model.bin": h.cached("snapshots", firstCommit, "model.bin")} {
		got, err := hub.Fetch(path)
		expect.OK(t, err)
		expect.Equal(t, "the place of "+path, got, want)
	}
	_, err := hub.Fetch("hf://org/net")
	expect.Error(t, err, "name a file in it")
}

func TestASourceStaysAtOneCommit(t *testing.T) {
	h := newFakeHub(t)
	source, err := hub.Open("hf://org/net")
	expect.OK(t, err)
	_, err = source.File("model.bin")
	expect.OK(t, err)
	h.commit = secondCommit
	path, err := source.File("config.json")
	expect.OK(t, err)
	expect.Equal(t, "the second file", path, h.cached("snapshots", firstCommit, "config.json"))
	h.mustGet("hf://org/net", "config.json", "config.json at b")
	h.sent()
	h.mustGet("hf://org/net", "model.bin", string(large))
	expect.Equal(t, "the requests for a file that did not change", h.sent(), "HEAD hub")
}

func TestTheTokenGoesOnlyToTheHub(t *testing.T) {
	h := newFakeHub(t)
	expect.OK(t, os.WriteFile(filepath.Join(h.home, "token"), []byte("saved\n"), 0o600))
	h.mustGet("hf://org/net", "model.bin", string(large))
	expect.Equal(t, "the requests", h.sent(), "HEAD hub Bearer saved, GET hub Bearer saved, GET storage")
	t.Setenv("HF_TOKEN", "given")
	h.mustGet("hf://org/net", "model.bin", string(large))
	expect.Equal(t, "the request", h.sent(), "HEAD hub Bearer given")
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
	h.mustGet("hf://org/net", "model.bin", string(large))
	expect.Equal(t, "the request", h.sent(), "HEAD hub")
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	h := newFakeHub(t)
	for source, wants := range map[string][]string{
		"hf://org/gated":  {"hf://org/gated", "accept its terms", "HF_TOKEN"},
		"hf://org/typo":   {"no such model", "check the name", "private"},
		"hf://org/net@v9": {`no branch, tag or commit "v9"`},
	} {
		if h.mustFail(source, "config.json", wants...) {
			t.Errorf("the refusal of %s would pass for an optional file that is absent", source)
		}
	}
	h.sent()
	for _, source := range []string{"hf://", "hf://org/net@", "hf://../net", "hf://org/net@..", "hf://org/net@%2e%2e%2fx", "hf://org/net/../x"} {
		h.mustFail(source, "config.json", "is not of the form")
	}
	for _, source := range []string{"org/net", "https://huggingface.co/org/net"} {
		h.mustFail(source, "config.json", "no such file", `write "hf://org/net"`)
	}
	for _, name := range []string{"../x", "/x", "a/../../x", ""} {
		h.mustFail("hf://org/net", name, "leads out")
		h.mustFail(h.home, name, "leads out")
	}
	expect.Equal(t, "the requests for malformed names and plain paths", h.sent(), "")
}

func TestTheServersNamesStayInTheCache(t *testing.T) {
	h := newFakeHub(t)
	for _, header := range [][2]string{{"../../../out", firstCommit}, {"..", firstCommit}, {largeETag, "../../../out"}, {"", ""}} {
		h.set(&h.onHub, func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("Etag", header[0])
			w.Header().Set("X-Repo-Commit", header[1])
			fmt.Fprint(w, "text")
			return true
		})
		h.mustFail("hf://org/net", "config.json", "does not answer as the hub does")
	}
	left, _ := os.ReadDir(h.home)
	expect.Equal(t, "what was written", left, "[]")
}

func TestCachedModelsWorkOffline(t *testing.T) {
	h := newFakeHub(t)
	h.mustGet("hf://org/net", "model.bin", string(large))
	t.Setenv("HF_HUB_ETAG_TIMEOUT", "0.05")
	check := func(reason string) {
		t.Helper()
		h.mustGet("hf://org/net", "model.bin", string(large))
		h.mustFail("hf://org/net", "config.json", "not in the cache", reason)
		source, _ := hub.Open("hf://org/net")
		name, _, err := source.First("model.safetensors", "model.bin")
		expect.Equal(t, "the first file that is cached", []any{name, err}, "[model.bin <nil>]")
	}
	h.set(&h.onHub, func(w http.ResponseWriter, _ *http.Request) bool { w.WriteHeader(http.StatusBadGateway); return true })
	check("502")
	h.set(&h.onHub, func(_ http.ResponseWriter, r *http.Request) bool { hang(r); return true })
	check("HF_HUB_ETAG_TIMEOUT")
	t.Setenv("HF_HUB_OFFLINE", "1")
	h.sent()
	check("HF_HUB_OFFLINE")
	expect.Equal(t, "the requests", h.sent(), "")
	t.Setenv("HF_HUB_OFFLINE", "0")
	h.hub.Close()
	check("cannot be reached")
}

func TestDownloadsResume(t *testing.T) {
	h := newFakeHub(t)
	h.set(&h.onStorage, breakAfter(4000, func(*http.Request) {}))
	h.mustGet("hf://org/net", "model.bin", string(large))
	storage := slices.DeleteFunc(strings.Split(h.sent(), ", "), func(r string) bool { return strings.Contains(r, "hub") })
	expect.Equal(t, "the requests", storage, "[GET storage GET storage bytes=4000- GET storage bytes=8000-]")
}

func TestDownloadsMendWhatAnEarlierOneLeft(t *testing.T) {
	ignoreRange := func(w http.ResponseWriter, _ *http.Request) bool { _, _ = w.Write(large); return true }
	for _, fault := range []func(http.ResponseWriter, *http.Request) bool{nil, ignoreRange} {
		for _, left := range [][]byte{large[:77], []byte("damaged"), large, append(large, 'x')} {
			h := newFakeHub(t)
			h.set(&h.onStorage, fault)
			expect.OK(t, os.MkdirAll(h.cached("blobs"), 0o777))
			expect.OK(t, os.WriteFile(h.cached("blobs", largeETag+".incomplete"), left, 0o666))
			h.mustGet("hf://org/net", "model.bin", string(large))
		}
	}
}

func TestADamagedDownloadIsNotKept(t *testing.T) {
	h := newFakeHub(t)
	damage := func(length int) func(http.ResponseWriter, *http.Request) bool {
		return func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodGet {
				_, _ = w.Write(make([]byte, length))
			}
			return r.Method == http.MethodGet
		}
	}
	h.set(&h.onHub, damage(2*len(large)))
	h.mustFail("hf://org/net", "model.bin", "model.bin", "does not match its hash")
	h.mustFail("hf://org/net", "config.json", "config.json", "does not match its hash")
	blobs, _ := os.ReadDir(h.cached("blobs"))
	expect.Equal(t, "the blobs", blobs, "[]")
	h.set(&h.onHub, damage(5))
	h.mustFail("hf://org/net", "model.bin", "stopped at 5 of 10000 bytes")
	h.set(&h.onHub, nil)
	h.mustGet("hf://org/net", "model.bin", string(large))
}

func TestAStalledDownloadEnds(t *testing.T) {
	h := newFakeHub(t)
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.1")
	h.set(&h.onStorage, breakAfter(0, hang))
	h.mustFail("hf://org/net", "model.bin", "stopped at 0", "HF_HUB_DOWNLOAD_TIMEOUT")
}

func TestAnInterruptedDownloadResumes(t *testing.T) {
	h := newFakeHub(t)
	h.set(&h.onStorage, breakAfter(3000, hang))
	func() {
		defer func() { expect.Equal(t, "the panic", recover(), "interrupted") }()
		defer interrupt.Enable(func() {
			if info, err := os.Stat(h.cached("blobs", largeETag+".incomplete")); err == nil && info.Size() == 3000 {
				panic("interrupted")
			}
		})()
		h.mustGet("hf://org/net", "model.bin", "")
	}()
	h.set(&h.onStorage, nil)
	h.sent()
	h.mustGet("hf://org/net", "model.bin", string(large))
	expect.Equal(t, "the requests", h.sent(), "HEAD hub, GET hub bytes=3000-, GET storage bytes=3000-")
}

func TestLoadersAtOnceDownloadOnce(t *testing.T) {
	h := newFakeHub(t)
	var loaders sync.WaitGroup
	for range 4 {
		loaders.Go(func() {
			if got, err := get("hf://org/net", "model.bin"); got != string(large) {
				t.Errorf("got %d bytes and the error %v", len(got), err)
			}
		})
	}
	loaders.Wait()
	expect.Equal(t, "the downloads", strings.Count(h.sent(), "GET storage"), "1")
}

func TestVariablesPlaceTheCache(t *testing.T) {
	newFakeHub(t)
	t.Setenv("HOME", "/home/u")
	t.Setenv("HF_HOME", "")
	for _, step := range [][3]string{
		{"XDG_CACHE_HOME", "", "/home/u/.cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "/x", "/x/huggingface/hub"},
		{"HF_HOME", "~/hf", "/home/u/hf/hub"},
		{"HF_HUB_CACHE", "$HOME/models", "/home/u/models"},
	} {
		t.Setenv(step[0], step[1])
		cache, err := hub.CacheFolder()
		expect.OK(t, err)
		expect.Equal(t, "the cache", cache, step[2])
	}
}
