package bind

import (
	"archive/zip"
	_ "embed" // for the archives
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
)

// The archives hold PATH.types (export data; PATH.GOOS_GOARCH.types where a
// platform differs), and PATH.docs (JSON). What std.zip holds
// comes from Go's distribution, under data/LICENSE.go.txt.
var (
	//go:embed data/std.zip
	stdArchive string
	//go:embed data/kiln.zip
	kilnArchive string
)

var entries = sync.OnceValue(func() map[string]*zip.File {
	files := map[string]*zip.File{}
	for _, archive := range append([]string{stdArchive, kilnArchive}, optionalArchives...) {
		for _, f := range must(zip.NewReader(strings.NewReader(archive), int64(len(archive)))).File {
			files[f.Name] = f
		}
	}
	return files
})

// read returns the first of the named entries that exists, or nil.
func read(names ...string) []byte {
	for _, name := range names {
		if f := entries()[name]; f != nil {
			return must(io.ReadAll(must(f.Open())))
		}
	}
	return nil
}

// decodeDocs returns the JSON object in an entry, or nil if there is no such entry.
func decodeDocs(name string) map[string]Doc {
	data := read(name)
	if data == nil {
		return nil
	}
	object := map[string]Doc{}
	return must(object, json.Unmarshal(data, &object))
}

// must is for reading what was embedded, which only a bad build can fail.
func must[T any](v T, err error) T {
	if err != nil {
		panic(fmt.Errorf("bind: damaged archive: %w", err))
	}
	return v
}
