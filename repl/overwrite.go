package repl

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"weak"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/repl/internal/prose"
	"kiln/repl/internal/snapshot"
)

// mostNames is how many a message lists.
const mostNames = 8

// A savedFile is a file that this session has saved or restored, and the session's parameters that it held then.
type savedFile struct {
	info       os.FileInfo
	parameters []weak.Pointer[ops.Tensor]
}

// remember notes that the transfer's file now holds these parameters.
func (t *transfer) remember(parameters []*ops.Tensor) {
	info, err := os.Stat(t.path)
	if err != nil {
		// The file has been removed already, so there is nothing to remember.
		return
	}
	file := savedFile{info: info}
	for _, p := range parameters {
		file.parameters = append(file.parameters, weak.Make(p))
	}
	t.savedFiles = append(t.savedFiles, file)
}

// continues reports whether this session saved or restored the file at the transfer's path, and still has every
// parameter that it had then, whatever their values are now. Replacing such a file loses no model.
func (t *transfer) continues(parameters []*ops.Tensor) bool {
	info, err := os.Stat(t.path)
	present := map[*ops.Tensor]bool{}
	for _, p := range parameters {
		present[p] = true
	}
	return err == nil && slices.ContainsFunc(t.savedFiles, func(f savedFile) bool {
		return os.SameFile(f.info, info) && f.info.ModTime().Equal(info.ModTime()) &&
			!slices.ContainsFunc(f.parameters, func(p weak.Pointer[ops.Tensor]) bool { return !present[p.Value()] })
	})
}

// write saves the session, whose variables hold the given parameters. If the file holds what the session does not, such as a
// definition, another model of the same name or another session's results, it is kept under a new name, and the user is told.
func (t *transfer) write(parameters []*ops.Tensor, content func(io.Writer) error) error {
	if !snapshot.Is(t.path) {
		return atomicfile.Save(t.path, content)
	}
	earlier, err := snapshot.ReadContents(t.path)
	reason := ""
	if err != nil {
		reason = "this kiln cannot read it"
	} else if dropped := earlier.MissingFrom(t.Program); len(dropped) > 0 {
		reason = "the new one lacks its " + prose.List(dropped, mostNames)
	} else if t.continues(parameters) {
		return atomicfile.Save(t.path, content)
	} else if changed := earlier.RedefinedIn(t.Program); len(changed) > 0 {
		reason = "another session wrote it, and defined " + prose.List(changed, mostNames) + " differently"
	}
	kept, err := atomicfile.KeepCopy(t.path)
	if err != nil {
		return fmt.Errorf("%s holds what this session does not, and a copy could not be kept: %w", t.path, err)
	}
	if err := atomicfile.Save(t.path, content); err != nil {
		return errors.Join(err, os.Remove(kept))
	}
	if reason == "" {
		if now, err := snapshot.ReadContents(t.path); err == nil && slices.Equal(now.Checksums, earlier.Checksums) {
			return os.Remove(kept)
		}
		if reason = "it holds the values of another session"; earlier.HasParameters {
			reason = "its weights are those of a model that this session does not have"
		}
	}
	fmt.Fprintf(t.console.Stderr(), "The earlier %s is kept as %s, since %s.\n", t.path, kept, reason)
	return nil
}
