// Package snapshot is the file that %save writes: a session's declarations, and
// the values of its variables with all that they share.
//
// The file is a zip archive. session.json holds a [manifest], and storage/N the
// bytes behind tensors. Struct fields are kept by name, so a file outlives a
// change of layout, but not of a name: see TestSchemaOnlyGrows.
//
// A field tagged `save:"-"` is left out, and comes back zero.
// So is one tagged `unsaved:"advice"` if it holds what cannot be saved, and the
// user is given the advice.
package snapshot

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"time"

	"kiln/ops"
)

const (
	version      = 1
	manifestName = "session.json"
)

// A Declaration is the text of an import, constant, type, function or variable.
type Declaration struct {
	Names  []string `json:"names"`
	Source string   `json:"source"`
}

// A Program is all that is saved but the values.
type Program struct {
	Declarations []Declaration `json:"declarations"`
	Empty        []string      `json:"empty,omitempty"` // variables that are declared and have no value saved
	Lost         []string      `json:"lost,omitempty"`  // what was not kept, and why
}

// A Variable is a name and its addressable value.
type Variable struct {
	Name  string
	Value reflect.Value
}

type manifest struct {
	Version int `json:"version"`
	Program
	Variables map[string]int `json:"variables"` // to the object that is the variable
	Objects   []object       `json:"objects"`
	Maps      []object       `json:"maps"` // Items alternate keys and values
	Tensors   []tensor       `json:"tensors"`
	Storages  []storage      `json:"storages"`
	Modes     modes          `json:"modes"`
}

// An object is a stretch of memory that holds Len values of Type, in Items or Bytes.
type object struct {
	Type *typeName `json:"type"`
	node
}

// A node is one value. Which fields it uses depends on the value's type, and a nil node is a zero value.
type node struct {
	Text   string           `json:"text,omitempty"`   // a quoted string, the name of a function, or a time's zone as it prints
	Zone   string           `json:"zone,omitempty"`   // a time's location, if its offset varies
	Bytes  []byte           `json:"bytes,omitempty"`  // a time, or a row of numbers, little-endian
	Items  []*node          `json:"items,omitempty"`  // any other row; the one value in an interface
	Fields map[string]*node `json:"fields,omitempty"` // of a struct
	Holds  *typeName        `json:"holds,omitempty"`  // the type in an interface
	Ref    int              `json:"ref,omitempty"`    // which object, map or tensor
	Path   []string         `json:"path,omitempty"`   // the indices and fields that lead into the object
	Len    int              `json:"len,omitempty"`
}

// Write saves a program and its variables. Each variable must have passed [Names.Check].
func Write(w io.Writer, program Program, variables []Variable, names *Names) error {
	e := encoder{names: names, manifest: manifest{Version: version, Program: program, Modes: currentModes()}}
	if err := e.encode(variables); err != nil {
		return err
	}
	archive := zip.NewWriter(w)
	if err := e.tensors.write(archive, &e.manifest); err != nil {
		return err
	}
	entry, err := archive.Create(manifestName)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(entry).Encode(e.manifest), archive.Close())
}

// A Snapshot is a file that has been read, with its tensors already on the device.
type Snapshot struct {
	manifest manifest
	tensors  []*ops.Tensor
}

// open opens an archive and returns its size. It refuses a pipe, whose opening could block for ever.
func open(path string) (*zip.ReadCloser, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file", path)
	}
	archive, err := zip.OpenReader(path)
	return archive, info.Size(), err
}

// Is reports whether the file at path is a saved session, of any version.
func Is(path string) bool {
	archive, _, err := open(path)
	if err != nil {
		return false
	}
	defer archive.Close()
	_, err = fs.Stat(archive, manifestName)
	return err == nil
}

// Read loads the file at path. Errors name the file.
func Read(path string) (*Snapshot, error) {
	archive, size, err := open(path)
	if errors.Is(err, zip.ErrFormat) {
		return nil, fmt.Errorf("%s is not a session that %%save wrote, or it is cut short", path)
	} else if err != nil {
		return nil, err
	}
	defer archive.Close()
	m, err := readManifest(&archive.Reader, path)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{manifest: m}
	if s.tensors, err = readTensors(&archive.Reader, size, &s.manifest); err != nil {
		return nil, fmt.Errorf("%s cannot be restored: %w", path, err)
	}
	return s, nil
}

func readManifest(archive *zip.Reader, path string) (m manifest, err error) {
	text, err := fs.ReadFile(archive, manifestName)
	if errors.Is(err, fs.ErrNotExist) {
		return m, fmt.Errorf("%s is a zip archive, but not a session that %%save wrote", path)
	}
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	if m.Version > version {
		return m, fmt.Errorf("%s is of version %d, and this kiln reads up to %d: upgrade kiln", path, m.Version, version)
	}
	if err == nil && m.Version < 1 {
		err = errors.New("it has no version")
	}
	if err != nil {
		return m, fmt.Errorf("%s cannot be restored: %w", path, err)
	}
	return m, nil
}

// Program returns what must be declared before [Snapshot.Fill].
func (s *Snapshot) Program() Program { return s.manifest.Program }

// Fill gives variables, which must be of the saved types, their saved values.
func (s *Snapshot) Fill(variables []Variable, names *Names) (err error) {
	defer catch(&err)
	d := decoder{Snapshot: s, names: names, objects: map[int]region{}, maps: map[int]reflect.Value{}, zones: map[string]*time.Location{}}
	d.decode(variables)
	return nil
}

// A failure leaves the recursion of the encoder or the decoder, as far as catch.
type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = cause.error
	case *ops.Error:
		*err = cause
	default:
		panic(cause)
	}
}

// item returns list[i], where i comes from the file.
func item[T any](list []T, i int) T {
	if i < 0 || i >= len(list) {
		fail("it refers to entry %d of %d", i, len(list))
	}
	return list[i]
}
