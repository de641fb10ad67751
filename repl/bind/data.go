package bind

import (
	"archive/zip"
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"golang.org/x/tools/txtar"
)

// The data about a package is in files named after its import path:
//
//	PATH.docs               its documentation (see decodeDocs)
//	PATH.types              its types, as export data
//	PATH.GOOS_GOARCH.types  the same, on a platform where they differ
//	PATH.decls              its types, as Go declarations without bodies
//
// kiln's own packages change often, so they use the text forms, which git can
// merge. What std.zip and go1.27.zip hold comes from Go's distribution, under data/LICENSE.go.txt.
var (
	//go:embed data/std.zip
	stdArchive string
	//go:embed data/kiln
	kilnFiles embed.FS
)

var folders = sync.OnceValue(func() []fs.FS {
	all := []fs.FS{must(fs.Sub(kilnFiles, "data/kiln"))}
	for _, archive := range slices.Concat(versionArchives, []string{stdArchive}, optionalArchives) {
		all = append(all, must(zip.NewReader(strings.NewReader(archive), int64(len(archive)))))
	}
	return all
})

// read returns the first of the named files that exists, or nil.
func read(names ...string) []byte {
	for _, name := range names {
		for _, folder := range folders() {
			if data, err := fs.ReadFile(folder, name); err == nil {
				return data
			}
		}
	}
	return nil
}

// decodeDocs reads a txtar archive. Its comment documents the package, and each
// of its files one member: lines of doc comment, and then the declaration.
func decodeDocs(data []byte) map[string]Doc {
	archive := txtar.Parse(data)
	docs := map[string]Doc{}
	for _, f := range append(archive.Files, txtar.File{Data: archive.Comment}) {
		var text strings.Builder
		rest := string(f.Data)
		for strings.HasPrefix(rest, "//") {
			var line string
			line, rest, _ = strings.Cut(rest[len("//"):], "\n")
			text.WriteString(strings.TrimPrefix(line, " ") + "\n")
		}
		docs[f.Name] = Doc{Decl: strings.TrimSpace(rest), Text: text.String()}
	}
	return docs
}

// must is for reading what was embedded, which only a bad build can fail.
func must[T any](v T, err error) T {
	if err != nil {
		panic(fmt.Errorf("bind: damaged data: %w", err))
	}
	return v
}
