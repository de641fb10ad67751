// Package hub finds the files of a trained model: on disk, or on the Hugging Face
// hub, whose cache and environment variables it shares with Python.
package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/homepath"
)

const scheme = "hf://"

// A Source is a folder of a model's files, on disk or in a repository of the hub.
// It is for use by one goroutine at a time.
type Source struct {
	// Chosen is the name of the file in the folder that the user named, or "" if they named the folder.
	Chosen string

	repo   *repository // nil on disk
	folder string      // on disk, or within the repository
}

// Open returns the source that text names: a file, a folder, or
// "hf://org/name[@revision][/path]". It reads no file and sends no request.
func Open(text string) (*Source, error) {
	if strings.HasPrefix(text, scheme) {
		return openRemote(text)
	}
	text = homepath.Expand(text)
	info, err := os.Stat(text)
	switch {
	case err != nil:
		return nil, withAdvice(text, err)
	case info.IsDir():
		return &Source{folder: text}, nil
	}
	folder, name := filepath.Split(text)
	return &Source{Chosen: name, folder: folder}, nil
}

// Fetch returns path itself, unless it begins with hf://. It must then name a file on the hub, which
// Fetch downloads unless it is cached, and whose path in the cache it returns.
func Fetch(path string) (string, error) {
	if !strings.HasPrefix(path, scheme) {
		return path, nil
	}
	s, err := openRemote(path)
	if err != nil {
		return "", err
	}
	if s.Chosen == "" {
		return "", fmt.Errorf("%s: is a folder; name a file in it, as in %q", s, s.String()+"/model.safetensors")
	}
	return s.File(s.Chosen)
}

const namePattern = `\w[\w.-]*`

var (
	// As in Python's HfFileSystem, only the revisions under refs/ may have a slash that is not escaped.
	remoteForm = regexp.MustCompile(`^(` + namePattern + `(?:/` + namePattern + `)?)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/([^@]*))?$`)
	// modelName matches the name of a model that has no hf://, or the address of its page.
	modelName = regexp.MustCompile(`^(?:https?://(?:huggingface|hf)\.co/)?(` + namePattern + `/` + namePattern + `)/?$`)

	fileExtensions = []string{".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".json"}
)

func isFileName(name string) bool { return slices.Contains(fileExtensions, path.Ext(name)) }

func withAdvice(text string, err error) error {
	if m := modelName.FindStringSubmatch(text); m != nil && errors.Is(err, fs.ErrNotExist) && !isFileName(text) {
		return fmt.Errorf("%w; for a model on the Hugging Face hub, write %q", err, scheme+m[1])
	}
	return err
}

func openRemote(text string) (*Source, error) {
	malformed := fmt.Errorf("%s: is not of the form %sorg/name[@revision][/path]", text, scheme)
	m := remoteForm.FindStringSubmatch(strings.TrimRight(text[len(scheme):], "/"))
	if m == nil {
		return nil, malformed
	}
	revision, err := url.PathUnescape(m[2])
	if err != nil || revision != "" && !isInside(revision) || m[3] != "" && !isInside(m[3]) {
		return nil, malformed
	}
	repo, err := newRepository(m[1], revision)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text, err)
	}
	if isFileName(m[3]) {
		folder, name := path.Split(m[3])
		return &Source{Chosen: name, repo: repo, folder: folder}, nil
	}
	return &Source{repo: repo, folder: m[3]}, nil
}

// isInside reports whether name, joined to a folder, stays inside that folder.
func isInside(name string) bool { return fs.ValidPath(name) && name != "." }

// IsRemote reports whether the files come from the hub.
func (s *Source) IsRemote() bool { return s.repo != nil }

// Sub returns a folder inside s. On the hub, both are read at the same commit.
func (s *Source) Sub(folder string) *Source {
	return &Source{repo: s.repo, folder: path.Join(s.folder, folder)}
}

// Folder returns s with no file chosen, to look for the usual files beside that one.
func (s *Source) Folder() *Source { return &Source{repo: s.repo, folder: s.folder} }

// File returns the path on disk of a file in the folder, such as "unet/config.json",
// which it downloads unless it is cached. If there is no such file, the error is an fs.ErrNotExist.
func (s *Source) File(name string) (string, error) {
	joined := path.Join(s.folder, name)
	if !isInside(name) || s.repo != nil && !isInside(joined) {
		return "", fmt.Errorf("%s: the file name %q leads out of the model's folder", s, name)
	}
	if s.repo == nil {
		// Not cleaned, as "link/.." is not the folder that holds the link.
		joined = strings.TrimSuffix(s.folder, "/") + "/" + name
		if s.folder == "" {
			joined = name
		}
		_, err := os.Stat(joined)
		return joined, err
	}
	local, err := s.repo.file(joined)
	if err != nil {
		return "", fmt.Errorf("%s/%s: %w", s.repo, joined, err)
	}
	return local, nil
}

// First is File for the first of names that exists.
func (s *Source) First(names ...string) (name, local string, err error) {
	for _, name := range names {
		if local, err := s.File(name); !errors.Is(err, fs.ErrNotExist) {
			return name, local, err
		}
	}
	const shown = 3
	reason := absent("has no " + strings.Join(names[:min(len(names), shown)], " or "))
	switch {
	case s.repo != nil && s.repo.offline != nil:
		reason = absent(names[0] + " " + s.repo.notCached().Error())
	case s.repo != nil && s.repo.commit == "": // a mirror's answer does not say what is missing
		reason += ", or the hub has no such model or revision: check the name"
	case len(names) > shown:
		reason += ", nor another of the usual files; give the path of the file itself"
	}
	return "", "", fmt.Errorf("%s: %w", s, reason)
}

// String returns the source as a user would write it.
func (s *Source) String() string {
	if s.repo == nil {
		return cmp.Or(filepath.Join(s.folder, s.Chosen), ".")
	}
	return strings.TrimSuffix(s.repo.String()+"/"+path.Join(s.folder, s.Chosen), "/")
}

// absent is an error that matches fs.ErrNotExist, with a message of its own.
type absent string

func (a absent) Error() string { return string(a) }

func (absent) Is(target error) bool { return target == fs.ErrNotExist }
