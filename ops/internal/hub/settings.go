package hub

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"kiln/internal/homepath"
)

// settings are those that Python's huggingface_hub reads from the environment.
type settings struct {
	endpoint        *url.URL
	cache, token    string
	offline, quiet  bool
	etagTimeout     time.Duration // for the answer that describes a file
	downloadTimeout time.Duration // for each next part of a file
}

func readSettings() (settings, error) {
	home := cmp.Or(folderIn("HF_HOME"), filepath.Join(cmp.Or(folderIn("XDG_CACHE_HOME"), homepath.Expand("~/.cache")), "huggingface"))
	s := settings{
		cache:           cmp.Or(folderIn("HF_HUB_CACHE"), folderIn("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")),
		offline:         isSet("HF_HUB_OFFLINE") || isSet("TRANSFORMERS_OFFLINE"),
		quiet:           isSet("HF_HUB_DISABLE_PROGRESS_BARS"),
		etagTimeout:     timeoutIn("HF_HUB_ETAG_TIMEOUT"),
		downloadTimeout: timeoutIn("HF_HUB_DOWNLOAD_TIMEOUT"),
	}
	if !isSet("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		saved, _ := os.ReadFile(cmp.Or(folderIn("HF_TOKEN_PATH"), filepath.Join(home, "token"))) // most people have none
		s.token = strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"), string(saved)))
	}
	var err error
	s.endpoint, err = url.Parse(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if err != nil || s.endpoint.Host == "" || s.endpoint.Scheme != "https" && s.endpoint.Scheme != "http" {
		return s, errors.New("HF_ENDPOINT must be an address such as https://huggingface.co")
	}
	return s, nil
}

// folderIn returns the path that an environment variable holds, or "".
func folderIn(variable string) string { return homepath.Expand(os.ExpandEnv(os.Getenv(variable))) }

func isSet(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

func timeoutIn(variable string) time.Duration {
	const usual, longest = 10, 1e9 // seconds; a Duration holds 9e9
	seconds, err := strconv.ParseFloat(os.Getenv(variable), 64)
	if err != nil || !(seconds > 0) {
		seconds = usual
	}
	return time.Duration(min(seconds, longest) * float64(time.Second))
}
