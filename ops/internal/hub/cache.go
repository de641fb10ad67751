package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"kiln/internal/interrupt"
)

// A repository is one revision of a model on the hub. Its part of the cache is laid out as Python's:
//
//	models--org--name/blobs/ETAG                a file's content
//	models--org--name/snapshots/COMMIT/FILE     a link to its blob
//	models--org--name/refs/REVISION             the commit that a branch or tag was last seen at
//	models--org--name/.no_exist/COMMIT/FILE     empty: the commit has no such file
type repository struct {
	settings
	name, revision string
	// commit is known after the hub's first answer. All later files are of that commit.
	commit string
	// offline says why only the cache is used, or is nil.
	offline error
}

var commitForm = regexp.MustCompile(`^[0-9a-f]{40}$`)

func newRepository(name, revision string) (*repository, error) {
	s, err := readSettings()
	r := &repository{settings: s, name: name, revision: cmp.Or(revision, "main")}
	if commitForm.MatchString(revision) {
		r.commit = revision
	}
	if s.offline {
		r.goOffline(errors.New("HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids downloading it"))
	}
	return r, err
}

func (r *repository) String() string {
	if r.revision == "main" {
		return scheme + r.name
	}
	return scheme + r.name + "@" + r.revision
}

func (r *repository) folderName() string { return "models--" + strings.ReplaceAll(r.name, "/", "--") }

func (r *repository) path(parts ...string) string {
	return filepath.Join(r.cache, r.folderName(), filepath.Join(parts...))
}

// goOffline settles on the commit that the revision was last seen at, if none is known yet.
func (r *repository) goOffline(reason error) {
	r.offline = reason
	if last, _ := os.ReadFile(r.path("refs", r.revision)); r.commit == "" && commitForm.Match(last) {
		r.commit = string(last)
	}
}

func (r *repository) notCached() error {
	return absent(fmt.Sprintf("is not in the cache at %s, and %v", r.cache, r.offline))
}

func (r *repository) has(part, name string) bool {
	info, err := os.Stat(r.path(part, r.commit, name))
	return r.commit != "" && err == nil && info.Mode().IsRegular()
}

// file returns the place of a file in the snapshot, and downloads it first if need be.
func (r *repository) file(name string) (string, error) {
	var err error
	switch {
	case r.has("snapshots", name):
	case r.has(".no_exist", name):
		return "", errNoSuchFile
	case r.offline != nil:
		return "", r.notCached()
	default:
		err = interruptibly(func(ctx context.Context) error { return r.fetch(ctx, name) })
	}
	if err != nil {
		return "", err
	}
	return r.path("snapshots", r.commit, name), nil
}

func (r *repository) fetch(ctx context.Context, name string) error {
	firstRequest := r.commit == ""
	remote, err := r.describe(ctx, name)
	if refused, ok := errors.AsType[*refusal](err); ok && firstRequest {
		// As in Python, a model that is cached stays usable, whatever the network or the hub does.
		if r.goOffline(refused); r.has("snapshots", name) {
			return nil
		} else if r.commit != "" {
			return r.notCached()
		}
	}
	if firstRequest && remote.commit != "" {
		r.commit = remote.commit
		note(r.path("refs", r.revision), r.commit)
	}
	if errors.Is(err, fs.ErrNotExist) && remote.commit != "" {
		note(r.path(".no_exist", r.commit, name), "")
	}
	if err != nil || r.has("snapshots", name) {
		return err
	}
	blob, link := r.path("blobs", remote.etag), r.path("snapshots", r.commit, name)
	if err := r.download(ctx, remote, blob); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(link), blob)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(link), 0o777); err != nil {
		return err
	}
	return renameio.Symlink(target, link)
}

// note writes a small file that saves a later request. A cache that is read-only does without.
func note(path, text string) {
	if os.MkdirAll(filepath.Dir(path), 0o777) == nil {
		_ = renameio.WriteFile(path, []byte(text), 0o666, renameio.WithTempDir(filepath.Dir(path)))
	}
}

// interruptibly runs work, which may block, in a goroutine of its own. If the caller is
// interrupted meanwhile, work is cancelled and has returned before the caller unwinds.
func interruptibly(work func(context.Context) error) (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = work(ctx)
	}()
	defer func() {
		cancel()
		<-done
	}()
	for {
		select {
		case <-done:
			return err
		case <-time.After(pollInterval):
			interrupt.Poll()
		}
	}
}

const pollInterval = 50 * time.Millisecond
