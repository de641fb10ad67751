package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/sys/unix"
)

const (
	// maxFruitless is how many attempts in a row may get no further into a file.
	maxFruitless = 3
	// smallFile is the size in bytes up to which no progress is shown.
	smallFile = 4 << 20
)

// retryDelay is the wait after an attempt that got no further.
var retryDelay = time.Second

// download fills blob, unless it exists. Its bytes gather in blob.incomplete, which
// outlasts a failure or an interrupt so that the next download resumes there.
func (r *repository) download(ctx context.Context, file remoteFile, blob string) error {
	lock, err := lockFile(ctx, filepath.Join(r.cache, ".locks", r.folderName(), file.etag+".lock"))
	if err != nil {
		return fmt.Errorf("%w; HF_HOME or HF_HUB_CACHE moves the cache", err)
	}
	defer lock.Close()
	if info, err := os.Stat(blob); err == nil && info.Size() == file.size {
		return nil
	}
	part, err := create(blob + ".incomplete")
	if err != nil {
		return err
	}
	defer part.Close()
	for {
		kept, err := part.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		if err := r.complete(ctx, file, part, kept); err != nil {
			return err
		}
		intact, err := file.matches(ctx, part)
		switch {
		case err != nil:
			return err
		case intact:
			if err := part.Sync(); err != nil {
				return err
			}
			return os.Rename(part.Name(), blob)
		case kept == 0:
			return errors.Join(errors.New("the download does not match its hash, and was deleted; try again"), os.Remove(part.Name()))
		}
		// What an earlier download left may be the damaged part.
		if err := part.Truncate(0); err != nil {
			return err
		}
	}
}

// complete appends to part, which has so many bytes, until it has the file's size.
func (r *repository) complete(ctx context.Context, file remoteFile, part *os.File, have int64) error {
	bar := progressbar.NewOptions64(max(file.size, 1), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(file.name),
		progressbar.OptionSetVisibility(!r.quiet && file.size > smallFile), progressbar.OptionThrottle(250*time.Millisecond),
		progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionSetWidth(20), progressbar.OptionClearOnFinish())
	defer bar.Finish() //nolint:errcheck // it only draws
	for furthest, fruitless := have, 0; have < file.size; {
		err := r.receive(ctx, file, part, have, bar)
		if refused, ok := errors.AsType[*refusal](err); err != nil && (!ok || !refused.temporary) {
			return err
		}
		if have, _ = part.Seek(0, io.SeekCurrent); have > furthest {
			furthest, fruitless = have, 0
			continue
		}
		if fruitless++; fruitless == maxFruitless {
			return fmt.Errorf("stopped at %d of %d bytes, where the next try resumes: %w", have, file.size, err)
		}
		if err := sleep(ctx, retryDelay); err != nil {
			return err
		}
	}
	return nil
}

// receive makes one request for the rest of the file.
func (r *repository) receive(ctx context.Context, file remoteFile, part *os.File, have int64, bar *progressbar.ProgressBar) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(r.downloadTimeout, func() {
		cancel(fmt.Errorf("nothing came for %v (HF_HUB_DOWNLOAD_TIMEOUT)", r.downloadTimeout))
	})
	defer stall.Stop()
	response, err := r.request(ctx, http.MethodGet, file.name, have)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK: // the whole file, whatever was asked
		have = 0
	case http.StatusPartialContent:
		if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", have)) {
			return errors.Join(errors.New("the server sent another part than was asked for; try again"), part.Truncate(0))
		}
	default:
		// The hub has just described this file, so an answer of "not found" must not reach callers as a missing file.
		if refused, ok := errors.AsType[*refusal](r.explain(response)); ok {
			return refused
		}
		return &refusal{message: "the download was answered with " + response.Status}
	}
	if _, err := part.Seek(have, io.SeekStart); err != nil {
		return err
	}
	buffer := make([]byte, 1<<18)
	for have < file.size {
		n, readErr := response.Body.Read(buffer[:min(int64(len(buffer)), file.size-have)])
		if _, err := part.Write(buffer[:n]); err != nil {
			return err
		}
		have += int64(n)
		_ = bar.Set64(have)
		if stall.Reset(r.downloadTimeout); readErr != nil && have < file.size {
			return &refusal{fmt.Sprintf("the connection broke: %v", readErr), true}
		}
	}
	return nil
}

var sha256Form = regexp.MustCompile(`^[0-9a-f]{64}$`)

// matches checks content against the file's size and its ETag, which is SHA-256 for a large
// file and Git's hash of a blob for a small one. A mirror's ETag of another form is no hash.
func (f remoteFile) matches(ctx context.Context, content *os.File) (bool, error) {
	if info, err := content.Stat(); err != nil || info.Size() != f.size {
		return false, err
	}
	var sum hash.Hash
	switch {
	case sha256Form.MatchString(f.etag):
		sum = sha256.New()
	case commitForm.MatchString(f.etag):
		sum = sha1.New()
		fmt.Fprintf(sum, "blob %d\x00", f.size)
	default:
		return true, nil
	}
	const step = 16 << 20
	for at := int64(0); at < f.size && ctx.Err() == nil; at += step {
		if _, err := io.Copy(sum, io.NewSectionReader(content, at, step)); err != nil {
			return false, err
		}
	}
	return hex.EncodeToString(sum.Sum(nil)) == f.etag, ctx.Err()
}

// lockFile waits for the lock that Python takes too. Closing the file releases it.
func lockFile(ctx context.Context, path string) (*os.File, error) {
	file, err := create(path)
	if err != nil {
		return nil, err
	}
	// A file system with no locks gives another error. There the hash still catches two writers.
	for errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		if err := sleep(ctx, pollInterval); err != nil {
			file.Close()
			return nil, err
		}
	}
	return file, nil
}

func create(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
