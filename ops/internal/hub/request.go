package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// A remoteFile is what the hub says of a file.
type remoteFile struct {
	name, commit string
	etag         string // the hash of its content
	size         int64
}

var errNoSuchFile = absent("the model has no such file")

// A refusal is a failure to get any answer about a file: the hub is out of reach, or denies the model.
type refusal struct {
	message string
	// temporary is set if asking again may help.
	temporary bool
}

func (e *refusal) Error() string { return e.message }

// etagForm admits only what is safe as the name of a file.
var etagForm = regexp.MustCompile(`^\w[\w-]{0,127}$`)

// describe asks the hub about a file. The commit may be known even if the file does not exist.
func (r *repository) describe(ctx context.Context, name string) (remoteFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.etagTimeout, fmt.Errorf("no answer in %v (HF_HUB_ETAG_TIMEOUT)", r.etagTimeout))
	defer cancel()
	response, err := r.request(ctx, http.MethodHead, name, 0)
	if err != nil {
		return remoteFile{}, err
	}
	response.Body.Close()
	header, file := response.Header, remoteFile{name: name}
	if commit := header.Get("X-Repo-Commit"); commitForm.MatchString(commit) {
		file.commit = commit
	}
	if response.StatusCode >= http.StatusBadRequest {
		return file, r.explain(response)
	}
	file.etag = strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("Etag")), "W/"), `"`)
	size := header.Get("X-Linked-Size")
	if response.StatusCode == http.StatusOK {
		size = cmp.Or(size, header.Get("Content-Length"))
	}
	if file.size, err = strconv.ParseInt(size, 10, 64); err != nil || file.size < 0 || file.commit == "" || !etagForm.MatchString(file.etag) {
		return remoteFile{}, &refusal{message: fmt.Sprintf(
			"%s does not answer as the hub does, with a file's commit, hash and size; check HF_ENDPOINT and any proxy", r.endpoint.Host)}
	}
	return file, nil
}

// request asks for a file from the byte at offset on.
func (r *repository) request(ctx context.Context, method, name string, offset int64) (*http.Response, error) {
	escaped := (&url.URL{Path: name}).EscapedPath()
	address := r.endpoint.JoinPath(r.name, "resolve", url.PathEscape(cmp.Or(r.commit, r.revision)), escaped)
	request, err := http.NewRequestWithContext(ctx, method, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "kiln")
	request.Header.Set("Accept-Encoding", "identity") // so that sizes and ranges are the file's own
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	if r.token != "" {
		request.Header.Set("Authorization", "Bearer "+r.token)
	}
	response, err := (&http.Client{CheckRedirect: r.redirect}).Do(request)
	// The message of a url.Error includes the address, which may hold a signature, so only its cause is passed on.
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, &refusal{fmt.Sprintf("%s cannot be reached: %v", r.endpoint.Host, urlErr.Err), true}
	}
	return response, err
}

// redirect keeps the token from every other host. Go alone would send it to subdomains and other ports.
func (r *repository) redirect(next *http.Request, earlier []*http.Request) error {
	const most = 10
	leavesHub := next.URL.Scheme != r.endpoint.Scheme || next.URL.Host != r.endpoint.Host
	switch {
	case len(earlier) > most:
		return errors.New("too many redirects")
	case next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != "":
		// This response has the file's size and hash. The address that it redirects to has only the bytes.
		return http.ErrUseLastResponse
	case leavesHub:
		next.Header.Del("Authorization")
	}
	return nil
}

// explain says what to do about an answer with an error's status.
func (r *repository) explain(response *http.Response) error {
	const logIn = "set HF_TOKEN to an access token, or run `hf auth login`"
	page := "https://" + r.endpoint.Host + "/" + r.name
	access := "if it is private or gated, " + logIn
	if r.token != "" {
		access = "if it is private or gated, check that your token is valid and may read it"
	}
	var message string
	switch code, status := response.Header.Get("X-Error-Code"), response.StatusCode; {
	case code == "GatedRepo" && r.token == "":
		message = fmt.Sprintf("the model is gated: accept its terms at %s, then %s", page, logIn)
	case code == "GatedRepo":
		message = fmt.Sprintf("the model is gated, and your token has no access: accept its terms at %s with the token's account", page)
	case code == "RevisionNotFound":
		message = fmt.Sprintf("the model has no branch, tag or commit %q; %s lists them", r.revision, page)
	case code == "RepoNotFound" || status == http.StatusUnauthorized || status == http.StatusForbidden:
		message = fmt.Sprintf("the hub has no such model, or denies it (%s): check the name at %s; %s", response.Status, page, access)
	case status == http.StatusNotFound && response.Header.Get("X-Repo-Commit") == "" && r.commit == "":
		return absent("the hub has no such file, or no such model: check the name at " + page)
	case status == http.StatusNotFound:
		return errNoSuchFile
	default:
		return &refusal{fmt.Sprintf("the hub answered %s; try again later", response.Status), status == http.StatusTooManyRequests || status >= 500}
	}
	return &refusal{message: message}
}
